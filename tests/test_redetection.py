"""Stored rounds and lessons stay valid when a later vision outlines their image differently."""

import json
import os
from dataclasses import replace

import pytest
from harness import PIECES, STAGE, TABLE_IMAGE, write_json_lines

from appliance.core.scene import Scene, SceneObject
from appliance.storage.bundles import read_bundle
from appliance.vision.image_io import write_image
from regctl.data import episodes
from regctl.data.redetection import find_same_object
from regctl.simulation.renderer import render_table
from regctl.training.bundle.weights import Weights
from regctl.training.teaching import lessons


def create_square(object_id, x, y, half_side):
    corners = tuple((x + dx * half_side, y + dy * half_side) for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return SceneObject(object_id, x, y, (9, 9, 9), traits={"area": 4 * half_side**2}, outline=corners)


BOOK, KEY = create_square(0, 200, 200, 90), create_square(1, 203, 200, 20)


@pytest.mark.parametrize(
    ("detected", "stored", "expected_index"),
    [
        ((KEY, BOOK), BOOK, 1),
        ((BOOK, KEY), KEY, 1),
        ((BOOK,), create_square(5, 150, 150, 30), 0),  # a part that the earlier vision split off
        ((KEY,), BOOK, None),
        ((BOOK,), create_square(5, 500, 400, 30), None),
        ((), BOOK, None),
    ],
)
def test_a_stored_object_is_matched_by_position_and_size(detected, stored, expected_index):
    halved = replace(stored, x=stored.x / 2, y=stored.y / 2, traits={"area": stored.traits["area"] / 4}, outline=())
    assert find_same_object(Scene(640, 480, detected), Scene(320, 240, (halved,)), halved) == expected_index


def read_lesson(weights, photo, name="windmill"):
    record = {"text": name, "image": str(photo), "target_at": PIECES[4].find_interior_point(), "lesson": True}
    (episode,) = episodes.read_episodes([write_json_lines(photo.with_suffix(".jsonl"), [record])])
    return lessons.extract_lesson(weights, episode)


def perturb_scene(scene):
    """Return `scene` in another order, with shifted centres and one object split in two."""
    objects = [replace(obj, x=obj.x + 1) for obj in reversed(scene.objects)]
    objects.append(replace(objects[0], x=objects[0].x - 20, outline=objects[0].outline[:3]))
    return replace(scene, objects=tuple(replace(obj, id=index) for index, obj in enumerate(objects)))


@pytest.mark.parametrize("has_image_digest", [True, False], ids=["present", "release 0.2.0"])
def test_a_lesson_from_a_photo_is_recognised_under_another_vision(tmp_path, monkeypatch, has_image_digest):
    weights, photo, other_photo = Weights.from_file(read_bundle(None)), tmp_path / "a.png", tmp_path / "b.png"
    write_image(photo, TABLE_IMAGE)
    write_image(other_photo, render_table(STAGE, PIECES[2:])[0])
    first = read_lesson(weights, photo)
    weights = lessons.store_lessons(weights, [first])
    if not has_image_digest:
        record = json.loads(weights.extras[lessons.LESSONS_FILE])
        del record["image_digest"]
        weights = replace(weights, extras={lessons.LESSONS_FILE: json.dumps(record).encode()})
    stored = lessons.get_stored_lessons(weights)
    assert lessons.find_same_lesson(stored, read_lesson(weights, other_photo)) is None

    monkeypatch.setattr(episodes, "perceive_scene", lambda image: perturb_scene(first.example.scene))
    os.utime(photo, (0, 0))  # evicts the cached scene
    second = read_lesson(weights, photo)
    assert second.example.target != first.example.target
    assert second.example.digest == first.example.digest
    assert lessons.find_same_lesson(stored, second) is stored[0]
    assert lessons.exclude_lessons_from(stored, [read_lesson(weights, photo, "rocket").example]) == []

"""Blind evaluation of Guide on real photos: a listener, human or model, gets only the photo and the text."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import BaseModel, FiniteFloat

from appliance.core.files import write_atomically
from appliance.core.json_lines import read_json_lines
from appliance.core.scene import SceneObject
from appliance.core.strategy import Strategy
from appliance.dialogue.grounded_table import GroundedTable
from appliance.lexicon.bundle import Bundle
from appliance.vision.image_io import IMAGE_SUFFIXES, read_image
from regctl.data.perception import perceive_scene

PHOTO_CATEGORIES = ("pentomino", "bricks", "fruit", "everyday")  # subdirectories of the photo directory
TARGETS_PER_CATEGORY, PHOTOS_PER_CATEGORY = 15, 8  # sampled at random
POINT_TOLERANCE_FRACTION = 0.05  # of the object's longer side, since a listener only estimates coordinates


class Task(BaseModel):
    """One line of the tasks file: the photo and the description that a listener gets."""

    n: int
    kind: str
    photo: str
    text: str


class Answer(BaseModel):
    """One line of the answer key: the target's outline in pixels, for task `n`."""

    n: int
    outline: tuple[tuple[int, int], ...]


class Reply(BaseModel):
    """One line of a listener's replies: the point that it chose for task `n`, and whether the text read naturally."""

    n: int
    x: FiniteFloat | None  # in pixels of the photo; None if the listener identified no object
    y: FiniteFloat | None
    natural: bool


def write_tasks(bundle: Bundle, photo_directory: Path, tasks_path: Path, answers_path: Path, seed: int = 1) -> None:
    """Sample targets from `photo_directory`, and write the tasks and the answer key as JSON Lines.

    Listeners must not see `answers_path`. Each text is what Guide says if every installment is accepted.
    """
    rng = np.random.default_rng(seed)
    samples = [
        (kind, *target) for kind in PHOTO_CATEGORIES for target in _sample_targets(bundle, photo_directory / kind, rng)
    ]
    _write_records(
        tasks_path,
        (Task(n=n, kind=kind, photo=str(photo), text=text) for n, (kind, photo, text, _) in enumerate(samples)),
    )
    _write_records(answers_path, (Answer(n=n, outline=obj.outline) for n, (*_, obj) in enumerate(samples)))


def score_replies(tasks_path: Path, answers_path: Path, replies_path: Path) -> dict[str, dict[str, float]]:
    """Return, for each category, the fractions of targets found and of texts rated natural.

    A task with no line in `replies_path` counts as neither.
    """
    outlines = {answer.n: answer.outline for answer in read_json_lines(answers_path, Answer)}
    replies_by_task = {reply.n: reply for reply in read_json_lines(replies_path, Reply)}
    results = defaultdict(list)
    for task in read_json_lines(tasks_path, Task):
        reply = replies_by_task.get(task.n)
        results[task.kind].append((_is_on_target(reply, outlines[task.n]), reply.natural) if reply else (False, False))
    return {
        kind: {"targets": len(rows), "found": found_fraction, "natural": natural_fraction}
        for kind, rows in results.items()
        for found_fraction, natural_fraction in [np.mean(rows, axis=0).round(3).tolist()]
    }


def _sample_targets(bundle: Bundle, directory: Path, rng: Generator) -> Iterator[tuple[Path, str, SceneObject]]:
    """Yield the photo, text and object of random targets among those that Guide would pick, misdetections included."""
    photos = sorted(path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    candidates = []
    for sample_index in sorted(rng.permutation(len(photos))[:PHOTOS_PER_CATEGORY]):
        table = GroundedTable(bundle, perceive_scene(read_image(photos[sample_index])))
        candidates += [
            (photos[sample_index], table, index)
            for index, obj in enumerate(table.scene.objects)
            if not obj.is_uncertain
        ]
    for sample_index in sorted(rng.permutation(len(candidates))[:TARGETS_PER_CATEGORY]):
        photo, table, index = candidates[sample_index]
        yield photo, table.describer.describe(index, Strategy.INSTALLMENT).text, table.scene.objects[index]


def _is_on_target(reply: Reply, outline: Sequence[tuple[int, int]]) -> bool:
    """Test `reply` against the convex hull of `outline`, since the centroid of a U or a banana lies outside it."""
    if reply.x is None or reply.y is None:
        return False
    corners = np.array(outline, np.float32)
    signed_distance = cv2.pointPolygonTest(cv2.convexHull(corners), (reply.x, reply.y), True)
    return bool(signed_distance >= -POINT_TOLERANCE_FRACTION * np.ptp(corners, axis=0).max())


def _write_records(path: Path, records: Iterable[BaseModel]) -> None:
    write_atomically(path, "".join(json.dumps(record.model_dump()) + "\n" for record in records).encode())

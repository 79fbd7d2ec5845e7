"""Tracking events for moves, pick-ups, covers, occluders and illumination changes."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from crowded_tables import get_events
from harness import COLOURS, PIECES, STAGE, TABLE_IMAGE

from appliance.vision.detector import Detection, find_object_at
from appliance.vision.image_io import write_image
from appliance.vision.occlusion import STATIC_BACKGROUND_SECONDS, STATIC_OBJECT_SECONDS
from appliance.vision.stages import VisionStages
from regctl.evaluation.pickups import (
    FRAME_SHAPE,
    TrackerHarness,
    iter_lift_counts,
    render_sequence,
    score_lifts,
    score_pickups,
)
from regctl.simulation.hands import Hand
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import render_table, sample_environment
from regctl.simulation.tabletop import PhotoTable, RenderedTable, create_plain_environment

CROSS = PIECES[6]


def get_ids_at(scene, pieces):
    return [scene.objects[find_object_at(scene, piece.find_interior_point())].id for piece in pieces]


def strip_ids(scene):
    return sorted((replace(obj, id=0, support_ids=()) for obj in scene.objects), key=lambda obj: obj.outline)


def fill_outlines(scene):
    mask = np.zeros((scene.height, scene.width), np.uint8)
    for obj in scene.objects:
        cv2.fillPoly(mask, [np.array(obj.outline)], 1)
    return mask > 0


def has_contact(pieces, cup):
    """Return whether two of `pieces` and the `cup` (x, y, radius) are within about 4 pixels of each other."""
    masks = [cv2.fillPoly(np.zeros((480, 640), np.uint8), [p.compute_polygon().astype(np.int32)], 1) for p in pieces]
    if cup:
        masks.append(cv2.circle(np.zeros_like(masks[0]), (round(cup[0]), round(cup[1])), cup[2], 1, cv2.FILLED))
    return sum(cv2.dilate(mask, np.ones((5, 5), np.uint8)) for mask in masks).max() > 1


def render_pieces(*, without=(), extra=()):
    return render_table(STAGE, [*(piece for index, piece in enumerate(PIECES) if index not in without), *extra])[0]


def add_cup(image, x, y, radius=62):
    angles = np.linspace(0, 2 * np.pi, 40)
    cup = Piece("cup", np.column_stack([np.cos(angles), np.sin(angles)]) * radius / 25, 25, COLOURS["teal"], x, y)
    return render_table(replace(STAGE, table=image / np.float32(255)), [cup])[0]


class TrackedTable:
    def __init__(self, detector):
        self.replay = TrackerHarness(detector)
        self.ids = get_ids_at(self.show(TABLE_IMAGE).scene, PIECES)

    def show(self, image):
        (change,) = self.replay.show_image(image)
        return change


@pytest.fixture
def table(detector):
    return TrackedTable(detector)


class FaultyDetector:
    """The real detector, with injectable errors."""

    def __init__(self, detector):
        self._detector, self.filter_objects, self.detects_skin = detector, tuple, True

    def segment_image(self, image):
        segmentation = self._detector.segment_image(image)
        return replace(segmentation, hand_mask=segmentation.hand_mask & self.detects_skin)

    def measure_objects(self, segmentation, image):
        detection = self._detector.measure_objects(segmentation, image)
        return Detection(
            replace(detection.scene, objects=tuple(self.filter_objects(detection.scene.objects))), segmentation
        )


def test_the_tracker_reports_each_event(table):
    cross = (table.ids[6],)
    assert table.replay.show_image(TABLE_IMAGE) == []
    occluded = table.show(render_table(STAGE, PIECES, [Hand(CROSS.x, CROSS.y - 70, 1.57, 100, 5)])[0])
    assert (occluded.has_hand, occluded.frame, get_events(occluded), len(occluded.scene)) == (True, None, {}, 12)
    assert get_events(table.show(render_pieces(without=[6]))) == {"picked_up": cross}
    assert get_events(table.show(TABLE_IMAGE)) == {"put_back": cross}
    moved = render_pieces(without=[6], extra=[replace(CROSS, x=470, y=170)])
    assert get_events(table.show(moved)) == {"moved": cross}
    for equivalent in (np.roll(moved, (9, 14), (0, 1)), np.roll(moved, (9, 14), (0, 1)) // 2):
        change = table.show(equivalent)
        assert (get_events(change), len(change.scene), change.frame is equivalent) == ({}, 12, True)
    assert table.replay.show_image(np.zeros_like(TABLE_IMAGE)) == []


def test_several_events_within_one_frame(table):
    ids = table.ids
    assert set(table.show(render_pieces(without=[1, 4])).picked_up) == {ids[1], ids[4]}
    table.show(render_pieces(without=[0]))
    # The two red crosses are identical, so only their positions distinguish this from a move.
    assert get_events(table.show(render_pieces(without=[6]))) == {"picked_up": (ids[6],), "put_back": (ids[0],)}
    pushed = render_pieces(without=[6, 5, 9], extra=[replace(PIECES[5], x=190)])
    assert get_events(table.show(pushed)) == {"picked_up": (ids[9],), "moved": (ids[5],)}


@pytest.mark.parametrize("under", [0, 7], ids=["its own colour", "another colour"])
def test_stacking_is_no_pick_up_and_unstacking_restores_the_ids(table, under):
    stacked = table.show(
        render_pieces(without=[6], extra=[replace(CROSS, x=PIECES[under].x + 16, y=PIECES[under].y + 12)])
    )
    assert (stacked.picked_up, stacked.moved) == ((), (table.ids[6],))
    relocated = replace(CROSS, x=470, y=170)
    unstacked = table.show(render_pieces(without=[6], extra=[relocated]))
    assert (unstacked.picked_up, unstacked.covered, len(unstacked.scene)) == ((), (), 12)
    assert get_ids_at(unstacked.scene, [*PIECES[:6], relocated, *PIECES[7:]]) == table.ids


def test_a_cup_covers_and_uncovers(table):
    change = table.show(add_cup(TABLE_IMAGE, CROSS.x, CROSS.y))
    (cup,) = change.appeared
    assert get_events(change) == {"appeared": (cup,), "covered": (table.ids[6],)}
    change = table.show(TABLE_IMAGE)
    assert (get_events(change), get_ids_at(change.scene, PIECES)) == ({"removed": (cup,)}, table.ids)
    table.show(add_cup(TABLE_IMAGE, CROSS.x, CROSS.y))
    assert table.show(render_pieces(without=[6])).picked_up == ()


def test_a_placed_object_gets_a_new_id_and_can_be_picked_up(table):
    change = table.show(add_cup(render_pieces(without=[0]), 470, 165, radius=24))
    (new,) = change.appeared
    assert change.picked_up == (table.ids[0],)
    assert get_events(table.show(render_pieces(without=[0]))) == {"picked_up": (new,)}


def test_a_missed_detection_is_no_pick_up(detector):
    faulty_detector = FaultyDetector(detector)
    table = TrackedTable(faulty_detector)
    faulty_detector.filter_objects = lambda objects: [
        obj for obj in objects if np.hypot(obj.x - CROSS.x, obj.y - CROSS.y) > 30
    ]
    assert get_events(table.show(render_pieces(without=[1]))) == {
        "picked_up": (table.ids[1],),
        "covered": (table.ids[6],),
    }
    assert table.show(add_cup(TABLE_IMAGE, CROSS.x, CROSS.y)).picked_up == ()  # nor is an undetected cover
    faulty_detector.filter_objects = tuple
    change = table.show(TABLE_IMAGE)
    assert (change.picked_up, get_ids_at(change.scene, PIECES)) == ((), table.ids)


def add_sleeve(image, tip):
    return cv2.line(image.copy(), (320, 520), (320, tip), (60, 110, 70), 56)


def test_no_frame_is_returned_while_a_sleeve_moves(detector):
    faulty_detector = FaultyDetector(detector)
    table = TrackedTable(faulty_detector)
    faulty_detector.detects_skin = False
    for tip in (300, 260, 300):
        changes = table.replay.show_image(add_sleeve(TABLE_IMAGE, tip), 0.6 * STATIC_BACKGROUND_SECONDS)
        assert {(change.has_hand, change.frame is None, change.picked_up) for change in changes} == {(True, True, ())}
    change = table.show(TABLE_IMAGE)
    assert (change.has_hand, change.picked_up, get_ids_at(change.scene, PIECES)) == (False, (), table.ids)


def test_a_static_object_across_the_border_is_tracked_after_a_timeout(table, detector):
    bag = add_cup(TABLE_IMAGE, 320, 470, radius=42)
    change = table.replay.show_image(bag, STATIC_OBJECT_SECONDS + 1)[-1]
    assert (strip_ids(change.scene), change.frame) == (strip_ids(detector.detect_scene(bag)), None)
    assert table.replay.show_image(bag, STATIC_BACKGROUND_SECONDS)[-1].frame is bag
    assert not table.show(TABLE_IMAGE).has_hand


def test_another_frame_size_resets_the_tracks(table):
    change = table.show(TABLE_IMAGE[:, :480].copy())
    assert (change.picked_up, len(change.scene), {*change.appeared} & {*table.ids}) == ((), 9, set())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_after_any_moves_separate_objects_or_a_change_of_light_give_the_single_frame_detection(detector, seed):
    rng, shape = np.random.default_rng(seed), (288, 384)
    stage, placed, lifted = create_plain_environment(shape), lay_out_pentominoes(rng, shape, 9), []
    replay, cup, gain, shift = TrackerHarness(detector), None, 1.0, (0, 0)
    (change,) = replay.show_image(render_table(stage, placed)[0])
    for move in [*rng.choice(["move", "pile", "lift", "put back", "cup", "light", "bump", "reach"], 12), "light"]:
        index, other = rng.integers(len(placed)), placed[rng.integers(len(placed))]
        if move == "move":
            placed.append(
                replace(placed.pop(index), x=rng.uniform(40, 344), y=rng.uniform(40, 248), angle=rng.uniform(0, 6))
            )
        elif move == "pile":
            placed.append(replace(placed.pop(index), x=other.x + 9, y=other.y - 11))
        elif move == "lift" and len(placed) > 2:
            lifted.append(placed.pop(index))
        elif move == "put back" and lifted:
            placed.append(lifted.pop())
        elif move == "cup":
            cup = None if cup else (other.x, other.y, 45)
        elif move == "light":
            gain = 1.6 - gain
        elif move == "bump":
            shift = tuple(rng.integers(-6, 7, 2))
        hands = [[Hand(other.x, other.y, 1.5, 60, seed)], []] if move == "reach" else [[]]
        for visible_hands in hands:
            image = render_table(stage, placed, visible_hands)[0]
            image = add_cup(image, *cup) if cup else image
            image = np.roll((image * gain).astype(np.uint8), shift, (0, 1))
            changes = replay.show_image(image, 1 if visible_hands else STATIC_OBJECT_SECONDS + 1)
            assert move == "lift" or not any(change.picked_up for change in changes), move
            assert not visible_hands or all(change.frame is None for change in changes)
            change = changes[-1] if changes else change
        fresh_scene = detector.detect_scene(image)
        if move == "light" or not has_contact(placed, cup):
            assert strip_ids(change.scene) == strip_ids(fresh_scene), move
        tracked_mask, fresh_mask = fill_outlines(change.scene), fill_outlines(fresh_scene)
        assert (tracked_mask & fresh_mask).sum() > 0.9 * (tracked_mask | fresh_mask).sum(), move
        assert len({*(obj.id for obj in change.scene.objects), *change.covered}) == len(change.scene) + len(
            change.covered
        )


@pytest.mark.parametrize("seed", [18, 101])
def test_a_shadow_that_moves_off_a_piece_of_the_tables_colour_is_no_pick_up(detector, seed):
    rng = np.random.default_rng([seed, 5])
    stage, pieces = (
        sample_environment(rng, FRAME_SHAPE, edges=False),
        lay_out_pentominoes(rng, FRAME_SHAPE, 12, touch_probability=0.2),
    )
    before, *_, after = render_sequence(rng, stage, pieces, 0, "light")
    table = TrackerHarness(detector)
    table.show_image(before)
    assert [change.picked_up for change in table.show_image(after)] == [()]


@pytest.mark.slow
def test_rendered_pick_ups():
    scores = score_pickups(12, seed=5)
    assert scores["named_right"] == 12
    assert scores["false_pick_ups"] == 0


@pytest.mark.parametrize("action", ["corner", "shuffle"])
def test_a_piece_at_the_edge_and_a_new_table_are_no_hand_and_no_pick_up(detector, action):
    table, stages = RenderedTable(6, 2), VisionStages(detector)
    for now in (0, 1):
        stages.process_frame(table.frame, now)
    table.apply_action("grab", *np.divide(table.pieces[0].find_interior_point(), (960, 720)))
    table.apply_action("drop" if action == "corner" else action, 1, 1)
    _, change = (stages.process_frame(table.frame, now) for now in (2, 3))
    assert (change.has_hand, change.picked_up, len(change.scene)) == (False, (), 6)


def test_the_demo_lifts_an_object_out_of_a_photo(table):
    photo = PhotoTable(TABLE_IMAGE)
    photo.apply_action("lift", CROSS.x / 640, CROSS.y / 480)
    assert get_events(table.show(photo.frame)) == {"picked_up": (table.ids[6],)}
    photo.apply_action("put_back", 0, 0)
    assert get_events(table.show(photo.frame)) == {"put_back": (table.ids[6],)}


@pytest.mark.parametrize("boxes", [False, True])
def test_lifts_follow_the_labels_and_not_the_detector(tmp_path, boxes):
    labels = [dict(zip("xy", piece.find_interior_point(), strict=True)) for piece in PIECES[:2]]
    for label, piece in zip(labels, PIECES, strict=False):
        label["box"] = (
            [*piece.compute_polygon().min(axis=0) - 9, *piece.compute_polygon().max(axis=0) + 9] if boxes else None
        )
    undetected = {"x": 400, "y": 400, "box": [380, 380, 420, 420] if boxes else None}
    write_image(tmp_path / "a.png", render_table(STAGE, PIECES[:2])[0])
    (tmp_path / "a.json").write_text(json.dumps({"objects": [*labels, undetected]}))
    scores = score_lifts([tmp_path / "a.png"])["all"]
    assert [scores[name] for name in ("lifts", "right", "never_seen", "false_pick_ups")] == [3, 2, 1, 0]


def test_each_real_brick_is_lifted_and_put_back(data_directory, detector):
    assert [counts["right"] for counts in iter_lift_counts(data_directory / "photos/bricks/10.png", detector)] == [
        1
    ] * 5


@pytest.mark.slow
def test_a_shadow_that_a_put_back_brick_covers_is_no_pick_up(data_directory):
    scores = score_lifts([data_directory / "photos/bricks/32.png"])["all"]
    assert (scores["right"], scores["false_pick_ups"]) == (scores["lifts"], 0)

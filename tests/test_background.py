"""The background model suppresses print, tolerates illumination changes and shifts, and detects staleness."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import GREEN, OWNER, PIECES, RED, STAGE, LoopHarness, run_cli_json

from appliance.dialogue.menu import ENTRIES
from appliance.vision.detector import Detector, find_object_at
from appliance.vision.quality import format_background_objects_warning
from regctl.simulation.hands import Hand
from regctl.simulation.outlines import fill_polygon
from regctl.simulation.renderer import add_camera_artefacts, render_table

PLACED_PIECES = PIECES[:4] + PIECES[9:]


def add_print(table):
    """Add lettering, and a logo with the shape of a piece."""
    ink = cv2.putText(np.zeros(table.shape[:2], np.uint8), "OPEN DAY", (200, 265), 0, 2, 255, 6)
    fill_polygon(ink, PIECES[4].compute_polygon())
    return table + (np.float32([0.1, 0.15, 0.5]) - table) * (ink[..., None] / np.float32(255))


def add_checks(table):
    y, x = np.indices(table.shape[:2])
    return table * (1 - np.float32([0.1, 0.25, 0.25]) * (x // 24 % 2 + y // 24 % 2)[..., None]).astype(np.float32)


PLAIN = np.broadcast_to(STAGE.table, (480, 640, 3))
CLOTHS = {
    "plain": PLAIN,
    "printed": add_print(PLAIN),
    "checked": add_checks(PLAIN),
    "both": add_print(add_checks(PLAIN)),
}


def render_cloth(cloth, pieces=(), hands=()):
    return render_table(replace(STAGE, table=CLOTHS[cloth]), pieces, hands)[0]


@pytest.fixture(scope="module")
def detector():
    return Detector()  # not shared, since these tests set its background


def count_detections(scene, points):
    return len(scene), len({find_object_at(scene, tuple(point)) for point in points} - {None})


@pytest.mark.parametrize("cloth", CLOTHS)
def test_print_is_suppressed_after_small_shifts_and_illumination_changes(detector, cloth):
    rng = np.random.default_rng(3)
    detector.set_background(add_camera_artefacts(rng, render_cloth(cloth), 0.3))
    image, points = (
        render_cloth(cloth, PLACED_PIECES),
        np.array([(*piece.find_interior_point(), 1) for piece in PLACED_PIECES]),
    )
    for magnitude in (0, 0.1, 0.5, 1):
        warp = cv2.getRotationMatrix2D((320, 240), magnitude * rng.uniform(-2, 2), 1)
        warp[:, 2] += magnitude * rng.uniform(-25, 25, 2)
        gains = rng.uniform(0.5, 1) * np.linspace(1, rng.uniform(0.7, 1), 640)[:, None] * rng.uniform(0.85, 1, 3)
        transformed = (cv2.warpAffine(image, warp, (640, 480), borderMode=cv2.BORDER_REFLECT) * gains).astype(np.uint8)
        assert count_detections(
            detector.detect_scene(add_camera_artefacts(rng, transformed, 0.3)), points @ warp.T
        ) == (len(PLACED_PIECES), len(PLACED_PIECES))
        assert not detector.is_background_stale


def test_objects_on_print_are_detected(detector):
    detector.set_background(render_cloth("printed"))
    pieces = [replace(PIECES[0], x=130, y=230), replace(PIECES[2], x=300, y=250), replace(PIECES[3], x=450, y=240)]
    assert count_detections(
        detector.detect_scene(render_cloth("printed", pieces)), [piece.find_interior_point() for piece in pieces]
    ) == (3, 3)
    assert not detector.is_background_stale


@pytest.mark.parametrize(("then", "now"), [("printed", "plain"), ("plain", "checked"), ("checked", "plain")])
def test_a_stale_background_is_ignored_until_it_matches_again(detector, then, now):
    detector.set_background(None)
    expected = detector.detect_scene(render_cloth(now, PLACED_PIECES)).objects
    detector.set_background(render_cloth(then))
    assert (detector.detect_scene(render_cloth(now, PLACED_PIECES)).objects, detector.is_background_stale) == (
        expected,
        True,
    )
    assert (len(detector.detect_scene(render_cloth(then, PLACED_PIECES))), detector.is_background_stale) == (
        len(PLACED_PIECES),
        False,
    )


def test_another_play_area_makes_the_background_stale_but_a_hand_or_full_table_does_not(detector):
    detector.set_background(render_cloth("both"))
    for image in (render_cloth("both", PIECES), render_cloth("both", PLACED_PIECES, [Hand(320, 200, 1.57, 110, 5)])):
        detector.detect_scene(image)
        assert not detector.is_background_stale
    detector.detect_scene(render_cloth("both")[:, :400])
    assert detector.is_background_stale


def test_objects_in_the_background_are_reported(tmp_path, photo_path):
    result = run_cli_json(
        "calibrate", "--empty", "--image", photo_path, "--state", tmp_path, "--out", tmp_path / "out.png"
    )
    assert result["advice"][-1] == format_background_objects_warning(len(PIECES))
    with LoopHarness(tmp_path) as harness:
        harness.run_for(2)
        assert harness.loop.vision.warning == format_background_objects_warning(len(PIECES))
        for button in (OWNER, *[RED] * ENTRIES.index("empty_table"), GREEN):
            harness.press_button(button)
        assert "table_learned_with_things" in harness.last_prompt_ids
        harness.show_pieces([])
        for button in (OWNER, *[RED] * ENTRIES.index("empty_table"), GREEN):
            harness.press_button(button)
        harness.run_for(2)
        assert ("table_learned" in harness.last_prompt_ids, harness.loop.vision.warning) == (True, "")


def test_the_menu_rejects_a_background_full_of_pieces(tmp_path):
    with LoopHarness(tmp_path) as harness:
        for button in (OWNER, *[RED] * ENTRIES.index("empty_table"), GREEN):
            harness.press_button(button)
        harness.run_for(2)
        assert "hand_in_view" in harness.last_prompt_ids
        assert len(harness.loop.dialogue.table.ids) == len(PIECES)

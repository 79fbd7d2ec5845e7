"""An object with several colours, holes or thin parts is one instance, on any table."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import PIECES, STAGE, TABLE_IMAGE

from appliance.core.errors import InputError
from appliance.core.scene_records import SceneRecord
from appliance.vision.colours import estimate_diffuse_colour, find_dominant_colours
from appliance.vision.detector import find_object_at
from appliance.vision.instances import PixelEvidence, extract_instances
from regctl.evaluation.photos import match_boxes
from regctl.evaluation.scoring import score_vision
from regctl.simulation.renderer import add_camera_artefacts, render_table
from regctl.simulation.surfaces import sample_noise

RED, BLACK, STEEL = (200, 30, 35), (22, 22, 25), (135, 138, 142)


def render_everyday_objects():
    """A lipstick, a key and a printed card, with their shadows."""
    layer = np.zeros((480, 640, 4), np.uint8)
    cv2.rectangle(layer, (60, 80), (210, 120), (*RED, 255), -1)
    cv2.rectangle(layer, (210, 80), (290, 120), (*BLACK, 255), -1)
    cv2.line(layer, (135, 300), (270, 370), (*STEEL, 255), 12)
    cv2.circle(layer, (110, 287), 28, (*STEEL, 255), 14)
    cv2.rectangle(layer, (390, 150), (570, 400), (*BLACK, 255), -1)
    cv2.putText(layer, "BANK", (410, 210), 0, 1.4, (240, 240, 240, 255), 3)
    cv2.circle(layer, (480, 310), 45, (230, 180, 30, 255), -1)
    alpha = layer[..., 3:] / 255
    shade = 1 - 0.4 * cv2.GaussianBlur(np.roll(alpha, (5, 4), (0, 1)), (0, 0), 4)[..., None]
    image = render_table(STAGE, [])[0] * shade * (1 - alpha) + layer[..., :3] * alpha
    return add_camera_artefacts(np.random.default_rng(1), image.astype(np.uint8), 0.2)


def test_a_multicoloured_object_is_one_instance_with_all_its_colours(detector):
    scene = detector.detect_scene(render_everyday_objects())
    assert len(scene) == 3
    lipstick = scene.objects[find_object_at(scene, (100, 100))]
    (main, main_fraction), (other, other_fraction) = lipstick.colours
    assert main == lipstick.rgb == pytest.approx(RED, abs=35)
    assert other == pytest.approx(BLACK, abs=25)
    assert (main_fraction, other_fraction) == pytest.approx((0.65, 0.35), abs=0.06)
    stored = SceneRecord.model_validate_json(SceneRecord.from_scene(scene).model_dump_json()).to_scene()
    assert [obj.colours for obj in stored.objects] == [obj.colours for obj in scene.objects]


def test_plain_pieces_have_one_colour_and_are_not_uncertain(detector):
    assert [(len(obj.colours), obj.is_uncertain) for obj in detector.detect_scene(TABLE_IMAGE).objects] == [
        (1, False)
    ] * 12


def test_shading_is_no_second_colour():
    rng = np.random.default_rng(0)
    for colour in rng.uniform(20, 255, (50, 3)):
        pixels = (colour * rng.uniform(0.7, 1, (300, 1))).astype(np.float32)
        assert find_dominant_colours(pixels, estimate_diffuse_colour(pixels))[1] == [1.0]


@pytest.mark.parametrize(
    ("table", "object_colour"), [((0.09, 0.09, 0.1), (0.2, 0.12, 0.27)), ((0.85,) * 3, (0.95,) * 3)]
)
def test_dark_on_dark_and_pale_on_pale(detector, table, object_colour):
    stage = replace(STAGE, table=np.full((480, 640, 3), table, np.float32))
    image = render_table(stage, [replace(piece, rgb=np.float32(object_colour)) for piece in PIECES])[0]
    scene = detector.detect_scene(add_camera_artefacts(np.random.default_rng(2), image, 0.2))
    assert len({find_object_at(scene, piece.find_interior_point()) for piece in PIECES} - {None}) == len(scene) == 12


def create_pixel_evidence(solid, seam):
    empty_mask = np.zeros(solid.shape, bool)
    return PixelEvidence(solid, solid * (1 - seam), solid * seam, empty_mask, ~empty_mask)


@pytest.mark.parametrize(
    ("seam", "expected"), [(0.06, [False]), (0.19, [True]), (0.22, [True] * 2), (0.9, [False] * 2)]
)
def test_a_seam_near_its_threshold_lowers_confidence(seam, expected):
    solid, seams = np.zeros((2, 100, 200), np.float32)
    solid[20:80, 40:160], seams[:, 98:102] = 1, seam
    assert (extract_instances(create_pixel_evidence(solid, seams))[2] < 0.5).tolist() == expected


def test_each_instance_is_connected_and_has_a_core_for_any_network_output():
    rng, instance_count = np.random.default_rng(7), 0
    for _ in range(25):
        solid, seam = (np.clip(sample_noise(rng, (90, 120), rng.uniform(3, 30)) * 2 + bias, 0, 1) for bias in (0.8, -1))
        labels, core_labels, confidences = extract_instances(create_pixel_evidence(solid, seam))
        assert set(np.unique(labels)) - {0} == set(np.unique(core_labels)) - {0} == set(range(1, len(confidences) + 1))
        assert ((confidences >= 0) & (confidences <= 1)).all()
        for label in range(1, len(confidences) + 1):
            assert cv2.connectedComponents((labels == label).astype(np.uint8))[0] == 2
        instance_count += len(confidences)
    assert instance_count >= 25


def test_a_box_matches_once_and_only_with_enough_overlap():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10]])
    outlines = [np.array(corners) for corners in ([[0, 0], [10, 7]], [[0, 0], [10, 9]], [[20, 0], [30, 5.9]])]
    assert match_boxes(outlines, boxes) == {0: 1}


def test_eval_scores_boxes_beside_the_baseline(tmp_path, photo_path):
    (tmp_path / "a.png").write_bytes(photo_path.read_bytes())
    labels = [
        {
            "x": piece.x,
            "y": piece.y,
            "box": [*piece.compute_polygon().min(axis=0), *piece.compute_polygon().max(axis=0)],
        }
        for piece in PIECES
    ]
    (tmp_path / "a.json").write_text(json.dumps({"objects": labels}))
    scores_by_variation = score_vision([tmp_path / "a.png"], None, should_augment=True)
    assert len(scores_by_variation) == 9
    for scores in scores_by_variation.values():
        assert scores["box_f1"] == 1 >= scores["threshold_box_f1"] > 0.8
    (tmp_path / "a.json").write_text(json.dumps({"objects": [labels[0] | {"box": [9, 9, 5, 20]}]}))
    with pytest.raises(InputError, match=r"a\.json.*left, top, right, bottom"):
        score_vision([tmp_path / "a.png"], None, should_augment=False)

"""Minimum scores for detection on real photos, slightly below the documented figures."""

import numpy as np
import pytest

from appliance.vision.detector import Detector
from appliance.vision.image_io import read_image
from regctl.evaluation.photos import match_points, read_labels
from regctl.evaluation.scoring import list_labelled_photos, score_vision


def score_photo_set(data_directory, set_name, vary=False):
    return score_vision(list_labelled_photos([data_directory / "photos" / set_name]), None, vary)


def test_touching_pentominoes_under_any_camera(data_directory):
    scores_by_variation = score_photo_set(data_directory, "pentomino", vary=True)
    assert len(scores_by_variation) == 9
    for scores in scores_by_variation.values():
        assert scores["found"] >= 35
        assert scores["false"] <= 1
        assert scores["shapes"] >= 33
        assert scores["colours"] >= 34


@pytest.mark.parametrize(("set_name", "min_f1"), [("fruit", 0.97), ("bricks", 0.99), ("cubes", 0.99)])
@pytest.mark.slow
def test_single_colour_objects(data_directory, set_name, min_f1):
    assert score_photo_set(data_directory, set_name)["as is"]["f1"] >= min_f1


@pytest.mark.slow
def test_everyday_objects_by_bounding_box(data_directory):
    scores = score_photo_set(data_directory, "everyday")["as is"]
    assert scores["box_f1"] >= 0.945
    assert 0.9 > scores["threshold_box_f1"] >= 0.85


@pytest.mark.parametrize("name", ["cross", "edge", "gingham", "grid", "holes", "lettering"])
def test_every_piece_and_nothing_else_on_drawn_surfaces(data_directory, name):
    photo, detector = data_directory / f"photos/drawn/{name}.jpg", Detector()
    image = read_image(photo)
    if name == "lettering":
        background = image.copy()
        background[:280] = background[440:] = image[0, 0]
        detector.set_background(background)
    scene = detector.detect_scene(image)
    assert len(match_points(scene, np.array([(label.x, label.y) for label in read_labels(photo)]))) == len(scene) == 5


def test_shadows_are_not_detected_as_objects(data_directory, detector):
    photo = data_directory / "photos/bricks/44.png"
    assert len(detector.detect_scene(read_image(photo))) == len(read_labels(photo))

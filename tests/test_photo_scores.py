"""The rules by which `regctl eval` scores labelled photos."""

import json

import numpy as np
from harness import PIECES

from regctl.evaluation.detection import score_photos
from regctl.evaluation.photos import match_points_to_outlines, select_scored_outlines


def create_outline(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float32)


def get_box(piece):
    return [*piece.compute_polygon().min(axis=0), *piece.compute_polygon().max(axis=0)]


def test_only_an_outline_centred_in_the_background_and_in_no_object_is_ignored():
    boxes = [(0, 0, 20, 20), (30, 0, 50, 20), (40, 0, 200, 20), (300, 0, 320, 20)]
    outlines, background_boxes = [create_outline(*box) for box in boxes], np.array([[0, 0, 100, 100]])
    assert select_scored_outlines(outlines, np.array([[35, 5, 45, 15]]), background_boxes) == [1, 2, 3]
    assert select_scored_outlines(outlines, np.zeros((0, 4)), np.zeros((0, 4))) == [0, 1, 2, 3]
    assert select_scored_outlines([], np.zeros((0, 4)), background_boxes) == []


def test_a_point_belongs_to_the_innermost_outline():
    book, key, points = create_outline(0, 0, 90, 90), create_outline(40, 40, 50, 50), np.array([[9.0, 9], [45, 45]])
    assert match_points_to_outlines([book, key], points) == {0: 0, 1: 1}
    assert match_points_to_outlines([book], points) == {}


def test_each_source_has_a_row_with_its_strongest_baseline(tmp_path, photo_path):
    labels = [
        dict(zip(("x", "y", "box"), (*piece.find_interior_point(), get_box(piece)), strict=True)) for piece in PIECES
    ]
    label_files = {
        "a-1": {"objects": labels},
        "a-2": {"objects": labels[4:], "background": [[0, 0, 640, 160]]},  # the top row
        "b-1": {"objects": labels[4:]},
    }
    for name, label_file in label_files.items():
        (tmp_path / f"{name}.png").symlink_to(photo_path)
        (tmp_path / f"{name}.json").write_text(json.dumps(label_file))
    baselines = {
        "blind": lambda image: [],
        "half": lambda image: [create_outline(*get_box(piece)) for piece in PIECES[6:]],
    }
    rows = score_photos(sorted(tmp_path.glob("*.png")), baselines, lambda scene: [], should_augment=False)
    assert {name: (row["box_found"], row["box_false"]) for name, row in rows.items()} == {
        "as is": (28, 4),
        "source a": (20, 0),
        "source b": (8, 4),
    }
    scores = [rows["source b"][name] for name in ("box_f1", "baseline_box_f1", "half_box_f1", "blind_box_f1")]
    assert scores == [0.8, 0.857, 0.857, 0]

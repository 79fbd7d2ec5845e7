"""White balance removes the illuminant's colour from the objects, and not the table's."""

from collections import Counter
from operator import eq

import cv2
import numpy as np
import pytest
from coloured_tables import NEUTRAL_COLOURS, SURFACES, apply_illuminant, render_coloured_table, render_random_table

from appliance.core.scene import Scene, SceneObject
from appliance.lexicon.naming import choose_display_names
from appliance.vision.detector import find_object_at
from appliance.vision.illuminant import estimate_colour_cast, extract_specular_colours
from appliance.vision.image_io import read_image
from appliance.vision.white_balance import apply_gain
from regctl.evaluation.photos import read_labels

ILLUMINANTS = {"white": (1, 1, 1), "warm": (1, 0.9, 0.72), "cool": (0.78, 0.88, 1)}
TABLE_COLOURS = {"wood": (176, 148, 112), "green": (60, 130, 80), "blue": (70, 110, 170), "pink": (200, 130, 160)}


def name_colours(bundle, detector, image, points):
    """Return the colour name at each point, or None where no object was detected."""
    scene = detector.detect_scene(image)
    colour_names = [colour_name for colour_name, _ in choose_display_names(bundle, scene)]
    return [None if (index := find_object_at(scene, point)) is None else colour_names[index] for point in points]


@pytest.mark.parametrize("illuminant_name", ILLUMINANTS)
@pytest.mark.parametrize("table_name", TABLE_COLOURS)
def test_neutral_objects_stay_neutral_on_a_coloured_table(bundle, detector, table_name, illuminant_name):
    expected = [*NEUTRAL_COLOURS, "red", "yellow", "purple"]
    image, labels = render_coloured_table(np.random.default_rng(5), np.array(TABLE_COLOURS[table_name]) / 255, expected)
    assert (
        name_colours(bundle, detector, apply_illuminant(image, ILLUMINANTS[illuminant_name]), dict(labels)) == expected
    )


@pytest.mark.parametrize("table_colour", [(90, 130, 190), (160, 190, 220), (150, 190, 150), (215, 190, 150)])
def test_one_white_object_outweighs_a_table_that_resembles_a_cast(bundle, detector, table_colour):
    expected = ["white", "blue", "green"]
    image, labels = render_coloured_table(np.random.default_rng(5), np.array(table_colour) / 255, expected)
    assert name_colours(bundle, detector, image, dict(labels)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("surface_name", SURFACES)
def test_colour_names_on_random_tables(bundle, detector, surface_name):
    rng, outcomes = np.random.default_rng(11), Counter()
    for gains in [*ILLUMINANTS.values()] * 4:
        image, labels = render_random_table(rng, surface_name)
        actual = name_colours(bundle, detector, apply_illuminant(image, gains), dict(labels))
        outcomes.update(name == expected for name, (_, expected) in zip(actual, labels, strict=True) if name)
    assert outcomes[True] / outcomes.total() >= 0.95


@pytest.mark.parametrize(("level", "expected"), [(190, "grey"), (215, "white")])
def test_light_grey_is_not_named_white(bundle, level, expected):
    assert choose_display_names(bundle, Scene(640, 480, (SceneObject(0, 320, 240, (level,) * 3),)))[0][0] == expected


@pytest.mark.slow
def test_real_bricks_are_named_by_their_hue(data_directory, bundle, detector):
    hue_limits, hue_names = [15, 32, 72, 175, 320], ["red", "orange", "yellow", "green", "blue", "red"]
    correct_count = 0
    for path in sorted((data_directory / "photos/bricks").glob("*.png")):
        image, points = read_image(path), [(label.x, label.y) for label in read_labels(path)]
        hues = cv2.cvtColor(cv2.medianBlur(image, 15) / np.float32(255), cv2.COLOR_RGB2HSV)[..., 0]
        expected = [hue_names[np.searchsorted(hue_limits, hues[int(y), int(x)])] for x, y in points]
        correct_count += sum(map(eq, name_colours(bundle, detector, image, points), expected))
    assert correct_count >= 111


def test_highlights_tell_a_warm_lamp_from_a_wooden_table():
    table_colour, object_colours = (
        np.array([190.0, 160, 115]),
        np.array([[150.0, 30, 25], [30, 110, 40], [140, 90, 20]]),
    )

    def estimate_warmth(illuminant_colour):
        highlights = (object_colours**2.2 + np.array(illuminant_colour) ** 2.2) ** (1 / 2.2)
        cast = estimate_colour_cast(table_colour, object_colours, extract_specular_colours(highlights, object_colours))
        return np.log(cast[0] / cast[2])

    assert abs(estimate_warmth((170, 170, 170))) < 0.1
    assert estimate_warmth((190, 160, 115)) > 0.4


def test_an_overexposed_white_stays_white_under_a_warm_lamp():
    assert np.ptp(apply_gain(np.full((1, 3), 255.0), np.array([0.8, 1, 1.25]))) < 1


def test_the_tan_table_case(data_directory, bundle, detector):
    scene = detector.detect_scene(read_image(data_directory / "cases/tan-table.jpg"))
    expected = {"white X", "grey L", "black T", "yellow I", "red U", "orange P"}
    assert set(map(" ".join, choose_display_names(bundle, scene))) == expected


@pytest.mark.parametrize("gains", [(1.1, 0.9, 0.55), (0.7, 0.9, 1.15), (0.88, 1.05, 0.88), (1.05, 0.88, 1.05)])
def test_the_real_frame_under_strongly_tinted_light(real_frame_path, bundle, detector, gains):
    labels = read_labels(real_frame_path)
    actual = name_colours(
        bundle, detector, apply_illuminant(read_image(real_frame_path), gains), [(o.x, o.y) for o in labels]
    )
    assert sum(name in label.colours for name, label in zip(actual, labels, strict=True)) >= 35

"""Which object lies on or in which: the scene's field, its stored form and its detection."""

import numpy as np
import pytest
from label_maps import SHAPE, create_segmentation, draw_box, draw_disc, measure_shapes, paint_shapes
from pydantic import ValidationError

from appliance.core.scene import Scene, SceneObject
from appliance.core.scene_records import SceneRecord
from appliance.vision.detector import find_object_at
from appliance.vision.tracking import Tracker
from regctl.api.table import Table
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment

BOOK = draw_box(190, 140, 120, 90)
HANDLE = draw_disc(235, 140, 20) & ~draw_disc(235, 140, 11)
MUG = draw_disc(190, 140, 40) | HANDLE
U_PIECE = draw_box(190, 140, 60, 40) & ~draw_box(190, 129, 20, 20)
BANANA = draw_disc(190, 140, 70) & ~draw_disc(190, 110, 75)
STACKED = {
    "wholly inside": (BOOK, draw_box(200, 130, 40, 14, 30)),
    "crossing": (BOOK, draw_box(190, 140, 170, 9, 70)),
    "crossing a thin object": (draw_box(190, 140, 150, 8, 10), draw_box(180, 140, 150, 8, 80)),
    "over an edge": (BOOK, draw_box(250, 130, 50, 16, 20)),
    "over a corner": (BOOK, draw_disc(240, 105, 16)),
    "offset cards": (draw_box(190, 140, 60, 90), draw_box(208, 152, 60, 90, 15)),
    "in a mug from above": (MUG, draw_box(160, 110, 100, 8, 45)),
    "in a mug of which only the rim is labelled": (MUG & ~draw_disc(190, 140, 32), draw_box(160, 110, 100, 8, 45)),
    "in a mug seen obliquely": (
        draw_box(190, 170, 64, 70) | draw_disc(190, 140, 32) | np.roll(HANDLE, (30, -8), (0, 1)),
        draw_box(182, 88, 100, 8, 80),
    ),
    "on a pentomino": (U_PIECE, draw_disc(190, 150, 6)),
}
SIDE_BY_SIDE = {
    "along an edge": (BOOK, draw_box(270, 140, 40, 60)),
    "end to edge": (BOOK, draw_box(300, 140, 100, 8)),
    "beside two parts": (BOOK & ~draw_box(190, 140, 5, 200), draw_disc(190, 207, 25)),
    "two discs": (draw_disc(150, 140, 40), draw_disc(219, 140, 30)),
    "in the curve of a banana": (BANANA, draw_disc(190, 160, 25)),
    "beside a handle": (MUG, draw_disc(233, 108, 13)),
    "a cube in the notch of a U": (U_PIECE, draw_box(190, 129, 20, 20)),
    "a bar in the notch of a U": (U_PIECE, draw_box(190, 89, 20, 100)),
}


def create_scene(supports_by_id):
    objects = [SceneObject(key, 50, 50, (9, 9, 9), support_ids=ids) for key, ids in supports_by_id.items()]
    return Scene(640, 480, tuple(objects))


def test_record_keeps_the_supports_that_are_in_the_scene():
    stored = SceneRecord.from_scene(create_scene({7: (3, 99), 3: (5,), 5: ()})).model_dump_json()
    scene = SceneRecord.model_validate_json(stored).to_scene()
    assert [obj.support_ids for obj in scene.objects] == [(3,), (5,), ()]
    assert scene.stack_levels.tolist() == [2, 1, 0]


@pytest.mark.parametrize("support_id", [0, 9])
def test_record_rejects_a_support_that_is_not_another_object(support_id):
    with pytest.raises(ValidationError):
        SceneRecord(width=9, height=9, objects=[{"id": 0, "x": 1, "y": 1, "rgb": [0, 0, 0], "on": [support_id]}])


@pytest.mark.parametrize("name", STACKED)
def test_the_upper_object_lies_on_the_lower(detector, name):
    assert measure_shapes(detector, STACKED[name]).support_pairs == ((1, 0),)


@pytest.mark.parametrize("name", SIDE_BY_SIDE)
def test_neighbours_do_not_lie_on_each_other(detector, name):
    assert measure_shapes(detector, SIDE_BY_SIDE[name]).support_pairs == ()


def test_interlocked_pentominoes_do_not_lie_on_each_other(detector):
    pieces = lay_out_pentominoes(np.random.default_rng(0), SHAPE, 24, touch_probability=1)
    image, labels = render_table(create_plain_environment(SHAPE), pieces)
    scene = detector.measure_objects(create_segmentation(image, labels), image).scene
    assert (len(scene), scene.support_pairs) == (24, ())


def test_a_crossed_object_is_measured_as_if_uncovered(detector):
    colours = [(40, 70, 180), (200, 40, 40)]
    (expected,) = measure_shapes(detector, [BOOK], colours[:1]).objects
    book, _ = measure_shapes(detector, [BOOK, draw_box(205, 140, 170, 24, 80)], colours).objects
    assert (book.x, book.y) == pytest.approx((expected.x, expected.y), abs=0.5)
    assert book.traits == pytest.approx(expected.traits, rel=0.02, abs=0.05)
    assert np.ptp(book.outline, axis=0).tolist() == np.ptp(expected.outline, axis=0).tolist()
    assert [rgb for rgb, _ in book.colours] == [pytest.approx(expected.rgb, abs=25)]


def test_an_outline_spans_separate_parts_but_no_speck(detector):
    mask = BOOK & ~draw_box(190, 140, 6, 200) | draw_disc(20, 20, 2)
    (book,) = measure_shapes(detector, [mask]).objects
    assert np.ptp(book.outline, axis=0).tolist() == pytest.approx([120, 90], abs=1)


def test_a_point_finds_the_uppermost_object(detector):
    scene = measure_shapes(detector, [BOOK, draw_box(190, 140, 60, 40), draw_disc(190, 140, 8)])
    assert [obj.support_ids for obj in scene.objects] == [(), (0,), (1,)]
    assert [find_object_at(scene, (x, 140)) for x in (20, 128, 140, 170, 190)] == [None, 0, 0, 1, 2]


def test_supports_follow_the_ids_of_the_tracker(detector):
    tracker, coin, key = Tracker(), draw_disc(40, 40, 12), STACKED["wholly inside"][1]
    colours = [(200, 170, 40), (40, 70, 180), (200, 40, 40)]
    for now, (image, segmentation) in enumerate(
        [paint_shapes([BOOK, key], colours[1:]), paint_shapes([coin, BOOK, key], colours)]
    ):
        change = tracker.update_tracks(image, detector.measure_objects(segmentation, image), now)
    assert {obj.id: obj.support_ids for obj in change.scene.objects} == {0: (), 1: (0,), 2: ()}


def test_the_api_lists_the_supports(bundle, detector):
    table = Table(bundle, measure_shapes(detector, STACKED["wholly inside"]))
    assert [obj.on for obj in table.objects] == [(), (0,)]

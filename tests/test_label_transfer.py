"""Labels over time: unchanged pixels keep theirs, and what changes together is one object."""

from dataclasses import replace

import numpy as np
import pytest
from crowded_tables import APPLE, BOOK, ENVIRONMENT, KEY, CrowdedTable, get_events

from regctl.evaluation.pickups import TrackerHarness
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings

pytestmark = pytest.mark.slow


def show_table(harness, table, **options):
    (change,) = harness.show_image(table.render_image(**options))
    return get_events(change)


def test_with_no_refiner_a_key_is_laid_on_a_book_slid_lifted_and_put_back(detector):
    table, harness = CrowdedTable(0, count=2), TrackerHarness(detector)
    key = table.pieces.pop()
    show_table(harness, table)
    (book,) = harness.scene.objects
    table.pieces.append(key)
    (key_id,) = show_table(harness, table)["appeared"]
    assert (harness.scene.objects[BOOK].outline, harness.scene.objects[KEY].support_ids) == (book.outline, (book.id,))
    table.pieces[KEY] = replace(key, x=key.x - 12, y=key.y - 14)
    assert show_table(harness, table) == {"moved": (key_id,)}
    assert show_table(harness, table, hand_over=key) == {}
    table.pieces.pop()
    assert (show_table(harness, table), len(harness.scene)) == ({"picked_up": (key_id,)}, 1)
    table.pieces.append(replace(key, angle=key.angle + 0.5))
    assert show_table(harness, table) == {"put_back": (key_id,)}
    assert table.find_ids(harness.scene) == [book.id, key_id]


def test_an_undetected_object_that_leaves_a_book_is_no_arrival(detector):
    table, harness = CrowdedTable(0, count=2), TrackerHarness(detector)
    show_table(harness, table)
    table.pieces.pop()
    assert ("appeared" in show_table(harness, table), len(harness.scene)) == (False, 1)


@pytest.mark.parametrize("lift_count", [1, 2])
def test_the_labels_are_restored_when_a_heap_is_put_back_as_it_was(detector, lift_count):
    table, harness = CrowdedTable(1, count=5), TrackerHarness(detector)
    pieces, image = table.pieces, table.render_image()
    harness.show_image(image)
    outlines = {obj.outline for obj in harness.scene.objects}
    for count in [*range(1, lift_count + 1), *range(lift_count - 1, 0, -1)]:
        table.pieces = pieces[:-count]
        show_table(harness, table)
        assert {obj.outline for obj in harness.scene.objects} != outlines
    harness.show_image(image)
    assert {obj.outline for obj in harness.scene.objects} == outlines


def test_a_heap_that_is_put_back_as_it_was_needs_no_slow_pass_despite_a_hand_and_noise(detector):
    table = CrowdedTable(1, count=4)
    harness = TrackerHarness(detector, table.refiner)
    show_table(harness, table)
    outlines = {obj.id: obj.outline for obj in harness.scene.objects}
    piece = table.pieces.pop()
    (piece_id,) = show_table(harness, table)["picked_up"]
    show_table(harness, table, hand_over=piece)
    pass_count = len(table.refiner.regions)
    table.pieces.append(piece)
    assert show_table(harness, table) == {"put_back": (piece_id,)}
    assert ({obj.id: obj.outline for obj in harness.scene.objects}, len(table.refiner.regions)) == (
        outlines,
        pass_count,
    )


def test_the_next_fast_pass_neither_merges_a_heap_nor_brings_back_print(detector):
    cloth = render_drawings(ENVIRONMENT, [create_drawing_piece("strawberry", 20, 560, 400)])[0] / np.float32(255)
    table = CrowdedTable(2, count=4, environment=replace(ENVIRONMENT, table=cloth))
    harness = TrackerHarness(detector, table.refiner)
    show_table(harness, table)
    outlines = {obj.id: obj.outline for obj in harness.scene.objects}
    table.pieces.append(APPLE)
    (change,) = harness.show_image(table.render_image())
    assert {obj.id: obj.outline for obj in change.scene.objects if obj.id not in change.appeared} == outlines
    assert (len(outlines), len(change.appeared), table.is_scene_true(harness.scene)) == (4, 1, True)
    assert 0 < table.refiner.regions[-1].mean() < 0.05


def test_the_whole_table_is_refined_again_after_many_changes_and_an_arrival_stays_separate(detector, monkeypatch):
    monkeypatch.setattr("appliance.vision.label_transfer.MAX_PARTIAL_PASSES", 1)
    table = CrowdedTable(0, count=2)
    harness, key = TrackerHarness(detector, table.refiner), table.pieces.pop()
    table.refiner.refine_segmentation = lambda image, segmentation, region: regions.append(region) or segmentation
    regions = []
    for pieces in ([], [key], [APPLE]):
        table.pieces += pieces
        show_table(harness, table)
    assert ([region is None for region in regions], table.is_scene_true(harness.scene)) == ([True, False, True], True)


@pytest.mark.parametrize("disturbance", [{"gain": 0.65}, {"shift": (7, -9)}], ids=["light", "bump"])
def test_a_disturbance_keeps_the_ids_and_has_the_whole_table_refined_again(detector, disturbance):
    table = CrowdedTable(3, count=4)
    harness = TrackerHarness(detector, table.refiner)
    show_table(harness, table)
    ids = table.find_ids(harness.scene)
    vars(table).update(disturbance)
    assert (show_table(harness, table), table.find_ids(harness.scene)) == ({}, ids)
    assert (len(set(ids)), table.refiner.regions) == (4, [None, None])

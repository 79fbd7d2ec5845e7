"""The demo's simulated camera."""

import cv2
import numpy as np
import pytest

from regctl.simulation.drawn_tables import render_drawings
from regctl.simulation.heaps import MAX_DRAWINGS, compute_visible_masks
from regctl.simulation.inpainting import EditablePhoto
from regctl.simulation.tabletop import RenderedTable


def test_the_rendered_table_delivers_no_frame_during_a_drag():
    table = RenderedTable(count=3, seed=0, shape=(120, 160))
    x, y = table.pieces[0].find_interior_point()
    assert table.read(1) is not None
    table.apply_action("grab", x / 160, y / 120)
    table.apply_action("drag", 0.5, 0.5)
    assert table.read(2) is None
    table.apply_action("drop", 0.5, 0.5)
    assert table.read(3) is not None


def create_heap(count, seed, shape):
    table = RenderedTable(count, seed, shape, layout="crowded")
    for now, is_scene_final in ((0, True), (9, False), (10, True)):
        assert "key" not in [piece.kind for piece in table.pieces]
        table.release_withheld_pieces(now, is_scene_final)
    return table


def lift_piece(table, point):
    for action in ("grab", "lift"):
        table.apply_action(action, *(np.array(point) / table.frame.shape[1::-1]))


@pytest.mark.parametrize("seed", range(3))
def test_a_heap_is_connected_and_each_drawing_can_be_lifted_and_put_back(seed):
    table = create_heap(count=14, seed=seed, shape=(120, 160))
    pieces, frame = list(table.pieces), table.frame
    masks = compute_visible_masks(pieces, (120, 160))
    assert len(pieces) == MAX_DRAWINGS
    assert cv2.connectedComponents(cv2.dilate(np.any(masks, axis=0).astype(np.uint8), None))[0] == 2
    for piece, mask in zip(pieces, masks, strict=True):
        lift_piece(table, cv2.minMaxLoc(cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3))[3])
        assert piece not in table.pieces
    table.apply_action("put_back", 0, 0)
    assert table.pieces == pieces
    assert np.array_equal(table.frame, frame)


def test_lifting_the_key_uncovers_the_book():
    table = create_heap(count=2, seed=0, shape=(240, 320))
    book, key = table.pieces
    lift_piece(table, (key.x, key.y))
    assert np.array_equal(table.frame, render_drawings(table.environment, [book])[0])


def test_an_object_that_is_removed_from_a_photo_uncovers_its_support_or_the_table():
    label_map, colours = np.zeros((120, 160), np.int32), np.array([(220, 220, 220), (20, 40, 120), (200, 160, 50)])
    label_map[20:100, 30:130], label_map[50:70, 60:100] = 1, 2
    photo = EditablePhoto(colours[label_map].astype(np.uint8), label_map, [label_map == 1, label_map == 2])
    assert np.allclose(photo.render_without([1])[50:70, 60:100], colours[1], atol=8)
    assert np.allclose(photo.render_without([0, 1])[25:95, 35:125], colours[0], atol=8)

"""Lay out drawings of everyday objects so that they touch or overlap."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, Mask
from regctl.simulation.drawings import list_drawing_names
from regctl.simulation.drawn_tables import MAX_ROTATION_RADIANS, SIDE_CELLS, create_drawing_piece, warp_drawing
from regctl.simulation.pieces import Piece

SIDE_FRACTION = 0.2  # a drawing's longer side, as a fraction of the table's width
SUPPORT, SUPPORTED = "book", "key"
SIDE_FACTORS = {SUPPORT: 1.5, SUPPORTED: 0.7, "dice": 0.6, "strawberry": 0.65, "battery": 0.7, "padlock": 0.75}
MAX_DRAWINGS = 10
CONTACT_RANGE = (0.005, 0.02)  # the overlap with the earlier drawings, as a fraction of the new one's area
OVERLAP_RANGE = (0.03, 0.12)
MIN_VISIBLE_FRACTION = 0.85  # of each drawing
MARGIN_FRACTION = 0.03  # of the table's width
GRID_WIDTH_PIXELS = 240  # positions are searched at this resolution
POSITION_NOISE_FRACTION = 0.15  # of the table's width; without it every heap would be a disc


def lay_out_heap(rng: Generator, shape: tuple[int, int], count: int) -> list[Piece]:
    """Return up to `count` drawings that overlap, bottom first, in an image of `shape` (height, width).

    The first two are a book and a key that lies on it.
    """
    others = [name for name in rng.permutation(list_drawing_names()).tolist() if name not in (SUPPORT, SUPPORTED)]
    names = [SUPPORT, *others][: min(count, MAX_DRAWINGS) - 1] if count > 1 else [SUPPORT][:count]
    pieces = _place_drawings(rng, names, shape, OVERLAP_RANGE)
    if count > 1:
        pieces.insert(1, replace(_sample_piece(rng, SUPPORTED, shape), x=pieces[0].x, y=pieces[0].y))
    return pieces


def lay_out_touching_drawings(rng: Generator, shape: tuple[int, int], count: int) -> list[Piece]:
    """Return up to `count` distinct drawings in an image of `shape`, of which each touches an earlier one."""
    names = [name for name in rng.permutation(list_drawing_names()).tolist() if name != SUPPORT]
    return _place_drawings(rng, names[:count], shape, CONTACT_RANGE)


def compute_visible_masks(pieces: Sequence[Piece], shape: tuple[int, int]) -> list[Mask]:
    """Return the pixels of each of `pieces` that no later one covers, in an image of `shape` (height, width)."""
    label_map = np.zeros(shape, np.uint16)
    for label, piece in enumerate(pieces, 1):
        label_map[warp_drawing(piece, shape)[..., 3] > 127] = label
    return [label_map == label for label in range(1, len(pieces) + 1)]


def _sample_piece(rng: Generator, name: str, shape: tuple[int, int]) -> Piece:
    cell = SIDE_FACTORS.get(name, 1) * SIDE_FRACTION * shape[1] / SIDE_CELLS
    angle = rng.uniform(-MAX_ROTATION_RADIANS, MAX_ROTATION_RADIANS)
    return create_drawing_piece(name, cell, shape[1] / 2, shape[0] / 2, angle)


def _place_drawings(
    rng: Generator, names: Sequence[str], shape: tuple[int, int], overlap_range: tuple[float, float]
) -> list[Piece]:
    """Place each of `names` near the centre, where its overlap is in `overlap_range`. One with no room is omitted."""
    scale = GRID_WIDTH_PIXELS / shape[1]
    grid_shape = round(shape[0] * scale), GRID_WIDTH_PIXELS
    placed: list[Piece] = []
    for name in names:
        piece = _sample_piece(rng, name, grid_shape)
        positions = _find_positions(piece, placed, grid_shape, overlap_range) if placed else [(piece.x, piece.y)]
        if len(positions):
            goal = rng.normal((piece.x, piece.y), POSITION_NOISE_FRACTION * GRID_WIDTH_PIXELS)
            x, y = positions[np.linalg.norm(positions - goal, axis=1).argmin()]
            placed.append(replace(piece, x=float(x), y=float(y)))
    return [replace(piece, cell=piece.cell / scale, x=piece.x / scale, y=piece.y / scale) for piece in placed]


def _find_positions(
    piece: Piece, placed: Sequence[Piece], shape: tuple[int, int], overlap_range: tuple[float, float]
) -> Array:
    """Return the (N, 2) positions at which `piece`, which is at the centre, is in view and may lie on `placed`."""
    (mask,) = compute_visible_masks([piece], shape)
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    template = mask[top : top + height, left : left + width].astype(np.float32)
    overlaps = np.zeros((shape[0] - height + 1, shape[1] - width + 1), np.float32)
    is_allowed = np.zeros(overlaps.shape, bool)
    margin = round(MARGIN_FRACTION * shape[1])
    is_allowed[margin:-margin, margin:-margin] = True
    for other, visible_mask in zip(placed, compute_visible_masks(placed, shape), strict=True):
        covered_area = cv2.matchTemplate(visible_mask.astype(np.float32), template, cv2.TM_CCORR)
        is_allowed &= (
            visible_mask.sum() - covered_area > MIN_VISIBLE_FRACTION * compute_visible_masks([other], shape)[0].sum()
        )
        overlaps += covered_area / template.sum()
    is_allowed &= (overlaps > overlap_range[0]) & (overlaps < overlap_range[1])
    return np.asarray(np.argwhere(is_allowed)[:, ::-1] + (piece.x - left, piece.y - top))

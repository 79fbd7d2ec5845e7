"""Lay out and render drawings of everyday objects on the demo's table."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, LabelMap, RgbaImage, RgbImage
from regctl.simulation.drawings import list_drawing_names, load_drawing
from regctl.simulation.layout import place_pieces
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import RenderEnvironment

SIDE_CELLS = 4  # a drawing's longer side
SIDE_FRACTION = 0.19  # a drawing's longer side, as a fraction of the table's width
MAX_DRAWINGS = 9
MAX_ROTATION_RADIANS = 0.4  # the drawings are side views, so they stay nearly upright
SHADOW_OPACITY, SHADOW_OFFSET_PIXELS = 0.2, 4


def _compute_convex_outline(name: str) -> Array:
    rgba = load_drawing(name)
    hull = cv2.convexHull(np.argwhere(rgba[..., 3] > 127)[:, ::-1].astype(np.int32))[:, 0]
    return np.asarray((hull - np.array(rgba.shape[1::-1]) / 2) * SIDE_CELLS / max(rgba.shape[:2]))


def create_drawing_piece(name: str, cell: float, x: float = 0, y: float = 0, angle: float = 0) -> Piece:
    """Return the drawing `name` as a piece at pixel (`x`, `y`), with `cell` in pixels and `angle` in radians."""
    return Piece(name, _compute_convex_outline(name), cell, np.zeros(3), x, y, angle)


def lay_out_drawings(rng: Generator, shape: tuple[int, int], count: int) -> list[Piece]:
    """Return up to `count` distinct drawings, placed without contact in an image of `shape` (height, width)."""
    names = rng.permutation(list_drawing_names())[: min(count, MAX_DRAWINGS)]
    cell = SIDE_FRACTION * shape[1] / SIDE_CELLS
    pieces = [
        create_drawing_piece(str(name), cell, angle=rng.uniform(-MAX_ROTATION_RADIANS, MAX_ROTATION_RADIANS))
        for name in names
    ]
    return place_pieces(rng, pieces, shape, touch_probability=0, flush_probability=0, margin=0.5, max_attempts=300)


def warp_drawing(piece: Piece, shape: tuple[int, int]) -> RgbaImage:
    """Return an RGBA image of `shape` (height, width) that holds only the drawing of `piece`, in its pose."""
    rgba = load_drawing(piece.kind)
    centre = np.array(rgba.shape[1::-1]) / 2
    warp = cv2.getRotationMatrix2D(
        tuple(centre), -np.degrees(piece.angle), SIDE_CELLS * piece.cell / (2 * centre.max())
    )
    warp[:, 2] += (piece.x, piece.y) - centre
    return np.asarray(cv2.warpAffine(rgba, warp, shape[::-1]), np.uint8)


def render_drawings(environment: RenderEnvironment, pieces: Sequence[Piece]) -> tuple[RgbImage, LabelMap]:
    """Return the RGB image of `pieces`, of which the last is on top, and its label map as `render_table` defines it.

    A label covers its drawing's visible pixels and the bare table within its convex hull, so a thin one is clickable.
    """
    image, label_map = (environment.table * 255).astype(np.float32), np.zeros(environment.shape, np.uint16)
    for label, piece in enumerate(pieces, 1):
        cv2.fillPoly(label_map, [piece.compute_polygon().astype(np.int32)], (label,))
    for label, piece in enumerate(pieces, 1):
        warped = warp_drawing(piece, environment.shape)
        alpha = warped[..., 3] / np.float32(255)
        shadow = cv2.blur(np.roll(alpha, (SHADOW_OFFSET_PIXELS, SHADOW_OFFSET_PIXELS), (0, 1)), (9, 9))
        left, top, width, height = cv2.boundingRect((alpha + shadow > 1e-4).astype(np.uint8))
        window = np.s_[top : top + height, left : left + width]
        image[window] *= (1 - SHADOW_OPACITY * shadow[window])[..., None]
        image[window] += (warped[window][..., :3] - image[window]) * alpha[window][..., None]
        label_map[alpha > 0.5] = label
    return image.clip(0, 255).astype(np.uint8), label_map

"""Masks and decals on a sprite's canvas."""

import cv2
import numpy as np

from appliance.core.arrays import Array, CoverageMask
from regctl.simulation import outlines
from regctl.simulation.clipart import sample_clip_art, sample_text_mask
from regctl.simulation.materials import CANVAS_SIDE, SpriteBuilder, sample_product_colour

CENTRE = CANVAS_SIDE / 2
MAX_LENGTH = CANVAS_SIDE - 12


def rasterize_polygon(points: Array) -> CoverageMask:
    """Return the canvas mask of the polygon `points` (N, 2), in pixels."""
    return outlines.fill_polygon(np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.uint8), points)


def rasterize_rounded_box(x: float, y: float, width: float, height: float, roundness: float) -> CoverageMask:
    """Return the mask of a box centred at (`x`, `y`); `roundness` 0 gives square corners and 1 semicircles."""
    radius = roundness * min(width, height) / 2
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False) + np.pi / 32
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return rasterize_polygon(
        directions * radius + np.sign(directions) * (np.array([width, height]) / 2 - radius) + [x, y]
    )


def rasterize_polyline(points: Array, width: float, closed: bool = False) -> CoverageMask:
    """Return the canvas mask of a line through `points` (N, 2) that is `width` pixels wide."""
    canvas = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.uint8)
    cv2.polylines(canvas, [np.round(points * 16).astype(np.int32)], closed, (255,), max(2, int(width)), cv2.LINE_AA, 4)
    return canvas


def compute_ellipse_points(x: float, y: float, radius_x: float, radius_y: float) -> Array:
    """Return (40, 2) points on an axis-aligned ellipse centred at (`x`, `y`)."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    return np.column_stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)])


def add_decals(builder: SpriteBuilder, width: float, height: float) -> None:
    """Print random text, clip art or bands inside a centred box of `width` by `height` pixels."""
    rng = builder.rng
    for _ in range(rng.choice([0, 1, 1, 2, 4, 8])):
        x, y = CENTRE + rng.uniform(-0.35, 0.35, 2) * [width, height]
        variant = rng.random()
        if variant < 0.55:
            text_mask = sample_text_mask(rng, min(height * rng.uniform(0.1, 0.5), rng.uniform(6, 30)))
            builder.add_decal(sample_product_colour(rng), text_mask, x, y)
        elif variant < 0.85:
            drawing = sample_clip_art(rng)
            scale = max(height, 24) * rng.uniform(0.4, 1.1) / max(drawing.shape)
            size = np.maximum(np.multiply(drawing.shape[1::-1], scale), 2).astype(int).tolist()
            drawing = cv2.resize(drawing, size, interpolation=cv2.INTER_AREA)
            builder.add_decal(
                drawing[..., :3] * rng.uniform(0.5, 1), drawing[..., 3], (x + CENTRE) / 2, (y + CENTRE) / 2
            )
        else:
            band = np.ones((CANVAS_SIDE, int(rng.uniform(2, 0.4 * width + 3))), np.float32)
            builder.add_decal(sample_product_colour(rng), band if rng.random() < 0.6 else band.T, x, y)

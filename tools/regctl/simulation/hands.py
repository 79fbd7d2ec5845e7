"""Render a hand with its arm and an optional sleeve."""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, CoverageMask, FloatImage
from regctl.simulation.outlines import rotate_points
from regctl.simulation.pieces import compute_dome_height, shade_height_map
from regctl.simulation.surfaces import ImageShape, sample_noise, sample_object_colour, sample_skin_colour


@dataclass(frozen=True)
class Hand:
    """The pose and size of a rendered hand; `seed` determines its fingers, skin and sleeve."""

    x: float  # the fingertips, in pixels
    y: float
    angle: float  # from the fingertips towards the shoulder, radians
    palm: float  # width in pixels
    seed: int
    skin_rgb: tuple[float, ...] | None = None  # in [0, 1]; replaces the skin colour that `seed` gives


def draw_hand(hand: Hand, shape: ImageShape, light_direction: Array) -> tuple[FloatImage, CoverageMask]:
    """Return the (H, W, 3) colours in [0, 1] and the uint8 mask of `hand`, in an image of `shape`."""
    rng = np.random.default_rng(hand.seed)
    side = rng.choice([-1, 1])

    def rasterize_limb(*joints: tuple[float, float, float]) -> CoverageMask:
        canvas = np.zeros(shape, np.uint8)
        path = np.array(joints)
        steps = np.linspace(0, len(path) - 1, 22 * len(path))
        axial, lateral, width = (np.interp(steps, np.arange(len(path)), column) for column in path.T)
        spine = rotate_points(np.stack([axial, lateral * side], axis=1) * hand.palm, hand.angle)
        for (x, y), radius in zip(spine + np.array([hand.x, hand.y]), width * hand.palm / 2, strict=True):
            cv2.circle(canvas, (int(x), int(y)), max(1, round(radius)), (255,), -1)
        return canvas

    elbow = rng.normal(0, 0.5)
    parts = [rasterize_limb((1.15, 0, 1), (1.5, 0, 0.95), (2, 0, 0.66), (4.5, elbow, 1), (12, 3 * elbow, 1.3))]
    spread, curl = rng.uniform(-0.1, 0.8), rng.uniform(0, 0.8)
    for lateral in (-0.37, -0.12, 0.12, 0.37):
        tip = abs(lateral) * 0.45 + curl * rng.random() - 0.1
        tip_lateral = lateral * (1 + spread) + rng.normal(0, 0.03)
        parts.append(
            rasterize_limb((1.1, lateral, 0.26), (0.55, (lateral + tip_lateral) / 2, 0.23), (tip, tip_lateral, 0.18))
        )
    parts.append(rasterize_limb((1.65, 0.3, 0.42), (1.2, 0.62, 0.28), (0.7, rng.uniform(0.5, 1), 0.2)))
    mask = np.max(parts, axis=0)
    height_map = np.max(
        [compute_dome_height(part) * (0.6 if index == 0 else 1) for index, part in enumerate(parts)], axis=0
    )
    mottle = (
        1 + sample_noise(rng, shape, hand.palm / 2) * 0.08 + sample_noise(rng, shape, 2.5) * rng.uniform(0.01, 0.07)
    )
    skin_rgb = sample_skin_colour(rng)
    colours = shade_height_map(
        mottle[..., None] * np.array(hand.skin_rgb or skin_rgb, np.float32),
        height_map,
        light_direction,
        rng.uniform(0.4, 0.9),
        rng.uniform(0, 0.12),
    )
    if rng.random() < 0.5:
        cuff = rng.uniform(2.6, 4.5)
        sleeve = rasterize_limb((cuff, elbow * (cuff - 2) / 2.5, 1.05), (4.6, elbow, 1.3), (12, 3 * elbow, 1.8))
        folds = 1 + sample_noise(rng, shape, rng.uniform(2, 12))[..., None] * rng.uniform(0.05, 0.25)
        sleeve_colours = shade_height_map(
            folds * sample_object_colour(rng) * rng.uniform(0.2, 1),
            compute_dome_height(sleeve),
            light_direction,
            0.6,
            0,
        )
        colours, mask = np.where(sleeve[..., None] > 0, sleeve_colours, colours), np.maximum(mask, sleeve)
    return colours, mask

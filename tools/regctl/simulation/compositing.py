"""Place sprites on a table, apart or in a heap, with their side faces and shadows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage, LabelMap, Mask, RgbaImage
from regctl.simulation import outlines, renderer
from regctl.simulation.materials import Sprite

FIRST_SPRITE_LABEL = 100  # greater than any piece's label
MAX_PLACEMENT_ATTEMPTS = 30
STACKING_PROBABILITY = 0.08  # that a sprite in a heap may lie wholly on others

Window = tuple[slice, slice]
Placement = tuple[Window, Window]  # the window on the table, and the visible window of the sprite


@dataclass(frozen=True)
class Arrangement:
    """How the sprites of one image are sized and placed. Lengths are in pixels."""

    median_length: float
    shadow_length: float
    max_overlap: float = 0.0  # the fraction of a sprite's area that may cover others
    max_thickness: float = 0.0  # of the visible side faces


def composite_sprites(
    rng: Generator,
    environment: renderer.RenderEnvironment,
    sprites: Sequence[Sprite],
    occupancy: CoverageMask,
    arrangement: Arrangement,
) -> tuple[Array, LabelMap]:
    """Return the table texture with each of `sprites` that fits, and their label map. Updates `occupancy` in place."""
    label_map = np.zeros(environment.shape, np.uint16)
    if not sprites:
        return environment.table, label_map
    layer, heights = np.zeros((*environment.shape, 4), np.float32), np.zeros(environment.shape, np.float32)
    gap = 1 if arrangement.max_overlap else int(rng.choice([1, 3, 5, 7, 9, 13, 17]))
    lengths = arrangement.median_length * np.exp(rng.normal(0, 0.42, len(sprites)))
    lengths = np.sort(np.clip(lengths, 18, 0.95 * min(environment.shape)))[::-1]
    is_clustered = arrangement.max_overlap > 0 or rng.random() < 0.5
    view_direction = outlines.rotate_points(np.array([1.0, 0.0]), rng.uniform(0, 2 * np.pi))
    for label, (sprite, length) in enumerate(zip(sprites, lengths, strict=True), FIRST_SPRITE_LABEL):
        height = 0.15 if rng.random() < 0.2 else rng.uniform(0.7, 1)
        parallax = view_direction * height * rng.random() * min(arrangement.max_thickness, length / 10)
        rgba, mask = _extrude_sprite(rng, *_transform_sprite(rng, sprite, length), parallax)
        is_stacked = arrangement.max_overlap > 0 and height > 0.5 and rng.random() < STACKING_PROBABILITY
        obstacles = cv2.dilate(occupancy, np.ones((gap, gap), np.uint8))
        placements = _iter_placements(rng, mask, obstacles, 1 if is_stacked else arrangement.max_overlap)
        if placement := _select_densest(placements, mask, occupancy) if is_clustered else next(placements, None):
            target_window, source_window = placement
            rgba, mask = rgba[source_window], mask[source_window]
            if arrangement.max_overlap:
                _cast_shadow(layer, target_window, rgba[..., 3], environment, height * arrangement.shadow_length)
            layer[target_window] = layer[target_window] * (1 - rgba[..., 3:]) + rgba
            heights[target_window] += rgba[..., 3] * height
            label_map[target_window][mask] = label
            occupancy[target_window][mask] = 1
    shaded = environment.table * _compute_shading(rng, environment, np.minimum(heights, 1), arrangement.shadow_length)
    return shaded * np.maximum(1 - layer[..., 3:], 0) + layer[..., :3], label_map


def _transform_sprite(rng: Generator, sprite: Sprite, length: float) -> tuple[RgbaImage, Mask]:
    """Return `sprite` randomly scaled, rotated and tinted: RGBA in [0, 1], and its boolean mask."""
    height, width = sprite.mask.shape
    # Scale by elongation, so that pens are long and coins are small.
    elongation = 1 - np.count_nonzero(sprite.mask) / max(height, width) ** 2
    scale = max(length * (0.6 + 0.55 * elongation**2), 70 * elongation**6) / max(height, width)
    size = np.maximum(np.array([width, height]) * scale * rng.uniform(0.88, 1.12, 2), 3).astype(int)
    layers = [cv2.resize(layer, size.tolist(), interpolation=cv2.INTER_AREA) for layer in (sprite.rgba, sprite.mask)]
    angle = rng.uniform(0, 360) if rng.random() < 0.55 else rng.integers(4) * 90 + rng.normal(0, 3) * rng.integers(2)
    warp = cv2.getRotationMatrix2D((size / 2).tolist(), angle, 1)
    extent = (np.abs(warp[:, :2]) @ size + 4).astype(int)
    warp[:, 2] += (extent - size) / 2
    rgba, mask = (cv2.warpAffine(layer, warp, extent.tolist()) for layer in layers)
    channel_order = [*(rng.permutation(3) if rng.random() < 0.4 else range(3)), 3]
    gains = np.array([*[rng.uniform(0.75, 1.2)] * 3, 1], np.float32) / 255
    return rgba[..., channel_order] * gains, mask > 100


def _extrude_sprite(rng: Generator, rgba: RgbaImage, mask: Mask, parallax: Array) -> tuple[RgbaImage, Mask]:
    """Return `rgba` and `mask` with darker side faces that extend by `parallax` (x, y) pixels."""
    margin = round(float(np.abs(parallax).max()))
    if not margin:
        return rgba, mask
    rgba, mask = np.pad(rgba, ((margin, margin), (margin, margin), (0, 0))), np.pad(mask, margin)
    sides, swept_mask = rgba, mask
    for shift in np.linspace(0, parallax[::-1], margin + 1)[1:].round().astype(int).tolist():
        sides = sides + np.roll(rgba, shift, (0, 1)) * (1 - sides[..., 3:]) * ~swept_mask[..., None]
        swept_mask = swept_mask | np.roll(mask, shift, (0, 1))
    gains = np.array([*[rng.uniform(0.4, 1)] * 3, 1], np.float32)
    return rgba + (sides - rgba) * gains, swept_mask


def _iter_placements(rng: Generator, mask: Mask, obstacles: CoverageMask, max_overlap: float) -> Iterator[Placement]:
    """Yield random placements in which at most the fraction `max_overlap` of `mask` covers `obstacles`."""
    size, canvas_size = np.array(mask.shape), np.array(obstacles.shape)
    max_pixel_count = max_overlap * np.count_nonzero(mask)
    overhangs = size * 0.35 * (rng.random((MAX_PLACEMENT_ATTEMPTS, 1)) < 0.08)
    corners = (rng.random(overhangs.shape) * (canvas_size - size + 2 * overhangs) - overhangs).astype(int)
    windows = np.hstack([corners, np.maximum(corners, 0), np.minimum(corners + size, canvas_size)])
    for y, x, top, left, bottom, right in windows.tolist():
        target_window = slice(top, bottom), slice(left, right)
        source_window = slice(top - y, bottom - y), slice(left - x, right - x)
        if np.count_nonzero(np.logical_and(obstacles[target_window], mask[source_window])) <= max_pixel_count:
            yield target_window, source_window


def _select_densest(placements: Iterator[Placement], mask: Mask, occupancy: CoverageMask) -> Placement | None:
    """Return the placement of `mask` that is nearest to most of `occupancy`."""
    density = cv2.blur(occupancy.astype(np.float32), (21, 21))
    return max(placements, key=lambda placement: density[placement[0]][mask[placement[1]]].sum(), default=None)


def _cast_shadow(
    layer: RgbaImage, window: Window, alpha: CoverageMask, environment: renderer.RenderEnvironment, length: float
) -> None:
    """Darken `layer` in place with the shadow, `length` pixels long, of a sprite with `alpha` at `window`."""
    shadow = np.zeros(environment.shape, np.float32)
    shadow[window] = alpha
    shadow = np.roll(shadow, (-0.4 * length * environment.light_direction[::-1]).astype(int).tolist(), (0, 1))
    gain = 1 - (0.2 + 0.6 * environment.shadow_strength) * cv2.GaussianBlur(shadow, (0, 0), 0.9 + 0.2 * length)
    layer *= cv2.merge([gain, gain, gain, np.ones_like(gain)])


def _compute_shading(
    rng: Generator, environment: renderer.RenderEnvironment, heights: FloatImage, shadow_length: float
) -> Array:
    """Return per-pixel RGB gains for a contact shadow and the cast shadows of two lights."""
    gain = np.ones(environment.shape, np.float32)
    lights = [
        (environment.light_direction * 0.1, 0.45, 0.15),
        (environment.light_direction, 0.85, environment.shadow_softness * 0.8),
    ]
    lights.append(
        (
            outlines.rotate_points(environment.light_direction, 3 * environment.second_light_angle) * 1.4,
            rng.uniform(0, 0.5),
            environment.shadow_softness,
        )
    )
    for light_direction, weight, blur in lights:
        translations = [
            np.column_stack([np.eye(2), -light_direction * shadow_length * fraction]) for fraction in (0.33, 0.66, 1)
        ]
        shadow_mask = np.max(
            [cv2.warpAffine(heights, translation, environment.shape[::-1]) for translation in translations], axis=0
        )
        gain *= 1 - environment.shadow_strength**0.7 * weight * cv2.GaussianBlur(
            shadow_mask, (0, 0), 0.6 + blur * shadow_length
        )
    warmth = rng.normal(0.04, 0.12)
    return np.dstack([gain ** (1 - warmth), gain, gain ** (1 + warmth)])

"""Backgrounds that are hard for segmentation: checks, grids, dots, prints, wood, stone and dark cloth.

Each is an (H, W, 3) RGB array in [0, 1].
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage
from regctl.simulation.clipart import sample_clip_art, sample_text_mask
from regctl.simulation.materials import blend_patch
from regctl.simulation.surfaces import (
    ImageShape,
    convert_hsv,
    create_pixel_grid,
    sample_grain,
    sample_noise,
    sample_object_colour,
    sample_table_texture,
)


def sample_patterned_surface(rng: Generator, shape: ImageShape) -> FloatImage:
    """Return a patterned background of `shape` (height, width), with weave noise."""
    generators, probabilities = list(_GENERATOR_PROBABILITIES), list(_GENERATOR_PROBABILITIES.values())
    texture = generators[rng.choice(len(generators), p=probabilities)](rng, shape)
    weave = (
        sample_noise(rng, shape, rng.uniform(1, 3)) * 0.07 * rng.random() ** 2
        + sample_noise(rng, shape, 50) * 0.03 * rng.random()
    )
    return np.asarray(texture * (1 + weave[..., None]), np.float32)


def add_printed_text(rng: Generator, surface: FloatImage) -> FloatImage:
    """Return a copy of `surface` with one to three lines of random text."""
    surface, colour = surface.copy(), _sample_foreground_colour(rng)
    for _ in range(rng.integers(1, 4)):
        text_mask = np.rot90(sample_text_mask(rng, rng.uniform(5, 22)), rng.choice([0, 0, 1, 2]))
        blend_patch(
            surface,
            colour,
            text_mask,
            int(rng.integers(-20, surface.shape[1] - 60)),
            int(rng.integers(surface.shape[0] - 20)),
        )
    return surface


def _sample_background_colour(rng: Generator) -> Array:
    return (
        convert_hsv(rng.random(), rng.uniform(0, 0.15), rng.uniform(0.6, 0.97))
        if rng.random() < 0.55
        else sample_object_colour(rng)
    )


def _sample_foreground_colour(rng: Generator) -> Array:
    return (
        convert_hsv(rng.random(), rng.uniform(0, 0.4), rng.choice([0.1, 0.25, 0.9]))
        if rng.random() < 0.4
        else sample_object_colour(rng)
    )


def _sample_texture_coordinates(rng: Generator, shape: ImageShape) -> tuple[Array, Array]:
    """Return each pixel's (u, v) texture coordinates, with random rotation, perspective and ripple."""
    x, y = create_pixel_grid(shape)
    angle = rng.choice([0, rng.normal(0, 0.05), rng.uniform(0, np.pi)])
    cos, sin, ripple = float(np.cos(angle)), float(np.sin(angle)), float(rng.choice([0, rng.uniform(0, 2.5)]))
    depth = 1 + y * float(rng.normal(0, 0.0002))
    u = (x * cos + y * sin) * depth + sample_noise(rng, shape, 90) * ripple + rng.uniform(500, 900)
    v = (y * cos - x * sin) * depth + sample_noise(rng, shape, 90) * ripple + rng.uniform(500, 900)
    return u, v


def _compute_stripe_mask(coordinate: Array, period: float, width: float) -> CoverageMask:
    """Return 1 inside antialiased stripes of `width` that repeat every `period`, and 0 outside."""
    return np.asarray(np.clip(width / 2 + 0.5 - np.abs(coordinate % period - period / 2), 0, min(1, width)))


def _blend_colours(background: Array, foreground: Array, alpha: CoverageMask) -> FloatImage:
    return np.asarray(background + (foreground - background) * alpha[..., None])


def _generate_checks(rng: Generator, shape: ImageShape) -> FloatImage:
    """Gingham, tartan, stripes or a chess board."""
    u, v = _sample_texture_coordinates(rng, shape)
    period = float(np.exp(rng.uniform(np.log(8), np.log(75))))
    texture = _sample_background_colour(rng)
    variant = rng.random()
    for layer in range(rng.choice([1, 1, 1, 2, 3])):
        width = period * (0.5 if layer == 0 and variant < 0.8 else rng.uniform(0.05, 0.4))
        shift = rng.uniform(0, period)
        warp, weft = _compute_stripe_mask(u + shift, period, width), _compute_stripe_mask(v + shift, period, width)
        if variant < 0.6:
            alpha = (warp + weft) / 2
        elif variant < 0.7:
            alpha = np.abs(warp - weft)
        else:
            alpha = warp
        texture = _blend_colours(texture, _sample_foreground_colour(rng), alpha * rng.uniform(0.35, 1))
    return texture


def _generate_grid(rng: Generator, shape: ImageShape) -> FloatImage:
    """A cutting mat, squared paper or tiles."""
    u, v = _sample_texture_coordinates(rng, shape)
    period, width = rng.uniform(6, 36), rng.uniform(0.5, 1.9)
    lines = np.maximum(_compute_stripe_mask(u, period, width), _compute_stripe_mask(v, period, width)) * rng.uniform(
        0.4, 1
    )
    if rng.random() < 0.5:
        major_lines = np.maximum(
            _compute_stripe_mask(u, 5 * period, width * 1.8), _compute_stripe_mask(v, 5 * period, width * 1.8)
        )
        lines = np.maximum(lines, major_lines)
    if rng.random() < 0.3:
        lines = np.maximum(lines, _compute_stripe_mask(u + v * rng.uniform(0.5, 2), 260, width * 1.5))
    if rng.random() < 0.6:
        background = convert_hsv(rng.uniform(0.3, 0.65), rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.55))
        foreground = convert_hsv(0.15, 0.1, 0.85)
        return _blend_colours(background, foreground, lines)
    return _blend_colours(_sample_background_colour(rng), _sample_foreground_colour(rng), lines)


def _generate_dots(rng: Generator, shape: ImageShape) -> FloatImage:
    """Polka dots, or a perforated plate."""
    u, v = _sample_texture_coordinates(rng, shape)
    period = rng.uniform(8, 48)
    u = u + v // period * period * float(rng.choice([0, 0.5]))
    distance = np.hypot(u % period - period / 2, v % period - period / 2)
    return _blend_colours(
        _sample_background_colour(rng),
        _sample_foreground_colour(rng),
        np.clip(min(period * rng.uniform(0.07, 0.33), 9) + 0.5 - distance, 0, 1),
    )


def _generate_tiled_motif(rng: Generator, shape: ImageShape) -> FloatImage:
    """One small motif, repeated."""
    period, background = int(rng.integers(14, 46)), _sample_background_colour(rng)
    side = int(period * rng.uniform(0.5, 0.95))
    motif = cv2.resize(sample_clip_art(rng), (side, side), interpolation=cv2.INTER_AREA)
    tile = np.zeros((period, period, 3), np.float32) + background
    blend_patch(tile, motif[..., :3], motif[..., 3] * rng.uniform(0.3, 0.9), 0, 0)
    u, v = _sample_texture_coordinates(rng, shape)
    return cv2.remap(tile, u % period, v % period, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def _generate_wood(rng: Generator, shape: ImageShape) -> FloatImage:
    """Planks with strong grain, knots and scratches."""
    u, v = _sample_texture_coordinates(rng, shape)
    x, y = create_pixel_grid(shape)
    knots = np.zeros(shape, np.float32)
    for knot_x, knot_y in rng.random((rng.integers(0, 4), 2)) * shape[::-1]:
        knots += np.exp(-(((x - int(knot_x)) / rng.uniform(3, 12)) ** 2) - ((y - int(knot_y)) / rng.uniform(3, 9)) ** 2)
    field = rng.standard_normal((256, 64), np.float32)
    plank_width = rng.uniform(40, 260)
    warped_v = v + sample_noise(rng, shape, 110) * rng.uniform(0, 9) + knots * 9 + v // plank_width * 37
    darkness = knots * rng.uniform(0.2, 0.9) + _compute_stripe_mask(
        v, plank_width, rng.uniform(0.5, 2.5)
    ) * rng.uniform(-0.2, 0.9)
    for width in (rng.uniform(0.8, 2.5), rng.uniform(3, 8), rng.uniform(12, 40)):
        grain_u = u / rng.uniform(25, 160)
        darkness += cv2.remap(
            field, grain_u, warped_v / width, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
        ) * rng.uniform(0.02, 0.17)
    if rng.random() < 0.35:  # growth rings
        phase = warped_v / rng.uniform(1, 5) + sample_noise(rng, shape, rng.uniform(50, 160)) * rng.uniform(1, 7)
        fibres = cv2.remap(field, u / 9, warped_v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        darkness += np.clip(np.sin(phase) + 0.5 * fibres, 0, 1.5) * rng.uniform(0.1, 0.9)
    darkness += np.clip(sample_grain(rng, shape, rng.uniform(0, 3), 1.2) - 2.1, 0, 1) * rng.normal(0, 0.5)
    colour = convert_hsv(rng.uniform(0.03, 0.12), rng.uniform(0.1, 0.85), rng.uniform(0.2, 0.85))
    return np.asarray(colour * np.exp(-darkness[..., None] * np.array([0.8, 1.05, 1.25], np.float32)))


def _generate_stone(rng: Generator, shape: ImageShape) -> FloatImage:
    """Granite, marble, cork or carpet."""
    texture = (
        _sample_background_colour(rng)
        * (1 + sample_noise(rng, shape, rng.uniform(8, 50)) * rng.uniform(0, 0.1))[..., None]
    )
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.3:
            veins = sample_noise(rng, shape, rng.uniform(40, 120)) + sample_noise(rng, shape, 12) * 0.15
            alpha = np.exp(-((veins * rng.uniform(5, 25)) ** 2)) * rng.uniform(0.1, 0.5)
        else:
            alpha = np.clip(sample_noise(rng, shape, rng.uniform(1.2, 5)) - rng.uniform(0, 1.5), 0, 1) * rng.uniform(
                0.2, 0.9
            )
        texture = _blend_colours(texture, _sample_foreground_colour(rng), alpha)
    return np.asarray(texture)


def _generate_dark_cloth(rng: Generator, shape: ImageShape) -> FloatImage:
    folds = 1 + sample_grain(rng, shape, rng.uniform(0, 3), rng.uniform(1.5, 30)) * rng.uniform(0, 0.12)
    return np.asarray(folds[..., None] * convert_hsv(rng.random(), rng.uniform(0, 0.4), rng.uniform(0.04, 0.2)))


def _generate_embroidery(rng: Generator, shape: ImageShape) -> FloatImage:
    """Cloth with a mirrored, repeating ornament of stitched curves and petals."""
    side, background = int(rng.integers(24, 130)), _sample_background_colour(rng)
    tile = np.full((side, side, 3), background, np.float32)
    palette = [background * rng.uniform(0.6, 1.2), *(_sample_foreground_colour(rng) for _ in range(rng.integers(3)))]
    for _ in range(rng.integers(2, 9)):
        mask = np.zeros((side, side), np.uint8)
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(rng.normal(0, 0.2), 0.2, 24))
        path = rng.uniform(0, side, 2) + np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), 0) * side / 30
        cv2.polylines(mask, [path.astype(np.int32)], False, (255,), int(rng.integers(1, 3)), cv2.LINE_AA)
        for x, y in path[:: rng.integers(3, 24)].astype(int).tolist():
            axes = int(rng.integers(2, 9)), int(rng.integers(1, 4))
            cv2.ellipse(mask, (x, y), axes, rng.uniform(0, 180), 0, 360, (255,), -1, cv2.LINE_AA)
        stitches = np.clip(0.8 + 0.3 * sample_noise(rng, (side, side), 1.5), 0, 1)
        blend_patch(tile, palette[rng.integers(len(palette))], mask * stitches / 255, 0, 0)
    u, v = _sample_texture_coordinates(rng, shape)
    return cv2.remap(tile, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _generate_carpet(rng: Generator, shape: ImageShape) -> FloatImage:
    """Carpet pile or a coarse weave."""
    pile = sample_noise(rng, shape, rng.uniform(1.5, 5)) * rng.uniform(0.08, 0.35)
    if rng.random() < 0.4:
        u, v = _sample_texture_coordinates(rng, shape)
        pile = pile / 2 + np.sin(u / rng.uniform(0.5, 2)) * np.sin(v / rng.uniform(0.5, 2)) * rng.uniform(0.1, 0.4)
    colour = convert_hsv(rng.choice([0.09, rng.random()]), rng.uniform(0, 0.7), rng.uniform(0.2, 0.75))
    return np.asarray(np.exp(pile)[..., None] * colour)


_GENERATOR_PROBABILITIES: dict[Callable[[Generator, ImageShape], FloatImage], float] = {
    sample_table_texture: 0.03,
    _generate_checks: 0.14,
    _generate_grid: 0.11,
    _generate_dots: 0.08,
    _generate_tiled_motif: 0.04,
    _generate_wood: 0.23,
    _generate_stone: 0.08,
    _generate_dark_cloth: 0.14,
    _generate_embroidery: 0.08,
    _generate_carpet: 0.07,
}

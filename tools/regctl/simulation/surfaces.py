"""Procedural noise, colours and table textures, as RGB in [0, 1]."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage, Mask
from regctl.simulation.outlines import fill_polygon, rotate_points

ImageShape = tuple[int, int]


def sample_noise(rng: Generator, shape: ImageShape, size: float) -> FloatImage:
    """Return smooth noise of `shape` with about unit variance, and features `size` pixels across."""
    coarse = rng.standard_normal((int(shape[0] / size) + 2, int(shape[1] / size) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def create_pixel_grid(shape: ImageShape) -> tuple[Array, Array]:
    """Return the x (1, W) and y (H, 1) pixel coordinates of an image of `shape`."""
    return np.arange(shape[1], dtype=np.float32)[None], np.arange(shape[0], dtype=np.float32)[:, None]


def sample_grain(rng: Generator, shape: ImageShape, angle: float, width: float) -> FloatImage:
    """Return wood grain noise of `shape`, with streaks `width` pixels wide at `angle` radians."""
    x, y = create_pixel_grid(shape)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    across = (y * cos - x * sin + sample_noise(rng, shape, 70) * rng.uniform(0, 3)) / width
    along = (x * cos + y * sin) / rng.uniform(8, 90)
    field = rng.standard_normal((256, 64), np.float32)
    return cv2.remap(field, along, across, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def convert_hsv(hue: float, saturation: float, value: float) -> Array:
    """Return the RGB of an HSV colour. All components are in [0, 1], and `hue` wraps around."""
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


def sample_wood_colour(rng: Generator) -> Array:
    """Return a random colour of wood."""
    return convert_hsv(rng.uniform(0.05, 0.13), rng.uniform(0.15, 0.65), rng.uniform(0.3, 0.92))


def sample_object_colour(rng: Generator) -> Array:
    """Return a random colour: mostly saturated, and otherwise dark, wooden, muted or grey."""
    variant = rng.random()
    if variant < 0.08:
        return convert_hsv(rng.random(), rng.uniform(0, 0.7), rng.uniform(0.03, 0.3))
    if variant < 0.68:
        return convert_hsv(rng.random() ** 1.3 - 0.04, rng.uniform(0.5, 1), rng.uniform(0.35, 1))
    if variant < 0.78:
        return sample_wood_colour(rng)
    if variant < 0.87:
        return convert_hsv(rng.random(), rng.uniform(0.15, 0.5), rng.uniform(0.2, 1))
    return convert_hsv(rng.random(), rng.uniform(0, 0.2), rng.uniform(0.04, 0.95))


def sample_fruit_colour(rng: Generator) -> Array:
    """Return a random red, orange, yellow or green."""
    hue = rng.choice([0.96, 0, 0.02, 0.07, 0.13, 0.15, 0.24]) + rng.normal(0, 0.012)
    return convert_hsv(
        hue, rng.uniform(0.45, 0.95), rng.uniform(0.6, 1) if 0.04 < hue < 0.2 else rng.uniform(0.25, 0.9)
    )


def sample_skin_colour(rng: Generator) -> Array:
    """Return a random skin tone, from dark to light."""
    return convert_hsv(rng.uniform(0.01, 0.08), rng.uniform(0.25, 0.65), 0.08 + 0.87 * rng.random() ** 1.4)


def sample_table_texture(rng: Generator, shape: ImageShape) -> FloatImage:
    """Return the (H, W, 3) texture of a plain, wooden or finely patterned table."""
    variant = rng.random()
    if variant < 0.5:
        colour = convert_hsv(rng.random(), rng.uniform(0, 0.14), rng.uniform(0.55, 0.95))
    elif variant < 0.72:
        colour = sample_wood_colour(rng)
    elif variant < 0.86:
        colour = convert_hsv(rng.random(), rng.uniform(0, 0.35), rng.uniform(0.06, 0.45))
    else:
        colour = convert_hsv(rng.random(), rng.uniform(0.2, 0.95), rng.uniform(0.3, 0.9))
    pattern = 1 + sample_noise(rng, shape, 80) * 0.015
    if rng.random() < (0.75 if 0.5 < variant < 0.86 else 0.1):
        angle = rng.uniform(0, np.pi)
        pattern += sample_grain(rng, shape, angle, rng.uniform(0.8, 3)) * rng.uniform(0.01, 0.12)
        pattern += sample_grain(rng, shape, angle, rng.uniform(4, 25)) * rng.uniform(0, 0.08)
    elif rng.random() < 0.35:
        for size in (1.2, 3, 8, 18):
            pattern += sample_noise(rng, shape, size) * rng.uniform(0, 0.06)
    if rng.random() < 0.15:
        flecks = np.clip(sample_noise(rng, shape, rng.uniform(1.5, 4)) - rng.uniform(1, 2.3), 0, 0.6)
        pattern += flecks * rng.uniform(-1, 1.3)
    if rng.random() < 0.2:
        pattern *= 1 - _sample_line_mask(rng, shape) * rng.uniform(0.04, 0.45)
    return np.asarray(pattern[..., None] * colour)


def _sample_line_mask(rng: Generator, shape: ImageShape) -> CoverageMask:
    """Return the mask of squared paper, planks or a single seam."""
    x, y = create_pixel_grid(shape)
    angle, period = rng.uniform(0, np.pi), float(rng.choice([9, 16, 30, 90, 300]))
    angles = [angle, angle + np.pi / 2][: rng.integers(1, 3)]
    offsets = [(x * float(np.cos(line_angle)) + y * float(np.sin(line_angle)) + 70) % period for line_angle in angles]
    return np.asarray(np.max([np.clip(1.1 - np.abs(offset - 2), 0, 1) for offset in offsets], axis=0))


def add_table_edges(rng: Generator, surface: FloatImage) -> tuple[FloatImage, Mask]:
    """Return `surface` with cluttered floor beyond random table edges, and the boolean mask of that floor."""
    shape = surface.shape[0], surface.shape[1]
    centre = np.array(shape[::-1]) / 2
    extents = centre * np.where(rng.random((2, 2)) < 0.45, rng.uniform(0.62, 1, (2, 2)), 2)
    (left, up), (right, down) = -extents[0], extents[1]
    corners = rotate_points(np.array([[left, up], [right, up], [right, down], [left, down]]), rng.normal(0, 0.1))
    inside = fill_polygon(np.zeros(shape, np.uint8), corners + centre)[..., None] / np.float32(255)
    floor = np.zeros_like(surface) + sample_object_colour(rng) * rng.uniform(0.1, 0.8)
    for _ in range(rng.integers(0, 9)):
        patch = rng.uniform(0, 2, 2) * centre + rng.normal(0, 60, (4, 2))
        floor[fill_polygon(np.zeros(shape, np.uint8), patch) > 0] = sample_object_colour(rng) * rng.uniform(0.1, 0.9)
    floor *= 1 + 0.12 * sample_noise(rng, shape, rng.uniform(3, 40))[..., None]
    return surface * inside + floor * (1 - inside), inside[..., 0] < 0.5

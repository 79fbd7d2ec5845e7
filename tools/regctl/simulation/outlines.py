"""Polygon outlines of rendered pieces: (N, 2) arrays, centred on the origin, in cell units."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask

PENTOMINOES = {
    "F": ".##/##./.#.",
    "I": "#####",
    "L": "####/#...",
    "N": "###./..##",
    "P": "###/##.",
    "T": "###/.#./.#.",
    "U": "#.#/###",
    "V": "#../#../###",
    "W": "#../##./.##",
    "X": ".#./###/.#.",
    "Y": "####/.#..",
    "Z": "##./.#./.##",
}


@cache
def trace_polyomino(pattern: str) -> Array:
    """Return the outline of the cells marked # in `pattern`, whose rows are separated by slashes."""
    grid = np.array([[mark == "#" for mark in row] for row in pattern.split("/")], np.uint8)
    contours, _ = cv2.findContours(np.kron(grid, np.ones((8, 8), np.uint8)), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = np.round(contours[0][:, 0] / 8)
    corners = corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)]
    return np.asarray(corners - np.argwhere(grid).mean(axis=0)[::-1] - 0.5)


def create_pentomino(letter: str, mirrored: bool = False) -> Array:
    """Return the outline of the pentomino `letter`, flipped horizontally if `mirrored`."""
    return np.asarray(trace_polyomino(PENTOMINOES[letter]) * np.array([-1 if mirrored else 1, 1]))


def create_rectangle(width: float, height: float) -> Array:
    """Return the outline of a rectangle of `width` by `height` cells."""
    return np.asarray(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * np.array([width, height]) / 2)


def sample_blob(rng: Generator, aspect_ratio: float, irregularity: float) -> Array:
    """Return an ellipse of `aspect_ratio`, perturbed by harmonics whose amplitude scales with `irregularity`."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    radius = 1.2 + sum(rng.normal(0, irregularity / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in (2, 3, 4, 5))
    return np.stack([radius * np.cos(angles) * aspect_ratio, radius * np.sin(angles)], axis=1)


def sample_crescent(rng: Generator) -> Array:
    """Return a curved, tapering outline like a banana's, sometimes with a stalk."""
    parameter = np.linspace(-1, 1, 24)
    bend, length = rng.uniform(0.15, 1.25), rng.uniform(2, 3.2)
    half_width = rng.uniform(0.4, 0.7) * np.sqrt(1.03 - np.abs(parameter) ** rng.uniform(2.5, 5))
    if rng.random() < 0.6:
        half_width[-4:] = 0.18
    normal = np.stack([np.sin(parameter * bend), np.cos(parameter * bend)], axis=1)
    spine = normal * length / bend
    points = np.concatenate([spine + normal * half_width[:, None], (spine - normal * half_width[:, None])[::-1]])
    return np.asarray(points - spine.mean(axis=0))


def sample_polygon(rng: Generator) -> Array:
    """Return a tangram tile, or a convex polygon with three to eight vertices."""
    if rng.random() < 0.5:
        tiles = ([[0, 0], [2, 0], [0, 2]], [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [1, 0], [2, 1], [1, 1]])
        points = np.array(tiles[rng.integers(3)]) * rng.uniform(1.2, 2.2)
    else:
        count = int(rng.integers(3, 9))
        angles = (np.arange(count) + rng.normal(0, 0.1, count)) * 2 * np.pi / count
        points = np.stack([np.cos(angles) * rng.uniform(1.3, 2), np.sin(angles) * 1.5], axis=1)
    return np.asarray(points - points.mean(axis=0))


def rotate_points(points: Array, angle: float) -> Array:
    """Return `points` (N, 2) rotated about the origin by `angle` radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.asarray(points @ np.array([[cos, sin], [-sin, cos]]))


def fill_polygon(canvas: CoverageMask, points: Array, value: int = 255, antialias: bool = True) -> CoverageMask:
    """Fill the polygon `points` (N, 2) into `canvas` in place, with sub-pixel vertices, and return `canvas`."""
    corners = np.round(points * 16).astype(np.int32)
    cv2.fillPoly(canvas, [corners], (value,), cv2.LINE_AA if antialias else cv2.LINE_8, shift=4)
    return canvas


def fill_swept_polygon(points: Array, offset: Array, canvas: CoverageMask) -> CoverageMask:
    """Fill into `canvas` the area that the polygon `points` covers when translated by `offset` pixels."""
    for fraction in np.linspace(0, 1, min(10, int(np.hypot(*offset) / 1.5) + 2)):
        fill_polygon(canvas, points + fraction * offset)
    return canvas

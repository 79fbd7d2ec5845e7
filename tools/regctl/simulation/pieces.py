"""The model of one rendered object, and the shading of its top face."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage
from regctl.simulation.outlines import fill_polygon, rotate_points
from regctl.simulation.surfaces import (
    ImageShape,
    create_pixel_grid,
    sample_fruit_colour,
    sample_grain,
    sample_noise,
    sample_object_colour,
)


@dataclass(frozen=True, eq=False)
class Piece:
    """The geometry, pose and material of one rendered object; `x` and `y` are pixels, and `rgb` is in [0, 1]."""

    kind: str  # a pentomino's letter, or the name of another object type
    outline: Array  # in cells
    cell: float  # pixels
    rgb: Array
    x: float = 0.0
    y: float = 0.0
    angle: float = 0.0  # radians
    height: float = 0.8  # cells
    domed: bool = False
    studs: bool = False
    grain: float = 0.0
    patches: float = 0.0  # the weight of a second colour, as on an apple
    gloss: float = 0.0
    seed: int = 0

    def compute_polygon(self) -> Array:
        """Return the outline in image pixels, as an (N, 2) array."""
        return np.asarray(rotate_points(self.outline * self.cell, self.angle) + np.array([self.x, self.y]))

    def find_interior_point(self) -> tuple[float, float]:
        """Return the pixel furthest from the outline. The centroid of a concave piece can lie outside it."""
        low = self.compute_polygon().min(axis=0) - 1
        width, height = (self.compute_polygon().max(axis=0) - low + 2).astype(int)
        mask = fill_polygon(np.zeros((height, width), np.uint8), self.compute_polygon() - low, antialias=False)
        x, y = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, 3))[3] + low
        return float(x), float(y)


def shade_height_map(
    albedo: Array, height_map: FloatImage, light_direction: Array, contrast: float, gloss: float
) -> FloatImage:
    """Return `albedo` (H, W, 3) with the diffuse and specular shading of `height_map` (H, W)."""
    slope_x, slope_y = cv2.Sobel(height_map, -1, 1, 0, scale=-1 / 8), cv2.Sobel(height_map, -1, 0, 1, scale=-1 / 8)
    normal_length = np.sqrt(slope_x**2 + slope_y**2 + 1)
    light_x, light_y = float(light_direction[0]), float(light_direction[1])
    diffuse = (slope_x * light_x + slope_y * light_y + 1) / normal_length
    specular = (
        (slope_x * light_x / 2 + slope_y * light_y / 2 + 1)
        / normal_length
        / np.hypot(np.hypot(light_x, light_y) / 2, 1)
    )
    highlight = gloss * np.clip(specular, 0, 1) ** 45 * (normal_length > 1.002)
    return np.asarray(albedo * (1 + contrast * (diffuse - 1))[..., None] + highlight[..., None], np.float32)


def compute_dome_height(mask: CoverageMask) -> FloatImage:
    """Return the (H, W) height map, in pixels, of a dome over the uint8 `mask`."""
    depth = cv2.distanceTransform((mask > 127).astype(np.uint8), cv2.DIST_L2, 5)
    radius = float(depth.max())
    return np.asarray(cv2.GaussianBlur(np.sqrt(depth * (2 * radius - depth)), (0, 0), 0.6 + radius * 0.1))


def render_top_face(
    piece: Piece, mask: CoverageMask, centre: Array, light_direction: Array, contrast: float
) -> FloatImage:
    """Return the shaded (H, W, 3) colours of the top of `piece`, whose `mask` is centred at `centre`."""
    rng = np.random.default_rng(piece.seed)
    shape = mask.shape[0], mask.shape[1]
    albedo = _sample_albedo(rng, piece, shape)
    if piece.domed:
        height_map = compute_dome_height(mask)
        if piece.patches and piece.cell > 10:
            x, y = create_pixel_grid(shape)
            spot = centre + rng.normal(0, piece.cell * 0.35, 2)
            dimple = np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / (piece.cell * 0.16) ** 2)
            albedo = albedo * (1 - rng.uniform(0, 0.8) * dimple[..., None])
        # A window's reflection is a broad highlight on the side that faces it.
        facing = np.clip(
            shade_height_map(np.ones_like(albedo), height_map, light_direction * 2, 1, 0) - rng.uniform(0.9, 1.3), 0, 1
        )
        face = shade_height_map(albedo, height_map, light_direction, contrast, piece.gloss)
        return np.asarray(face + np.clip(1 - face, 0, 1) * facing * rng.uniform(0, 0.6) * (piece.gloss > 0.1))
    height_map = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 0.8) * rng.uniform(0.5, 3.5)
    if piece.studs:
        studs, shade = _render_studs(rng, piece, shape, centre, light_direction)
        height_map, albedo = height_map + studs, albedo * shade[..., None]
    face = shade_height_map(albedo, height_map, light_direction, contrast, piece.gloss)
    if rng.random() < 0.25:  # a worn or shiny rim, which makes the seam between two pieces bright
        rim = 1 - cv2.erode(mask, np.ones((3, 3), np.uint8)).astype(np.float32) / 255
        face = face + rim[..., None] * rng.uniform(0.05, 0.35)
    if rng.random() < piece.gloss * 0.45:
        sheen = np.clip(rng.uniform(0, 0.4) + 0.25 * sample_noise(rng, shape, piece.cell * 2.5), 0, 0.8)[..., None]
        face = face + sheen * (1 - face) * (albedo.max(axis=2, keepdims=True) / max(piece.rgb.max(), 0.01)) ** 2
    return face


def _sample_albedo(rng: Generator, piece: Piece, shape: ImageShape) -> Array:
    pattern = (
        1 + sample_noise(rng, shape, piece.cell * 1.5) * 0.025 + sample_noise(rng, shape, 1.5) * rng.uniform(0, 0.03)
    )
    if piece.grain:
        angle = piece.angle + rng.integers(2) * np.pi / 2 + rng.normal(0, 0.1)
        pattern += piece.grain * sample_grain(rng, shape, angle, rng.uniform(0.7, 2.2))
    albedo = pattern[..., None] * piece.rgb
    if piece.patches:
        weight = np.clip(0.3 + 0.5 * sample_noise(rng, shape, piece.cell * 1.8), 0, 1)[..., None] * piece.patches
        albedo = (
            albedo * (1 - weight) + (sample_fruit_colour if rng.random() < 0.7 else sample_object_colour)(rng) * weight
        )
        albedo *= 1 - np.clip(sample_noise(rng, shape, 3) - 1.6, 0, 0.6)[..., None] * rng.random()
    return np.asarray(albedo)


def _render_studs(
    rng: Generator, piece: Piece, shape: ImageShape, centre: Array, light_direction: Array
) -> tuple[Array, Array]:
    """Return the height map of a toy brick's studs, and the gain of their shadows."""
    canvas = np.zeros(shape, np.uint8)
    width, height = np.round(np.ptp(piece.outline, axis=0)).astype(int)
    grid = np.mgrid[:width, :height].reshape(2, -1).T - np.array([width - 1, height - 1]) / 2
    is_hollow = rng.random() < 0.65
    for x, y in np.round((rotate_points(grid * piece.cell, piece.angle) + centre) * 16).astype(int):
        cv2.circle(canvas, (x, y), int(piece.cell * 4.6), (255,), -1, cv2.LINE_AA, 4)
        if is_hollow:
            cv2.circle(canvas, (x, y), int(piece.cell * 3.3), (0,), -1, cv2.LINE_AA, 4)
    studs = cv2.GaussianBlur(canvas.astype(np.float32) / 255, (0, 0), 0.7)
    offset = np.round(-light_direction * piece.cell * rng.uniform(0.08, 0.2)).astype(int)
    shadow_mask = cv2.GaussianBlur(np.roll(studs, (offset[1], offset[0]), (0, 1)), (0, 0), 1 + piece.cell * 0.02)
    return studs * rng.uniform(1, 5), 1 - rng.uniform(0.2, 0.8) * shadow_mask * (1 - studs)

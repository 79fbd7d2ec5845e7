"""Compose a sprite from shaded parts of plastic, metal, wood or glass, with decals."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage, RgbaImage
from regctl.simulation.pieces import compute_dome_height, shade_height_map
from regctl.simulation.surfaces import convert_hsv, sample_grain, sample_noise, sample_object_colour, sample_wood_colour

CANVAS_SIDE = 208  # pixels
UNSHADED_PROBABILITY = 0.15  # as card under diffuse light
MATERIAL_PROBABILITIES = {"plastic": 0.68, "metal": 0.19, "wood": 0.06, "clear": 0.07}


@dataclass(frozen=True, eq=False)
class Sprite:
    """An object's uint8 RGBA image with premultiplied alpha, and its mask."""

    rgba: RgbaImage
    mask: CoverageMask  # includes transparent parts


def sample_product_colour(rng: Generator) -> Array:
    """Return RGB in [0, 1], biased towards black and white as manufactured objects are."""
    variant = rng.random()
    if variant < 0.3:
        return convert_hsv(rng.random(), rng.uniform(0, 0.3), rng.uniform(0.02, 0.22))
    if variant < 0.44:
        return convert_hsv(rng.random(), rng.uniform(0, 0.12), rng.uniform(0.7, 1))
    return sample_object_colour(rng)


def blend_patch(
    canvas: FloatImage, colours: Array, alpha: CoverageMask, left: int, top: int, clip_mask: CoverageMask | None = None
) -> None:
    """Alpha-blend `colours` into `canvas` in place at (`left`, `top`), clipped to it and to `clip_mask`."""
    colours = np.broadcast_to(colours, (*alpha.shape, 3))
    low = np.maximum([top, left], 0)
    high = np.minimum(np.add([top, left], alpha.shape), canvas.shape[:2])
    if (high <= low).any():
        return
    target_window = np.s_[low[0] : high[0], low[1] : high[1]]
    source_window = np.s_[low[0] - top : high[0] - top, low[1] - left : high[1] - left]
    weight = alpha[source_window] if clip_mask is None else alpha[source_window] * clip_mask[target_window]
    canvas[target_window] += (colours[source_window] - canvas[target_window]) * weight[..., None]


class SpriteBuilder:
    """Accumulate the parts of one sprite, which share a light direction and a small palette."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        self.palette = [sample_product_colour(rng) for _ in range(rng.integers(1, 5))]
        self.colours = np.zeros((CANVAS_SIDE, CANVAS_SIDE, 3), np.float32)
        self.opacity = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.float32)
        self.mask = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.uint8)
        self._light_direction = rng.normal(0, 0.6, 2)
        self._is_flat = rng.random() < UNSHADED_PROBABILITY

    def sample_colour(self) -> Array:
        """Return one colour of the palette, as RGB in [0, 1]."""
        return self.palette[self.rng.integers(len(self.palette))]

    def add_part(
        self, mask: CoverageMask, material: str = "", domed: bool = False, albedo: Array | None = None
    ) -> None:
        """Composite the part `mask` on top. `albedo` is one RGB colour, or an image of the canvas's size."""
        left, top, width, height = cv2.boundingRect(mask)
        if min(width, height) < 1:
            return
        window = np.s_[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2]
        alpha = mask[window] / np.float32(255)
        albedo = self.sample_colour() if albedo is None else albedo
        material = material or str(
            self.rng.choice(list(MATERIAL_PROBABILITIES), p=list(MATERIAL_PROBABILITIES.values()))
        )
        height_map = self._compute_height_map(mask[window], domed)
        colours, opacity = self._shade_material(
            material, albedo[window] if albedo.ndim == 3 else albedo, height_map, alpha
        )
        weight = alpha * opacity
        self.colours[window] += (np.clip(colours, 0, 1) - self.colours[window]) * weight[..., None]
        self.opacity[window] += (1 - self.opacity[window]) * weight
        self.mask[window] = np.maximum(self.mask[window], mask[window])

    def add_decal(self, colours: Array, alpha: CoverageMask, x: float, y: float) -> None:
        """Blend `colours` with `alpha`, centred at pixel (`x`, `y`), onto the opaque parts only."""
        left, top = int(x - alpha.shape[1] / 2), int(y - alpha.shape[0] / 2)
        blend_patch(self.colours, colours, alpha, left, top, (self.opacity > 0.95).astype(np.float32))

    def cut_hole(self, hole: CoverageMask) -> None:
        """Make the sprite transparent where the uint8 mask `hole` is set."""
        remaining = 1 - hole / np.float32(255)
        self.colours *= remaining[..., None]
        self.opacity *= remaining
        self.mask = np.minimum(self.mask, 255 - hole)

    def build_sprite(self) -> Sprite:
        """Return the finished sprite, cropped to its bounding box."""
        rng = self.rng
        colours = self.colours * (
            1 + sample_noise(rng, (CANVAS_SIDE, CANVAS_SIDE), 70)[..., None] * rng.uniform(0, 0.15)
        )
        if rng.random() < 0.3:  # the reflection of a window
            sheen = np.clip(
                sample_noise(rng, (CANVAS_SIDE, CANVAS_SIDE), rng.uniform(20, 110)) * rng.uniform(0.5, 4) - 0.5, 0, 1
            )
            colours += (self.opacity[..., None] - colours) * sheen[..., None] * rng.uniform(0.1, 0.6)
        left, top, width, height = cv2.boundingRect(self.mask)
        window = np.s_[top : top + height, left : left + width]
        rgba = np.clip(np.dstack([colours, self.opacity])[window] * 255, 0, 255).astype(np.uint8)
        return Sprite(rgba, self.mask[window].copy())

    def _compute_height_map(self, mask: CoverageMask, domed: bool) -> FloatImage:
        if domed:
            return compute_dome_height(mask)
        bevel = self.rng.uniform(0.7, 3)
        return np.asarray(cv2.GaussianBlur(mask / np.float32(255), (0, 0), bevel) * bevel * self.rng.uniform(0.5, 5))

    def _shade_material(
        self, material: str, albedo: Array, height_map: FloatImage, alpha: CoverageMask
    ) -> tuple[Array, Array | float]:
        """Return the colours and opacity of a part made of `material`."""
        rng, shape = self.rng, (height_map.shape[0], height_map.shape[1])
        if self._is_flat:
            return np.broadcast_to(albedo, (*shape, 3)), 1.0
        if material in ("metal", "clear"):
            reflections = self._compute_reflections(height_map)
            if material == "metal":
                tint = convert_hsv(rng.uniform(0.06, 0.14), rng.uniform(0.3, 0.7) if rng.random() < 0.25 else 0.04, 1)
                return (rng.uniform(0.25, 0.75) + reflections * rng.uniform(0.08, 0.4))[..., None] * tint, 1.0
            rim = 1 - cv2.erode(alpha, np.ones((5, 5), np.uint8))
            opacity = rng.uniform(0.12, 0.5) + 0.35 * reflections**4 + rim * rng.uniform(0.2, 0.6)
            return (0.55 + 0.45 * reflections)[..., None] * (0.7 + 0.3 * albedo), np.clip(opacity, 0, 1)
        pattern = 1 + sample_noise(rng, shape, rng.uniform(1.5, 9)) * 0.25 * rng.random() ** 4
        if material == "wood":
            albedo = sample_wood_colour(rng)
            pattern += sample_grain(rng, shape, rng.normal(0, 0.3), rng.uniform(1, 4)) * rng.uniform(0.03, 0.15)
        if rng.random() < 0.25:  # moulding, fur or crumpled wrapping
            size = rng.uniform(3, 22)
            height_map = height_map + sample_noise(rng, shape, size) * size * rng.uniform(0.03, 0.25)
        return shade_height_map(
            pattern[..., None] * albedo, height_map, self._light_direction, rng.uniform(0.3, 0.9), rng.random() ** 2
        ), 1.0

    def _compute_reflections(self, height_map: FloatImage) -> FloatImage:
        """Return pseudo environment reflections in [-1, 1], as a function of the slope of `height_map`."""
        rng, shape = self.rng, (height_map.shape[0], height_map.shape[1])
        slopes = cv2.Sobel(height_map, -1, 1, 0) * rng.normal(0, 0.4) + cv2.Sobel(height_map, -1, 0, 1) * rng.normal(
            0, 0.5
        )
        dents = (
            sample_noise(rng, shape, rng.uniform(20, 70))
            + sample_noise(rng, shape, rng.uniform(2, 8)) * rng.random() ** 2
        )
        return np.asarray(np.sin(slopes + dents + rng.uniform(0, 7)), np.float32)

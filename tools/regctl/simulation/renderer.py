"""Render a table with pieces, hands and lighting, and simulate camera artefacts."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, CoverageMask, FloatImage, LabelMap, Mask, RgbImage
from regctl.simulation.hands import Hand, draw_hand
from regctl.simulation.outlines import fill_polygon, fill_swept_polygon, rotate_points
from regctl.simulation.pieces import Piece, render_top_face
from regctl.simulation.surfaces import (
    ImageShape,
    add_table_edges,
    create_pixel_grid,
    sample_noise,
    sample_table_texture,
)

HAND_LABEL = 2**16 - 1  # in the label map, 0 is the table and piece i is i + 1


@dataclass(frozen=True, eq=False)
class RenderEnvironment:
    """The table texture, lighting and camera geometry, which are constant while pieces move."""

    table: FloatImage
    light_gain: FloatImage  # gain at each pixel
    light_direction: Array  # the light's (x, y) direction; a longer vector is a lower light
    shadow_strength: float = 0.3
    shadow_softness: float = 0.3
    contrast: float = 0.5
    perspective: float = 0.6  # visible side of a piece at the image edge, in piece heights
    tilt: tuple[float, float] = (0.0, 0.0)
    second_light_angle: float = 0.0  # radians from the first
    floor_mask: Mask | None = None  # mask of the pixels beyond the table's edge

    @property
    def shape(self) -> ImageShape:
        """The image's (height, width) in pixels."""
        return self.table.shape[0], self.table.shape[1]

    def is_on_table(self, piece: Piece) -> bool:
        """Return whether the centre of `piece` is on the table and not on the floor."""
        return self.floor_mask is None or not self.floor_mask[int(piece.y), int(piece.x)]


def sample_environment(rng: Generator, shape: ImageShape, edges: bool = True) -> RenderEnvironment:
    """Return a random environment of `shape` (height, width); with `edges`, the table may end inside the image."""
    x, y = create_pixel_grid(shape)
    table = sample_table_texture(rng, shape)
    if rng.random() < 0.3:
        centre, radius = rng.uniform(0.1, 0.9, 2) * shape[::-1], rng.uniform(0.04, 0.3) * shape[1]
        glare = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2 * rng.uniform(0.5, 2)) / radius**2)
        sparkle = (table.mean(axis=2) / max(table.mean(), 0.02)) ** 2
        table = table + (glare * sparkle * rng.uniform(0.1, 1.1))[..., None]
    if rng.random() < 0.12:  # specular streaks of a plastic cover
        ridges = np.exp(-((sample_noise(rng, shape, rng.uniform(35, 90)) * rng.uniform(4, 14)) ** 2))
        table = table + (ridges * np.clip(sample_noise(rng, shape, 45) - 0.3, 0, 1) * rng.uniform(0.1, 0.5))[..., None]
    table, floor = add_table_edges(rng, table) if rng.random() < 0.3 and edges else (table, None)
    light = 1 + sample_noise(rng, shape, shape[1] * 0.7) * rng.uniform(0.02, 0.14)
    light *= 1 - rng.uniform(0, 0.7) * ((x / shape[1] - 0.5) ** 2 + (y / shape[0] - 0.5) ** 2)
    if rng.random() < 0.3:  # a bystander's shadow
        shadow_mask = (sample_noise(rng, shape, rng.uniform(70, 250)) - rng.uniform(0.5, 1.3)) * rng.uniform(1.5, 14)
        light *= 1 - np.clip(shadow_mask, 0, 1) * rng.uniform(0.15, 0.65)
    light_angle = rng.uniform(0, 2 * np.pi)
    return RenderEnvironment(
        table.astype(np.float32),
        light[..., None].astype(np.float32),
        np.array([np.cos(light_angle), np.sin(light_angle)]) * rng.uniform(0.1, 1.5),
        shadow_strength=rng.uniform(0.08, 0.9),
        shadow_softness=rng.uniform(0.05, 0.7),
        contrast=rng.uniform(0.3, 0.85),
        perspective=rng.uniform(0, 0.8),
        tilt=(rng.normal(0, 0.08), rng.normal(0, 0.12)),
        second_light_angle=rng.normal(0, 0.5),
        floor_mask=floor,
    )


def render_table(
    environment: RenderEnvironment, pieces: Sequence[Piece], hands: Sequence[Hand] = ()
) -> tuple[RgbImage, LabelMap]:
    """Return the (H, W, 3) uint8 RGB image and the (H, W) uint16 label map of `pieces` and `hands`."""
    image = environment.table * _compute_shading(environment, pieces)
    label_map = np.zeros(environment.shape, np.uint16)
    centre = np.array(environment.shape[::-1]) / 2
    # Painter's algorithm: top faces shift away from the optical axis, so pieces nearer to it occlude the others.
    for index in np.argsort([-np.hypot(piece.x - centre[0], piece.y - centre[1]) for piece in pieces]):
        _render_piece(image, label_map, environment, pieces[index], int(index) + 1)
    for hand in hands:
        colours, mask = draw_hand(hand, environment.shape, environment.light_direction)
        alpha = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 0.8)
        translation = np.column_stack([np.eye(2), -environment.light_direction * hand.palm * 0.6])
        shadow_mask = cv2.blur(
            cv2.warpAffine(alpha, translation, environment.shape[::-1]), (int(hand.palm / 3) + 1,) * 2
        )
        image *= (1 - shadow_mask * environment.shadow_strength * 0.8)[..., None]
        image += (colours - image) * alpha[..., None]
        label_map[mask > 0] = HAND_LABEL
    return (np.clip(image * environment.light_gain, 0, 1) * 255).astype(np.uint8), label_map


def _compute_shading(environment: RenderEnvironment, pieces: Sequence[Piece]) -> FloatImage:
    """Return per-pixel RGB gains for area-light shadows, which are darkest and sharpest at a piece's base."""
    if not pieces:
        return np.ones((1, 1, 1), np.float32)
    height = float(np.median([piece.height * piece.cell for piece in pieces]))
    gain = np.ones(environment.shape, np.float32)
    # For each layer: its direction, its weight, and its blur in piece heights.
    layers = [
        (environment.light_direction * 0.1, 0.6, 0.12),
        (environment.light_direction * 0.55, 0.6, environment.shadow_softness * 0.45),
    ]
    layers += [
        (
            rotate_points(environment.light_direction, environment.second_light_angle) * 1.2,
            0.55,
            environment.shadow_softness,
        )
    ]
    for light_direction, weight, blur in layers:
        shadow_mask = np.zeros(environment.shape, np.uint8)
        for piece in pieces:
            fill_swept_polygon(piece.compute_polygon(), -light_direction * piece.height * piece.cell, shadow_mask)
        gain *= 1 - environment.shadow_strength * weight / 255 * _blur_mask(shadow_mask, 0.5 + blur * height)
    # Ambient light tints the shadows.
    warmth = float(environment.light_direction[0]) * 0.15
    return np.dstack([gain ** (1 - warmth), gain, gain ** (1 + warmth)])


def _blur_mask(mask: CoverageMask, sigma: float) -> CoverageMask:
    return cv2.stackBlur(mask, (2 * round(2.3 * sigma) + 1,) * 2).astype(np.float32)


def _render_piece(
    image: FloatImage, label_map: LabelMap, environment: RenderEnvironment, piece: Piece, label: int
) -> None:
    size, position = np.array(environment.shape[::-1]), np.array([piece.x, piece.y])
    parallax = (
        ((position - size / 2) / size[0] * 2 * environment.perspective + environment.tilt) * piece.height * piece.cell
    )
    parallax = parallax * (0 if piece.domed else 0.7)
    base = piece.compute_polygon()
    low = np.maximum(np.minimum(base, base + parallax).min(axis=0) - 3, 0).astype(int)
    high = np.minimum(np.maximum(base, base + parallax).max(axis=0) + 4, size).astype(int)
    if (high - low).min() < 3:
        return
    window = np.s_[low[1] : high[1], low[0] : high[0]]
    shape = high[1] - low[1], high[0] - low[0]
    body = fill_swept_polygon(base - low, parallax, np.zeros(shape, np.uint8))
    top = fill_polygon(np.zeros(shape, np.uint8), base - low + parallax)
    face = render_top_face(piece, top, position - low + parallax, environment.light_direction, environment.contrast)
    facing = float(-parallax @ environment.light_direction / (np.hypot(*parallax) + 1e-6))
    side = piece.rgb * np.clip(0.68 + 0.3 * facing - 0.25 * environment.shadow_strength, 0.25, 1.05)
    colours = side + (face - side) * (top[..., None] / np.float32(255))
    image[window] += (colours - image[window]) * (body[..., None] / np.float32(255))
    label_map[window][body > 127] = label


def add_camera_artefacts(rng: Generator, source: RgbImage, strength: float = 1.0) -> RgbImage:
    """Return the RGB image `source` with random exposure, tint, blur, sharpening, noise and JPEG artefacts."""
    gains = np.exp(strength * (rng.normal(-0.08, 0.2) + rng.normal(0, 0.09) * np.array([1, 0, -1.4])))
    gains *= np.exp(strength * rng.normal(0, 0.04, 3))
    curve = np.linspace(0, 1, 256)[:, None] ** np.exp(strength * rng.normal(0, 0.18)) * gains * 255
    image = cv2.LUT(source, np.clip(curve, 0, 255).astype(np.uint8)[None])
    image = cv2.GaussianBlur(image, (0, 0), 0.3 + strength * rng.random() ** 3)
    sharpen = strength * rng.uniform(-0.1, 0.9) * rng.random()
    image = cv2.addWeighted(image, 1 + sharpen, cv2.GaussianBlur(image, (0, 0), 1.3), -sharpen, 0)
    sensor_noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * (0.5 + 4 * strength * rng.random() ** 2)
    image = np.clip(image + sensor_noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.5 * strength:
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))])
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return np.asarray(image, np.uint8)

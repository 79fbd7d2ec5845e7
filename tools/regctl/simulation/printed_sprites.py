"""Generate sprites whose print has stronger edges than their outline: cards, cartons and bottles."""

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import FloatImage
from regctl.simulation.clipart import sample_clip_art, sample_text_mask
from regctl.simulation.materials import CANVAS_SIDE, SpriteBuilder, blend_patch, sample_product_colour
from regctl.simulation.sprite_parts import CENTRE, MAX_LENGTH, rasterize_polygon, rasterize_rounded_box
from regctl.simulation.surfaces import convert_hsv, sample_noise, sample_object_colour

CANVAS_SHAPE = (CANVAS_SIDE, CANVAS_SIDE)


def build_card(builder: SpriteBuilder) -> None:
    """Build a playing card, ticket or photo with a margin."""
    rng = builder.rng
    height = MAX_LENGTH * rng.uniform(0.55, 0.8)
    white = convert_hsv(rng.random(), rng.uniform(0, 0.12), rng.uniform(0.75, 1))
    outline = rasterize_rounded_box(CENTRE, CENTRE, MAX_LENGTH, height, rng.uniform(0, 0.2))
    builder.add_part(outline, "plastic", albedo=white if rng.random() < 0.75 else None)
    if rng.random() < 0.55:
        margin = rng.uniform(8, 55)
        image_mask = rasterize_rounded_box(CENTRE, CENTRE, MAX_LENGTH - margin, height - margin, 0)
        builder.add_decal(_sample_print(rng, white), image_mask / np.float32(255), CENTRE, CENTRE)
    if rng.random() < 0.65:
        side = int(rng.uniform(14, 36))
        pip = cv2.resize(sample_clip_art(rng)[..., 3], (side, side), interpolation=cv2.INTER_AREA)
        ink = np.array([rng.choice([0.05, 0.8]), 0.06, 0.08]) if rng.random() < 0.7 else sample_object_colour(rng)
        for x in np.linspace(-0.32, 0.32, rng.integers(2, 5)) * MAX_LENGTH:
            for y in np.linspace(-0.25, 0.25, rng.integers(2, 4)) * height:
                builder.add_decal(ink, pip, CENTRE + x, CENTRE + y)


def build_carton(builder: SpriteBuilder) -> None:
    """Build a box or book with up to three visible faces, in orthographic projection."""
    rng = builder.rng
    rotation = cv2.Rodrigues(rng.normal(0, rng.uniform(0.1, 0.9), 3))[0]
    edges = (rotation * [1, rng.uniform(0.4, 1), rng.uniform(0.1, 0.7)]).T
    edges = (edges * np.where(edges[:, 2:] < 0, -1, 1))[:, :2]
    edges *= MAX_LENGTH / np.abs(edges).sum(axis=0).max()
    corner, colour, is_printed = CENTRE - edges.sum(axis=0) / 2, builder.sample_colour(), rng.random() < 0.8
    silhouette = cv2.convexHull((corner + np.indices((2, 2, 2)).reshape(3, -1).T @ edges).astype(np.float32))[:, 0]
    builder.add_part(rasterize_polygon(silhouette), "plastic", albedo=colour)
    for first, second in zip(edges, np.roll(edges, 1, axis=0), strict=True):
        face_colour = colour if rng.random() < 0.75 else builder.sample_colour()
        texture = _sample_print(rng, face_colour) if is_printed else np.full((*CANVAS_SHAPE, 3), face_colour)
        warp = np.column_stack([first / CANVAS_SIDE, second / CANVAS_SIDE, corner])
        face = rasterize_polygon(corner + np.array([0 * first, first, first + second, second]))
        albedo = cv2.warpAffine(texture, warp, CANVAS_SHAPE, borderMode=cv2.BORDER_REPLICATE)
        builder.add_decal(albedo * rng.uniform(0.5, 1), face / np.float32(255), CENTRE, CENTRE)


def build_bottle(builder: SpriteBuilder) -> None:
    """Build a bottle, can, tube or bag from the side, with a label and perhaps a cap."""
    rng = builder.rng
    radius, shoulder = rng.uniform(22, 62), rng.uniform(120, 185)
    neck_radius = radius * rng.uniform(0.3, 1)
    x = np.linspace(8, MAX_LENGTH - 8, 40)
    profile = np.interp(
        x, [8, 14, shoulder - rng.uniform(5, 45), shoulder], [0.8 * radius, radius, radius, neck_radius]
    )
    profile *= 1 + sample_noise(rng, (1, 40), 12)[0] * rng.uniform(0, 0.08)
    body = rasterize_polygon(np.column_stack([[*x, *x[::-1]], CENTRE + np.concatenate([profile, -profile[::-1]])]))
    colour = builder.sample_colour()
    builder.add_part(body, rng.choice(["plastic", "plastic", "clear", "metal"]), True, colour)
    label = rasterize_rounded_box(shoulder / 2, CENTRE, shoulder * rng.uniform(0.4, 1), CANVAS_SIDE, 0)
    albedo = _sample_print(rng, colour if rng.random() < 0.5 else builder.sample_colour())
    builder.add_part(np.minimum(body, label), "plastic", rng.random() < 0.6, albedo)
    if rng.random() < 0.75:
        length = MAX_LENGTH + 4 - shoulder
        cap = rasterize_rounded_box(shoulder + length / 2, CENTRE, length, 2.1 * neck_radius, rng.uniform(0.1, 0.7))
        builder.add_part(cap, domed=True, albedo=sample_product_colour(rng))


def _sample_print(rng: Generator, background: FloatImage) -> FloatImage:
    """Return a canvas of colour fields, clip art and text on the RGB colour `background`."""
    canvas = np.full((*CANVAS_SHAPE, 3), background, np.float32)
    for _ in range(rng.integers(0, 4)):
        size = np.exp(rng.uniform(np.log(8), np.log(200)))
        field = (sample_noise(rng, CANVAS_SHAPE, size) - rng.uniform(0, 1)) * rng.choice([1, 4, 30])
        blend_patch(canvas, sample_product_colour(rng), np.clip(field, 0, 1), 0, 0)
    for _ in range(rng.integers(0, 4)):
        drawing_size = rng.integers(30, 170, 2)
        drawing = cv2.resize(sample_clip_art(rng), drawing_size.tolist())
        left, top = rng.integers(0, CANVAS_SIDE - drawing_size).tolist()
        blend_patch(canvas, drawing[..., :3], drawing[..., 3], left, top)
    for _ in range(rng.integers(1, 6)):
        text_mask = sample_text_mask(rng, np.exp(rng.uniform(np.log(5), np.log(40))))
        blend_patch(canvas, sample_product_colour(rng), text_mask, int(rng.integers(5, 70)), int(rng.integers(5, 180)))
    return np.ascontiguousarray(np.rot90(canvas, int(rng.integers(2))))

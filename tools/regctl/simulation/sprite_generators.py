"""Generate sprites of pocket objects: pens, cards, coins, keys, scissors, cables and toys."""

from collections.abc import Callable
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from regctl.simulation import outlines, printed_sprites
from regctl.simulation.clipart import sample_clip_art
from regctl.simulation.materials import CANVAS_SIDE, Sprite, SpriteBuilder, sample_product_colour
from regctl.simulation.sprite_parts import (
    CENTRE,
    MAX_LENGTH,
    add_decals,
    compute_ellipse_points,
    rasterize_polygon,
    rasterize_polyline,
    rasterize_rounded_box,
)
from regctl.simulation.surfaces import sample_noise, sample_object_colour, sample_skin_colour


def sample_sprite(rng: Generator) -> Sprite:
    """Return a random sprite that has exactly one connected component."""
    builder = SpriteBuilder(rng)
    generators, probabilities = list(_GENERATOR_PROBABILITIES), list(_GENERATOR_PROBABILITIES.values())
    generators[rng.choice(len(generators), p=probabilities)](builder)
    # Rejection sampling: random parts may be disconnected.
    component_count = cv2.connectedComponents((builder.mask > 127).astype(np.uint8))[0] - 1
    return builder.build_sprite() if component_count == 1 else sample_sprite(rng)


def sample_flat_sprite(rng: Generator) -> Sprite:
    """Return an unshaded sprite of a pentomino, a polygon or an ellipse, in one colour."""
    letter = str(rng.choice([*outlines.PENTOMINOES, "I", "I", "X"]))
    candidates = [
        outlines.create_pentomino(letter, rng.random() < 0.5),
        outlines.sample_polygon(rng),
        compute_ellipse_points(0, 0, 2, 2 - rng.random() ** 4),
    ]
    points = candidates[rng.choice(3, p=[0.5, 0.22, 0.28])]
    points = (points - points.min(axis=0)) * 20
    width, height = points.max(axis=0).astype(int) + 1
    mask = outlines.fill_polygon(np.zeros((height, width), np.uint8), points)
    colour = sample_skin_colour(rng) if rng.random() < 0.05 else sample_object_colour(rng)
    return Sprite((mask[..., None] * np.concatenate([colour, [1]])).astype(np.uint8), mask)


def _build_rod(builder: SpriteBuilder) -> None:
    """Build a pen, screwdriver, brush, lighter or lipstick from collinear sections."""
    rng = builder.rng
    diameter = np.exp(rng.uniform(np.log(8), np.log(70)))
    boundaries = 6 + MAX_LENGTH * np.cumsum([0, *rng.dirichlet(np.full(rng.integers(1, 6), 1.3))])
    domed, is_uniform = rng.random() < 0.7, rng.random() < 0.5
    for start, end in pairwise(boundaries):
        width = max(diameter * (rng.uniform(0.88, 1) if is_uniform else rng.uniform(0.25, 1.1)), 4)
        if rng.random() < (0.4 if end == boundaries[-1] else 0.1):
            half = width / 2 * np.array([-1, -1, 1, 1]) * np.array([1, 0, 0, 1]).clip(rng.uniform(0.15, 1))
            part = rasterize_polygon(np.column_stack([[start - 3, end, end, start - 3], CENTRE + half]))
        else:
            part = rasterize_rounded_box((start + end) / 2 - 1, CENTRE, end - start + 5, width, rng.random() ** 2)
        builder.add_part(part, "metal" if width < 0.5 * diameter and rng.random() < 0.6 else "", domed)
    if rng.random() < 0.3:  # a clip
        builder.add_part(
            rasterize_rounded_box(40, CENTRE + diameter * rng.uniform(-0.5, 0.5), 55, max(3, diameter / 4), 1)
        )
    add_decals(builder, MAX_LENGTH, diameter)


def _build_slab(builder: SpriteBuilder) -> None:
    """Build a card, phone, calculator, charger or blister pack."""
    rng = builder.rng
    width = MAX_LENGTH * rng.uniform(0.75, 1)
    height, roundness = width * rng.uniform(0.3, 0.95), rng.random() ** 2.5
    for _ in range(rng.choice([0, 0, 0, 1, 2, 4])):  # prongs, a plug or wheels
        x, y = CENTRE + rng.uniform(-0.4, 0.4, 2) * [width, height] + [rng.uniform(0, 60), 0]
        builder.add_part(
            rasterize_rounded_box(min(x, CANVAS_SIDE - 34), y, 60, rng.uniform(5, 0.5 * height), 0.3),
            rng.choice(["metal", ""]),
        )
    builder.add_part(rasterize_rounded_box(CENTRE, CENTRE, width, height, roundness), domed=rng.random() < 0.15)
    if rng.random() < 0.5:  # a screen or a label
        inner = np.array([width, height]) * rng.uniform([0.3, 0.6], 0.95)
        x = CENTRE + rng.uniform(-0.45, 0.45) * (width - inner[0])
        builder.add_part(
            rasterize_rounded_box(x, CENTRE, inner[0], inner[1], roundness), albedo=sample_product_colour(rng)
        )
    if rng.random() < 0.3:
        columns = rng.integers(3, 8)
        rows = rng.integers(2, 6)
        size = rng.uniform(0.45, 0.85)
        key_roundness = rng.random()
        step = np.array([width * rng.uniform(0.6, 0.9) / columns, height * 0.85 / rows])
        key_centres = (np.mgrid[:columns, :rows].reshape(2, -1).T - [(columns - 1) / 2, (rows - 1) / 2]) * step + CENTRE
        keys = np.max(
            [rasterize_rounded_box(x, y, step[0] * size, step[1] * size, key_roundness) for x, y in key_centres],
            axis=0,
        )
        builder.add_part(keys, domed=rng.random() < 0.5, albedo=sample_product_colour(rng))
    add_decals(builder, width, height)


def _build_disc(builder: SpriteBuilder) -> None:
    """Build a coin, cap, badge, ball or roll of tape."""
    rng = builder.rng
    radius, aspect_ratio = MAX_LENGTH / 2, 1 - rng.random() ** 4 * 0.4
    material = rng.choice(["metal", "", ""])
    for _ in range(rng.integers(1, 4)):
        builder.add_part(
            rasterize_polygon(compute_ellipse_points(CENTRE, CENTRE, radius, radius * aspect_ratio)),
            material,
            rng.random() < 0.3,
        )
        radius *= rng.uniform(0.55, 0.93)
    add_decals(builder, 150, 150)
    if rng.random() < 0.2:
        builder.cut_hole(rasterize_polygon(compute_ellipse_points(CENTRE, CENTRE, radius, radius * aspect_ratio)))


def _build_scissors(builder: SpriteBuilder) -> None:
    """Build scissors or pliers from two arms that cross at a pivot."""
    rng = builder.rng
    pivot, opening, has_loops = rng.uniform(90, 150), rng.uniform(0.02, 0.3), rng.random() < 0.65
    blade, grip, loop = rng.uniform(5, 13), rng.uniform(4, 12), rng.uniform([20, 11], [34, 20])
    handle, material = builder.sample_colour(), rng.choice(["plastic", "plastic", "metal"])
    for side in (-1, 1):

        def transform_points(points: Array, side: int = side) -> Array:
            return np.asarray(outlines.rotate_points(points * [1, side], -side * opening) + np.array([pivot, CENTRE]))

        edge = np.array([[-pivot / 2, -2], [0, -blade], [CANVAS_SIDE - 6 - pivot, -1], [0, blade / 2], [-pivot / 2, 7]])
        builder.add_part(rasterize_polygon(transform_points(edge)), "metal")
        shank = np.array([[-pivot * 0.25, 2], [-pivot * 0.55, 7], [-pivot + 14, 10]])
        if has_loops:
            ring = rasterize_polyline(
                transform_points(compute_ellipse_points(-pivot + loop[0] + 12, loop[1] + 2, *loop)), grip, closed=True
            )
            part = np.maximum(ring, rasterize_polyline(transform_points(shank[:2]), grip * 1.3))
        else:
            part = rasterize_polyline(transform_points(shank), grip + 8)
        builder.add_part(part, material, domed=True, albedo=handle)
    builder.add_part(rasterize_polygon(compute_ellipse_points(pivot, CENTRE, 4, 4)), "metal", domed=True)


def _build_key(builder: SpriteBuilder) -> None:
    """Build a key, spoon, spanner or razor from a head and a shaft."""
    rng = builder.rng
    head, shaft = rng.uniform(30, 90, 2), rng.uniform(7, 26)
    teeth = [
        rasterize_rounded_box(x, CENTRE + shaft / 2, 9, rng.uniform(4, 30), 0.3)
        for x in rng.uniform(140, 195, rng.integers(4))
    ]
    body = np.max([rasterize_rounded_box(CENTRE + 12, CENTRE, MAX_LENGTH - 24, shaft, rng.random()), *teeth], axis=0)
    builder.add_part(body, rng.choice(["metal", "metal", ""]), rng.random() < 0.5)
    builder.add_part(
        rasterize_rounded_box(6 + head[0] / 2, CENTRE, head[0], head[1], rng.uniform(0.3, 1)),
        rng.choice(["metal", ""]),
    )
    if rng.random() < 0.6:
        builder.cut_hole(
            rasterize_polygon(compute_ellipse_points(6 + head[0] * 0.4, CENTRE, *(head * rng.uniform(0.08, 0.3))))
        )


def _build_cord(builder: SpriteBuilder) -> None:
    """Build a cable with plugs, a hair band, a ring or a bent wire."""
    rng = builder.rng
    if rng.random() < 0.45:
        loop = outlines.sample_blob(rng, rng.uniform(1, 2), rng.uniform(0, 0.3))
        builder.add_part(
            rasterize_polyline(loop / np.abs(loop).max() * 85 + CENTRE, rng.uniform(5, 26), closed=True), domed=True
        )
        return
    heading = np.cumsum(sample_noise(rng, (1, 60), rng.uniform(12, 40))[0] * rng.uniform(0.03, 0.16))
    path = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
    path = (path - path.min(axis=0)) / np.ptp(path, axis=0).max() * (CANVAS_SIDE - 30) + 15
    width = rng.uniform(3, 10)
    builder.add_part(rasterize_polyline(path, width), domed=True)
    for end in (path[:7], path[-7:])[: rng.integers(3)]:
        builder.add_part(rasterize_polyline(end, width * rng.uniform(1.8, 2.8)))


def _build_figurine(builder: SpriteBuilder) -> None:
    """Build a toy or a clip from a body with limbs."""
    rng = builder.rng
    body = outlines.sample_blob(rng, rng.uniform(1, 1.8), rng.uniform(0.05, 0.4)) * rng.uniform(18, 38) + CENTRE
    for _ in range(rng.integers(1, 8)):
        root = (body[rng.integers(len(body))] + CENTRE) / 2
        knee = CENTRE + (root - CENTRE) * rng.uniform(2, 3.5) + rng.normal(0, 10, 2)
        limb = np.array([root, knee, knee + rng.normal(0, 18, 2)]).clip(16, CANVAS_SIDE - 16)
        builder.add_part(rasterize_polyline(limb, rng.uniform(4, 24)), domed=True)
    builder.add_part(rasterize_polygon(body), domed=rng.random() < 0.7)
    add_decals(builder, 80, 60)


def _build_block(builder: SpriteBuilder) -> None:
    """Build a die, or a block with grooves."""
    rng = builder.rng
    colour, count = sample_object_colour(rng), int(rng.integers(2, 4))
    builder.add_part(rasterize_rounded_box(CENTRE, CENTRE, 180, 180, rng.uniform(0, 0.3)), "plastic", albedo=colour)
    offsets = 14 + 180 * np.arange(1, count) / count
    if rng.random() < 0.7:
        lines = [rasterize_rounded_box(offset, CENTRE, rng.uniform(2, 7), 180, 0) for offset in offsets]
        grooves = np.max([*lines, *(line.T for line in lines)], axis=0)
        builder.add_decal(colour * rng.uniform(0.45, 0.9), grooves / np.float32(255), CENTRE, CENTRE)
    else:
        pips = np.max(
            [
                rasterize_polygon(compute_ellipse_points(x, y, 16, 16))
                for x, y in rng.choice([56, 104, 152], (5, 2)).tolist()
            ],
            axis=0,
        )
        builder.add_decal(sample_product_colour(rng), pips / np.float32(255), CENTRE, CENTRE)


def _build_from_clip_art(builder: SpriteBuilder) -> None:
    """Build a shaded object from clip art, sometimes recoloured."""
    rng = builder.rng
    drawing = sample_clip_art(rng)
    canvas = np.zeros((CANVAS_SIDE, CANVAS_SIDE, 4), np.float32)
    canvas[4 : 4 + drawing.shape[0], 4 : 4 + drawing.shape[1]] = drawing
    albedo, mask = canvas[..., :3], (canvas[..., 3] * 255).astype(np.uint8)
    if rng.random() < 0.4:
        luminance = albedo.mean(axis=2, keepdims=True)
        albedo = luminance * sample_product_colour(rng) + (1 - luminance) * sample_product_colour(rng)
    if rng.random() < 0.6:  # remove the clip art's contour line
        mask = cv2.erode(mask, np.ones((3, 3), np.uint8)).astype(np.uint8)
    material = "metal" if rng.random() < 0.1 else "plastic"
    builder.add_part(mask, material, rng.random() < 0.6, albedo * rng.uniform(0.45, 1))


def _build_comb(builder: SpriteBuilder) -> None:
    """Build a comb, brush or fork from a spine and parallel teeth."""
    rng = builder.rng
    spine_width, tooth_length, period = rng.uniform(8, 22), rng.uniform(12, 45), rng.uniform(3.5, 10)
    colour = builder.sample_colour()
    teeth = [
        rasterize_polyline(np.array([[x, CENTRE], [x, CENTRE + tooth_length]]), period * 0.35)
        for x in np.arange(rng.choice([12, 90, 150]), MAX_LENGTH, period)
    ]
    builder.add_part(np.max(teeth, axis=0), "plastic", albedo=colour if rng.random() < 0.6 else None)
    builder.add_part(rasterize_rounded_box(CENTRE, CENTRE, MAX_LENGTH, spine_width, rng.random()), albedo=colour)


def _build_vessel(builder: SpriteBuilder) -> None:
    """Build a mug, bowl or glass, seen from above or obliquely."""
    rng = builder.rng
    radius, aspect_ratio = rng.uniform(45, 66), rng.uniform(0.4, 1)
    depth = radius * rng.uniform(0.6, 2.2) * np.sqrt(1 - aspect_ratio**2)
    colour, material = builder.sample_colour(), rng.choice(["plastic", "plastic", "plastic", "clear", "metal"])
    rim = compute_ellipse_points(CENTRE, CENTRE - depth / 2, radius, radius * aspect_ratio)
    base = (rim - rim.mean(axis=0)) * rng.uniform(0.5, 1) + [CENTRE, CENTRE + depth / 2]
    if rng.random() < 0.5:
        handle = compute_ellipse_points(CENTRE + radius, CENTRE, 28, 4 + depth / 3)
        builder.add_part(rasterize_polyline(handle, rng.uniform(7, 13), closed=True), material, True, colour)
    builder.add_part(
        rasterize_polygon(cv2.convexHull(np.vstack([rim, base]).astype(np.float32))[:, 0]), material, True, colour
    )
    add_decals(builder, radius, radius)
    inner_colour = (colour if rng.random() < 0.6 else builder.sample_colour()) * rng.uniform(0.4, 1)
    builder.add_part(rasterize_polygon(rim), material, True, inner_colour)
    builder.add_part(rasterize_polyline(rim, rng.uniform(2, 6), closed=True), material, True, colour)


_GENERATOR_PROBABILITIES: dict[Callable[[SpriteBuilder], None], float] = {
    _build_rod: 0.19,
    _build_slab: 0.12,
    _build_disc: 0.07,
    _build_scissors: 0.07,
    _build_key: 0.06,
    _build_cord: 0.05,
    _build_figurine: 0.04,
    _build_block: 0.03,
    _build_from_clip_art: 0.15,
    _build_comb: 0.02,
    _build_vessel: 0.04,
    printed_sprites.build_card: 0.05,
    printed_sprites.build_carton: 0.06,
    printed_sprites.build_bottle: 0.05,
}

"""Rendered tables of many colours under many illuminants, with pieces whose colour names are known."""

from dataclasses import replace

import numpy as np

from regctl.simulation.layout import place_pieces, sample_piece
from regctl.simulation.renderer import render_table
from regctl.simulation.surfaces import convert_hsv, sample_grain, sample_wood_colour
from regctl.simulation.tabletop import create_plain_environment

IMAGE_SHAPE = 288, 384
NEUTRAL_COLOURS = {"white": (238, 238, 235), "grey": (125, 126, 130), "black": (28, 28, 30)}
PIECE_COLOURS = NEUTRAL_COLOURS | {
    "red": (205, 45, 45), "orange": (235, 130, 40), "yellow": (240, 210, 60), "green": (55, 160, 70),
    "blue": (30, 90, 205), "purple": (115, 60, 165), "pink": (235, 120, 180), "brown": (115, 70, 40),
    "beige": (215, 190, 150),
}  # fmt: skip
SURFACES = {
    "pale": lambda rng: convert_hsv(rng.random(), rng.uniform(0, 0.05), rng.uniform(0.6, 0.9)),
    "dark": lambda rng: convert_hsv(rng.random(), rng.uniform(0, 0.15), rng.uniform(0.15, 0.35)),
    "wood": sample_wood_colour,
    "green": lambda rng: convert_hsv(rng.uniform(0.27, 0.45), rng.uniform(0.25, 0.8), rng.uniform(0.35, 0.75)),
    "blue": lambda rng: convert_hsv(rng.uniform(0.55, 0.66), rng.uniform(0.25, 0.8), rng.uniform(0.4, 0.85)),
    "other": lambda rng: convert_hsv(rng.uniform(0.7, 1.17), rng.uniform(0.2, 0.8), rng.uniform(0.4, 0.9)),
}


def render_coloured_table(rng, surface_rgb, colour_names):
    """Return an image under white light, and a list of (point, colour name). `surface_rgb` runs from 0 to 1."""
    kind = str(rng.choice(["pentomino", "pentomino", "brick", "sweet"]))
    pieces = [
        replace(
            sample_piece(rng, kind, 14, np.zeros(3)), kind=name, grain=0, rgb=jitter_colour(rng, PIECE_COLOURS[name])
        )
        for name in colour_names
    ]
    pieces = place_pieces(
        rng, pieces, IMAGE_SHAPE, touch_probability=0, flush_probability=0, margin=0.6, max_attempts=50
    )
    surface = (1 + 0.02 * sample_grain(rng, IMAGE_SHAPE, 0.1, 2))[..., None] * surface_rgb
    image = render_table(replace(create_plain_environment(IMAGE_SHAPE), table=surface.astype(np.float32)), pieces)[0]
    return image, [(piece.find_interior_point(), piece.kind) for piece in pieces]


def jitter_colour(rng, rgb):
    return np.clip(np.array(rgb) / 255 * np.exp(rng.normal(0, 0.02, 3) + rng.normal(0, 0.03)), 0, 1).astype(np.float32)


def render_random_table(rng, surface_name):
    colour_names = rng.choice(list(PIECE_COLOURS), rng.integers(3, 15)).tolist()
    return render_coloured_table(rng, SURFACES[surface_name](rng), colour_names)


def apply_illuminant(image, gains):
    return np.clip(image * np.asarray(gains), 0, 255).astype(np.uint8)

"""Render training images for the segmenter: pieces or sprites, on plain or patterned surfaces, with hands."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import FloatImage, LabelMap, Mask, RgbImage
from regctl.simulation import outlines, renderer
from regctl.simulation.compositing import Arrangement, composite_sprites
from regctl.simulation.hands import Hand
from regctl.simulation.layout import place_pieces, sample_hand, sample_layout, sample_piece
from regctl.simulation.materials import Sprite
from regctl.simulation.patterned_surfaces import add_printed_text, sample_patterned_surface
from regctl.simulation.pieces import Piece
from regctl.simulation.sprite_generators import sample_flat_sprite
from regctl.simulation.surfaces import (
    ImageShape,
    convert_hsv,
    create_pixel_grid,
    sample_noise,
    sample_object_colour,
    sample_skin_colour,
)


def render_cluttered_table(rng: Generator, shape: ImageShape, sprites: Sequence[Sprite]) -> tuple[RgbImage, LabelMap]:
    """Return a random RGB image of `shape` (height, width), and its label map as `render_table` defines it."""
    environment = sample_varied_environment(rng, shape)
    pieces: list[Piece] = []
    sprite_count = 0
    arrangement = Arrangement(
        rng.uniform(0.14, 0.45) * shape[1], rng.uniform(2, 15), max_thickness=int(rng.choice([0, 3, 7]))
    )
    variant = rng.random()
    if variant < 0.09:
        environment = replace(environment, shadow_strength=rng.uniform(0.3, 1))
        pieces = _sample_large_bricks(rng, shape)
    elif variant < 0.32:
        pieces = [_randomly_match_table_hue(rng, environment.table, piece) for piece in sample_layout(rng, shape)]
    elif variant < 0.38:
        pieces, sprite_count = _sample_scattered_pieces(rng, shape), int(rng.choice([0, 0, 3]))
    elif variant < 0.44:
        sprites, sprite_count = [sample_flat_sprite(rng) for _ in range(12)], int(rng.integers(5, 18))
        arrangement = Arrangement(rng.uniform(0.11, 0.22) * shape[1], rng.uniform(0.5, 4))
    elif variant < 0.64:
        sprite_count = int(rng.integers(3, 14))
        arrangement = replace(arrangement, max_overlap=rng.choice([0.03, 0.1, 0.2, 0.35]))
    else:
        sprite_count = int(rng.integers(2, 18))
    pieces = list(filter(environment.is_on_table, pieces))
    occupancy = np.zeros(shape, np.uint8) if environment.floor_mask is None else environment.floor_mask.astype(np.uint8)
    for piece in pieces:
        outlines.fill_polygon(occupancy, piece.compute_polygon())
    chosen = [sprites[index] for index in rng.integers(len(sprites), size=sprite_count).tolist()]
    table, sprite_labels = composite_sprites(rng, environment, chosen, occupancy, arrangement)
    hands = [_sample_varied_hand(rng, shape) for _ in range(rng.choice([0, 1, 2], p=[0.78, 0.16, 0.06]))]
    image, label_map = renderer.render_table(replace(environment, table=table), pieces, hands)
    if hands and rng.random() < 0.7:
        image = _vary_skin(rng, image, label_map == renderer.HAND_LABEL)
    return image, np.where(label_map > 0, label_map, sprite_labels)


def render_drawing(rng: Generator, shape: ImageShape, sprites: Sequence[Sprite]) -> tuple[RgbImage, LabelMap]:
    """Return flat shapes or `sprites` with no shadows on a uniform colour, as `render_cluttered_table` does."""
    colour = convert_hsv(rng.random(), 0.4 * rng.random() ** 3, min(rng.uniform(0.6, 1.2), 1))
    table = np.full((*shape, 3), colour if rng.random() < 0.85 else sample_object_colour(rng), np.float32)
    environment = renderer.RenderEnvironment(table, np.ones(1), np.zeros(2), shadow_strength=0)
    flat_probability = rng.choice([1, 1, 0.5, 0])
    chosen = [
        sample_flat_sprite(rng) if rng.random() < flat_probability else sprites[int(rng.integers(len(sprites)))]
        for _ in range(rng.integers(1, 16))
    ]
    arrangement = Arrangement(rng.uniform(0.07, 0.3) * shape[1], shadow_length=0)
    image, label_map = composite_sprites(rng, environment, chosen, np.zeros(shape, np.uint8), arrangement)
    return (np.clip(image, 0, 1) * 255).astype(np.uint8), label_map


def _sample_varied_hand(rng: Generator, shape: ImageShape) -> Hand:
    """Return a hand that may be near the camera, or pale as under cool light."""
    hand = sample_hand(rng, shape)
    if rng.random() < 0.2:
        hand = replace(hand, palm=hand.palm * rng.uniform(1, 2))
    pale_rgb = convert_hsv(rng.uniform(-0.03, 0.08), rng.uniform(0.12, 0.45), rng.uniform(0.45, 0.9))
    return replace(hand, skin_rgb=tuple(pale_rgb)) if rng.random() < 0.3 else hand


def _vary_skin(rng: Generator, image: RgbImage, hand_mask: Mask) -> RgbImage:
    """Return `image` with a random tint, sheen, shading, creases and motion blur on `hand_mask`."""
    shape = hand_mask.shape[0], hand_mask.shape[1]
    creases = np.exp(-((sample_noise(rng, shape, rng.uniform(10, 35)) * rng.uniform(4, 12)) ** 2)) * rng.uniform(0, 0.3)
    shading = np.exp(sample_noise(rng, shape, rng.uniform(15, 70)) * rng.uniform(0, 0.25) - creases)
    gains = np.exp(rng.normal(0.1, 0.15) + rng.normal(0, 0.05, 3)).astype(np.float32)
    skin = (image * gains + rng.uniform(0, 70) * rng.random()) * shading[..., None]
    alpha = hand_mask.astype(np.float32)
    varied = cv2.blendLinear(skin, image.astype(np.float32), alpha, 1 - alpha)
    kernel_size = rng.integers(1, 7, 2).tolist() if rng.random() < 0.4 else [1, 1]
    alpha = np.minimum(cv2.blur(alpha, kernel_size) * 4, 1).clip(0)
    return np.clip(cv2.blendLinear(cv2.blur(varied, kernel_size), varied, alpha, 1 - alpha), 0, 255).astype(np.uint8)


def sample_varied_environment(rng: Generator, shape: ImageShape) -> renderer.RenderEnvironment:
    """Return the table and lighting for an image of `shape`, perhaps with a pattern, print, folds or an edge."""
    environment = renderer.sample_environment(rng, shape, edges=rng.random() < 0.45)
    table = environment.table
    if rng.random() < 0.47:
        table = sample_patterned_surface(rng, shape)
        table = (
            table
            if environment.floor_mask is None
            else np.where(environment.floor_mask[..., None], environment.table, table)
        )
    if rng.random() < 0.15:
        table = _add_folds(rng, table)
    if rng.random() < 0.05:
        table = add_printed_text(rng, table)
    if rng.random() < 0.15:
        table = _add_border_strip(rng, table)
    return replace(environment, table=table)


def _add_folds(rng: Generator, surface: FloatImage) -> FloatImage:
    """Return `surface` with straight steps in brightness, as at the folds of a cloth or the walls of a tray."""
    x, y = create_pixel_grid((surface.shape[0], surface.shape[1]))
    gain = np.ones(surface.shape[:2], np.float32)
    for _ in range(rng.integers(1, 5)):
        angle, offset = rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.5) * x.size
        distance = (x - x.size / 2) * float(np.cos(angle)) + (y - y.size / 2) * float(np.sin(angle)) - offset
        step = np.clip(distance / rng.uniform(1, 5), 0, 1) * np.exp(-np.abs(distance) / np.exp(rng.uniform(1, 6)))
        gain *= 1 + step * rng.uniform(-0.5, 0.25)
    return np.asarray(surface * gain[..., None])


def _add_border_strip(rng: Generator, surface: FloatImage) -> FloatImage:
    """Return `surface` with a narrow strip of another texture along one image edge, as past a cloth's hem."""
    quarter_turns = int(rng.integers(4))
    surface = np.rot90(surface, quarter_turns)
    shape = surface.shape[0], surface.shape[1]
    x, y = create_pixel_grid(shape)
    alpha = np.clip(rng.uniform(2, 22) + (x - shape[1] / 2) * rng.normal(0, 0.03) - y, 0, 1)
    brightness = np.clip(
        rng.uniform(0.2, 1.2) + sample_noise(rng, shape, rng.uniform(12, 70)) * rng.uniform(0, 1.5), 0.03, 1
    )
    colour = sample_object_colour(rng) if rng.random() < 0.4 else rng.uniform(0.8, 1, 3)
    strip = surface + (brightness[..., None] * colour - surface) * alpha[..., None]
    return np.ascontiguousarray(np.rot90(strip, -quarter_turns), np.float32)


def _randomly_match_table_hue(rng: Generator, table: FloatImage, piece: Piece) -> Piece:
    """Give 7% of pieces the hue of `table`, since the network confuses those with shadows."""
    if rng.random() < 0.07:
        return replace(piece, rgb=np.clip(table[::16, ::16].mean(axis=(0, 1)), 0, 1) * rng.uniform(0.55, 1.05))
    return piece


def _sample_large_bricks(rng: Generator, shape: ImageShape) -> list[Piece]:
    """Return large adjacent bricks in few colours, so that only a thin seam separates two instances."""
    cell_pixels = rng.uniform(0.06, 0.125) * shape[1]
    palette = [sample_object_colour(rng) for _ in range(rng.integers(1, 5))]
    bricks = [
        sample_piece(rng, "brick", cell_pixels, palette[rng.integers(len(palette))]) for _ in range(rng.integers(5, 14))
    ]
    return place_pieces(
        rng, [replace(brick, studs=True) for brick in bricks], shape, 0.9, rng.uniform(0.3, 0.95), margin=-0.4
    )


def _sample_scattered_pieces(rng: Generator, shape: ImageShape) -> list[Piece]:
    """Return separated pieces that may be flat, desaturated or truncated by the image edge."""
    cell_pixels, height = rng.uniform(0.016, 0.05) * shape[1], float(rng.choice([0.05, 0.2, 0.8]))
    kind = str(rng.choice(["pentomino", "pentomino", "tile", "mixed"]))
    pieces = []
    for _ in range(rng.integers(4, 16)):
        rgb = sample_skin_colour(rng) if rng.random() < 0.06 else sample_object_colour(rng) * rng.choice([1, 1, 0.5])
        piece = replace(sample_piece(rng, kind, cell_pixels, rgb), height=height)
        pieces.append(replace(piece, angle=rng.integers(4) * np.pi / 2) if rng.random() < 0.3 else piece)
    placed = place_pieces(rng, pieces, shape, touch_probability=0, flush_probability=0, margin=0)
    if placed and rng.random() < 0.5:
        topmost, leftmost = min(placed, key=lambda piece: piece.y), min(placed, key=lambda piece: piece.x)
        moved = {
            leftmost: replace(leftmost, x=rng.uniform(0, 2 * cell_pixels)),
            topmost: replace(topmost, y=rng.uniform(0, cell_pixels)),
        }
        return [moved.get(piece, piece) for piece in placed]
    return placed

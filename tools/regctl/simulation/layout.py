"""Sample pieces and place them on a table: separated, touching or edge to edge."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from regctl.simulation import outlines
from regctl.simulation.hands import Hand
from regctl.simulation.pieces import Piece
from regctl.simulation.surfaces import ImageShape, sample_fruit_colour, sample_object_colour, sample_wood_colour

# For each kind: its probability, and the minimum and maximum cell size as a fraction of the image width.
PIECE_KINDS = {
    "pentomino": (0.33, 0.022, 0.075),
    "brick": (0.19, 0.035, 0.125),
    "fruit": (0.2, 0.035, 0.1),
    "sweet": (0.13, 0.009, 0.03),
    "tile": (0.08, 0.01, 0.06),
    "mixed": (0.07, 0.02, 0.06),
}

# RGB in [0, 1] of a standard pentomino set; the last colour is unpainted wood.
PIECE_COLOURS = np.array(
    [
        (205, 55, 50), (235, 130, 45), (240, 205, 70), (60, 160, 80), (145, 195, 80), (30, 100, 205),
        (25, 160, 180), (115, 60, 165), (230, 110, 175), (120, 72, 45), (120, 125, 132), (210, 175, 125),
    ],
    np.float32,
) / 255  # fmt: skip


def sample_piece(rng: Generator, kind: str, cell: float, rgb: Array) -> Piece:
    """Return an unplaced piece of `kind` (a key of `PIECE_KINDS`), with `cell` in pixels and `rgb` in [0, 1]."""
    if kind == "mixed":
        kind = str(rng.choice(list(PIECE_KINDS)[:-1]))
    base = Piece(kind, outlines.sample_polygon(rng), cell, rgb, angle=rng.uniform(0, 7), seed=int(rng.integers(2**31)))
    if kind == "pentomino":
        letter = str(rng.choice(list(outlines.PENTOMINOES)))
        piece = replace(base, kind=letter, outline=outlines.create_pentomino(letter, rng.random() < 0.5))
        if rng.random() < 0.27:
            return replace(piece, rgb=sample_wood_colour(rng), grain=rng.uniform(0.02, 0.22))
        return replace(piece, gloss=rng.uniform(0, 0.15))
    if kind == "brick":
        outline = outlines.create_rectangle(int(rng.choice([2, 2, 2, 2, 3, 4, 4, 6])), 2 if rng.random() < 0.9 else 1)
        return replace(base, outline=outline, studs=rng.random() < 0.88, gloss=rng.random(), height=0.9)
    if kind == "tile":
        return replace(base, height=rng.uniform(0.1, 0.8), gloss=rng.uniform(0, 0.3))
    outline = outlines.sample_blob(rng, 1 + rng.random() ** 3 * 0.7, rng.uniform(0, 0.15))
    if kind == "sweet":
        return replace(base, outline=outline, domed=True, gloss=rng.uniform(0.1, 0.8), height=1.8)
    outline = outlines.sample_crescent(rng) * 0.9 if rng.random() < 0.38 else outline
    return replace(base, outline=outline, domed=True, gloss=rng.uniform(0, 0.5), height=1.3, patches=rng.random())


def sample_layout(rng: Generator, shape: ImageShape) -> list[Piece]:
    """Return placed pieces of one random kind for an image of `shape` (height, width); 4% of layouts are empty."""
    if rng.random() < 0.04:
        return []
    kind = str(rng.choice(list(PIECE_KINDS), p=[probability for probability, _, _ in PIECE_KINDS.values()]))
    _, min_cell, max_cell = PIECE_KINDS[kind]
    cell = min_cell + (max_cell - min_cell) * rng.random() ** (0.8 if kind == "brick" else 1.5)
    count = int(np.clip(rng.uniform(0.15, 1) * 0.065 / cell**2, 3, 42))
    sample_colour = sample_fruit_colour if kind in ("fruit", "sweet") and rng.random() < 0.6 else sample_object_colour
    palette = [sample_colour(rng) for _ in range(rng.choice([1, 2, 3, 4, 8, 20, 20]))]
    if rng.random() < 0.06:  # hard case: the network confuses black objects with shadows
        palette = [np.full(3, rng.uniform(0.03, 0.18), np.float32)]
    pieces = [
        sample_piece(rng, kind, cell * shape[1], palette[rng.integers(len(palette))] * rng.uniform(0.95, 1.05))
        for _ in range(count)
    ]
    flush_probability = {"brick": 0.6, "tile": 0.7, "pentomino": 0.12}.get(kind, 0) * rng.random() * 1.6
    return place_pieces(
        rng,
        pieces,
        shape,
        touch_probability=rng.uniform(0, 0.5 if kind in ("fruit", "sweet") else 0.9),
        flush_probability=flush_probability,
        margin=-0.4,
    )


def lay_out_pentominoes(rng: Generator, shape: ImageShape, count: int, touch_probability: float = 0.0) -> list[Piece]:
    """Return exactly `count` coloured pentominoes that lie wholly inside an image of `shape` (height, width)."""
    cell = shape[1] * min(0.05, 0.2 / np.sqrt(max(count, 1)))
    letters = np.resize(rng.permutation(list(outlines.PENTOMINOES)), count)
    colour_indices = rng.permutation(np.resize(rng.permutation(len(PIECE_COLOURS)), count))
    pieces = [
        Piece(
            str(letter),
            outlines.create_pentomino(letter, rng.random() < 0.5),
            cell,
            PIECE_COLOURS[colour_index],
            angle=rng.uniform(0, 7),
            grain=0.09 if colour_index == len(PIECE_COLOURS) - 1 else 0,
            seed=int(rng.integers(2**31)),
        )
        for letter, colour_index in zip(letters, colour_indices, strict=True)
    ]
    while (
        len(
            placed := place_pieces(
                rng, pieces, shape, touch_probability, flush_probability=0, margin=0.6, max_attempts=300
            )
        )
        < count
    ):
        pieces = [replace(piece, cell=0.95 * piece.cell) for piece in pieces]
    return placed


def place_pieces(
    rng: Generator,
    pieces: Iterable[Piece],
    shape: ImageShape,
    touch_probability: float,
    flush_probability: float,
    margin: float,
    max_attempts: int = 12,
) -> list[Piece]:
    """Return the `pieces` that fit without collision, placed; `margin` is the free border in cells."""
    occupancy = np.zeros(shape, np.uint8)
    placed: list[Piece] = []
    for piece in pieces:
        for _ in range(max_attempts):
            if placed and rng.random() < flush_probability:
                candidates = _iter_flush_placements(rng, piece, placed[rng.integers(len(placed))])
            elif placed and rng.random() < touch_probability:
                candidates = _iter_touching_placements(rng, piece, placed[rng.integers(len(placed))])
            else:
                candidates = iter([replace(piece, x=rng.uniform(0, shape[1]), y=rng.uniform(0, shape[0]))])
            placement = next((candidate for candidate in candidates if not _has_collision(candidate, occupancy)), None)
            if placement and _is_in_view(placement, shape, margin):
                outlines.fill_polygon(occupancy, placement.compute_polygon(), antialias=False)
                if not (touch_probability or flush_probability):
                    corners = placement.compute_polygon().astype(np.int32)
                    cv2.polylines(occupancy, [corners], True, (255,), max(1, int(placement.cell * 0.7)))
                placed.append(placement)
                break
    return placed


def sample_hand(rng: Generator, shape: ImageShape) -> Hand:
    """Return a hand that reaches in from a random edge of an image of `shape` (height, width)."""
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.35)
    outward = np.array([np.cos(angle), np.sin(angle)])
    tip = (0.5 + outward * rng.uniform(0, 0.48) + outward[::-1] * np.array([1, -1]) * rng.normal(0, 0.2)) * shape[::-1]
    return Hand(tip[0], tip[1], angle, shape[1] * (0.04 + 0.16 * rng.random() ** 1.7), int(rng.integers(2**31)))


def _iter_touching_placements(rng: Generator, piece: Piece, other: Piece) -> Iterator[Piece]:
    angle = rng.uniform(0, 2 * np.pi)
    for distance in np.arange(1.2 * piece.cell, 6 * piece.cell, max(1.5, piece.cell / 10)):
        yield replace(piece, x=other.x + distance * np.cos(angle), y=other.y + distance * np.sin(angle))


def _iter_flush_placements(rng: Generator, piece: Piece, other: Piece) -> Iterator[Piece]:
    """Yield placements with an edge of `piece` along an edge of `other`, mostly with corners aligned."""

    def sample_edge(points: Array) -> tuple[Array, Array]:
        points = points if cv2.contourArea(points.astype(np.float32), oriented=True) > 0 else points[::-1]
        start = rng.integers(len(points))
        return points[start], points[(start + 1) % len(points)]

    (start, end), (own_start, own_end) = sample_edge(other.compute_polygon()), sample_edge(piece.outline * piece.cell)
    direction = (end - start) / np.hypot(*(end - start))
    angle = np.arctan2(*(start - end)[::-1]) - np.arctan2(*(own_end - own_start)[::-1]) + rng.normal(0, 0.015)
    shift = direction * rng.choice([0, 0, rng.normal(0, 0.7)]) * piece.cell
    for gap in rng.uniform(0, 1.5) + np.arange(5) * 0.6:
        x, y = start + shift - outlines.rotate_points(own_end, angle) + gap * np.array([direction[1], -direction[0]])
        yield replace(piece, x=x, y=y, angle=angle)


def _has_collision(piece: Piece, occupancy: Array) -> bool:
    points = piece.compute_polygon()
    left, top = np.maximum(points.min(axis=0), 0).astype(int)
    right, bottom = np.maximum(points.max(axis=0) + 2, 0).astype(int)
    window = occupancy[top:bottom, left:right]
    if not window.size:
        return True
    piece_mask = outlines.fill_polygon(np.zeros_like(window), points - np.array([left, top]), antialias=False)
    return int(np.count_nonzero(piece_mask & window)) > piece.cell * 0.4


def _is_in_view(piece: Piece, shape: ImageShape, margin: float) -> bool:
    points = piece.compute_polygon() if margin > 0 else np.array([piece.x, piece.y])
    margin_pixels = abs(margin) * piece.cell
    return bool((points > margin_pixels).all() and (points < np.array(shape[::-1]) - margin_pixels).all())

"""Render the training data of the network that classifies pentomino silhouettes."""

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from appliance.core.scene import PENTOMINO_LETTERS
from appliance.vision.shapes import normalize_silhouette
from regctl.simulation import outlines
from regctl.simulation.layout import sample_piece
from regctl.simulation.surfaces import sample_noise
from regctl.training.vision.parallel_rendering import Examples

CANVAS_SHAPE = (88, 88)
BATCH_SIZE = 64


def render_examples(rng: Generator) -> Examples:
    """Return one batch: silhouettes (N, 1, INPUT_SIZE, INPUT_SIZE), and their classes and weights (N,)."""
    masks, classes = zip(*(_render_example(rng) for _ in range(BATCH_SIZE)), strict=True)
    return np.stack(masks), np.array(classes), np.ones(BATCH_SIZE, np.float32)


def _render_example(rng: Generator) -> tuple[Array, int]:
    kind = "pentomino" if rng.random() < 0.7 else str(rng.choice(["brick", "fruit", "fruit", "tile"]))
    piece = sample_piece(rng, kind, rng.uniform(7, 12), np.zeros(3))
    points = piece.compute_polygon() @ (np.eye(2) + rng.normal(0, 0.045, (2, 2))) + CANVAS_SHAPE[0] / 2
    # Visible side faces extend the silhouette in one direction.
    mask = outlines.fill_swept_polygon(
        points, rng.normal(0, 0.2, 2) * piece.cell * (not piece.domed), np.zeros(CANVAS_SHAPE, np.uint8)
    )
    if rng.random() < 0.3:  # simulates a corner that is occluded by, or merged with, a neighbour
        x, y = (points[rng.integers(len(points))] + rng.normal(0, 2, 2)).astype(int)
        cv2.circle(mask, (x, y), int(piece.cell * rng.uniform(0.15, 0.5)), (int(rng.choice([0, 255])),), -1)
    class_index = PENTOMINO_LETTERS.find(piece.kind)
    if class_index >= 0 and rng.random() < 0.07:  # two merged pieces are labelled as no pentomino
        other = sample_piece(rng, kind, piece.cell, piece.rgb).compute_polygon()
        outlines.fill_polygon(mask, other - other[0] + points[rng.integers(len(points))])
        class_index = -1
    blurred = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), rng.uniform(0.6, 1.5))
    noisy_mask = blurred * (1 + sample_noise(rng, CANVAS_SHAPE, 5) * rng.uniform(0, 0.25)) > rng.uniform(0.4, 0.75)
    return normalize_silhouette(noisy_mask.astype(np.uint8)), class_index % (len(PENTOMINO_LETTERS) + 1)

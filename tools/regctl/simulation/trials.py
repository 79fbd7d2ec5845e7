"""Sample sets of Guide trials, each a ground-truth table with the device's view of it."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from appliance.vision.detector import Detector, compute_signed_distance
from regctl.simulation.ground_truth import GroundTruthTable
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.mismatch import PAPER_ERROR_LEVEL, Trial, sample_everyday_trial, sample_pentomino_trial
from regctl.simulation.renderer import add_camera_artefacts, render_table, sample_environment

OBJECTS_PER_TABLE = 13  # the mean of the paper's scenes


def sample_pentomino_trials(rng: Generator, count: int, error_level: float = PAPER_ERROR_LEVEL) -> list[Trial]:
    """Return `count` trials of pentominoes, with simulated vision errors at `error_level`."""
    return [sample_pentomino_trial(rng, OBJECTS_PER_TABLE, error_level) for _ in range(count)]


def sample_everyday_trials(rng: Generator, count: int, error_level: float = PAPER_ERROR_LEVEL) -> list[Trial]:
    """Return `count` trials of household objects, with simulated vision errors at `error_level`."""
    return [sample_everyday_trial(rng, OBJECTS_PER_TABLE, error_level) for _ in range(count)]


def generate_rendered_trials(rng: Generator, count: int) -> Iterator[Trial]:
    """Yield `count` trials of 36 rendered pentominoes, perceived by the real detector."""
    detector, shape = Detector(), (480, 640)
    for _ in range(count):
        environment = sample_environment(rng, shape, edges=False)
        pieces = lay_out_pentominoes(rng, shape, 36, touch_probability=0.2)
        view = detector.detect_scene(add_camera_artefacts(rng, render_table(environment, pieces)[0], 0.5))
        interior_points = [piece.find_interior_point() for piece in pieces]
        sources = [
            tuple(index for index, point in enumerate(interior_points) if compute_signed_distance(obj, point) >= 0)
            for obj in view.objects
        ]
        points = np.array([(piece.x, piece.y) for piece in pieces])
        rgb = np.array([piece.rgb * 255 for piece in pieces])
        table = GroundTruthTable(
            points, rgb, tuple(piece.kind for piece in pieces), 1.39 * pieces[0].cell, np.ones(len(pieces))
        )
        yield Trial(table, view, tuple(sources))

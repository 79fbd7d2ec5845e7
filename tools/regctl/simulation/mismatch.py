"""Ground-truth tables of pentominoes or everyday objects, and the device's view with simulated vision errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import compute_pairwise_distances
from appliance.core.scene import PENTOMINO_LETTERS, Scene, SceneObject
from appliance.describe.nouns import Nouns
from regctl.simulation.ground_truth import GroundTruthTable
from regctl.simulation.layout import PIECE_COLOURS
from regctl.simulation.tables import HEIGHT, WIDTH, sample_positions

RADIUS = 27.0
AREA = (RADIUS / 0.62) ** 2
# The error level at which a minimal description succeeds for about 47% of 13 objects, as in the paper.
PAPER_ERROR_LEVEL = 1.45
# The fraction of objects with each error, at error level 1.
MISS_RATE, MERGE_RATE, SPLIT_RATE, TYPE_ERROR_RATE, COLOUR_ERROR_RATE = 0.1, 0.2, 0.05, 0.35, 0.15

RED, ORANGE, YELLOW, GREEN, LIME, BLUE, _, PURPLE, PINK, BROWN, GREY, BEIGE = range(len(PIECE_COLOURS))
# For each kind: its relative width, and its indices into the piece colours.
EVERYDAY_KINDS = {
    "apple": (1.0, [RED, LIME, YELLOW]),
    "tomato": (0.85, [RED]),
    "pepper": (1.05, [RED, GREEN, YELLOW, ORANGE]),
    "lemon": (0.8, [YELLOW]),
    "pear": (1.0, [LIME, YELLOW]),
    "banana": (1.25, [YELLOW]),
    "cup": (1.05, [RED, BLUE, PINK, GREY]),
    "bowl": (1.35, [BLUE, BROWN, BEIGE]),
    "bottle": (1.2, [GREEN, BLUE, BROWN]),
    "bulb": (0.8, [RED, YELLOW, GREY]),
    "key": (0.65, [GREY, YELLOW]),
    "book": (1.4, [RED, BLUE, GREEN, PURPLE]),
}

TypeClassifier = Callable[[Generator, str, bool, float], dict[str, float]]  # true kind -> probability of each kind


@dataclass(frozen=True)
class Trial:
    """A ground-truth table, paired with the scene that the device perceives."""

    table: GroundTruthTable
    view: Scene
    sources: tuple[tuple[int, ...], ...]  # for each perceived object, the indices of its true objects
    nouns: Nouns | None = None  # the simulated classifier's output for the view


def sample_ground_truth_table(rng: Generator, count: int) -> GroundTruthTable:
    """Return a table of up to `count` pentominoes in four to nine colours."""
    points = sample_positions(rng, count, 2.1 * RADIUS)
    palette = PIECE_COLOURS[rng.permutation(len(PIECE_COLOURS))[: rng.integers(4, 10)]] * 255
    rgb = palette[rng.integers(len(palette), size=len(points))] + rng.normal(0, 5, (len(points), 3))
    letters = tuple(rng.choice(list(PENTOMINO_LETTERS), len(points)).tolist())
    return GroundTruthTable(points, rgb.clip(0, 255), letters, RADIUS, np.ones(len(points)))


def sample_pentomino_trial(rng: Generator, count: int, error_level: float) -> Trial:
    """Return a trial of up to `count` pentominoes; `error_level` scales each vision error rate."""
    return _simulate_perception(rng, sample_ground_truth_table(rng, count), error_level, _classify_letter)


def sample_everyday_trial(rng: Generator, count: int, error_level: float) -> Trial:
    """Return a trial like the paper's: up to `count` household objects of a few kinds, with uncertain types."""
    points = sample_positions(rng, count, 2.1 * RADIUS)
    kind_subset = rng.choice(list(EVERYDAY_KINDS), rng.integers(5, 10), replace=False)
    kinds = tuple(rng.choice(kind_subset, len(points)).tolist())
    rgb = PIECE_COLOURS[[rng.choice(EVERYDAY_KINDS[kind][1]) for kind in kinds]] * 255 + rng.normal(
        0, 5, (len(points), 3)
    )
    sizes = np.array([EVERYDAY_KINDS[kind][0] for kind in kinds]) * rng.lognormal(0, 0.08, len(points))
    trial = _simulate_perception(
        rng, GroundTruthTable(points, rgb.clip(0, 255), kinds, RADIUS, sizes), error_level, _classify_noun
    )
    objects = tuple(replace(obj, shape={}) for obj in trial.view.objects)
    distributions = [obj.shape or {} for obj in trial.view.objects]
    best = [max(probabilities, key=probabilities.__getitem__) for probabilities in distributions]
    nouns = Nouns(
        best, {noun: np.array([probabilities.get(noun, 0.0) for probabilities in distributions]) for noun in best}
    )
    return replace(trial, view=replace(trial.view, objects=objects), nouns=nouns)


def _simulate_perception(
    rng: Generator, table: GroundTruthTable, error_level: float, classify: TypeClassifier
) -> Trial:
    pair_distances = compute_pairwise_distances(table.points)
    remaining = [
        index for index in rng.permutation(len(pair_distances)).tolist() if rng.random() > MISS_RATE * error_level
    ] or [0]
    objects: list[SceneObject] = []
    sources: list[tuple[int, ...]] = []
    while remaining:
        index = remaining.pop()
        neighbours = [other for other in remaining if pair_distances[index, other] < 2.7 * RADIUS]
        members: tuple[int, ...] = (index,)
        shifts = [np.zeros(2)]
        if neighbours and rng.random() < MERGE_RATE * error_level:
            remaining.remove(neighbours[0])
            members = (index, neighbours[0])
        elif rng.random() < SPLIT_RATE * error_level:
            offset = rng.normal(0, 0.4 * RADIUS, 2)
            shifts = [offset, -offset]
        area = AREA * (table.sizes[list(members)] ** 2).sum() / len(shifts)
        is_intact = len(members) == len(shifts) == 1
        for shift in shifts:
            x, y = table.points[list(members)].mean(axis=0) + shift + rng.normal(0, 2, 2)
            rgb = table.rgb[index] + rng.normal(0, 6 * error_level, 3)
            if rng.random() < COLOUR_ERROR_RATE * error_level:
                rgb += rng.uniform(0.4, 1) * (PIECE_COLOURS[rng.integers(len(PIECE_COLOURS))] * 255 - rgb)
            is_misclassified = not is_intact or rng.random() < TYPE_ERROR_RATE * error_level
            shape = classify(rng, table.kinds[index], is_misclassified, error_level)
            traits = {"area": area * rng.lognormal(0, 0.12)}
            objects.append(SceneObject(len(objects), x, y, tuple(rgb.clip(0, 255).tolist()), shape, traits))
            sources.append(members)
    return Trial(table, Scene(WIDTH, HEIGHT, tuple(objects)), tuple(sources))


def _classify_letter(rng: Generator, true_kind: str, is_misclassified: bool, error_level: float) -> dict[str, float]:
    """Return letter probabilities. A wrong result has lower confidence than a correct one only on average."""
    first, second = rng.choice(
        [letter for letter in PENTOMINO_LETTERS if letter != true_kind], 2, replace=False
    ).tolist()
    if is_misclassified:
        confidence = rng.uniform(0.4, 0.9)
        return {first: confidence, true_kind if rng.random() < 0.5 else second: (1 - confidence) * 0.8}
    confidence = 1 - rng.uniform(0, 0.4) * min(error_level, 1)
    return {true_kind: confidence, first: (1 - confidence) * 0.8}


def _classify_noun(rng: Generator, true_kind: str, is_misclassified: bool, error_level: float) -> dict[str, float]:
    """Return noun probabilities, with lower confidence than for letters and mass on five kinds."""
    ranking = rng.choice([noun for noun in EVERYDAY_KINDS if noun != true_kind], 4, replace=False).tolist()
    ranking.insert(rng.integers(1, 5) if is_misclassified else 0, true_kind)
    confidence = rng.uniform(0.3, 0.7) if is_misclassified else 1 - rng.uniform(0.05, 0.6) * min(error_level, 1)
    remainder = (1 - confidence) * np.array([0.4, 0.3, 0.2, 0.1])
    return dict(zip(ranking, [confidence, *remainder.tolist()], strict=True))

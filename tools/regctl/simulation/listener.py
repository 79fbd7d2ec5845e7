"""The simulated listener that policies are trained on. It scores all objects in parallel, with graded likelihoods.

Its inputs are the phrase and the ground-truth table, and it shares no weights with the device. Its
vocabulary is in listener.toml.
"""

import re
import tomllib
from functools import lru_cache
from importlib.resources import files

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import connected_components

from appliance.core.arrays import Array, compute_pairwise_distances, sigmoid
from appliance.lexicon.colour import convert_rgb_to_lab
from regctl.simulation.ground_truth import GroundTruthTable, Selection, SimulatedListener

VOCABULARY = tomllib.loads((files("regctl.simulation") / "listener.toml").read_text())
_RELATION_PATTERN = re.compile(f" ({'|'.join(VOCABULARY['relations'])})(?: |$)")
SHAPE_FLOOR, COLOUR_FLOOR, REGION_FLOOR, COUNT_FLOOR = 0.04, 0.02, 0.03, 0.15  # likelihoods of a false word
GENERIC_SHAPE_LIKELIHOOD, NO_LANDMARK_PENALTY = 0.5, 0.3
MIN_ACCEPT_LIKELIHOOD = 0.1  # below this, nothing is accepted
AMBIGUITY_RATIO = 0.6  # a runner-up above this fraction of the best score can cause a reject


@lru_cache(maxsize=8)
def _get_lab_colours(table: GroundTruthTable) -> Array:
    return convert_rgb_to_lab(np.clip(table.rgb, 0, 255))


class GradedListener(SimulatedListener):
    """One simulated person per `seed`, with individual colour boundaries, shape senses and lapse rate."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        prototypes = [(name, rgb) for name, examples in VOCABULARY["colours"].items() for rgb in examples]
        self._colour_names = np.array([name for name, _ in prototypes])
        self._colours = convert_rgb_to_lab(np.clip([rgb + rng.normal(0, 11, 3) for _, rgb in prototypes], 0, 255))
        self._colour_width = rng.uniform(14, 24)
        self._direction_concentration, self._neighbour_distance = rng.uniform(2.5, 5), rng.uniform(2.5, 4.5)
        self._region_boundary, self._group_distance = rng.uniform(0.1, 0.35), rng.uniform(2.7, 3.7)
        self._lapse_probability, self._guess_probability = rng.uniform(0.01, 0.05), rng.uniform(0.2, 0.6)
        # Sampled last, so that appending a shape word does not change the other parameters of a seed.
        self._shape_likelihoods = {word: _sample_shape_likelihoods(rng, word) for word in VOCABULARY["shapes"]}

    def select_referent(
        self, table: GroundTruthTable, phrase: str, landmark: Selection, is_forced: bool = False
    ) -> Selection:
        """Return the best-scoring candidate for `phrase`. Unless `is_forced`, reject a weak or ambiguous one."""
        candidates, scores = self._score_candidates(table, phrase, landmark)
        if not candidates:
            return ()
        order = np.argsort(-scores * self._rng.lognormal(0, 0.15, len(scores)))
        best, second = scores[order[0]], scores[order[1]] if len(order) > 1 else 0
        if self._rng.random() < self._lapse_probability:
            return candidates[order[min(1, len(order) - 1)]] if is_forced or self._rng.random() < 0.5 else ()
        is_ambiguous = second > AMBIGUITY_RATIO * best and self._rng.random() > self._guess_probability
        return () if not is_forced and (best < MIN_ACCEPT_LIKELIHOOD or is_ambiguous) else candidates[order[0]]

    def _score_candidates(
        self, table: GroundTruthTable, phrase: str, landmark: Selection
    ) -> tuple[list[Selection], Array]:
        head, *relation_parts = _RELATION_PATTERN.split(phrase, maxsplit=1)
        candidates, scores = self._score_noun_phrase(table, head.split())
        if not candidates or not relation_parts:
            return candidates, scores
        relation, landmark_phrase = relation_parts
        if landmark_phrase.startswith("the "):
            # Maximize over the candidates for a landmark that the same phrase introduces.
            landmarks = list(zip(*self._score_noun_phrase(table, landmark_phrase.split()), strict=True))
        else:
            landmarks = [(landmark, 1.0)] if landmark else []
        if not landmarks:
            return candidates, scores * NO_LANDMARK_PENALTY
        likelihoods = [
            likelihood * self._score_relation(table, candidates, relation, selection)
            for selection, likelihood in landmarks
        ]
        return candidates, scores * np.max(likelihoods, axis=0)

    def _score_noun_phrase(self, table: GroundTruthTable, words: list[str]) -> tuple[list[Selection], Array]:
        likelihoods = self._score_colour(table, words) * self._score_shape(table, words)
        candidates: list[Selection] = [(index,) for index in range(len(likelihoods))]
        if _has_word_in(words, "plural"):
            candidates = self._find_groups(table)
            if not candidates:
                return [], np.zeros(0)
            likelihoods = np.array([likelihoods[list(candidate)].mean() for candidate in candidates])
            for count in _look_up_values(words, "counts"):
                likelihoods *= COUNT_FLOOR ** np.array([abs(len(candidate) - count) for candidate in candidates])
        return candidates, likelihoods * self._score_region(
            table, _compute_centroids(table, candidates), words, likelihoods
        )

    def _score_colour(self, table: GroundTruthTable, words: list[str]) -> Array:
        term = next((word for word in words if word in VOCABULARY["colours"]), None)
        if not term:
            return np.ones(len(table.rgb))
        colour_distances = np.linalg.norm(_get_lab_colours(table)[:, None] - self._colours, axis=2)
        excess_distance = colour_distances[:, self._colour_names == term].min(axis=1) - colour_distances.min(axis=1)
        return np.asarray(COLOUR_FLOOR + np.exp(-((excess_distance / self._colour_width) ** 2)))

    def _score_shape(self, table: GroundTruthTable, words: list[str]) -> Array:
        likelihood = np.full(
            len(table.kinds), GENERIC_SHAPE_LIKELIHOOD if _has_word_in(words, "generic_shapes") else 1.0
        )
        for sense in (self._shape_likelihoods[word] for word in words if word in self._shape_likelihoods):
            likelihood *= [sense.get(kind, SHAPE_FLOOR) for kind in table.kinds]
        for sign in _look_up_values(words, "sizes"):
            likelihood *= sigmoid(8 * sign * np.log(table.sizes / np.median(table.sizes)))
        return likelihood

    def _score_region(self, table: GroundTruthTable, points: Array, words: list[str], scores: Array) -> Array:
        low, high = table.points.min(axis=0), table.points.max(axis=0)
        positions = (2 * points - low - high) / np.maximum(high - low, 4 * table.radius)
        likelihood = (
            np.exp(-((np.hypot(*positions.T) / 0.65) ** 2)) if _has_word_in(words, "middle") else np.ones(len(points))
        )
        for direction in _look_up_values(words, "directions"):
            if _has_word_in(words, "extreme"):
                projections = points @ direction
                shortfall = projections[scores > 0.4 * scores.max()].max() - projections
                likelihood = likelihood * np.exp(-np.maximum(shortfall, 0) / (0.8 * table.radius))
            else:
                likelihood = likelihood * (REGION_FLOOR + sigmoid(6 * (positions @ direction - self._region_boundary)))
        return likelihood

    def _find_groups(self, table: GroundTruthTable) -> list[Selection]:
        _, labels = connected_components(compute_pairwise_distances(table.points) < self._group_distance * table.radius)
        groups = [tuple(np.flatnonzero(labels == label).tolist()) for label in set(labels.tolist())]
        return [group for group in groups if len(group) > 1]

    def _score_relation(
        self, table: GroundTruthTable, candidates: list[Selection], relation: str, landmark: Selection
    ) -> Array:
        kind, side = VOCABULARY["relations"][relation]
        inside = np.array([not set(candidate).isdisjoint(landmark) for candidate in candidates])
        offsets = _compute_centroids(table, candidates) - table.points[list(landmark)].mean(axis=0)
        distance = np.hypot(*offsets.T) + 1e-9
        if kind == "around" or (kind == "within" and not inside.any()):
            return inside.astype(float)
        if kind == "within":
            projections = (offsets @ VOCABULARY["directions"][side] if side else -distance) / table.radius
            return np.asarray(np.where(inside, np.exp(np.minimum(projections - projections[inside].max(), 0) / 0.7), 0))
        alignment = (
            np.exp(self._direction_concentration * (offsets @ VOCABULARY["directions"][side] / distance - 1))
            if side
            else 1.0
        )
        # "Just left of it" means the nearest object in that direction, at any distance.
        weight = np.where(inside, 0, alignment / (1 + (distance / (self._neighbour_distance * table.radius)) ** 3))
        return np.asarray(weight / max(weight.max(), 0.15))


def _has_word_in(words: list[str], category: str) -> bool:
    return any(word in VOCABULARY[category] for word in words)


def _look_up_values(words: list[str], category: str) -> list[Array]:
    return [np.array(VOCABULARY[category][word]) for word in words if word in VOCABULARY[category]]


def _compute_centroids(table: GroundTruthTable, candidates: list[Selection]) -> Array:
    if all(len(candidate) == 1 for candidate in candidates):
        return np.asarray(table.points[[candidate[0] for candidate in candidates]])
    return np.array([table.points[list(candidate)].mean(axis=0) for candidate in candidates])


def _sample_shape_likelihoods(rng: Generator, word: str) -> dict[str, float]:
    """Return one listener's likelihood of the shape `word` for each kind of object."""
    referents, _, confusable = (part.split() for part in VOCABULARY["shapes"][word].partition("/"))
    is_unknown = rng.random() < (0.3 if word in VOCABULARY["obscure_letters"] else 0.03)
    if is_unknown:
        return dict.fromkeys(VOCABULARY["obscure_letters"] + confusable, 0.45) | dict.fromkeys(referents, 0.55)
    return {kind: rng.uniform(0.05, 0.6) for kind in confusable} | dict.fromkeys(referents, 1.0)

"""A held-out simulated listener, for evaluation only. Nothing may be trained on it or tuned to it.

It shares no code or parameter with listener.py, which scores all objects in parallel. It models serial visual
search: it retains a few constraints, fixates a limited number of objects, tests each constraint as true or
false, and usually stops at the first match. Colours are HSV boxes, regions are quantiles of the object
positions, and directions are corridors. Its vocabulary is in searcher.toml.
"""

import colorsys
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from appliance.core.arrays import Array
from regctl.simulation.ground_truth import GroundTruthTable, Selection, SimulatedListener


class Constraint(NamedTuple):
    """The meaning of one phrase in searcher.toml."""

    kind: str  # a table of searcher.toml
    value: Any


_TABLES = tomllib.loads((files("regctl.simulation") / "searcher.toml").read_text())
PHRASES = {
    tuple(phrase.split()): Constraint(kind, value) for kind, table in _TABLES.items() for phrase, value in table.items()
}
MAX_PHRASE_WORDS = max(map(len, PHRASES))
RELATION_KINDS = ("neighbour", "member", "container")
PREATTENTIVE_KINDS = ("colour", "region", *RELATION_KINDS)  # these guide attention; the others need a fixation
COMPASS = {"W": np.array([-1, 0]), "E": np.array([1, 0]), "N": np.array([0, -1]), "S": np.array([0, 1])}
ATTENTION_GAIN = 6.0  # multiplies an object's fixation weight for each preattentive constraint that it meets
HUE_NOISE, TONE_NOISE = 5.0, 0.04  # in degrees; in saturation and value
MIN_SIZE_RATIO = 1.12


def parse_constraints(phrase: str) -> list[Constraint]:
    """Return the constraints in `phrase` by greedy longest match, skipping unknown words."""
    words, constraints = phrase.split(), []
    while words:
        length = next((n for n in range(MAX_PHRASE_WORDS, 0, -1) if tuple(words[:n]) in PHRASES), 0)
        if length:
            constraints.append(PHRASES[tuple(words[:length])])
        words = words[max(length, 1) :]
    return constraints


class SerialSearchListener(SimulatedListener):
    """One simulated person per `seed`, with individual memory span, fixation limit, caution and hue bias."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._memory_span = rng.integers(3, 6)  # constraints retained
        self._max_fixations = int(rng.integers(5, 11))  # objects inspected per search
        self._tie_reject_probability = rng.uniform(0.3, 0.9)  # of noticing a second match
        self._partial_match_probability = rng.uniform(0.1, 0.5)  # of accepting one failed constraint
        self._hue_shift = rng.normal(0, 4)
        self._region_fraction = rng.uniform(0.33, 0.48)  # of the objects, in one side of the table
        self._corridor_half_width = rng.uniform(1.2, 2.0)  # in object radii
        self._group_distance_ratio = rng.uniform(1.25, 1.6)  # to the lower quartile of neighbour distances

    def select_referent(
        self, table: GroundTruthTable, phrase: str, landmark: Selection, is_forced: bool = False
    ) -> Selection:
        """Return the result of a serial search for `phrase`. Empty is a reject, unless `is_forced`."""
        constraints = parse_constraints(phrase)
        relation_index = next(
            (index for index, constraint in enumerate(constraints) if constraint.kind in RELATION_KINDS),
            len(constraints),
        )
        target_constraints, landmark_constraints = constraints[: relation_index + 1], constraints[relation_index + 1 :]
        if Constraint("new_landmark", "") in landmark_constraints:
            return self._search_by_landmarks(table, target_constraints, landmark_constraints, is_forced)
        return self._search_candidates(table, target_constraints, landmark, is_forced)

    def _search_by_landmarks(
        self,
        table: GroundTruthTable,
        target_constraints: list[Constraint],
        landmark_constraints: list[Constraint],
        is_forced: bool,
    ) -> Selection:
        """Try each matching landmark until one has a matching object in the stated relation."""
        for landmark, failure_count in sorted(
            self._iter_fixations(table, landmark_constraints, ()), key=lambda fixation: fixation[1]
        ):
            if not failure_count and (
                selection := self._search_candidates(table, target_constraints, landmark, is_forced=False)
            ):
                return selection
        landmark = self._search_candidates(table, landmark_constraints, (), is_forced=True)
        return self._search_candidates(table, target_constraints, landmark, is_forced)

    def _search_candidates(
        self, table: GroundTruthTable, constraints: list[Constraint], landmark: Selection, is_forced: bool
    ) -> Selection:
        fixations = sorted(self._iter_fixations(table, constraints, landmark), key=lambda fixation: fixation[1])
        if not fixations:
            return ()
        (first, failure_count), others = fixations[0], fixations[1:]
        if is_forced:
            return first
        is_tied = bool(others) and others[0][1] == failure_count
        if failure_count == 0:
            return () if is_tied and self._rng.random() < self._tie_reject_probability else first
        accepts_partial = (
            failure_count == 1
            and len(_filter_informative(constraints)) > 2
            and not is_tied
            and self._rng.random() < self._partial_match_probability
        )
        return first if accepts_partial else ()

    def _iter_fixations(
        self, table: GroundTruthTable, constraints: list[Constraint], landmark: Selection
    ) -> Iterator[tuple[Selection, int]]:
        """Yield the fixated candidates in order, each with the number of constraints that it fails."""
        is_plural = any(constraint.kind == "count" for constraint in constraints)
        candidates: list[Selection] = (
            self._find_groups(table) if is_plural else [(index,) for index in range(len(table.kinds))]
        )
        if not candidates:
            return
        constraints = _filter_informative(constraints)
        constraints = [constraints[index] for index in self._rng.permutation(len(constraints))[: self._memory_span]]
        centres = np.array([table.points[list(candidate)].mean(axis=0) for candidate in candidates])
        failures, attention = np.zeros(len(candidates), int), np.ones(len(candidates))
        # Evaluate superlatives last, among the candidates with the fewest failures. They also guide attention.
        for constraint in sorted(constraints, key=lambda constraint: constraint.kind == "outermost"):
            if constraint.kind == "outermost":
                passes = _select_maximal(centres @ COMPASS[constraint.value], failures == failures.min())
            else:
                passes = self._check_constraint(table, constraint, candidates, centres, landmark)
            failures[~passes] += 1
            if constraint.kind in (*PREATTENTIVE_KINDS, "outermost"):
                attention[passes] *= ATTENTION_GAIN
        fixation_order = self._rng.choice(
            len(candidates), min(self._max_fixations, len(candidates)), replace=False, p=attention / attention.sum()
        )
        for index in fixation_order:
            yield candidates[index], int(failures[index])

    def _check_constraint(
        self,
        table: GroundTruthTable,
        constraint: Constraint,
        candidates: list[Selection],
        centres: Array,
        landmark: Selection,
    ) -> Array:
        if constraint.kind == "count":
            return np.array([len(candidate) == constraint.value for candidate in candidates])
        if constraint.kind == "region":
            return self._check_region(table, centres, constraint.value)
        if constraint.kind in RELATION_KINDS:
            return self._check_relation(table, constraint, candidates, centres, landmark)
        matches = self._check_appearance(table, constraint)
        return np.array([2 * sum(matches[member] for member in candidate) > len(candidate) for candidate in candidates])

    def _check_appearance(self, table: GroundTruthTable, constraint: Constraint) -> list[bool]:
        if constraint.kind == "colour":
            return [self._is_in_hsv_box(rgb, constraint.value) for rgb in table.rgb.tolist()]
        if constraint.kind == "shape":
            return [self._rng.random() < constraint.value.get(kind, 0.01) for kind in table.kinds]
        ratios = table.sizes / table.sizes.mean() * self._rng.lognormal(0, 0.06, len(table.sizes))
        return list(ratios**constraint.value > MIN_SIZE_RATIO)

    def _is_in_hsv_box(self, rgb: list[float], box: list[float]) -> bool:
        hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in rgb))
        hue = 360 * hue + self._rng.normal(self._hue_shift, HUE_NOISE)
        saturation, value = (min(1, max(0, self._rng.normal(tone, TONE_NOISE))) for tone in (saturation, value))
        width = (box[1] - box[0]) % 360 or 360
        return (hue - box[0]) % 360 <= width and box[2] <= saturation <= box[3] and box[4] <= value <= box[5]

    def _check_region(self, table: GroundTruthTable, centres: Array, compass_point: str) -> Array:
        """Return which `centres` are in the outer quantile towards `compass_point` (empty: the central one)."""
        if compass_point:
            projections, all_projections = centres @ COMPASS[compass_point], table.points @ COMPASS[compass_point]
        else:
            median = np.median(table.points, axis=0)
            projections, all_projections = (-np.abs(points - median).max(axis=1) for points in (centres, table.points))
        quantiles = (all_projections > projections[:, None]).mean(axis=1)
        return np.asarray(quantiles < self._rng.normal(self._region_fraction, 0.05, len(projections)))

    def _check_relation(
        self,
        table: GroundTruthTable,
        constraint: Constraint,
        candidates: list[Selection],
        centres: Array,
        landmark: Selection,
    ) -> Array:
        if not landmark:
            return np.zeros(len(candidates), bool)
        inside = np.array([any(member in landmark for member in candidate) for candidate in candidates])
        if constraint.kind == "container":
            return inside
        landmark_points = table.points[list(landmark)]
        offsets = centres - landmark_points.mean(axis=0) + self._rng.normal(0, 0.2 * table.radius, centres.shape)
        if constraint.kind == "member":
            return _select_maximal(
                offsets @ COMPASS[constraint.value] if constraint.value else -np.hypot(*offsets.T), inside
            )
        distances = np.linalg.norm(centres[:, None] - landmark_points, axis=2).min(axis=1)
        in_corridor = ~inside
        if constraint.value:
            along, across = offsets @ COMPASS[constraint.value], COMPASS[constraint.value][::-1]
            half_width = self._corridor_half_width * table.radius + np.ptp(landmark_points @ across) / 2 + 0.3 * along
            in_corridor &= (along > 0) & (np.abs(offsets @ across) < half_width)
        # The nearest object in the corridor, and any within 1.4 times its distance.
        return np.asarray(in_corridor & (distances < 1.4 * distances[in_corridor].min(initial=np.inf)))

    def _find_groups(self, table: GroundTruthTable) -> list[Selection]:
        """Return the single-linkage clusters of two or more objects, with a density-relative threshold."""
        distances = np.linalg.norm(table.points[:, None] - table.points, axis=2)
        np.fill_diagonal(distances, np.inf)
        is_linked = distances < self._group_distance_ratio * np.quantile(distances.min(axis=1), 0.25, method="lower")
        groups, unassigned = [], set(range(len(distances)))
        while unassigned:
            group = [unassigned.pop()]
            for member in group:
                neighbours = [other for other in unassigned if is_linked[member, other]]
                unassigned -= set(neighbours)
                group += neighbours
            groups.append(tuple(sorted(group)))
        return [group for group in groups if len(group) > 1]


def _filter_informative(constraints: list[Constraint]) -> list[Constraint]:
    """Return `constraints` without "the" and "pieces", which do not count against the memory span."""
    return [
        constraint
        for constraint in constraints
        if constraint.kind != "new_landmark" and constraint != Constraint("count", 0)
    ]


def _select_maximal(projections: Array, eligible: Array) -> Array:
    return np.asarray(eligible & (projections >= projections[eligible].max(initial=-np.inf)))

"""Merge adjacent fragments that belong to one object.

The network gives a seam probability along each border. The merge threshold depends on the shapes: two bricks may
meet in a very faint line, whereas a line across an elongated object is usually the start of its cap or blade.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap

# The mean seam probability above which two fragments stay separate.
BLOCK_SEAM_THRESHOLD = 0.2
DEFAULT_SEAM_THRESHOLD = 0.55
APPENDAGE_SEAM_THRESHOLD = 0.85
MIN_BLOCK_SOLIDITY = 0.86  # area over convex hull area
MIN_BLOCK_AREA = 1400  # working pixels; the squares of a pentomino are smaller
MAX_BLOCK_ASPECT = 3.4
MIN_ELONGATED_ASPECT = 2.8
MAX_ELONGATED_WIDTH = 52  # working pixels
MAX_APPENDAGE_AREA_RATIO = 0.27  # of the larger fragment's area
MIN_SAME_SET_AREA_RATIO = 0.78  # pieces of one set have similar areas, unlike a pen and its cap
MAX_DISSIMILAR_AREA_RATIO = 0.65
MIN_PART_AREA = 150  # working pixels
DISSIMILAR_PAIR_UNCERTAINTY = 0.6  # for adjacent instances of dissimilar size
UNCERTAINTY_MARGIN = 0.15  # a seam probability this near its threshold makes the decision uncertain

Pair = tuple[int, int]


@dataclass(frozen=True)
class Border:
    """The shared boundary of two fragments; `length` is in pixels."""

    seam_probability_sum: float  # over its pixels
    length: float

    def __add__(self, other: "Border") -> "Border":
        return Border(self.seam_probability_sum + other.seam_probability_sum, self.length + other.length)

    @property
    def seam_probability(self) -> float:
        """The mean seam probability along the border."""
        return self.seam_probability_sum / self.length


@dataclass(frozen=True)
class _Shape:
    hull: Array
    area: float

    def __add__(self, other: "_Shape") -> "_Shape":
        return _Shape(cv2.convexHull(np.concatenate([self.hull, other.hull])), self.area + other.area)

    @cached_property
    def sides(self) -> list[float]:
        """The width and length of the minimum-area rectangle, in pixels."""
        return sorted(side + 1 for side in cv2.minAreaRect(self.hull)[1])

    @cached_property
    def is_block(self) -> bool:
        """Whether the shape is large, convex and compact, as a brick is."""
        width, length = self.sides
        return (
            self.area > max(MIN_BLOCK_AREA, MIN_BLOCK_SOLIDITY * cv2.contourArea(self.hull))
            and length < MAX_BLOCK_ASPECT * width
        )


def merge_fragments(fragments: LabelMap, seam_probability: Array, core_count: int) -> tuple[Array, Array]:
    """Return each fragment's group, as its lowest fragment label, and each group's uncertainty from 0 to 1.

    Labels in `fragments` above `core_count` have no core, and merge with their most probable neighbour regardless.
    """
    label_count = int(fragments.max()) + 1
    groups, uncertainties = np.arange(label_count), np.zeros(label_count)
    borders = _measure_borders(fragments, seam_probability)
    shapes = _measure_shapes(fragments, {fragment for pair in borders for fragment in pair})

    def compute_margin(pair: Pair) -> float:
        """Return the seam probability minus its threshold; a negative margin merges the pair."""
        border = borders[pair]
        if pair[1] > core_count or border.seam_probability < BLOCK_SEAM_THRESHOLD - UNCERTAINTY_MARGIN:
            return -1.0
        return border.seam_probability - _get_seam_threshold(shapes[pair[0]], shapes[pair[1]], border)

    margins = {pair: compute_margin(pair) for pair in borders}
    while mergeable := [pair for pair, margin in margins.items() if margin < 0]:
        # Merge the weakest seam first, so that objects are complete before their shapes are compared.
        survivor, absorbed = min(mergeable, key=lambda pair: borders[pair].seam_probability)
        groups[groups == absorbed] = survivor
        uncertainties[survivor] = max(
            uncertainties[survivor], uncertainties[absorbed], _compute_uncertainty(margins.pop((survivor, absorbed)))
        )
        shapes[survivor] += shapes.pop(absorbed)
        del borders[survivor, absorbed]
        for pair in [pair for pair in borders if absorbed in pair]:
            other = sum(pair) - absorbed
            merged_pair = min(survivor, other), max(survivor, other)
            borders[merged_pair] = borders.pop(pair) + borders.get(merged_pair, Border(0, 0))
            del margins[pair]
        margins |= {pair: compute_margin(pair) for pair in borders if survivor in pair}
    for pair, margin in margins.items():
        uncertainty = max(
            _compute_uncertainty(margin),
            DISSIMILAR_PAIR_UNCERTAINTY if _is_dissimilar_pair(shapes[pair[0]], shapes[pair[1]]) else 0,
        )
        uncertainties[list(pair)] = np.maximum(uncertainties[list(pair)], uncertainty)
    return groups, uncertainties


def _get_seam_threshold(first: _Shape, second: _Shape, border: Border) -> float:
    width, length = (first + second).sides
    # Two parallel pens are also elongated, but their border runs lengthwise.
    is_elongated = length > MIN_ELONGATED_ASPECT * width and width < MAX_ELONGATED_WIDTH and border.length < 2 * width
    area_ratio = min(first.area, second.area) / max(first.area, second.area)
    if area_ratio < MAX_APPENDAGE_AREA_RATIO or (is_elongated and area_ratio < MIN_SAME_SET_AREA_RATIO):
        return APPENDAGE_SEAM_THRESHOLD
    return BLOCK_SEAM_THRESHOLD if first.is_block and second.is_block else DEFAULT_SEAM_THRESHOLD


def _is_dissimilar_pair(first: _Shape, second: _Shape) -> bool:
    """Adjacent pieces of one set have similar sizes; dissimilar neighbours are often parts of one object."""
    smaller, larger = sorted((first.area, second.area))
    return MIN_PART_AREA < smaller < MAX_DISSIMILAR_AREA_RATIO * larger and not (first.is_block and second.is_block)


def _compute_uncertainty(margin: float) -> float:
    return max(0.0, 1 - abs(margin) / UNCERTAINTY_MARGIN)


def _measure_borders(fragments: LabelMap, seam_probability: Array) -> dict[Pair, Border]:
    label_count = int(fragments.max()) + 1
    # A border may be offset from the seam by one pixel.
    seam_probability = cv2.dilate(seam_probability, np.ones((3, 3), np.uint8))
    keys, probabilities = [], []
    for first_slice, second_slice in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1, :], np.s_[1:, :])):
        first, second = fragments[first_slice], fragments[second_slice]
        is_border = (first != second) & (first > 0) & (second > 0)
        first, second = first[is_border], second[is_border]
        keys.append(np.minimum(first, second).astype(int) * label_count + np.maximum(first, second))
        probabilities.append(seam_probability[first_slice][is_border])
    pairs, pair_indices, lengths = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    totals = np.bincount(pair_indices, np.concatenate(probabilities))
    return {
        divmod(int(key), label_count): Border(float(totals[index]), int(lengths[index]))
        for index, key in enumerate(pairs)
    }


def _measure_shapes(fragments: LabelMap, requested_labels: set[int]) -> dict[int, _Shape]:
    # The first and last pixel of each run in a row are enough for a hull.
    padded = np.pad(fragments, ((0, 0), (1, 1)))
    run_ends = ((fragments != padded[:, :-2]) | (fragments != padded[:, 2:])) & (fragments > 0)
    rows, columns = np.divmod(np.flatnonzero(run_ends), fragments.shape[1])
    points, labels = np.column_stack([columns, rows]).astype(np.int32), fragments[rows, columns]
    areas = np.bincount(fragments.ravel()).tolist()
    return {
        fragment: _Shape(cv2.convexHull(points[labels == fragment]), areas[fragment]) for fragment in requested_labels
    }

"""Choose prompts for the mask model, and collect the masks that it proposes.

Prompts take much of the slow pass's time, so each batch goes to the largest regions that no mask explains yet.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.mask_model import BATCH_SIZE, BOX_PROMPT, POINT_PROMPT, TOKEN_SIZE, MaskModel
from appliance.vision.mask_window import Window
from appliance.vision.masks import remove_speckle

POINTS_PER_TILE = 10
MIN_POINT_COUNT = 16
MAX_BOX_COUNT = 8
TABLE_WEIGHT = 0.35  # of a pixel that the fast pass takes for table, since it misses glass; an object's is 1 more
EXPLAINED_WEIGHT = 0.6  # the factor for each time that a mask covers a pixel
MIN_EXPLAINING_QUALITY = 0.7
MIN_NOVELTY = 0.01
# Lengths and areas are in pixels of a predicted mask.
SUFFICIENT_CLEARANCE = 4  # between a prompt and the nearest boundary or earlier prompt
PROMPT_RADIUS = 3
MIN_AREA = 6
MIN_QUALITY = 0.3

type Point = tuple[int, int]  # row and column

_BOUNDARY_KERNEL = np.ones((2, 2), np.uint8)


@dataclass(frozen=True)
class Proposal:
    """One predicted mask, and the prompt that it answers."""

    mask: Mask
    logits: FloatImage
    quality: float  # the predicted IoU
    output_index: int  # among the prompt's four masks
    prompt_index: int
    point: Point | None  # None for a box


def propose_masks(model: MaskModel, window: Window) -> list[Proposal]:
    """Return the masks for adaptively chosen prompts in `window`."""
    proposals, boxes = [], _find_group_boxes(window.labels * window.search_mask)
    if len(boxes):
        logits, qualities = model.predict_masks(window.encoded_image, boxes / window.mask_size, BOX_PROMPT)
        for index, prediction in enumerate(zip(logits, qualities, strict=True)):
            proposals += _create_proposals(*prediction, -1 - index, None)
    sampler = _PointSampler(window)
    for start in range(0, max(MIN_POINT_COUNT, POINTS_PER_TILE * window.tile_count), BATCH_SIZE):
        for answers in propose_at_points(model, window, sampler.sample_points(BATCH_SIZE), start):
            sampler.mark_explained(answers)
            proposals += answers
    return proposals


def propose_at_points(model: MaskModel, window: Window, points: list[Point], first_index: int) -> list[list[Proposal]]:
    """Return the proposals for each of `points`, whose prompt indices start at `first_index`."""
    if not points:
        return []
    coordinates = (np.array(points)[:, None, ::-1] + 0.5) / window.mask_size
    logits, qualities = model.predict_masks(window.encoded_image, coordinates, POINT_PROMPT)
    return [_create_proposals(logits[i], qualities[i], first_index + i, point) for i, point in enumerate(points)]


def _find_group_boxes(labels: LabelMap) -> Array:
    """Return the corners (B, 2, 2) of the largest groups of touching labels, each of which may be one object."""
    _, groups, stats, _ = cv2.connectedComponentsWithStats((labels > 0).view(np.uint8))
    indices = [index for index in range(1, len(stats)) if np.ptp(labels[groups == index])]
    boxes = stats[sorted(indices, key=lambda index: -stats[index, cv2.CC_STAT_AREA])[:MAX_BOX_COUNT], :4]
    return np.cumsum(boxes.reshape(-1, 2, 2), axis=1)


def _create_proposals(logits: Array, qualities: Array, index: int, point: Point | None) -> list[Proposal]:
    proposals = (
        Proposal(remove_speckle(plane > 0), plane, float(quality), output_index, index, point)
        for output_index, (plane, quality) in enumerate(zip(logits, qualities, strict=True))
        if quality >= MIN_QUALITY
    )
    return [proposal for proposal in proposals if np.count_nonzero(proposal.mask) >= MIN_AREA]


class _PointSampler:
    """Samples points far from every known boundary, weighted towards unexplained foreground and unseen features."""

    def __init__(self, window: Window) -> None:
        self._weights = TABLE_WEIGHT + window.foreground
        self._is_free = np.pad(window.search_mask[1:-1, 1:-1], 1)
        self._add_boundaries(window.labels)
        self._tokens = window.tokens
        self._novelty = np.ones(window.tokens.shape[:2], np.float32)  # each token's cosine distance from the prompts'

    def sample_points(self, count: int) -> list[Point]:
        """Return `count` new points, or fewer if no free pixel remains."""
        points: list[Point] = []
        while len(points) < count and self._is_free.any():
            clearance = cv2.distanceTransform(self._is_free.view(np.uint8), cv2.DIST_L2, 3)
            novelty = cv2.resize(self._novelty, clearance.shape[::-1])
            scores = self._weights * np.sqrt(np.minimum(clearance, SUFFICIENT_CLEARANCE)) * novelty
            scores *= 1 + 0.003 * clearance  # prefers the centre of a region
            row, column = divmod(int(scores.argmax()), scores.shape[1])
            cv2.circle(self._is_free.view(np.uint8), (column, row), PROMPT_RADIUS, (0,), cv2.FILLED)
            cosines = self._tokens @ self._tokens[row // TOKEN_SIZE, column // TOKEN_SIZE]
            self._novelty = np.clip(1 - cosines, MIN_NOVELTY, self._novelty)
            points.append((row, column))
        return points

    def mark_explained(self, answers: list[Proposal]) -> None:
        """Lower the weight of the best of one prompt's `answers`."""
        best = max(
            (answer for answer in answers if answer.output_index), key=lambda answer: answer.quality, default=None
        )
        if best and best.quality > MIN_EXPLAINING_QUALITY:
            self._weights[best.mask] *= EXPLAINED_WEIGHT
            self._add_boundaries(best.mask.view(np.uint8))

    def _add_boundaries(self, labels: LabelMap) -> None:
        self._is_free &= cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, _BOUNDARY_KERNEL) == 0

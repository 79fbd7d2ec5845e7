"""Turn labelled photos and rendered tables into the selector's training examples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.vision.refiner import Analysis
from regctl.data.boxes import compute_box_ious, compute_mask_boxes, find_scored_boxes
from regctl.simulation.stacks import render_stacked_table
from regctl.training.vision.selector import Examples

RENDERED_SHAPE = (384, 512)
RENDERED_WEIGHT = 0.5  # of a rendered candidate; a real one's is 1
BOX_IOU_RANGE = (0.5, 0.8)  # over which the target rises from 0 to 1
MASK_IOU_RANGE = (0.4, 0.8)
FAST_LABEL_QUALITY = 0.7  # stands in for the predicted IoU that a fast label lacks


class LabelledImage(NamedTuple):
    """An image with its objects' boxes (N, 4), and the boxes (M, 4) of regions whose objects are not labelled."""

    image: RgbImage
    boxes: Array
    background_boxes: Array
    weight: float = 1.0


def mirror_image(labelled: LabelledImage) -> LabelledImage:
    """Return `labelled` flipped from left to right."""
    width = labelled.image.shape[1]
    boxes, background_boxes = (
        boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
        for boxes in (labelled.boxes, labelled.background_boxes)
    )
    return LabelledImage(labelled.image[:, ::-1].copy(), boxes, background_boxes)


def iter_rendered_images(seed: int) -> Iterator[LabelledImage]:
    """Yield rendered tables indefinitely."""
    rng = np.random.default_rng(seed)
    while True:
        image, labels = render_stacked_table(rng, RENDERED_SHAPE)
        boxes = compute_mask_boxes(labels == np.unique(labels[labels > 0])[:, None, None])
        yield LabelledImage(image, boxes, np.zeros((0, 4)), RENDERED_WEIGHT)


def create_examples(analysis: Analysis, labelled: LabelledImage) -> Examples:
    """Return the candidates of `analysis`, with targets from their overlap with the boxes of `labelled`."""
    boxes = _compute_candidate_boxes(analysis, labelled.image)
    weights = labelled.weight * find_scored_boxes(boxes, labelled.boxes, labelled.background_boxes)
    box_ious = np.c_[compute_box_ious(boxes, labelled.boxes), np.zeros(len(boxes))]
    best_ious, best_objects = box_ious.max(axis=1), box_ious.argmax(axis=1)
    targets = np.interp(best_ious, BOX_IOU_RANGE, (0, 1))
    # A ragged part can have the whole object's box, so each is also compared with the object's best candidate.
    qualities = np.where(analysis.features["quality"] > 0, analysis.features["quality"], FAST_LABEL_QUALITY)
    match_scores = (best_objects[:, None] == best_objects) * (targets > 0.5) * best_ious * qualities
    mask_ious = (analysis.candidates.ious + np.eye(len(boxes)))[np.arange(len(boxes)), match_scores.argmax(axis=1)]
    targets *= np.where(match_scores.any(axis=1), np.interp(mask_ious, MASK_IOU_RANGE, (0, 1)), 1)
    return Examples(analysis.features, targets, weights)


def _compute_candidate_boxes(analysis: Analysis, image: RgbImage) -> Array:
    window, (rows, columns) = analysis.window, analysis.window.slices
    corners = compute_mask_boxes(analysis.candidates.masks).reshape(-1, 2, 2) / window.mask_size
    corners = corners * [columns.stop - columns.start, rows.stop - rows.start] + [columns.start, rows.start]
    return np.asarray(corners * image.shape[1::-1] / window.segmentation.labels.shape[::-1]).reshape(-1, 4)

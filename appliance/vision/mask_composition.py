"""Paint the selected masks, and the labels that stay, into one segmentation at the working size."""

from dataclasses import replace

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap, Mask
from appliance.core.scene import MIN_COMPLETENESS
from appliance.vision.instances import MIN_CORE_AREA
from appliance.vision.mask_candidates import Candidate
from appliance.vision.mask_selection import MIN_PROBABILITY
from appliance.vision.mask_window import Window
from appliance.vision.masks import dilate_mask, remove_speckle
from appliance.vision.segmentation import Segmentation

MIN_AREA = 24  # pixels at the working size
MIN_VISIBLE_FRACTION = 0.25  # of a mask; with less, it is a group whose members were selected too
# The selector's probabilities, and the confidence that each gives an object.
PROBABILITY_LEVELS, CONFIDENCE_LEVELS = (MIN_PROBABILITY, 0.5, 0.85), (0.3, MIN_COMPLETENESS, 1)


def compose_segmentation(
    window: Window, selected: list[Candidate], probabilities: Array, is_fixed: Array
) -> Segmentation:
    """Return the segmentation of `window` with only the `selected` candidates and the labels that `is_fixed` marks.

    Where two masks overlap, the smaller is taken to lie on top. Labels are numbered in reading order.
    """
    segmentation = window.segmentation
    masks = [_restore_mask(window, candidate) for candidate in selected]
    labels = np.zeros(segmentation.labels.shape, np.uint16)
    areas = np.array([0] + [np.count_nonzero(mask) for mask in masks])
    for index in np.argsort(-areas[1:], kind="stable"):
        labels[masks[index]] = index + 1
    for label, mask in enumerate(masks, 1):  # slivers remain beside the masks on top, and would stretch the outline
        is_visible = mask & (labels == label)
        labels[is_visible & ~remove_speckle(is_visible)] = 0
    np.copyto(labels, segmentation.labels + len(masks), "unsafe", np.take(is_fixed, segmentation.labels))
    confidences = np.r_[0, np.interp(probabilities, PROBABILITY_LEVELS, CONFIDENCE_LEVELS), segmentation.confidences]
    min_areas = np.r_[np.maximum(MIN_VISIBLE_FRACTION * areas, MIN_AREA), np.ones(len(segmentation.confidences))]
    valid_labels, new_labels = _renumber_labels(labels, min_areas)
    # An unchanged label keeps the fast pass's core, so that its colours do not change.
    is_unchanged = np.r_[False, np.array([candidate.label > 0 for candidate in selected], bool), is_fixed[1:]]
    core_mask = np.where(np.take(is_unchanged, labels), segmentation.core_labels > 0, _find_interior(new_labels))
    has_core = np.bincount(new_labels[core_mask], minlength=len(valid_labels) + 1) >= MIN_CORE_AREA
    return replace(
        segmentation,
        labels=new_labels,
        core_labels=np.where(core_mask | np.take(~has_core, new_labels), new_labels, 0),
        confidences=confidences[valid_labels],
        table_mask=segmentation.table_mask & (new_labels == 0),
    )


def _restore_mask(window: Window, candidate: Candidate) -> Mask:
    """The fast pass's boundary is the sharper, so it is used where the two passes agree."""
    segmentation = window.segmentation
    if candidate.label:
        return np.asarray(segmentation.labels == candidate.label)
    logits = np.where(dilate_mask(candidate.mask, 1), candidate.proposals[0].logits, np.float32(-8))
    mask = np.zeros(segmentation.labels.shape, bool)
    mask[window.slices] = window.restore_values(logits) > 0
    return mask & ~segmentation.hand_mask


def _renumber_labels(labels: LabelMap, min_areas: Array) -> tuple[Array, LabelMap]:
    """Return the labels that have their `min_areas` in reading order, and a label map that numbers them from 1."""
    present_labels, first_pixels, areas = np.unique(labels, return_index=True, return_counts=True)
    is_valid = (present_labels > 0) & (areas >= min_areas[present_labels])
    valid_labels, lookup = (
        present_labels[is_valid][np.argsort(first_pixels[is_valid])],
        np.zeros(len(min_areas), np.uint16),
    )
    lookup[valid_labels] = np.arange(1, len(valid_labels) + 1)
    return valid_labels, np.take(lookup, labels)


def _find_interior(labels: LabelMap) -> Mask:
    return np.asarray(cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0)

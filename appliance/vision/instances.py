"""Turn per-pixel probabilities into object instances: over-segment, merge fragments, and filter."""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.merging import merge_fragments

OBJECT_THRESHOLD = 0.55  # the probability above which a pixel belongs to an object
MIN_CORE_FRACTION = 0.72  # of the object probability, that must be interior
SEAM_THRESHOLD = 0.04  # low, since merging undoes over-segmentation
MIN_CORE_AREA = 10  # pixels
CORE_DILATION_PIXELS = 8  # recovers the boundary of each core
MIN_CONFIDENCE = 0.75
MIN_CHANGED_FRACTION = 0.02  # of an object; a white card on a white table changes only its boundary
# The minimum area at each confidence: glare, knots and shadows give small, low-confidence regions.
CONFIDENCE_LEVELS, MIN_AREAS = (MIN_CONFIDENCE, 0.82, 0.92), (900, 300, 24)
MIN_RELATIVE_AREA = 0.012  # of the RMS object area; smaller regions are parts such as stalks and screws
MIN_RELATIVE_AREA_AT_BORDER = 0.3  # where the room beyond the table is visible
MIN_CONFIDENCE_AT_BORDER = 0.86

_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class PixelEvidence:
    """Probabilities and masks, each (H, W) at the working size."""

    object_probability: FloatImage
    interior_probability: FloatImage  # of an object, excluding its boundary
    seam_probability: FloatImage  # of a boundary between two objects
    hand_mask: Mask
    changed_mask: Mask  # differs from the background model; all true without one


def extract_instances(pixel_evidence: PixelEvidence) -> tuple[LabelMap, LabelMap, Array]:
    """Return the label map (from 1), the same without boundaries, and each instance's confidence from 0 to 1."""
    object_probability = pixel_evidence.object_probability
    object_mask = object_probability > OBJECT_THRESHOLD
    core_mask = object_mask & (pixel_evidence.interior_probability > MIN_CORE_FRACTION * object_probability)
    # A low-probability connection, such as a shadow, separates objects as a seam does.
    separation = (pixel_evidence.seam_probability + 1 - object_probability) * object_mask
    fragments, core_count = _label_fragments(object_mask, core_mask & (separation < SEAM_THRESHOLD))
    groups, uncertainties = merge_fragments(fragments, separation, core_count)
    labels = np.take(groups, fragments)
    pixel_labels = labels[object_mask]
    areas = np.bincount(pixel_labels, minlength=len(groups))
    confidences = np.bincount(pixel_labels, object_probability[object_mask], len(groups)) / np.maximum(areas, 1)
    is_valid = _find_valid_instances(areas, confidences, labels, pixel_evidence)
    labels = np.take((np.cumsum(is_valid) * is_valid).astype(np.uint16), labels)
    # A thin object, such as a wire, has no core, and keeps all of its pixels.
    has_core = np.bincount(labels[core_mask], minlength=is_valid.sum() + 1) >= MIN_CORE_AREA
    core_labels = np.where(core_mask | np.take(~has_core, labels), labels, 0)
    instance_confidences = np.minimum(np.interp(confidences, [MIN_CONFIDENCE, 0.96], [0, 1]), 1 - uncertainties)
    return labels, core_labels, instance_confidences[is_valid]


def _label_fragments(object_mask: Mask, core_mask: Mask) -> tuple[LabelMap, int]:
    """Return a label map, and the count of its first labels, which are dilated cores; the rest have no core."""
    _, components, stats, _ = cv2.connectedComponentsWithStats(core_mask.astype(np.uint8), connectivity=4)
    is_large = stats[:, cv2.CC_STAT_AREA] >= MIN_CORE_AREA
    is_large[0] = False
    fragments = np.take((np.cumsum(is_large) * is_large).astype(np.uint16), components.astype(int))
    for _ in range(CORE_DILATION_PIXELS):
        cv2.copyTo(cv2.dilate(fragments, _CROSS_KERNEL), (object_mask & (fragments == 0)).view(np.uint8), fragments)
    _, remainder = cv2.connectedComponents((object_mask & (fragments == 0)).astype(np.uint8), connectivity=4)
    core_count = int(is_large.sum())
    return np.where(remainder > 0, remainder + core_count, fragments).astype(np.uint16), core_count


def _find_valid_instances(areas: Array, confidences: Array, labels: LabelMap, pixel_evidence: PixelEvidence) -> Array:
    def count_pixels(mask: Mask) -> Array:
        return np.bincount(labels[mask], minlength=len(areas))

    margin = np.ones(labels.shape, bool)
    margin[2:-2, 2:-2] = False
    is_at_border = count_pixels(margin) > 0
    is_valid = confidences > np.where(is_at_border, MIN_CONFIDENCE_AT_BORDER, MIN_CONFIDENCE)
    is_valid &= areas >= np.interp(confidences, CONFIDENCE_LEVELS, MIN_AREAS)
    is_valid &= count_pixels(pixel_evidence.changed_mask) > MIN_CHANGED_FRACTION * areas
    if pixel_evidence.hand_mask.any():  # fingers are often misclassified as objects
        near_hand_mask = cv2.dilate(pixel_evidence.hand_mask.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
        is_valid &= (count_pixels(near_hand_mask) == 0) | (confidences > 0.95)
    if is_valid.any():
        rms_area = np.sqrt(np.mean(np.square(areas[is_valid], dtype=float)))
        is_valid &= areas > rms_area * np.where(is_at_border, MIN_RELATIVE_AREA_AT_BORDER, MIN_RELATIVE_AREA)
    return np.asarray(is_valid)

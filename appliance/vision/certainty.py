"""Decide which parts of the fast pass's result the slow pass should examine."""

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.core.runtime import get_shipped_path
from appliance.core.scene import MIN_COMPLETENESS, is_pentomino_set
from appliance.vision.masks import dilate_mask, iter_label_windows, measure_inradius
from appliance.vision.segmentation import SEAM, TABLE, Segmentation
from appliance.vision.shapes import PentominoClassifier

MIN_CONFIDENCE = 0.8
MIN_TIDY_COUNT, MIN_TIDY_FRACTION = 3, 0.5  # of the labels, that are isolated on a tidy table
MIN_THINNESS = 12  # a label's area over its squared inradius; a square's is 4, and a pen's over 30
MAX_RING_FOREGROUND = 0.05  # the mean probability of an object, in a ring round the label
MAX_MEAN_SEAM_PROBABILITY = 0.02
# Lengths and areas are in pixels at the working size.
MAX_SEAM_AREA = 25  # the summed probability; a small object on a large one hardly changes the mean
RING_RADII = 2, 4
UNEXPLAINED_THRESHOLD = 0.3  # of the probability of an object; glass seldom gets enough for a label
MIN_UNEXPLAINED_AREA = 40
HAND_MARGIN = 8


class CertaintyEstimator:
    """Finds the labels and pixels that the fast pass may have got wrong."""

    def __init__(self) -> None:
        self._pentomino_classifier = PentominoClassifier(get_shipped_path("shapes.onnx").read_bytes())

    def find_uncertain_labels(self, segmentation: Segmentation) -> Array:
        """Return whether each label may be a fragment, several objects or a false positive, indexed by label - 1.

        A label is certain if it is isolated and sharp, and so are most others: among heaps, an isolated label is too
        often a heap itself. The pieces of a pentomino set are certain too, since the fast pass separates them best.
        """
        windows = list(iter_label_windows(segmentation.labels, len(segmentation.confidences), RING_RADII[1]))
        is_isolated = np.array([_is_isolated(segmentation, window, mask) for window, mask in windows], bool)
        is_certain = is_isolated & (segmentation.confidences > MIN_CONFIDENCE)
        is_certain &= is_certain.sum() >= max(MIN_TIDY_COUNT, MIN_TIDY_FRACTION * len(is_certain))
        if not is_certain.all():
            letters = self._pentomino_classifier.classify_masks([mask.view(np.uint8) for _, mask in windows])
            if is_pentomino_set(letters):
                is_pentomino = np.array([sum(probabilities.values()) > 0.5 for probabilities in letters])
                is_certain |= is_pentomino & (segmentation.confidences >= MIN_COMPLETENESS)
        return np.asarray(~is_certain)

    def needs_refinement(self, segmentation: Segmentation, region: Mask | None = None) -> bool:
        """Return whether the slow pass has anything to examine in `region`, or anywhere if that is None."""
        return bool(self.find_uncertain_pixels(segmentation, region).any())

    def find_uncertain_pixels(self, segmentation: Segmentation, region: Mask | None) -> Mask:
        """Return the uncertain labels that touch `region`, and the pixels in it that may be an unlabelled object."""
        labels, is_uncertain = segmentation.labels, np.r_[False, self.find_uncertain_labels(segmentation)]
        is_possible = segmentation.probabilities[TABLE] < 1 - UNEXPLAINED_THRESHOLD
        if region is not None:
            is_uncertain &= np.bincount(labels[region], minlength=len(is_uncertain)) > 0
            is_possible = region & (is_possible | (np.count_nonzero(region & (labels > 0)) == 0))
        is_explained = dilate_mask(labels > 0, 3) | dilate_mask(segmentation.hand_mask, HAND_MARGIN)
        unexplained_mask = _remove_small_components(is_possible & segmentation.changed_mask & ~is_explained)
        return np.asarray(np.take(is_uncertain, labels) | unexplained_mask)


def _is_isolated(segmentation: Segmentation, window: tuple[slice, slice], mask: Mask) -> bool:
    ring = dilate_mask(mask, RING_RADII[1]) & ~dilate_mask(mask, RING_RADII[0])
    if not ring.any() or segmentation.labels[window][ring].any():
        return False
    seam_probabilities = segmentation.probabilities[SEAM][window][mask]
    has_seam = seam_probabilities.sum() > min(MAX_SEAM_AREA, MAX_MEAN_SEAM_PROBABILITY * len(seam_probabilities))
    is_on_table = segmentation.probabilities[TABLE][window][ring].mean() > 1 - MAX_RING_FOREGROUND
    # A seam across a thin object is a joint, as in scissors, and the mask model would split it there.
    return bool(is_on_table and (not has_seam or len(seam_probabilities) > MIN_THINNESS * measure_inradius(mask) ** 2))


def _remove_small_components(mask: Mask) -> Mask:
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(mask & np.take(stats[:, cv2.CC_STAT_AREA] >= MIN_UNEXPLAINED_AREA, components.astype(int)))

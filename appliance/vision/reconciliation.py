"""Replace transferred labels by the fast pass's *blobs* wherever no stronger evidence contradicts them.

So on a table of separate objects the scene is the single frame's, and an error lasts for one frame.
"""

import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.vision.changed_region import MIN_KNOWN_FRACTION
from appliance.vision.frame_difference import compute_label_fractions
from appliance.vision.labelled_frame import Evidence, LabelCanvas, count_overlaps, get_fast_evidence
from appliance.vision.segmentation import Segmentation

MIN_LINK_FRACTION = 0.2  # of the smaller of a label and a blob; with less overlap they are neighbours
MIN_AGREEMENT_IOU = 0.7  # between a label and a blob that show the same object


def reconcile_with_blobs(
    canvas: LabelCanvas, fast: Segmentation, rejected_mask: Mask, remains_mask: Mask
) -> tuple[Segmentation, Array]:
    """Return the final segmentation, which is `fast` itself if it replaces all of `canvas`, and its evidence.

    No blob is adopted in `rejected_mask`, and none counts as isolated in `remains_mask`.
    """
    overlaps = count_overlaps(canvas.labels, fast.labels)
    evidence, links = np.array(canvas.evidence)[: len(overlaps)], _find_links(overlaps)
    is_compatible = _find_agreements(overlaps, links) & (evidence < Evidence.REFINED)[:, None]
    is_compatible |= (evidence == Evidence.FAST)[:, None]
    is_compatible &= compute_label_fractions(fast.labels, rejected_mask) < MIN_KNOWN_FRACTION
    is_adopted = _find_adopted_blobs(links, is_compatible)
    is_replaced = _find_replaced_labels(links, is_adopted, evidence)
    blob_evidence = get_fast_evidence(fast)
    blob_evidence[fast.labels[remains_mask]] = Evidence.FAST
    blob_evidence = np.maximum(blob_evidence, (evidence[:, None] * links).max(axis=0))
    if is_adopted[1:].all() and is_replaced[overlaps.any(axis=1)].all():
        return fast, blob_evidence
    canvas.erase_labels(is_replaced)
    for blob in np.flatnonzero(is_adopted):
        canvas.add_label(fast.labels == blob, fast.confidences[blob - 1], blob_evidence[blob])
    return canvas.build_segmentation(fast)


def _find_links(overlaps: Array) -> Array:
    """Return which labels and blobs overlap substantially. Every matrix here has shape (labels, blobs)."""
    links = overlaps > MIN_LINK_FRACTION * np.minimum(overlaps.sum(axis=1, keepdims=True), overlaps.sum(axis=0))
    links[0] = links[:, 0] = False
    return np.asarray(links)


def _find_agreements(overlaps: Array, links: Array) -> Array:
    unions = overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps
    is_one_to_one = (links.sum(axis=1, keepdims=True) == 1) & (links.sum(axis=0) == 1)
    return np.asarray(is_one_to_one & (overlaps > MIN_AGREEMENT_IOU * unions))


def _find_adopted_blobs(links: Array, is_compatible: Array) -> Array:
    is_adopted = links.any(axis=0) & ~(links & ~is_compatible).any(axis=0)
    is_retained = (links & ~is_adopted).any(axis=1)
    return np.asarray(is_adopted & ~links[is_retained].any(axis=0))


def _find_replaced_labels(links: Array, is_adopted: Array, evidence: Array) -> Array:
    """A label with no blob is dropped if only the fast pass had seen it."""
    is_replaced = np.where(links.any(axis=1), ~(links & ~is_adopted).any(axis=1), evidence < Evidence.ARRIVAL)
    return np.asarray(is_replaced)

"""Run the slow pass on the pending region of a frame, and combine its labels with those that are already settled."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from appliance.core.arrays import Array, Mask, RgbImage
from appliance.vision.contours import label_parts
from appliance.vision.frame_difference import compute_label_fractions
from appliance.vision.labelled_frame import MIN_LABEL_AREA, Evidence, LabelCanvas, LabelledFrame, count_overlaps
from appliance.vision.segmentation import Segmentation

# Fractions of a label's pixels.
MIN_PENDING_FRACTION = 0.5
MIN_OPEN_FRACTION = 0.1  # a transparent object changes few of its pixels
MIN_REPLACED_FRACTION = 0.4  # of an arrival; if the slow pass labels less of it, the arrival stays
MIN_ARRIVED_FRACTION = 0.5  # of a new label; with less, it would merge the arrival into something else


class RefinementStage(Protocol):
    """The slow pass. It is stateless and deterministic, and its methods may run at once on two threads."""

    def needs_refinement(self, segmentation: Segmentation, region: Mask | None = None) -> bool:
        """Return whether `refine_segmentation` may change anything in `region`. It must be cheap."""

    def find_uncertain_labels(self, segmentation: Segmentation) -> Array:
        """Return whether `refine_segmentation` may change each label, indexed by label minus 1. It must be cheap."""

    def refine_segmentation(
        self, image: RgbImage, segmentation: Segmentation, region: Mask | None = None
    ) -> Segmentation:
        """Return `segmentation` of `image` with better labels in `region`, or everywhere if that is None.

        It adds no label outside `segmentation.changed_mask`, where the image shows the empty table.
        """


def get_slow_pass_input(frame: LabelledFrame) -> tuple[Segmentation, Mask | None]:
    """Return the segmentation and region to refine. If every pixel is pending, no earlier label is passed on."""
    return (frame.fast, None) if frame.pending_mask.all() else (frame.segmentation, frame.pending_mask)


def find_pending_labels(frame: LabelledFrame) -> Array:
    """Return whether the slow pass may replace each label of `frame`, indexed by label."""
    return compute_label_fractions(frame.segmentation.labels, frame.pending_mask) > MIN_PENDING_FRACTION


def refine_frame(frame: LabelledFrame, image: RgbImage, refiner: RefinementStage) -> LabelledFrame:
    """Return `frame` with `refiner`'s labels in its pending region. `image` is its play area at any resolution."""
    refined = refiner.refine_segmentation(image, *get_slow_pass_input(frame))
    segmentation, evidence = _combine_labels(frame, refined).build_segmentation(frame.fast)
    verified_mask = frame.verified_mask | frame.pending_mask
    return replace(
        frame,
        segmentation=segmentation,
        evidence=evidence,
        pending_mask=np.zeros_like(verified_mask),
        verified_mask=verified_mask,
        partial_pass_count=0 if frame.pending_mask.all() else frame.partial_pass_count + 1,
    )


def _combine_labels(frame: LabelledFrame, refined: Segmentation) -> LabelCanvas:
    old, is_pending = frame.segmentation, find_pending_labels(frame)
    canvas = LabelCanvas(old.labels, old.confidences, frame.evidence)
    canvas.erase_labels(is_pending)
    open_mask = frame.pending_mask | np.take(is_pending, old.labels)
    is_arrival = is_pending & np.isin(frame.evidence, (Evidence.ARRIVAL, Evidence.REFINED_ARRIVAL))
    is_new = _find_new_labels(refined, open_mask, old.labels > 0)
    has_arrived = compute_label_fractions(refined.labels, np.take(is_arrival, old.labels)) > MIN_ARRIVED_FRACTION
    overlaps = count_overlaps(refined.labels, np.where(open_mask, 0, old.labels))
    for label in range(1, len(is_new)):
        mask = refined.labels == label
        if is_new[label]:  # stray pixels would stretch its outline over its neighbours
            evidence = Evidence.REFINED_ARRIVAL if has_arrived[label] else Evidence.REFINED
            canvas.add_label(label_parts(mask) > 0, refined.confidences[label - 1], evidence)
        elif overlaps[label, 1:].max(initial=0) >= MIN_LABEL_AREA:  # a settled object, of which more shows now
            canvas.labels[mask & open_mask & ~np.take(is_arrival, old.labels)] = overlaps[label, 1:].argmax() + 1
    _restore_arrivals(canvas, old, is_arrival, np.take(is_new & has_arrived, refined.labels))
    return canvas


def _restore_arrivals(canvas: LabelCanvas, old: Segmentation, is_arrival: Array, replaced_mask: Mask) -> None:
    """Paint again each arrival of `old` that the slow pass has missed, or has merged into a larger object."""
    is_missed = is_arrival & (compute_label_fractions(old.labels, replaced_mask) < MIN_REPLACED_FRACTION)
    for label in np.flatnonzero(is_missed):
        canvas.add_label((old.labels == label) & ~replaced_mask, old.confidences[label - 1], Evidence.REFINED_ARRIVAL)


def _find_new_labels(refined: Segmentation, open_mask: Mask, object_mask: Mask) -> Array:
    """Return whether each label of `refined` lies in `open_mask`, and is no settled object."""
    open_fractions = compute_label_fractions(refined.labels, open_mask)
    settled_fractions = compute_label_fractions(refined.labels, object_mask & ~open_mask)
    return np.asarray((open_fractions > MIN_OPEN_FRACTION) & (open_fractions > settled_fractions))

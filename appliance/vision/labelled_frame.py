"""A static frame's segmentation, with the evidence for each label. All images have the working size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.core.scene import MAX_OBJECTS, MIN_COMPLETENESS
from appliance.vision.departures import Departure
from appliance.vision.instances import MIN_CORE_AREA
from appliance.vision.segmentation import Segmentation
from appliance.vision.snapshot import Window, convert_to_opponent

MIN_LABEL_AREA = 24  # pixels

_KERNEL = np.ones((3, 3), np.uint8)


class Evidence(IntEnum):
    """The reason to believe that a label is one object. Any but FAST overrides a later fast pass."""

    FAST = 0  # the fast pass alone
    ISOLATED = 1  # the fast pass was confident, and no other label touched it
    ARRIVAL = 2  # its pixels changed together
    REFINED = 3  # the slow pass
    REFINED_ARRIVAL = 4  # both; no later slow pass merges it into a larger object


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    """The best segmentation of one frame. It is immutable, so that workers can share it."""

    fast: Segmentation  # of this frame alone
    segmentation: Segmentation  # `fast` itself unless earlier frames or the slow pass have corrected it
    evidence: Array  # an Evidence for each label; index 0 is the background
    reference: FloatImage  # the opponent colours that each pixel had when it was last labelled
    pending_mask: Mask  # has changed since the slow pass was last offered it
    verified_mask: Mask  # has not changed since the slow pass looked at it
    departures: tuple[Departure, ...] = ()  # the oldest first
    partial_pass_count: int = 0  # of the slow passes since the last one over the whole frame
    remains_mask: Mask | None = None  # the blobs that a departure has left behind
    history: tuple["LabelledFrame", ...] = ()  # before each of the last changes, the oldest first; they have none


def create_labelled_frame(fast: Segmentation) -> LabelledFrame:
    """Return the labels of `fast` with no history."""
    everything = np.ones(fast.labels.shape, bool)
    return LabelledFrame(fast, fast, get_fast_evidence(fast), convert_to_opponent(fast.image), everything, ~everything)


def get_fast_evidence(fast: Segmentation) -> Array:
    """Return ISOLATED or FAST for each label of `fast`, indexed by label."""
    labels = fast.labels.astype(np.uint16)
    highest_neighbours = np.asarray(cv2.dilate(labels, _KERNEL, iterations=2), np.uint16)
    contact_mask = (labels > 0) & (highest_neighbours != labels)
    is_isolated = np.append(False, fast.confidences >= MIN_COMPLETENESS)
    is_isolated[labels[contact_mask]] = is_isolated[highest_neighbours[contact_mask]] = False
    return np.asarray(np.where(is_isolated, Evidence.ISOLATED, Evidence.FAST))


def count_overlaps(first: LabelMap, second: LabelMap) -> Array:
    """Return the pixel count of each pair of labels, shape (first.max() + 1, second.max() + 1), less pair (0, 0)."""
    shape, mask = (int(first.max()) + 1, int(second.max()) + 1), (first > 0) | (second > 0)
    keys = first[mask].astype(int) * shape[1] + second[mask]
    return np.bincount(keys, minlength=shape[0] * shape[1]).reshape(shape)


def find_window(mask: Mask, margin: int) -> Window:
    """Return the bounding box of `mask`, grown by `margin` pixels."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(max(top - margin, 0), top + height + margin), slice(max(left - margin, 0), left + width + margin)


def iter_components(mask: Mask, min_area: int = MIN_LABEL_AREA) -> Iterator[Mask]:
    """Yield the connected components of `mask` that have at least `min_area` pixels, the largest first."""
    if np.count_nonzero(mask) >= min_area:
        window = find_window(mask, 0)
        _, components, stats, _ = cv2.connectedComponentsWithStats(mask[window].view(np.uint8))
        areas = stats[1:, cv2.CC_STAT_AREA]
        for index in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas >= min_area)]:
            component = np.zeros_like(mask)
            component[window] = components == index + 1
            yield component


class LabelCanvas:
    """A mutable label map, with each label's confidence and evidence."""

    def __init__(self, labels: LabelMap, confidences: Array, evidence: Array) -> None:
        """`confidences` is indexed by label minus 1, as in a Segmentation, and `evidence` by label."""
        self.labels = labels.astype(np.uint16)
        self.confidences: list[float] = [0.0, *confidences.tolist()]
        self.evidence: list[int] = evidence.tolist()

    def add_label(self, mask: Mask, confidence: float, evidence: int) -> int:
        """Paint `mask` over the labels with a new one, and return it."""
        self.labels[mask] = len(self.evidence)
        self.confidences.append(float(confidence))
        self.evidence.append(int(evidence))
        return len(self.evidence) - 1

    def erase_labels(self, is_erased: Array) -> None:
        """Make background of the labels for which `is_erased`, indexed by label, is true."""
        self.labels[np.isin(self.labels, np.flatnonzero(is_erased))] = 0

    def build_segmentation(self, fast: Segmentation) -> tuple[Segmentation, Array]:
        """Return `fast` with these labels, renumbered from 1 without the tiny ones, and their evidence."""
        is_kept = np.bincount(self.labels[self.labels > 0], minlength=len(self.evidence)) >= MIN_LABEL_AREA
        is_kept &= np.cumsum(is_kept) <= MAX_OBJECTS
        labels = np.take((np.cumsum(is_kept) * is_kept).astype(np.uint16), self.labels)
        segmentation = replace(
            fast,
            labels=labels,
            core_labels=_remove_boundaries(labels),
            confidences=np.array(self.confidences)[is_kept],
            table_mask=fast.table_mask & (labels == 0),
        )
        return segmentation, np.append(Evidence.FAST, np.array(self.evidence)[is_kept])


def _remove_boundaries(labels: LabelMap) -> LabelMap:
    """A thin object, such as a wire, has no core, and keeps all of its pixels."""
    core_mask = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, _KERNEL, iterations=2) == 0
    is_thin = np.bincount(labels[core_mask & (labels > 0)], minlength=int(labels.max()) + 1) < MIN_CORE_AREA
    return np.where(core_mask | np.take(is_thin, labels), labels, 0)

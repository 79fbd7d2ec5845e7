"""Infer which object lies on or in which from a label map, in which the upper object owns each shared pixel.

Neighbours meet along a line or at a point. An upper object is instead partly surrounded by the lower one, so the
convex hull of their contact contains much of it. Only a shape that is known to be concave, a pentomino, can
surround a neighbour as closely.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap, Mask
from appliance.vision.contours import fill_convex_hull, fill_holes, find_contours, label_parts
from appliance.vision.masks import dilate_mask

MIN_COVERED_PIXELS = 12  # at the working size
MIN_COVERED_FRACTION = 0.15  # of the upper object's area; over a corner, the hull holds only half of the overlap
MIN_INSERTION_WIDTHS = 1.5  # the length of a thin object that must lie over the lower one, in its own widths
MIN_CROSSING_WIDTHS = 0.5  # the same for an object that separates two parts, in widths of the thinner one
MIN_VISIBLE_RATIO = 0.25  # of the lower object's area to the covered area; less is a rim or a shadow
CONTACT_PIXELS = 2  # two labels may be a pixel apart

type Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Overlap:
    """The object at index `upper` lies on or in the one at `lower`. An index is a label minus 1."""

    upper: int
    lower: int
    covered_mask: Mask  # the hidden part of the lower object, within its window


def find_overlaps(
    labels: LabelMap, windows: Sequence[Window], areas: Array, may_interlock: Callable[[int, int], bool]
) -> list[Overlap]:
    """Return the overlaps in `labels`, given each object's bounding box in `windows` and pixel count in `areas`.

    `may_interlock(upper, lower)` tells whether the lower object may have a notch that a neighbour fills.
    """
    overlaps = {
        (overlap.upper, overlap.lower): overlap
        for lower in _find_touching_objects(labels, len(windows))
        for overlap in _find_covers(labels[windows[lower]], lower, windows, areas, may_interlock)
    }
    return [overlap for (upper, lower), overlap in overlaps.items() if (lower, upper) not in overlaps]


def _find_touching_objects(labels: LabelMap, object_count: int) -> list[int]:
    labels = labels.astype(np.uint16, copy=False)
    neighbours = cv2.dilate(labels, np.ones((2 * CONTACT_PIXELS + 1,) * 2, np.uint8))
    is_contact = (neighbours != labels) & (labels > 0)
    touching_labels = np.union1d(labels[is_contact], neighbours[is_contact])
    return [label - 1 for label in touching_labels.tolist() if label <= object_count]


def _find_covers(
    labels: LabelMap, lower: int, windows: Sequence[Window], areas: Array, may_interlock: Callable[[int, int], bool]
) -> Iterator[Overlap]:
    """Yield the overlaps of the object `lower`, whose window `labels` is."""
    lower_mask = labels == lower + 1
    uppers = [index for index in _find_objects_in(labels, fill_convex_hull(lower_mask), len(windows)) if index != lower]
    if uppers and len(find_contours(lower_mask)) == 1:
        enclosed = _find_objects_in(labels, fill_holes(lower_mask), len(windows))
        uppers = [upper for upper in uppers if upper in enclosed or not may_interlock(upper, lower)]
    for upper in uppers:
        covered_mask, is_crossing = _find_covered_pixels(lower_mask, labels == upper + 1, may_interlock(upper, lower))
        upper_width, lower_width = (_estimate_width(windows[index], areas[index]) for index in (upper, lower))
        # A pen in a mug mostly sticks out.
        min_area = min(MIN_COVERED_FRACTION * areas[upper], MIN_INSERTION_WIDTHS * upper_width**2)
        if is_crossing:
            min_area = min(min_area, MIN_CROSSING_WIDTHS * min(upper_width, lower_width) ** 2)
        if max(min_area, MIN_COVERED_PIXELS) <= np.count_nonzero(covered_mask) <= areas[lower] / MIN_VISIBLE_RATIO:
            yield Overlap(upper, lower, covered_mask)


def _find_objects_in(labels: LabelMap, mask: Mask, object_count: int) -> list[int]:
    pixel_counts = np.bincount(labels[mask])[1 : object_count + 1]
    return [int(index) for index in np.flatnonzero(pixel_counts >= MIN_COVERED_PIXELS)]


def _find_covered_pixels(lower_mask: Mask, upper_mask: Mask, may_interlock: bool) -> tuple[Mask, bool]:
    """Return the pixels of `upper_mask` that may lie over the lower object, and whether they separate two parts."""
    near_mask = dilate_mask(upper_mask, CONTACT_PIXELS)
    if not (contact_mask := near_mask & lower_mask).any():
        return contact_mask, False
    if len(set(label_parts(lower_mask)[contact_mask].tolist()) - {0}) > 1:
        return upper_mask & fill_convex_hull(contact_mask), True
    if may_interlock:
        return upper_mask & fill_holes(lower_mask), False
    # A hole counts as the lower object, as the inside of a mug does.
    return upper_mask & fill_convex_hull(near_mask & fill_holes(lower_mask | upper_mask) & ~upper_mask), False


def _estimate_width(window: Window, area: float) -> float:
    return area / float(np.hypot(*(axis.stop - axis.start for axis in window)))

"""Decide which of an earlier frame's labels are *vacated*: their objects have moved, left or been covered."""

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.frame_difference import FrameDifference, compute_label_fractions
from appliance.vision.labelled_frame import find_window
from appliance.vision.masks import dilate_mask
from appliance.vision.snapshot import (
    SAME_COLOUR_DISTANCE,
    compute_palette_distance,
    find_changed_pixels,
    is_shaded_copy,
    open_mask,
    sample_palette,
    select_pixels,
)

# Fractions of a label's pixels.
MIN_CHANGED_FRACTION = 0.03  # with fewer changed pixels, a label is unchanged
MIN_UNCOVERED_FRACTION = 0.03  # with this much newly bare table, its object has moved
MIN_TRANSPARENT_FRACTION = 0.2  # the same, for an object that the fast pass had taken for table
MIN_VACATED_FRACTION = 0.55
MAX_SLIDE_PIXELS = 16
MAX_SLIDE_ERROR_RATIO = 0.4  # of the mismatched pixels after the best translation, to those with none


def find_vacated_labels(labels: LabelMap, difference: FrameDifference, table_mask: Mask, old_table_mask: Mask) -> Array:
    """Return the vacated ones of the earlier frame's `labels`. The masks are the fast pass's, then and now."""
    changed_mask, bare_mask = difference.changed_mask, _find_bare_table(labels, difference, table_mask)
    changed, uncovered, transparent, vanished = (
        compute_label_fractions(labels, mask)
        for mask in (changed_mask, open_mask(bare_mask & ~old_table_mask, 2), bare_mask, table_mask & ~old_table_mask)
    )
    shows_table = (uncovered > MIN_UNCOVERED_FRACTION) | (transparent > MIN_TRANSPARENT_FRACTION)
    is_vacated = shows_table | (vanished > MIN_VACATED_FRACTION) & (transparent > 0)
    for label in np.flatnonzero((changed > MIN_CHANGED_FRACTION) & ~is_vacated):
        is_vacated[label] = _has_left_support(labels == label, difference, changed[label])
    return np.flatnonzero(is_vacated)


def _find_bare_table(labels: LabelMap, difference: FrameDifference, table_mask: Mask) -> Mask:
    """Return the changed pixels of `labels` that show the table. The fast pass also takes a flat object for table."""
    mask, colours = difference.changed_mask & table_mask & (labels > 0), difference.colours
    if mask.any() and len(samples := select_pixels(colours[::4, ::4], (table_mask & (labels == 0))[::4, ::4])):
        distances = compute_palette_distance(sample_palette(samples), select_pixels(colours, mask))
        mask[mask] = distances < SAME_COLOUR_DISTANCE
    return mask


def _has_left_support(mask: Mask, difference: FrameDifference, changed_fraction: float) -> bool:
    """Return whether the object in `mask` has gone or moved although no table shows, as on another object."""
    window = find_window(mask, 2)
    old, new, mask = difference.reference[window], difference.colours[window], mask[window]
    if changed_fraction > MIN_VACATED_FRACTION:
        return not is_shaded_copy(old[dilate_mask(mask, 2)], new[dilate_mask(mask, 2)])
    margin = MAX_SLIDE_PIXELS
    padded = cv2.copyMakeBorder(difference.colours, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    surroundings = padded[*(slice(span.start, span.stop + 2 * margin) for span in window)]
    return _has_slid(old, mask, surroundings)


def _has_slid(template: FloatImage, mask: Mask, surroundings: FloatImage) -> bool:
    """Return whether `mask` of `template` fits `surroundings` much better away from their centre."""
    template, mask, surroundings = template[::2, ::2], mask[::2, ::2], surroundings[::2, ::2]

    def count_mismatches(left: int, top: int) -> int:
        patch = surroundings[top : top + mask.shape[0], left : left + mask.shape[1]]
        return int(np.count_nonzero(find_changed_pixels(template, patch) & mask))

    errors = cv2.matchTemplate(surroundings, template, cv2.TM_SQDIFF, mask=mask.astype(np.uint8))
    centre = MAX_SLIDE_PIXELS // 2
    return count_mismatches(*cv2.minMaxLoc(errors)[2]) < MAX_SLIDE_ERROR_RATIO * count_mismatches(centre, centre)

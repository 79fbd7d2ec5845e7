"""Find the pixels that differ between two static frames, whatever the illumination and after any bump.

Images are in the opponent colours of `snapshot.py`, at the working size.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.labelled_frame import find_window
from appliance.vision.snapshot import find_changed_pixels, translate_image

ILLUMINATION_CHANGE_FRACTION = 0.25  # of the table's pixels; a larger change is attributed to the illumination
SAMPLE_STRIDE_PIXELS = 6  # of the grid on which the illumination is estimated
ILLUMINATION_SIGMA_SAMPLES = 3
PRIOR_WEIGHT = 0.05  # of the global illumination change, against 1 for a neighbourhood of bare table
MIN_DISTURBED_FRACTION = 0.03  # of an object's pixels
MAX_BUMP_RESIDUAL_RATIO = 0.5  # a translation is a bump if it leaves under this fraction of the changed pixels

_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class FrameDifference:
    """The comparison of a frame with a reference image."""

    colours: FloatImage  # of the frame
    shift: Array  # (dx, dy) in pixels, from the reference to the frame
    reference: FloatImage  # translated by `shift`, and under the frame's illumination
    changed_mask: Mask
    is_unstable: bool  # the illumination has changed, or the whole image has moved


def compare_frames(reference: FloatImage, colours: FloatImage, table_mask: Mask, labels: LabelMap) -> FrameDifference:
    """Compare `colours` with `reference`, whose objects are `labels`. `table_mask` is bare table in both."""
    difference = _compare_aligned(reference, colours, table_mask, np.zeros(2, int))
    if not _are_most_objects_disturbed(labels, difference.changed_mask):
        return difference
    translation, _ = cv2.phaseCorrelate(_compute_edges(reference), _compute_edges(colours))
    shift = np.round(translation).astype(int)
    aligned = _compare_aligned(translate_image(reference, shift), colours, table_mask, shift)
    is_bump = aligned.changed_mask.sum() < MAX_BUMP_RESIDUAL_RATIO * difference.changed_mask.sum()
    return aligned if is_bump else difference


def compute_label_fractions(labels: LabelMap, mask: Mask) -> Array:
    """Return the fraction of each label's pixels that lie in `mask`, indexed by label, with 0 for the background."""
    foreground_mask = labels > 0
    areas = np.bincount(labels[foreground_mask], minlength=1)
    return np.asarray(np.bincount(labels[mask & foreground_mask], minlength=len(areas)) / np.maximum(areas, 1))


def _compare_aligned(reference: FloatImage, colours: FloatImage, table_mask: Mask, shift: Array) -> FrameDifference:
    grid = np.s_[::SAMPLE_STRIDE_PIXELS, ::SAMPLE_STRIDE_PIXELS]
    offsets, is_table = colours[grid] - reference[grid], table_mask[grid]
    lit_reference = reference + cv2.resize(_smooth_offsets(offsets, is_table), table_mask.shape[::-1])
    relit_count = np.count_nonzero(find_changed_pixels(colours[grid], reference[grid]) & is_table)
    is_unstable = bool(shift.any() or relit_count > ILLUMINATION_CHANGE_FRACTION * is_table.sum())
    return FrameDifference(colours, shift, lit_reference, _find_changes(colours, lit_reference), is_unstable)


def _smooth_offsets(offsets: FloatImage, is_table: Mask) -> FloatImage:
    """Interpolate the table's `offsets` (rows, columns, 3) across the objects, by normalised convolution."""
    weights = is_table[..., None].astype(np.float32)
    prior = np.median(offsets[is_table] if is_table.any() else offsets.reshape(-1, 3), axis=0)
    sums = cv2.GaussianBlur(np.dstack([offsets * weights, weights]), (0, 0), ILLUMINATION_SIGMA_SAMPLES)
    return np.asarray((sums[..., :3] + PRIOR_WEIGHT * prior) / (sums[..., 3:] + PRIOR_WEIGHT), np.float32)


def _find_changes(first: FloatImage, second: FloatImage) -> Mask:
    """Return the outliers of either image. Only a pixel that differs directly can be one, which bounds the search."""
    mask = find_changed_pixels(first, second)
    window = find_window(mask, 1)
    first, second = first[window], second[window]
    mask[window] &= _find_outliers(first, second) | _find_outliers(second, first)
    return mask


def _find_outliers(image: FloatImage, other: FloatImage) -> Mask:
    """Compare each pixel with the range of its 3x3 neighbourhood in `other`, since registration is inexact."""
    nearest = cv2.min(cv2.max(image, cv2.erode(other, _KERNEL)), cv2.dilate(other, _KERNEL))
    return find_changed_pixels(image, nearest)


def _are_most_objects_disturbed(labels: LabelMap, changed_mask: Mask) -> bool:
    fractions = compute_label_fractions(labels, changed_mask)[1:]
    return bool(np.count_nonzero(fractions > MIN_DISTURBED_FRACTION) > max(1, len(fractions) / 2))


def _compute_edges(colours: FloatImage) -> FloatImage:
    return np.asarray(cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, _KERNEL).sum(axis=2))

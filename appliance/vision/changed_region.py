"""Label the pixels that have changed since an earlier frame: as arrivals, or as more of an object that has stayed.

A *blob* is a label of the new frame's fast pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.contours import fill_holes
from appliance.vision.departures import Departure
from appliance.vision.frame_difference import FrameDifference, compute_label_fractions
from appliance.vision.labelled_frame import Evidence, LabelCanvas, find_window, iter_components
from appliance.vision.masks import dilate_mask
from appliance.vision.segmentation import Segmentation
from appliance.vision.snapshot import (
    MIN_BOUNDARY_GRADIENT,
    SAME_COLOUR_DISTANCE,
    Window,
    compute_coverage,
    compute_palette_distance,
    measure_boundary_gradient,
    open_mask,
    sample_palette,
    select_pixels,
)
from appliance.vision.vacancy import MIN_CHANGED_FRACTION

# Fractions of a mask's pixels.
MIN_KNOWN_FRACTION = 0.1  # of a blob; with fewer kept or rejected pixels, all of it is new
MIN_ARRIVAL_CHANGED_FRACTION = 0.2
MAJORITY_FRACTION = 0.55
MIN_ENCLOSED_FRACTION = 0.85
MAX_FRINGE_RATIO = 0.3  # of the area of the label beside it

MIN_ARRIVAL_AREA = 60  # pixels, about a small coin
CONTACT_PIXELS = 4
MAX_SHADOW_DEPTH = 0.25  # in opponent lightness: a third less light
MIN_RIM_GRADIENT_RATIO = 0.7  # of an arrival, to that of what it covers
COLOUR_DISTANCE_PER_PIXEL = 0.01  # weighs the distance to a neighbour against the colour distance
ARRIVAL_CONFIDENCE = 0.6
FRAGMENT_CONFIDENCE = 0.4  # of the unchanged rest of a vacated label


@dataclass(frozen=True)
class TransferMasks:
    """What the earlier frame says about each pixel of the new one."""

    kept_labels: LabelMap  # of the objects that have stayed
    vacated_mask: Mask  # of those that have moved, left or been covered
    displaced_labels: LabelMap  # of the same, and of those that have returned; their shadows have changed too
    changed_mask: Mask
    lost_blob_mask: Mask  # the earlier fast pass labelled it, and the new one does not
    old_blob_mask: Mask  # the earlier fast pass labelled it
    verified_mask: Mask  # the slow pass has looked at it
    rejected_mask: Mask  # the fast pass labelled it and the slow pass did not, as with embroidery


def label_changed_region(
    canvas: LabelCanvas,
    fast: Segmentation,
    difference: FrameDifference,
    masks: TransferMasks,
    departures: Sequence[Departure],
) -> Mask:
    """Add the new objects to the kept labels in `canvas`. Return the blobs that are a departure's remains."""
    labeller = _RegionLabeller(canvas, difference, masks)
    remains_mask = labeller.label_blobs(fast)
    if not difference.is_unstable:
        labeller.merge_arrivals(departures)
    return remains_mask


class _RegionLabeller:
    def __init__(self, canvas: LabelCanvas, difference: FrameDifference, masks: TransferMasks) -> None:
        self._canvas, self._difference, self._masks = canvas, difference, masks
        self._first_new_label = len(canvas.evidence)

    def label_blobs(self, fast: Segmentation) -> Mask:
        """Label each blob that is wholly new, and the changed parts of the others."""
        masks, remains_mask = self._masks, np.zeros_like(fast.hand_mask)
        stale_mask, known_mask = masks.changed_mask | masks.vacated_mask, (masks.kept_labels > 0) | masks.rejected_mask
        is_shared = compute_label_fractions(fast.labels, known_mask) >= MIN_KNOWN_FRACTION
        for blob in np.flatnonzero(~is_shared)[1:]:
            remains_mask |= self._label_blob(fast.labels == blob, fast.confidences[blob - 1], stale_mask)
        # The parts of an arrival that have the table's colour are unchanged, but are new to the fast pass.
        shared_mask = np.take(is_shared, fast.labels) & (stale_mask | ~(known_mask | masks.old_blob_mask))
        covering_mask = masks.changed_mask & (masks.kept_labels > 0) & (self._canvas.labels == masks.kept_labels)
        mask = open_mask(shared_mask | covering_mask, 3)
        for surroundings in iter_components(dilate_mask(mask, 2), MIN_ARRIVAL_AREA):
            self._label_component(surroundings & mask)
        return remains_mask

    def merge_arrivals(self, departures: Sequence[Departure]) -> None:
        """Merge adjacent new labels that are an object and its fringe, or together look like one that has left."""
        canvas = self._canvas
        new_mask = canvas.labels >= self._first_new_label
        for component in iter_components(dilate_mask(new_mask, 1)):
            mask = component & new_mask
            if len(areas := np.unique_counts(canvas.labels[mask]).counts) < 2:
                continue
            is_changed = compute_coverage(self._masks.changed_mask, mask) > MAJORITY_FRACTION
            has_fringe = is_changed and areas.sum() - areas.max() < MAX_FRINGE_RATIO * areas.max()
            colours = select_pixels(self._difference.colours, mask)
            if has_fringe or any(departure.is_similar(colours) for departure in departures):
                canvas.add_label(mask, ARRIVAL_CONFIDENCE, Evidence.ARRIVAL)

    def _label_blob(self, mask: Mask, confidence: float, stale_mask: Mask) -> Mask | bool:
        """Label the new blob `mask`. Return it if it is the remains of a departure, and otherwise False."""
        masks = self._masks
        is_unchanged = compute_coverage(stale_mask, mask) < MIN_CHANGED_FRACTION
        if is_unchanged and compute_coverage(masks.verified_mask, mask) > MIN_ENCLOSED_FRACTION:
            return False  # the slow pass found no object in these pixels
        mask = mask & ((masks.kept_labels == 0) | masks.changed_mask)
        is_enclosed = compute_coverage(masks.vacated_mask, mask) > MIN_ENCLOSED_FRACTION
        if is_enclosed:
            mask = self._extend_neighbours(mask, masks.changed_mask)
        self._canvas.add_label(mask, confidence, Evidence.FAST)
        is_attached = is_enclosed and masks.kept_labels[dilate_mask(mask, 2)].any()
        return mask if is_attached or self._is_fringe_of_departure(mask) else False

    def _label_component(self, mask: Mask) -> None:
        """What changes together is one object, unless it is more of a neighbour or a shadow."""
        canvas, masks = self._canvas, self._masks
        is_enclosed = compute_coverage(masks.vacated_mask, mask) > MIN_ENCLOSED_FRACTION
        mask = self._extend_neighbours(mask, masks.changed_mask | is_enclosed)
        is_changed = compute_coverage(masks.changed_mask, mask) > MIN_ARRIVAL_CHANGED_FRACTION
        is_vacated = compute_coverage(masks.vacated_mask, mask) > MAJORITY_FRACTION
        if np.count_nonzero(mask) < MIN_ARRIVAL_AREA or not (is_vacated or (is_changed and self._is_arrival(mask))):
            return
        new_labels = canvas.labels * (canvas.labels >= self._first_new_label)
        if label := _find_larger_neighbour(mask, new_labels) or self._find_matching_neighbour(mask):
            canvas.labels[mask] = label
        elif is_vacated:
            canvas.add_label(mask, ARRIVAL_CONFIDENCE if is_changed else FRAGMENT_CONFIDENCE, Evidence.FAST)
        else:
            canvas.add_label(self._remove_cast_shadow(mask), ARRIVAL_CONFIDENCE, Evidence.ARRIVAL)

    def _find_matching_neighbour(self, mask: Mask) -> int | None:
        """Return a much larger kept label that `mask` lies beside and has the colours of: it is more of that object."""
        labels, colours = self._masks.kept_labels, self._difference.colours
        label = _find_larger_neighbour(mask, labels)
        if label is None or compute_coverage(labels > 0, mask) > MAJORITY_FRACTION:
            return None
        distances = compute_palette_distance(
            sample_palette(select_pixels(colours, labels == label)), select_pixels(colours, mask)
        )
        return label if np.median(distances) < SAME_COLOUR_DISTANCE else None

    def _extend_neighbours(self, mask: Mask, eligible_mask: Mask) -> Mask:
        """Give the vacated pixels of `mask` to adjacent objects if they have their colours. Return the rest."""
        window = find_window(mask, 4 * CONTACT_PIXELS)
        revealed_mask = (mask & eligible_mask & self._masks.vacated_mask)[window]
        labels = self._masks.kept_labels[window]
        neighbours = np.unique(labels[dilate_mask(revealed_mask, CONTACT_PIXELS) & (labels > 0)])
        if not len(neighbours):
            return mask
        costs = np.array([self._compute_extension_costs(label, window, revealed_mask) for label in neighbours.tolist()])
        if np.median(costs[:, 0].min(axis=0)) > SAME_COLOUR_DISTANCE:
            return mask
        self._canvas.labels[window][revealed_mask] = neighbours[costs.sum(axis=1).argmin(axis=0)]
        remainder = mask.copy()
        remainder[window] &= ~revealed_mask
        return open_mask(remainder, 5)

    def _compute_extension_costs(self, label: int, window: Window, mask: Mask) -> Array:
        """Return the colour distance and the weighted distance from each pixel of `mask` to `label`, shape (2, N)."""
        colours, label_mask = self._difference.colours[window], self._masks.kept_labels[window] == label
        colour_distances = compute_palette_distance(
            sample_palette(select_pixels(colours, label_mask)), select_pixels(colours, mask)
        )
        distances = cv2.distanceTransform((~label_mask).view(np.uint8), cv2.DIST_L2, 3)[mask]
        return np.array([colour_distances, COLOUR_DISTANCE_PER_PIXEL * distances])

    def _is_arrival(self, mask: Mask) -> bool:
        """Return whether the changes in `mask` are an object, and not light, shade, table or a departure's fringe."""
        difference, window = self._difference, find_window(mask, CONTACT_PIXELS)
        is_relit = compute_coverage(self._find_relit_pixels(mask), mask) > MIN_ENCLOSED_FRACTION
        is_bare = compute_coverage(self._masks.lost_blob_mask, mask) > MIN_ENCLOSED_FRACTION
        if difference.is_unstable or is_relit or is_bare or self._is_fringe_of_departure(mask):
            return False
        new, old, mask = difference.colours[window], difference.reference[window], mask[window]
        # Where an undetected object has left, the edges are in the old image.
        has_new_edges = _measure_rim_gradient(new, mask) > MIN_RIM_GRADIENT_RATIO * _measure_rim_gradient(old, mask)
        return has_new_edges and measure_boundary_gradient(new - old, mask) > MIN_BOUNDARY_GRADIENT

    def _is_fringe_of_departure(self, mask: Mask) -> bool:
        return not self._difference.is_unstable and bool(_find_larger_neighbour(mask, self._masks.displaced_labels))

    def _find_relit_pixels(self, mask: Mask) -> Mask:
        """Return the pixels of `mask` in which an earlier object is only somewhat darker or lighter."""
        relit_mask = mask & (self._masks.kept_labels > 0)
        new, old = (
            select_pixels(image, relit_mask) for image in (self._difference.colours, self._difference.reference)
        )
        lightness, *hues = (new - old).T
        relit_mask[relit_mask] = (np.abs(lightness) < MAX_SHADOW_DEPTH) & (np.hypot(*hues) < SAME_COLOUR_DISTANCE)
        return relit_mask

    def _remove_cast_shadow(self, mask: Mask) -> Mask:
        object_mask = fill_holes(open_mask(mask & ~self._find_relit_pixels(mask), 2))
        return object_mask if compute_coverage(object_mask, mask) > MAJORITY_FRACTION else fill_holes(mask)


def _measure_rim_gradient(colours: FloatImage, mask: Mask) -> float:
    """Return the gradient along the rim of `mask`, which may include a shadow, divided by its area."""
    gradients = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return float(gradients[mask & dilate_mask(~mask, CONTACT_PIXELS)].sum() / np.count_nonzero(mask))


def _find_larger_neighbour(mask: Mask, labels: LabelMap) -> int | None:
    """Return one of `labels` of which `mask` is only the fringe, such as its tip or its shadow."""
    neighbours = np.unique(labels[dilate_mask(mask, 2 * CONTACT_PIXELS) & (labels > 0)])
    min_area = np.count_nonzero(mask) / MAX_FRINGE_RATIO
    return next((label for label in neighbours.tolist() if np.count_nonzero(labels == label) > min_area), None)

"""Detect hands and other occluders that enter from the image border, and so whether a frame may be stored.

The network detects skin. A sleeve or glove is detected as new foreground that crosses the border.
"""

import math
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, Mask
from appliance.vision.masks import dilate_mask
from appliance.vision.segmentation import find_border_components
from appliance.vision.snapshot import (
    SAME_COLOUR_DISTANCE,
    Snapshot,
    compute_colour_distance,
    compute_coverage,
    find_changed_pixels,
    measure_boundary_gradient,
    open_mask,
    translate_image,
)

FOREGROUND_DISTANCE = 0.22  # the colour distance above which a pixel is new foreground
MIN_OCCLUDER_FRACTION = 0.012  # of the image area
MIN_ARM_WIDTH_PIXELS = 9  # a camera shift leaves thinner difference bands around each object
OCCLUSION_MARGIN_PIXELS = 15  # the boundary of a hand or sleeve is inexact
REFERENCE_HISTORY_SIZE = 4  # earlier reference images, without skin; their content is no occluder if it reappears
MIN_MOTION_FRACTION = 0.03  # of an occluder's pixels; with fewer changes it is static
STATIC_OBJECT_SECONDS = 3.0  # a static occluder without skin is then tracked as an object
STATIC_BACKGROUND_SECONDS = 20.0  # any static occluder, such as a bag or shadow, then joins the reference


class OcclusionDetector:
    """Compares each snapshot with the last unoccluded one."""

    def __init__(self, first_snapshot: Snapshot) -> None:
        self._reference = self._previous = first_snapshot.colours  # `_reference` is the last unoccluded image
        self._reference_skin_mask = first_snapshot.skin_mask
        self._reference_history: deque[FloatImage] = deque(maxlen=REFERENCE_HISTORY_SIZE)
        self._static_since = -math.inf
        self.occlusion_mask = np.zeros_like(first_snapshot.skin_mask)  # where tracks are not updated
        self.occluder_mask = np.zeros_like(first_snapshot.skin_mask)  # includes static occluders
        self.is_hand_in_view = True  # true when uncertain
        self.redetection_time = math.inf

    def translate_references(self, shift: Array) -> None:
        """Translate the stored images by `shift`, (dx, dy) in working pixels."""
        self._reference = translate_image(self._reference, shift)
        self._previous = translate_image(self._previous, shift)
        self._reference_skin_mask = translate_image(self._reference_skin_mask.astype(np.uint8), shift) > 0
        self._reference_history = deque(
            (translate_image(colours, shift) for colours in self._reference_history), REFERENCE_HISTORY_SIZE
        )

    def update_masks(self, snapshot: Snapshot, known_mask: Mask, now: float) -> None:
        """Update the masks from `snapshot` at `now` seconds. `known_mask` marks tracked objects that are unchanged."""
        changed_mask = find_changed_pixels(snapshot.colours, self._reference)
        known_mask = known_mask | self._find_restored_pixels(snapshot, changed_mask)
        skin_mask = _find_new_skin(snapshot, changed_mask & ~known_mask)
        occluder_mask = skin_mask | _find_occluders(snapshot, self._reference, known_mask)
        if compute_coverage(find_changed_pixels(snapshot.colours, self._previous), occluder_mask) > MIN_MOTION_FRACTION:
            self._static_since = now
        self._previous = snapshot.colours
        if occluder_mask.any() and now < self._static_since + STATIC_BACKGROUND_SECONDS:
            self._set_occluder(occluder_mask, bool(skin_mask.any()), now)
        else:
            self._update_reference(snapshot, changed_mask, skin_mask)

    def _find_restored_pixels(self, snapshot: Snapshot, changed_mask: Mask) -> Mask:
        """Return the part of `changed_mask` that matches an earlier reference image."""
        restored_mask = np.zeros_like(changed_mask)
        for colours in self._reference_history:
            match_mask = compute_colour_distance(snapshot.colours, colours) < SAME_COLOUR_DISTANCE / 2
            restored_mask |= open_mask(changed_mask & match_mask, MIN_ARM_WIDTH_PIXELS)
        return restored_mask

    def _set_occluder(self, occluder_mask: Mask, has_skin: bool, now: float) -> None:
        self.is_hand_in_view, self.occluder_mask = True, occluder_mask
        tracking_start_time = self._static_since + (STATIC_BACKGROUND_SECONDS if has_skin else STATIC_OBJECT_SECONDS)
        if now < tracking_start_time:
            self.occlusion_mask = dilate_mask(occluder_mask, OCCLUSION_MARGIN_PIXELS)
            self.redetection_time = tracking_start_time
        else:
            self.occlusion_mask = np.zeros_like(occluder_mask)
            self.redetection_time = self._static_since + STATIC_BACKGROUND_SECONDS

    def _update_reference(self, snapshot: Snapshot, changed_mask: Mask, skin_mask: Mask) -> None:
        # A static hand remains a hand until its pixels change, even if the network misses it.
        if compute_coverage(changed_mask, self._reference_skin_mask) < 0.5:
            skin_mask = skin_mask | self._reference_skin_mask
        hand_mask = dilate_mask(self._reference_skin_mask, OCCLUSION_MARGIN_PIXELS)
        self._reference_history.append(np.where(hand_mask[..., None], np.nan, self._reference))
        self._reference, self._reference_skin_mask = snapshot.colours, skin_mask
        self.is_hand_in_view = bool(skin_mask.any() or snapshot.skin_mask.any())
        self.occlusion_mask, self.occluder_mask = np.zeros_like(skin_mask), np.zeros_like(skin_mask)
        self.redetection_time = math.inf


def _find_new_skin(snapshot: Snapshot, new_mask: Mask) -> Mask:
    """Skin-coloured regions outside `new_mask` are wood that the network misclassifies."""
    skin_mask = np.zeros_like(new_mask)
    for component in _split_components(snapshot.skin_mask):
        if compute_coverage(new_mask, component) > 0.1:
            skin_mask |= component
    return skin_mask


def _split_components(mask: Mask) -> Iterator[Mask]:
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return (labels == label for label in range(1, count))


def _find_occluders(snapshot: Snapshot, reference: FloatImage, known_mask: Mask) -> Mask:
    # A pentomino placed at the border is also new foreground, but is never a sleeve.
    pentomino_mask = np.array([False, *(obj.is_pentomino for obj in snapshot.objects)])[snapshot.labels]
    excluded_mask = dilate_mask(known_mask | pentomino_mask, 4)
    foreground_mask = open_mask(
        compute_colour_distance(snapshot.colours, reference) > FOREGROUND_DISTANCE, MIN_ARM_WIDTH_PIXELS
    )
    min_area = MIN_OCCLUDER_FRACTION * foreground_mask.size
    occluder_mask = np.zeros_like(foreground_mask)
    for component in _split_components(find_border_components(dilate_mask(foreground_mask, 2), min_area)):
        new_mask = component & foreground_mask
        unexplained_mask = new_mask & ~excluded_mask
        # A removed object or a new shadow is classified as table, and adds no boundary gradient.
        gradient, old_gradient = (measure_boundary_gradient(image, new_mask) for image in (snapshot.colours, reference))
        is_table = compute_coverage(snapshot.table_mask, unexplained_mask) > 0.7
        is_table &= gradient - old_gradient < 0.4 * FOREGROUND_DISTANCE
        if np.count_nonzero(unexplained_mask) > 0.3 * min_area and not is_table:
            occluder_mask |= component
    return occluder_mask

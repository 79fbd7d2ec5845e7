"""Compare an object's stored image region with the current frame, to tell whether the object is still present.

The comparison uses pixels, so it is independent of how the network segments them.
All arrays have the working size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, Mask, RgbImage
from appliance.vision.detector import Detection
from appliance.vision.masks import dilate_mask

Window = tuple[slice, slice]

BLACK_LEVEL = 15.0  # of 255; added before the logarithm, to limit noise in dark pixels
# The rows are lightness, red-green and yellow-blue. Lightness has a low weight, because shadows change it.
LOG_RGB_TO_OPPONENT = np.array([[0.2, 0.2, 0.2], [0.8, -0.8, 0], [0.35, 0.35, -0.7]], np.float32)
SAME_COLOUR_DISTANCE = 0.12  # in opponent space: 20% more light, or a slight tint
SIMILAR_COLOUR_DISTANCE = 0.22
NOISE_COLOUR_DISTANCE = 0.05
MAX_NOISY_FRACTION = 0.02  # of an object's area; the rim of even a faint object is larger
MAX_HUE_DISTANCE = 0.35
MIN_CORRELATION = 0.8  # between a stored region and the current frame
MIN_SHADED_CORRELATION = 0.9  # between an object's pixels with and without a shadow
MIN_BOUNDARY_GRADIENT = 0.12  # the colour distance across three pixels
MIN_IOU = 0.6  # for a match by position
MIN_COVER_AREA_RATIO = 1.8  # relative to the covered object
MIN_FILLED_FRACTION = 0.85  # of a region
MIN_VACATED_FRACTION = 0.5  # of an object's pixels, that have changed
MIN_VACATED_CONTRAST = 0.4  # that fraction, less the changed fraction of its surroundings
SURROUNDINGS_PIXELS = (3, 6)  # the inner and outer distance from an object
MARGIN_PIXELS = 14  # of context, stored around each object
PALETTE_SIZE = 24  # colours


def convert_to_opponent(image: RgbImage) -> FloatImage:
    """Return the RGB `image` in log-opponent colours, in which a change of illumination is an offset."""
    return cv2.transform(cv2.log(cv2.blur(image, (3, 3)).astype(np.float32) + BLACK_LEVEL), LOG_RGB_TO_OPPONENT)


def select_pixels(image: FloatImage, mask: Mask) -> Array:
    """Return `image[mask]`, shape (N, 3). NumPy's boolean indexing is several times slower on three channels."""
    return image.reshape(-1, 3).take(np.flatnonzero(mask), axis=0)


def compute_colour_distance(first: Array, second: Array) -> Array:
    """Return the Euclidean distance between `first` and `second` over their last axis."""
    return np.asarray(np.sqrt(np.square(first - second) @ np.ones(3, np.float32)))  # four times as fast as einsum


def find_changed_pixels(first: FloatImage, second: FloatImage) -> Mask:
    """Return where the opponent-colour images `first` and `second` differ by over SAME_COLOUR_DISTANCE."""
    return compute_colour_distance(first, second) > SAME_COLOUR_DISTANCE


def compute_correlation(first: Array, second: Array) -> float:
    """Return the correlation of two sets of colours (N, 3), each less its mean."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return float((first * second).sum() / np.sqrt((first * first).sum() * (second * second).sum() + 1e-9))


def is_shaded_copy(old_colours: Array, new_colours: Array) -> bool:
    """Return whether two sets of opponent colours (N, 3) differ by little more than a change of lightness."""
    has_same_hue = np.hypot(*(new_colours - old_colours).mean(axis=0)[1:]) < SIMILAR_COLOUR_DISTANCE
    return bool(has_same_hue and compute_correlation(old_colours, new_colours) > MIN_SHADED_CORRELATION)


def sample_palette(colours: Array) -> Array:
    """Return PALETTE_SIZE of `colours` (N, 3), at even lightness quantiles that exclude the extremes."""
    ranks = np.linspace(0.06, 0.96, PALETTE_SIZE) * len(colours)
    return np.asarray(colours[np.argsort(colours[:, 0])[ranks.astype(int)]])


def compute_palette_distance(palette: Array, colours: Array) -> Array:
    """Return the distance from each of `colours` (..., 3) to its nearest colour in `palette`."""
    pixels = colours.reshape(-1, 3)
    squares = (palette**2).sum(axis=1, keepdims=True) - 2 * palette @ pixels.T  # reduced fastest along axis 0
    distances = np.sqrt(np.maximum(squares.min(axis=0) + pixels**2 @ np.ones(3, np.float32), 0))
    return np.asarray(distances.reshape(colours.shape[:-1]))


def open_mask(mask: Mask, width: int) -> Mask:
    """Return the morphological opening of `mask`, which removes parts thinner than `width` pixels."""
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((width, width), np.uint8)) > 0


def translate_image(image: Array, shift: Array) -> Array:
    """Return `image` translated by `shift`, (dx, dy) in pixels, with its border replicated."""
    if not shift.any():
        return image
    transform = np.column_stack([np.eye(2), shift])
    return cv2.warpAffine(
        image, transform, image.shape[1::-1], flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )


def compute_coverage(mask: Mask, reference_mask: Mask) -> float:
    """Return the fraction of `reference_mask` that `mask` covers, or 0 if it is empty."""
    return int(np.count_nonzero(mask & reference_mask)) / max(int(np.count_nonzero(reference_mask)), 1)


def measure_boundary_gradient(colours: Array, mask: Mask) -> float:
    """Return the median gradient magnitude of `colours` along the boundary of `mask`."""
    boundary = dilate_mask(mask, 1) & dilate_mask(~mask, 1)
    gradients = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return float(np.median(np.linalg.norm(gradients[boundary], axis=1))) if boundary.any() else 0.0


class Snapshot:
    """One detected frame in opponent colours, normalized to the illumination of the first snapshot."""

    def __init__(self, detection: Detection, previous: "Snapshot | None") -> None:
        self.objects, self.table_mask = detection.scene.objects, detection.segmentation.table_mask
        self.skin_mask = detection.segmentation.hand_mask
        self.scale = self.table_mask.shape[1] / detection.scene.width
        self.colours = convert_to_opponent(detection.segmentation.image)
        if previous is not None:
            self.colours -= np.median(self.colours[::6, ::6] - previous.colours[::6, ::6], axis=(0, 1))
        outlines = [self._scale_outline(obj.outline) for obj in self.objects]
        self.labels = np.zeros(self.table_mask.shape, np.int32)  # 0, or the object's index plus 1
        # Draw upper objects last, and then smaller ones, so that a coin inside a ring keeps its pixels.
        for index in np.lexsort(([-cv2.contourArea(outline) for outline in outlines], detection.scene.stack_levels)):
            cv2.fillPoly(self.labels, [outlines[index]], (int(index) + 1,))
        self._clear_table_mask = self.table_mask & ~dilate_mask(self.labels > 0, 2)
        samples = self.colours[::4, ::4][self._clear_table_mask[::4, ::4]]
        self.table_palette = sample_palette(samples if len(samples) else self.colours[::4, ::4].reshape(-1, 3))
        self.regions = [self.extract_outline_region(obj.outline) for obj in self.objects]

    def extract_region(self, mask: Mask) -> "Region":
        """Return the region under `mask`, which has the frame's size."""
        window = self._get_context_window(mask.astype(np.uint8))
        return self.crop_region(window, mask[window].copy())

    def crop_region(self, window: Window, mask: Mask) -> "Region":
        """Return the region under `mask`, which has the size of `window`."""
        return Region(
            window, mask, self.colours[window].copy(), self._clear_table_mask[window] & ~mask, self.table_palette
        )

    def extract_outline_region(self, outline: Sequence[tuple[int, int]]) -> "Region":
        """Return the region inside `outline`, which is in the scene's coordinates."""
        polygon = self._scale_outline(outline)
        rows, columns = window = self._get_context_window(polygon)
        mask = np.zeros(self.table_mask[window].shape, np.uint8)
        return self.crop_region(window, cv2.fillPoly(mask, [polygon], (1,), offset=(-columns.start, -rows.start)) > 0)

    def _scale_outline(self, outline: Sequence[tuple[int, int]]) -> Array:
        return np.asarray(np.array(outline) * self.scale, np.int32)

    def _get_context_window(self, shape: Array) -> Window:
        left, top, width, height = cv2.boundingRect(shape)
        rows = slice(max(top - MARGIN_PIXELS, 0), min(top + height + MARGIN_PIXELS, self.table_mask.shape[0]))
        return rows, slice(max(left - MARGIN_PIXELS, 0), min(left + width + MARGIN_PIXELS, self.table_mask.shape[1]))


@dataclass(frozen=True, eq=False)
class Region:
    """The pixels of an object and its surroundings in one snapshot. The arrays have the size of `window`."""

    window: Window
    mask: Mask
    colours: Array
    table_mask: Mask
    table_palette: Array  # of the whole frame

    @cached_property
    def area(self) -> int:
        """The pixel count of `mask`."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def foreground_mask(self) -> Mask:
        """The part of `mask` that differs from the table, which excludes holes and outline errors."""
        distances = compute_palette_distance(self._local_table_palette, self.colours)
        return np.asarray(self.mask & (distances > SAME_COLOUR_DISTANCE))

    @property
    def is_low_contrast(self) -> bool:
        """Whether the object has the table's colour, so that only its boundary is visible."""
        return compute_coverage(self.foreground_mask, self.mask) < 0.2

    @cached_property
    def is_distinct(self) -> bool:
        """Whether its hue differs from the table's, unlike a shadow, and its boundary is sharp, unlike glare."""
        if self.is_low_contrast or not self.table_mask.any():
            return False
        contrasts = self.colours[self.foreground_mask] - np.median(self.colours[self.table_mask], axis=0)
        has_own_hue = bool(np.hypot(*np.median(contrasts, axis=0)[1:]) > SIMILAR_COLOUR_DISTANCE)
        return has_own_hue and measure_boundary_gradient(self.colours, self.mask) > MIN_BOUNDARY_GRADIENT

    def translate_window(self, shift: Array, shape: tuple[int, ...]) -> "Region":
        """Return the region translated by `shift` (dx, dy), clipped to an image of `shape`."""
        window, source_slices = [], []
        for span, offset, size in zip(self.window, shift[::-1].tolist(), shape, strict=True):
            start, stop = np.clip([span.start + offset, span.stop + offset], 0, size).tolist()
            window.append(slice(start, stop))
            source_slices.append(slice(start - offset - span.start, stop - offset - span.start))
        mask, colours, table_mask = (array[*source_slices] for array in (self.mask, self.colours, self.table_mask))
        return Region((window[0], window[1]), mask, colours, table_mask, self.table_palette)

    def replace_mask(self, mask: Mask) -> "Region":
        """Return a copy of the region with `mask`."""
        return replace(self, mask=mask)

    def compute_fraction_in(self, mask: Mask) -> float:
        """Return the fraction of the region that lies in `mask`, which has the frame's size."""
        return compute_coverage(mask[self.window], self.mask)

    def add_to_mask(self, mask: Mask) -> None:
        """Set the region's pixels in `mask`, which has the frame's size."""
        mask[self.window] |= self.mask

    def is_identical(self, snapshot: Snapshot) -> bool:
        """Return whether the window differs from `snapshot` by no more than noise. This test is cheap."""
        distances = compute_colour_distance(self.colours, snapshot.colours[self.window])
        return bool(np.count_nonzero(distances > NOISE_COLOUR_DISTANCE) <= MAX_NOISY_FRACTION * self.area)

    def is_unchanged(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` shows the whole object here as before, under any illumination."""
        dilated_mask, colours = dilate_mask(self.mask, 3), snapshot.colours[self.window]
        correlation = compute_correlation(self.colours[dilated_mask], colours[dilated_mask])
        tint = (colours - self.colours)[self.mask].mean(axis=0)[1:]
        if correlation < MIN_CORRELATION or np.hypot(*tint) > MAX_HUE_DISTANCE:
            return False
        # Shadows and neighbours keep the correlation high after a pale object is removed, so also test contrast.
        if self.table_mask.any() and not self.is_low_contrast:
            old_contrast, new_contrast = (
                image[self.foreground_mask].mean(axis=0) - image[self.table_mask].mean(axis=0)
                for image in (self.colours, colours)
            )
            if old_contrast @ new_contrast < 0.4 * old_contrast @ old_contrast:
                return False
        return measure_boundary_gradient(colours, self.mask) >= 0.5 * measure_boundary_gradient(self.colours, self.mask)

    def is_vacated(self, snapshot: Snapshot) -> bool:
        """Return whether the object has gone from whatever it lay on: its pixels have changed, and few around them.

        A cover or a shadow also changes the surroundings.
        """
        colours = snapshot.colours[self.window]
        changed_mask = find_changed_pixels(self.colours, colours)
        if (changed_fraction := compute_coverage(changed_mask, self.mask)) < MIN_VACATED_FRACTION:
            return False
        inner_mask, outer_mask = (dilate_mask(self.mask, radius) for radius in SURROUNDINGS_PIXELS)
        if changed_fraction - compute_coverage(changed_mask, outer_mask & ~inner_mask) < MIN_VACATED_CONTRAST:
            return False
        if is_shaded_copy(self.colours[inner_mask], colours[inner_mask]):
            return False
        is_redetected = any(self.compute_iou(region) >= MIN_IOU for region in snapshot.regions)
        return not (is_redetected and (self.is_unchanged(snapshot) or self.is_illumination_change(snapshot)))

    def find_visible_pixels(self, snapshot: Snapshot) -> Mask:
        """Return the mask of the object's pixels that are still visible in `snapshot`."""
        distances = compute_colour_distance(self.colours, snapshot.colours[self.window])
        detected_mask = self.mask & (snapshot.labels[self.window] > 0)
        undetected_mask = self.foreground_mask & ~(snapshot.table_mask[self.window] & self.find_table_pixels(snapshot))
        undetected_mask &= distances < SAME_COLOUR_DISTANCE
        return np.asarray(undetected_mask | (detected_mask & (distances < SIMILAR_COLOUR_DISTANCE)))

    def find_table_pixels(self, snapshot: Snapshot) -> Mask:
        """Return the mask of table pixels in `snapshot`. It tests colour, as the network may label paper as table."""
        palette = np.vstack([self._local_table_palette, self.table_palette])
        max_distances = np.where(snapshot.table_mask[self.window], SIMILAR_COLOUR_DISTANCE, SAME_COLOUR_DISTANCE)
        table_mask = compute_palette_distance(palette, snapshot.colours[self.window]) < max_distances
        # The network may also detect an object in a gap between others, so only a larger cover is excluded.
        labels = snapshot.labels[self.window]
        label = int(np.bincount(labels[self.mask]).argmax())
        if label:
            cover = snapshot.regions[label - 1]
            is_crossing = snapshot.objects[label - 1].is_pentomino and self.count_overlap(cover) < 0.6 * cover.area
            if is_crossing or (cover.area > MIN_COVER_AREA_RATIO * self.area and cover.is_low_contrast):
                table_mask &= labels != label
        return np.asarray(table_mask)

    def is_illumination_change(self, snapshot: Snapshot) -> bool:
        """Return whether an object of the same hue still fills the region, as when a shadow leaves wood on wood."""
        hues = np.median((snapshot.colours[self.window] - self.colours)[self.mask], axis=0)[1:]
        is_filled = self.compute_fraction_in(snapshot.labels > 0) > MIN_FILLED_FRACTION
        return is_filled and bool(np.hypot(*hues) < SAME_COLOUR_DISTANCE)

    def compute_iou(self, other: "Region") -> float:
        """Return the intersection over union of this region and `other`."""
        overlap = self.count_overlap(other)
        return overlap / max(self.area + other.area - overlap, 1)

    def count_overlap(self, other: "Region") -> int:
        """Return the number of pixels in both this region and `other`."""
        own_slices, other_slices = [], []
        for own_span, other_span in zip(self.window, other.window, strict=True):
            start, stop = max(own_span.start, other_span.start), min(own_span.stop, other_span.stop)
            if start >= stop:
                return 0
            own_slices.append(slice(start - own_span.start, stop - own_span.start))
            other_slices.append(slice(start - other_span.start, stop - other_span.start))
        return int(np.count_nonzero(self.mask[tuple(own_slices)] & other.mask[tuple(other_slices)]))

    @cached_property
    def _local_table_palette(self) -> Array:
        return sample_palette(self.colours[self.table_mask]) if self.table_mask.any() else self.table_palette

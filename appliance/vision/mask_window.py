"""The part of an image that the slow pass examines, with the fast pass's evidence at the size of a predicted mask."""

from functools import cached_property

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask, RgbImage, normalize_vectors
from appliance.vision.mask_model import MASK_STRIDE, TILE_SIZE, MaskModel
from appliance.vision.segmentation import TABLE, Segmentation

# In pixels at the working size. A whole 4:3 image is 2 by 3 tiles.
TILE_EXTENT = 136
MARGIN = 16
MAX_TILES_PER_SIDE = 4


class Window:
    """A rectangle of the image, encoded at about the same scale whatever its size."""

    def __init__(
        self,
        model: MaskModel,
        image: RgbImage,
        segmentation: Segmentation,
        focus_mask: Mask,
        search_mask: Mask,
        min_tile_count: int,
    ) -> None:
        """The window covers `focus_mask`, and prompts may lie in `search_mask`. Both have the working size.

        Each side has at least `min_tile_count` tiles.
        """
        left, top, width, height = cv2.boundingRect(focus_mask.view(np.uint8))
        rows, row_count = _fit_axis(top, height, focus_mask.shape[0], min_tile_count)
        columns, column_count = _fit_axis(left, width, focus_mask.shape[1], min_tile_count)
        self.segmentation, self.slices, self.tile_count = segmentation, (rows, columns), row_count * column_count
        self.mask_size = column_count * TILE_SIZE // MASK_STRIDE, row_count * TILE_SIZE // MASK_STRIDE  # width, height
        self.search_mask: Mask = self.resample_labels(search_mask.view(np.uint8)).view(bool)
        full_slices = (
            slice(part.start * size // working_size, -(-part.stop * size // working_size))
            for part, size, working_size in zip(self.slices, image.shape, focus_mask.shape, strict=False)
        )
        self.encoded_image = model.encode_image(image[*full_slices], (row_count, column_count))

    @cached_property
    def labels(self) -> LabelMap:
        """The fast pass's label map."""
        return self.resample_labels(self.segmentation.labels)

    @cached_property
    def foreground(self) -> FloatImage:
        """The fast pass's probability that each pixel is not table."""
        return self.resample_values(1 - self.segmentation.probabilities[TABLE])

    @cached_property
    def tokens(self) -> Array:
        """The encoder's features, centred and of unit length, shape (rows, columns, 256)."""
        features = self.encoded_image.features
        return normalize_vectors(features - features.mean(axis=(0, 1)))

    @cached_property
    def is_side_cut(self) -> Array:
        """Whether the top, bottom, left and right side each lie inside the image, and so may cut an object."""
        (rows, columns), (height, width) = self.slices, self.segmentation.labels.shape
        return np.array([rows.start > 0, rows.stop < height, columns.start > 0, columns.stop < width])

    @property
    def pixel_fraction(self) -> float:
        """The fraction of the whole image that one pixel of a predicted mask covers."""
        labels = self.segmentation.labels
        return labels[self.slices].size / labels.size / self.labels.size

    def resample_values(self, values: FloatImage) -> FloatImage:
        """Return this window of `values`, an image at the working size."""
        return cv2.resize(values[self.slices], self.mask_size, interpolation=cv2.INTER_AREA)

    def resample_labels(self, labels: LabelMap) -> Array:
        """Return this window of `labels`, a label map at the working size."""
        return cv2.resize(
            labels[self.slices].astype(np.uint16), self.mask_size, interpolation=cv2.INTER_NEAREST_EXACT
        ).astype(labels.dtype)

    def restore_values(self, values: FloatImage) -> FloatImage:
        """Return `values`, which have the size of a predicted mask, at this window's working size."""
        return cv2.resize(values, self.segmentation.labels[self.slices].shape[::-1], interpolation=cv2.INTER_LINEAR)


def _fit_axis(start: int, length: int, image_length: int, min_tile_count: int) -> tuple[slice, int]:
    """Return an interval that holds the given one with its margin, and its number of tiles."""
    extent = min(length + 2 * MARGIN, image_length)
    tile_count = min(max(round(extent / TILE_EXTENT), min_tile_count), MAX_TILES_PER_SIDE)
    extent = min(max(extent, tile_count * TILE_EXTENT), image_length)
    first = min(max(start + (length - extent) // 2, 0), image_length - extent)
    return slice(first, first + extent), tile_count

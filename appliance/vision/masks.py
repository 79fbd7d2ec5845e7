"""Morphology on boolean masks and label maps."""

from collections.abc import Iterator

import cv2
import numpy as np

from appliance.core.arrays import LabelMap, Mask

MIN_COMPONENT_FRACTION = 0.15


def count_pixels(mask: Mask) -> int:
    """Return the area of `mask`."""
    return int(np.count_nonzero(mask))


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Return `mask` grown by `radius` pixels along each axis."""
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def erode_mask(mask: Mask, radius: int) -> Mask:
    """Return `mask` shrunk by `radius` pixels along each axis. The image's border does not erode it."""
    return ~dilate_mask(~mask, radius)


def remove_speckle(mask: Mask) -> Mask:
    """Return `mask` without the components that are under MIN_COMPONENT_FRACTION of its largest."""
    count, components = cv2.connectedComponents(mask.view(np.uint8))
    if count <= 2:
        return mask
    areas = np.bincount(components[mask].astype(int), minlength=count)
    return np.asarray(np.take(areas >= MIN_COMPONENT_FRACTION * areas.max(), components.astype(int)))


def measure_inradius(mask: Mask) -> float:
    """Return the radius in pixels of the largest disc within `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    padded = np.pad(mask[top : top + height, left : left + width], 1)
    return float(cv2.distanceTransform(padded.view(np.uint8), cv2.DIST_L2, 3).max())


def iter_label_windows(labels: LabelMap, count: int, margin: int) -> Iterator[tuple[tuple[slice, slice], Mask]]:
    """Yield, for each label from 1 to `count`, its bounding box plus `margin` pixels, and its mask in that box."""
    for label in range(1, count + 1):
        mask = labels == label
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        window = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
        yield window, mask[window].copy()

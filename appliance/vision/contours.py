"""Outlines and hulls of a mask that may have holes or several connected components."""

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap, Mask

MIN_PART_FRACTION = 0.03  # of a mask's area; a smaller component is noise
BRIDGE_PIXELS = 2  # the width of the line that joins two components


def find_contours(mask: Mask) -> list[Array]:
    """Return the outer contour of each component of `mask`, as (N, 1, 2) arrays of (x, y)."""
    return list(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def fill_holes(mask: Mask) -> Mask:
    """Return `mask` with every pixel that it encloses."""
    return _fill_polygons(mask, find_contours(mask))


def fill_convex_hull(mask: Mask) -> Mask:
    """Return the convex hull of all components of `mask`, which must not be empty."""
    return _fill_polygons(mask, [cv2.convexHull(np.concatenate(find_contours(mask)))])


def label_parts(mask: Mask) -> LabelMap:
    """Return a label map of the components of `mask`, without those below MIN_PART_FRACTION but the largest."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    is_part = np.append(False, areas >= min(MIN_PART_FRACTION * areas.sum(), areas.max()))
    return np.asarray(np.take(np.cumsum(is_part) * is_part, labels.astype(int)))


def trace_outline(mask: Mask) -> Array:
    """Return one contour around `mask`. Separate parts are joined by a thin line where they are closest."""
    contours = find_contours(mask)
    if len(contours) > 1:
        mask = label_parts(mask) > 0
        while len(contours := find_contours(mask)) > 1:
            cv2.line(mask.view(np.uint8), *_find_closest_points(contours[0], contours[1:]), (1,), BRIDGE_PIXELS)
    return contours[0]


def _find_closest_points(contour: Array, others: list[Array]) -> tuple[list[int], list[int]]:
    starts, ends = contour[:, 0], np.concatenate(others)[:, 0]
    start, end = divmod(int(np.square(starts[:, None] - ends).sum(axis=2).argmin()), len(ends))
    return starts[start].tolist(), ends[end].tolist()


def _fill_polygons(mask: Mask, polygons: list[Array]) -> Mask:
    return np.asarray(cv2.fillPoly(np.zeros(mask.shape, np.uint8), polygons, (1,)) > 0)

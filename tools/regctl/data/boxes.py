"""Compare bounding boxes, which are rows of left, top, right and bottom."""

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask


def compute_box_ious(first: Array, second: Array) -> Array:
    """Return the intersection over union of each of the boxes `first` (N, 4) with each of `second` (M, 4)."""
    sizes = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    intersections = np.maximum(sizes, 0).prod(axis=2)
    first_areas, second_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return np.asarray(intersections / (first_areas[:, None] + second_areas - intersections))


def compute_mask_boxes(masks: Mask) -> Array:
    """Return the box of each of `masks` (N, H, W), in pixels."""
    rectangles = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks], float)
    return np.cumsum(rectangles.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def find_scored_boxes(detected_boxes: Array, boxes: Array, background_boxes: Array) -> Mask:
    """Return False for each of `detected_boxes` that is centred in one of `background_boxes` and in none of `boxes`."""
    centres = detected_boxes.reshape(-1, 2, 2).mean(axis=1)[:, None]

    def is_in_any(regions: Array) -> Array:
        return np.asarray(((regions[:, :2] <= centres) & (centres <= regions[:, 2:])).all(axis=2).any(axis=1))

    return np.asarray(is_in_any(boxes) | ~is_in_any(background_boxes))

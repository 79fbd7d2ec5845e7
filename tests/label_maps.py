"""Measure scenes from known label maps, in which a later shape covers the earlier ones."""

import cv2
import numpy as np

from appliance.vision.segmentation import Segmentation

SHAPE = 288, 384
TABLE_RGB = 235, 235, 230


def draw_box(x, y, width, height, degrees=0):
    corners = cv2.boxPoints(((x, y), (width, height), degrees)).round().astype(np.int32)
    return cv2.fillPoly(np.zeros(SHAPE, np.uint8), [corners], 1) > 0


def draw_disc(x, y, radius):
    return cv2.circle(np.zeros(SHAPE, np.uint8), (x, y), radius, 1, -1) > 0


def create_segmentation(image, labels):
    confidences, probabilities = np.ones(labels.max()), np.zeros((5, *labels.shape), np.float32)
    hand_mask = np.zeros(labels.shape, bool)
    return Segmentation(image, labels, labels, confidences, hand_mask, labels == 0, probabilities, ~hand_mask)


def paint_shapes(masks, colours=None):
    """Return a noisy image of `masks` and its segmentation."""
    labels = np.zeros(SHAPE, np.uint16)
    for label, mask in enumerate(masks, 1):
        labels[mask] = label
    rng = np.random.default_rng(0)
    palette = np.vstack([TABLE_RGB, rng.integers(20, 200, (len(masks), 3)) if colours is None else colours])
    image = (palette[labels] + rng.normal(0, 2, (*SHAPE, 3))).clip(0, 255).astype(np.uint8)
    return image, create_segmentation(image, labels)


def measure_shapes(detector, masks, colours=None):
    image, segmentation = paint_shapes(masks, colours)
    return detector.measure_objects(segmentation, image).scene

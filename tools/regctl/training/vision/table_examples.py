"""Render the segmentation network's training examples: inputs, pixel classes and loss weights."""

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, LabelMap, Mask, RgbImage
from appliance.vision.segmentation import EDGE, HAND, INSIDE, SEAM, TABLE
from appliance.vision.surface import build_network_input
from regctl.simulation import renderer
from regctl.simulation.clutter import render_cluttered_table, render_drawing
from regctl.simulation.materials import Sprite
from regctl.simulation.sprite_generators import sample_sprite
from regctl.training.vision.parallel_rendering import Examples

FRAME_SHAPE = (288, 384)
CHUNK_SIZE = 32  # images
SPRITE_COUNT = 48  # shared by the images of one chunk
DRAWING_PROBABILITY = 0.07


def render_examples(rng: Generator) -> Examples:
    """Return CHUNK_SIZE examples: float16 inputs (N, H, W, 6), and uint8 classes and weights (N, H, W)."""
    sprites = [sample_sprite(rng) for _ in range(SPRITE_COUNT)]
    images, label_maps = zip(*(render_image(rng, sprites) for _ in range(CHUNK_SIZE)), strict=True)
    classes, weights = zip(*map(_compute_targets, label_maps), strict=True)
    inputs = [build_network_input(image).astype(np.float16) for image in images]
    return np.stack(inputs), np.stack(classes), np.stack(weights)


def render_image(rng: Generator, sprites: list[Sprite]) -> tuple[RgbImage, LabelMap]:
    """Return a noise-free drawing or a simulated photo of FRAME_SHAPE, which may show `sprites`, and its label map."""
    is_drawing = rng.random() < DRAWING_PROBABILITY
    image, labels = (render_drawing if is_drawing else render_cluttered_table)(rng, FRAME_SHAPE, sprites)
    if rng.random() < (0.3 if is_drawing else 0.93):
        image = renderer.add_camera_artefacts(rng, _distort_colours(rng, image))
    if rng.random() < 0.35:  # a cheap sensor's coloured noise
        noise_shape = np.array(FRAME_SHAPE) // rng.integers(1, 3)
        noise = cv2.resize(rng.standard_normal((*noise_shape, 3), np.float32), FRAME_SHAPE[::-1])
        image = np.clip(image + noise * rng.uniform(0, 3.5), 0, 255).astype(np.uint8)
    return image, labels


def _distort_colours(rng: Generator, image: RgbImage) -> RgbImage:
    """Return `image` with random saturation and black level, and sometimes with blurred chroma as in video."""
    saturation, black_level = np.exp(rng.normal(-0.03, 0.18)), rng.normal(0.01, 0.035)
    matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * (1 - black_level)
    distorted = cv2.transform(image, np.column_stack([matrix, np.full(3, 255 * black_level)]))
    if rng.random() < 0.2:
        luma, *chroma = cv2.split(cv2.cvtColor(distorted, cv2.COLOR_RGB2YCrCb))
        sigma = rng.uniform(0.6, 2)
        blurred = [cv2.GaussianBlur(channel, (0, 0), sigma) for channel in chroma]
        distorted = cv2.cvtColor(cv2.merge([luma, *blurred]), cv2.COLOR_YCrCb2RGB)
    return np.asarray(distorted, np.uint8)


def _compute_targets(labels: LabelMap) -> tuple[Array, Array]:
    """Return each pixel's class and loss weight."""
    hand = labels == renderer.HAND_LABEL
    object_labels = np.where(hand, 0, labels).astype(np.uint8)
    object_mask = object_labels > 0
    kernel = np.ones((3, 3), np.uint8)
    boundary = cv2.dilate(object_labels, kernel) != cv2.erode(object_labels, kernel)
    # A narrow shadowed gap resembles a seam, so its boundaries are labelled as one.
    gap = _find_contact_pixels(object_labels, 13)
    contact = _find_contact_pixels(object_labels, 5) | (gap & boundary)
    classes = np.select(
        [object_mask & contact, object_mask & boundary, object_mask, hand], [SEAM, EDGE, INSIDE, HAND], TABLE
    )
    # One wrong pixel merges two adjacent objects, or splits an object at a thin part.
    thin = object_mask & (
        cv2.morphologyEx(object_mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)) == 0
    )
    weights = 1 + (labels > 0) + hand + 3 * contact + 2 * (gap & ~object_mask) + 2 * thin
    return classes.astype(np.uint8), weights.astype(np.uint8)


def _find_contact_pixels(object_labels: LabelMap, kernel_size: int) -> Mask:
    """Return the mask of pixels whose `kernel_size` square contains two objects."""
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    return np.asarray(
        cv2.dilate(object_labels, kernel)
        > cv2.erode(np.where(object_labels, object_labels, 255).astype(np.uint8), kernel)
    )

"""Segment an image into table, hands and object instances."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap, Mask, RgbImage, softmax
from appliance.core.runtime import create_inference_session
from appliance.vision.background import BackgroundComparison, BackgroundModel
from appliance.vision.instances import PixelEvidence, extract_instances
from appliance.vision.surface import build_network_input

# Pixel classes. EDGE is an object's boundary with the table, and SEAM its boundary with another object.
TABLE, INSIDE, EDGE, HAND, SEAM = range(5)
WORKING_PIXEL_COUNT = 384 * 288  # every image is resized to about this area, the working size
STRIDE = 32
MIN_HAND_AREA = 450  # pixels
MIN_FINGER_AREA = 60
MAX_FINGER_GAP_PIXELS = 15
TABLE_THRESHOLD = 0.9  # the probability above which a pixel counts as table
FOREGROUND_ODDS = 3  # the likelihood ratio for an object where the background model differs strongly
DITHER_SIGMA = 2.5  # of 255


@dataclass(frozen=True)
class Segmentation:
    """An image with its label maps and masks, all at the working size."""

    image: RgbImage
    labels: LabelMap  # 0 for background, else the object's index plus 1
    core_labels: LabelMap  # `labels` without the objects' boundaries
    confidences: Array  # from 0 to 1, that each label is exactly one complete object
    hand_mask: Mask
    table_mask: Mask
    probabilities: Array  # (5, H, W), of the pixel classes, from the fast pass
    changed_mask: Mask  # differs from the background model; all true without one
    is_background_stale: bool = False  # the background model did not match, and was not used


def resize_to_working_size(image: RgbImage) -> Array:
    """Return `image` resized to about WORKING_PIXEL_COUNT pixels, with its aspect ratio."""
    height, width = image.shape[:2]
    scale = (WORKING_PIXEL_COUNT / (width * height)) ** 0.5
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


@lru_cache(maxsize=2)
def _get_dither_noise(shape: tuple[int, ...]) -> Array:
    """The network classifies noise-free uniform regions as print. A fixed seed avoids flicker between frames."""
    return np.random.default_rng(0).normal(0, DITHER_SIGMA, shape).round().astype(np.int16)


class Segmenter:
    """Runs the segmentation network and post-processes its output."""

    def __init__(self, onnx_model: bytes) -> None:
        self._session = create_inference_session(onnx_model)

    def build_background_model(self, image: RgbImage) -> BackgroundModel:
        """Return a background model from `image`, an RGB image of the empty table."""
        working_image = resize_to_working_size(image)
        return BackgroundModel(working_image, self._predict_probabilities(working_image)[TABLE] < TABLE_THRESHOLD)

    def segment_image(self, image: RgbImage, background: BackgroundModel | None = None) -> Segmentation:
        """Segment the RGB `image`, using `background` unless it is None or stale."""
        working_image = resize_to_working_size(image)
        probabilities = self._predict_probabilities(working_image)
        comparison = (
            background.compare_image(working_image, probabilities[TABLE] > TABLE_THRESHOLD) if background else None
        )
        changed_mask = np.ones(working_image.shape[:2], bool)
        if comparison:
            probabilities, changed_mask = _apply_background_odds(probabilities, comparison), comparison.changed_mask
        hand_mask = _find_hands(probabilities[HAND] > 0.35)
        interior_probability = probabilities[INSIDE] + _get_skin_coloured_object_probability(probabilities)
        object_probability = (interior_probability + probabilities[EDGE] + probabilities[SEAM]) * ~hand_mask
        labels, core_labels, confidences = extract_instances(
            PixelEvidence(object_probability, interior_probability, probabilities[SEAM], hand_mask, changed_mask)
        )
        is_stale = background is not None and comparison is None
        table_mask = probabilities[TABLE] > TABLE_THRESHOLD
        return Segmentation(
            working_image,
            labels,
            core_labels,
            confidences,
            hand_mask,
            table_mask,
            probabilities,
            changed_mask,
            is_stale,
        )

    def _predict_probabilities(self, working_image: RgbImage) -> Array:
        height, width = working_image.shape[:2]
        dithered = cv2.add(working_image, _get_dither_noise(working_image.shape), dtype=cv2.CV_8U)
        padded: Array = cv2.copyMakeBorder(dithered, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REPLICATE)
        channels = np.ascontiguousarray(build_network_input(padded).transpose(2, 0, 1))
        logits = self._session.run(None, {"input": channels[None]})[0]
        return softmax(logits[0, :, :height, :width], axis=0)


def _apply_background_odds(probabilities: Array, comparison: BackgroundComparison) -> Array:
    """Return the class `probabilities` (5, H, W), reweighted by the comparison with the background model."""
    odds = np.where(comparison.foreground_mask, np.float32(FOREGROUND_ODDS), ~comparison.print_mask)
    posterior = probabilities * odds
    posterior[TABLE] = probabilities[TABLE] + 1e-9
    return np.asarray(posterior / posterior.sum(axis=0))


def _find_hands(skin_mask: Mask) -> Mask:
    """Adjacent fingertips are merged first, since each alone is below MIN_HAND_AREA."""
    closed_mask = cv2.morphologyEx(
        skin_mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((MAX_FINGER_GAP_PIXELS, MAX_FINGER_GAP_PIXELS), np.uint8)
    )
    return np.asarray(skin_mask & find_border_components(closed_mask > 0, MIN_HAND_AREA))


def _get_skin_coloured_object_probability(probabilities: Array) -> Array:
    """Reassign the HAND probability to objects, such as an apple, unless it is connected to the border."""
    if not find_border_components(probabilities[HAND] > 0.25, MIN_FINGER_AREA).any():
        return np.asarray(probabilities[HAND])
    return np.asarray(probabilities[HAND] * ~find_border_components(probabilities[TABLE] < 0.8, MIN_FINGER_AREA))


def find_border_components(mask: Mask, min_area: float) -> Mask:
    """Return the components of `mask` that touch the image border and exceed `min_area` pixels."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    border = np.concatenate([labels[:3].ravel(), labels[-3:].ravel(), labels[:, :3].ravel(), labels[:, -3:].ravel()])
    is_selected = (np.bincount(border, minlength=count) > 0) & (stats[:, cv2.CC_STAT_AREA] > min_area)
    is_selected[0] = False
    return np.asarray(np.take(is_selected, labels.astype(int)))

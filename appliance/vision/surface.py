"""Fit a smooth background surface to an image, and build the segmentation network's input from both."""

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, RgbImage

SAMPLE_STRIDE = 8  # pixels
FIT_ITERATIONS = 6
MIN_BACKGROUND_FRACTION = 0.35  # of an image's pixels
BLACK_LEVEL = 12  # added before the logarithm, to limit noise in dark pixels
_LOG_LOOKUP_TABLE = np.log(np.arange(256, dtype=np.float32) + BLACK_LEVEL)
# The rows are brightness, red-green and blue-yellow. A shadow mainly changes the first.
_LOG_RGB_TO_OPPONENT = np.array([[1, 1, 1], [7, -7, 0], [-3.5, -3.5, 7]], np.float32)


def convert_to_log(image: RgbImage) -> FloatImage:
    """Return the float32 logarithm of uint8 `image`, in which a change of illumination is an offset."""
    return np.asarray(cv2.LUT(image, _LOG_LOOKUP_TABLE))


def fit_surface(image: FloatImage) -> FloatImage:
    """Return a robust quadratic fit to each channel of `image` (H, W, 3), as float32 of the same shape."""
    height, width = image.shape[:2]
    size = max(width // SAMPLE_STRIDE, 3), max(height // SAMPLE_STRIDE, 3)
    samples = cv2.resize(image, size, interpolation=cv2.INTER_AREA).reshape(-1, 3).astype(float)
    x, y = (axis.ravel() for axis in np.meshgrid(np.linspace(-1, 1, size[0]), np.linspace(-1, 1, size[1])))
    terms = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    # Objects cluster in the centre, so the initial estimate comes from the border.
    surface = np.median(samples[np.maximum(abs(x), abs(y)) > 0.6], axis=0)
    rank = int(MIN_BACKGROUND_FRACTION * len(samples))
    for _ in range(FIT_ITERATIONS):
        residuals = np.square(samples - surface) @ np.ones(3)  # squared
        residual_scale = np.sqrt(np.partition(residuals, rank)[rank])
        weights = 1 / (1 + residuals / (2 * residual_scale + 1e-3) ** 2) ** 2
        weighted = terms.T * weights
        surface = terms @ np.linalg.solve(weighted @ terms + 1e-4 * np.eye(6), weighted @ samples)
    return cv2.resize(surface.reshape(size[1], size[0], 3).astype(np.float32), (width, height))


def normalize_exposure(image: RgbImage) -> Array:
    """Return `image` as float32, about zero-mean and nearly invariant to exposure."""
    peak_level = float(np.percentile(np.max(cv2.split(image[::4, ::4]), axis=0), 95))
    return np.asarray(image * np.float32(3 / (peak_level + 20)) - np.float32(1.5))


def build_network_input(image: RgbImage) -> Array:
    """Return (H, W, 6): the exposure-normalized `image`, and its contrast against the fitted surface."""
    log_image = convert_to_log(image)
    contrast = cv2.transform(log_image - fit_surface(log_image), _LOG_RGB_TO_OPPONENT)
    return cv2.merge([normalize_exposure(image), 2 * contrast / (1 + np.abs(contrast))])

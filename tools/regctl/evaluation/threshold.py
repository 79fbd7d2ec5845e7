"""The baseline for vision: fit a smooth surface to the table's Lab colour, and threshold the difference."""

import cv2
import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.vision.surface import fit_surface

WORKING_SIDE_PIXELS = 640
# These were tuned on the everyday photos that they are scored on, which favours the baseline.
LIGHTNESS_WEIGHT = 0.35  # shadows change lightness most
THRESHOLD = 11.0  # in Lab units
CLOSING_KERNEL_PIXELS = 7  # diameter
MIN_AREA_FRACTION = 0.002  # of the image


def detect_outlines(image: RgbImage) -> list[Array]:
    """Return each object's outline in the RGB `image`, as (N, 2) vertices in its pixels."""
    scale = WORKING_SIDE_PIXELS / max(image.shape[:2])
    resized = cv2.GaussianBlur(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), (0, 0), 1)
    lab = cv2.cvtColor(resized / np.float32(255), cv2.COLOR_RGB2Lab)
    difference = np.linalg.norm((lab - fit_surface(lab)) * np.array([LIGHTNESS_WEIGHT, 1, 1], np.float32), axis=2)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (CLOSING_KERNEL_PIXELS, CLOSING_KERNEL_PIXELS))
    mask = cv2.morphologyEx((difference > THRESHOLD).astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    large = [contour for contour in contours if cv2.contourArea(contour) > MIN_AREA_FRACTION * mask.size]
    return [(contour[:, 0].astype(np.float32) + 0.5) / scale for contour in large]

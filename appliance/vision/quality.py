"""Diagnose image quality problems, with advice for the owner."""

import cv2
import numpy as np

from appliance.core.arrays import Array, GreyImage, RgbImage
from appliance.vision.segmentation import resize_to_working_size

# Both are of 255, for the brightest patch. Below the first nothing is detected, and below the second colours are noisy.
MIN_BRIGHTNESS = 30
RECOMMENDED_BRIGHTNESS = 80
GLARE_LEVEL = 245  # of 255, in all three channels
MAX_GLARE_FRACTION = 0.015
MIN_SHARPNESS = 1.45


def is_too_dark(image: RgbImage, min_brightness: int = MIN_BRIGHTNESS) -> bool:
    """Return whether every patch of `image` is below `min_brightness`, of 255, in every channel.

    With patches, one object on black cloth counts as light and sensor noise does not.
    """
    return bool(cv2.resize(image[::4, ::4], (40, 30), interpolation=cv2.INTER_AREA).max() < min_brightness)


def diagnose_image_quality(image: RgbImage, object_count: int) -> list[str]:
    """Return a message for each problem of the RGB `image`: darkness, glare, blur, or an `object_count` of 0."""
    working_image = resize_to_working_size(image)
    grey: Array = cv2.cvtColor(working_image, cv2.COLOR_RGB2GRAY)
    messages = []
    if is_too_dark(image, RECOMMENDED_BRIGHTNESS):
        messages.append("Too dark: add a lamp, or move the table into better light.")
    if (working_image.min(axis=2) > GLARE_LEVEL).mean() > MAX_GLARE_FRACTION:
        messages.append("Glare: move the lamp to one side, or cover the table with a matt cloth.")
    if _measure_sharpness(grey) < MIN_SHARPNESS:
        messages.append("Blurred: clean the lens and focus it, or raise the camera to at least 25 cm.")
    if not object_count:
        messages.append("No objects in view: put a few pieces on the table, so that focus and light can be judged.")
    return messages


def format_background_objects_warning(count: int) -> str:
    """Return the warning that the background model suppresses `count` objects, which may or may not be print."""
    return (
        f"{count} thing(s) in the picture of the empty table are taken for print, and are not seen. "
        "If they are real things, clear the table and learn it again."
    )


def _measure_sharpness(grey: GreyImage) -> float:
    """Return the ratio of the peak gradient before and after a blur, which is near 1 for a blurred image."""
    peak_gradients = [
        float(
            np.percentile(cv2.magnitude(cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)), 99.7)
        )
        for image in (grey, cv2.GaussianBlur(grey, (0, 0), 2))
    ]
    return peak_gradients[0] / peak_gradients[1] if peak_gradients[1] > 12 else np.inf

"""Correct object colours for the illuminant, the exposure and uneven lighting."""

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask, RgbImage
from appliance.vision.illuminant import estimate_colour_cast, extract_specular_colours

TARGET_TABLE_LEVEL = 218.0  # of 255; a white or light grey table is scaled to this
MAX_OBJECT_LEVEL = 238.0
MAX_GAIN = 5.0
CLIPPING_RANGE = (240, 252)


def compute_colour_gains(colours: Array, highlights: Array, centres: Array, image: RgbImage, table_mask: Mask) -> Array:
    """Return an RGB gain for each object, shape (N, 3).

    `colours` and `highlights` are RGB (N, 3), `centres` is (x, y) in `image`, and `table_mask` marks background.
    """
    image, table_mask = image[::4, ::4], table_mask[::4, ::4]
    if table_mask.sum() < 20 or not len(colours):
        return np.ones_like(colours)
    table_colour = np.median(image[table_mask], axis=0)
    specular_colours = extract_specular_colours(highlights, colours)
    shading_gains = _compute_shading_gains(centres // 4, image, table_mask)[:, None]
    colours = colours * shading_gains
    cast = estimate_colour_cast(table_colour, colours, specular_colours)
    colours, table_colour = colours / cast, (table_colour + 2) / cast
    exposure = max(table_colour.max() / TARGET_TABLE_LEVEL, np.percentile(colours.max(axis=1), 95) / MAX_OBJECT_LEVEL)
    return np.asarray(shading_gains / cast / max(exposure, 1 / MAX_GAIN))


def apply_gain(colours: Array, gain: Array) -> Array:
    """Return RGB `colours` (N, 3) multiplied by `gain` (3,), limited to 255."""
    # A colour that is clipped in every channel has lost its cast, so it takes only the gain's mean.
    clipping = np.interp(colours.min(axis=1, keepdims=True), CLIPPING_RANGE, (0, 1))
    colours = colours * (gain + clipping * (gain.mean() - gain))
    # Scaling an out-of-range colour preserves its hue, which clipping would not.
    return np.asarray(colours / np.maximum(colours.max(axis=1, keepdims=True) / 255, 1))


def _compute_shading_gains(centres: Array, image: RgbImage, table_mask: Mask) -> Array:
    """Return a gain for each of `centres` that partly compensates for uneven illumination."""
    brightness = image.mean(axis=2, dtype=np.float32)
    window = (image.shape[1] // 4 + 1,) * 2
    median_brightness = float(np.median(brightness[table_mask])) + 1
    local_sum = cv2.blur(brightness * table_mask, window) + 0.02 * median_brightness
    local_brightness = local_sum / (cv2.blur(table_mask.astype(np.float32), window) + 0.02)
    x, y = centres.astype(int).T
    return np.asarray(np.clip(median_brightness / (local_brightness[y, x] + 1), 0.75, 1.35) ** 0.7)

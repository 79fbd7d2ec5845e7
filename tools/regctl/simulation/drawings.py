"""Load the packaged drawings of everyday objects."""

from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from appliance.core.arrays import RgbaImage, RgbImage

DRAWINGS_DIRECTORY = Path(str(files("regctl.simulation") / "object_drawings"))
BACKGROUND_RGB = (225, 218, 205)
MARGIN_PIXELS = 10


def list_drawing_names() -> list[str]:
    """Return the sorted names that `load_drawing` accepts."""
    return sorted(path.stem.replace("-", " ") for path in DRAWINGS_DIRECTORY.glob("*.png"))


@cache
def load_drawing(name: str) -> RgbaImage:
    """Return the drawing `name` as a read-only, tightly cropped (H, W, 4) RGBA image of at most 320 pixels a side."""
    with Image.open(DRAWINGS_DIRECTORY / f"{name.replace(' ', '-')}.png") as image:
        return np.asarray(image.convert("RGBA"))


def render_single_drawing(name: str) -> RgbImage:
    """Return a square uint8 RGB image of the drawing `name` on a light background."""
    drawing = Image.fromarray(load_drawing(name))
    side = max(drawing.size) + 2 * MARGIN_PIXELS
    canvas = Image.new("RGB", (side, side), BACKGROUND_RGB)
    canvas.paste(drawing, ((side - drawing.width) // 2, (side - drawing.height) // 2), drawing)
    return np.asarray(canvas)

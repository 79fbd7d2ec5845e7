"""Sample clip art and text. The sources are openclipart-png (public domain) and Noto Color Emoji (OFL 1.1)."""

import hashlib
import io
import string
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngImageFile

from appliance.core.arrays import GreyImage, RgbaImage
from appliance.core.errors import InputError
from appliance.core.files import read_text, write_atomically
from appliance.core.runtime import get_models_directory

CLIP_ART_DIRECTORY = Path("/usr/share/openclipart/png")
EMOJI_FONT_PATH = Path("/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf")
CLIP_ART_CATEGORIES = (
    "animals", "computer/hardware", "containers", "education", "electronics", "food", "office", "plants",
    "recreation", "science", "tools", "transportation", "unsorted",
)  # fmt: skip
# Plants, food, toys, animals, clothes, tools and vehicles. Hands and faces are left out.
EMOJI_RANGES = (
    (0x1F330, 0x1F393), (0x1F3A3, 0x1F3C0), (0x1F400, 0x1F43F), (0x1F451, 0x1F462), (0x1F484, 0x1F48E),
    (0x1F4B0, 0x1F4FF), (0x1F507, 0x1F517), (0x1F525, 0x1F52E), (0x1F680, 0x1F6A4), (0x1F941, 0x1F9AE),
    (0x1F9E2, 0x1F9FF), (0x1FA70, 0x1FABF),
)  # fmt: skip
EMOJI_FONT_SIZE = 109  # the font's only bitmap size
EMOJI_PROBABILITY = 0.45
MAX_SIDE_PIXELS = 200
MAX_SOURCE_PIXELS = 1_500_000
MAX_FILE_BYTES = 250_000  # larger files are whole scenes, and slow to read
FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX)


def sample_clip_art(rng: Generator) -> RgbaImage:
    """Return an (H, W, 4) RGBA image in [0, 1], cropped to its one connected component."""
    sources = list_sources()[int(rng.random() < EMOJI_PROBABILITY)]
    while not (encoded := read_reduced_drawing(sources[rng.integers(len(sources))])):
        pass
    with Image.open(io.BytesIO(encoded)) as image:
        return np.asarray(np.asarray(image.convert("RGBA")) / np.float32(255))


def sample_text_mask(rng: Generator, height: float) -> GreyImage:
    """Return the alpha mask, in [0, 1], of one line of random characters that are `height` pixels tall."""
    alphabet = list([string.ascii_uppercase, string.ascii_lowercase, string.digits][rng.choice([0, 0, 1, 1, 2])])
    text = " ".join("".join(rng.choice(alphabet, rng.integers(3, 8))) for _ in range(rng.integers(1, 4)))
    font, thickness = int(rng.choice(FONTS)), int(rng.integers(1, 3))
    (width, ascent), descent = cv2.getTextSize(text, font, 1.5, thickness)
    mask = np.zeros((ascent + descent + 8, width + 8), np.uint8)
    cv2.putText(mask, text, (4, ascent + 4), font, 1.5, (255,), thickness, cv2.LINE_AA)
    dilated = cv2.dilate(mask, np.ones((int(rng.integers(1, 4)),) * 2, np.uint8))
    scale = max(height, 3) / ascent
    return np.asarray(
        cv2.resize(dilated, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) / np.float32(255), np.float32
    )


@cache
def list_sources() -> list[list[str]]:
    """Return two lists: the clip art's paths relative to CLIP_ART_DIRECTORY, and the emoji characters."""
    index_path = _get_cache_directory() / "index.txt"
    if not index_path.exists():
        _check_packages()
        paths = sorted(path for name in CLIP_ART_CATEGORIES for path in (CLIP_ART_DIRECTORY / name).rglob("*.png"))
        names = [str(path.relative_to(CLIP_ART_DIRECTORY)) for path in paths if path.stat().st_size < MAX_FILE_BYTES]
        write_atomically(index_path, "\n".join(names).encode())
    characters = [chr(code) for first, last in EMOJI_RANGES for code in range(first, last + 1)]
    return [read_text(index_path).splitlines(), characters]


def read_reduced_drawing(source: str) -> bytes:
    """Return `source`, an entry of `list_sources`, as WebP at the training size, or no bytes if it is unusable.

    The result is cached in the models directory, since decoding the original takes many times longer.
    """
    path = _get_cache_directory() / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.webp"
    if not path.exists():
        buffer = io.BytesIO()
        if (drawing := _crop_largest_component(_read_original(source))) is not None:
            Image.fromarray(drawing).save(buffer, "WEBP", quality=85, method=1)
        write_atomically(path, buffer.getvalue(), durable=False)
    return path.read_bytes()


def _get_cache_directory() -> Path:
    return get_models_directory() / "clip-art"


def _check_packages() -> None:
    if not (CLIP_ART_DIRECTORY.is_dir() and EMOJI_FONT_PATH.is_file()):
        raise InputError("training vision needs drawings: apt install openclipart-png fonts-noto-color-emoji")


def _read_original(source: str) -> RgbaImage:
    """Return `source` as uint8 RGBA of at most MAX_SIDE_PIXELS; it is transparent if over MAX_SOURCE_PIXELS."""
    _check_packages()
    image = Image.new("RGBA", (140, 132))
    if len(source) == 1:
        font = ImageFont.truetype(EMOJI_FONT_PATH, EMOJI_FONT_SIZE)
        ImageDraw.Draw(image).text((2, 2), source, font=font, embedded_color=True)
    else:
        # Unlike Image.open, the plugin does not warn of or reject a huge image before its size can be checked.
        with PngImageFile(CLIP_ART_DIRECTORY / source) as file:
            if file.width * file.height <= MAX_SOURCE_PIXELS:
                image = file.convert("RGBA")
        image.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    return np.asarray(image)


def _crop_largest_component(rgba: RgbaImage) -> RgbaImage | None:
    """Return the largest opaque component of `rgba`, or None if the image is fragmented or only thin lines."""
    opaque = (rgba[..., 3] > 150).astype(np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(opaque, connectivity=4)
    if count < 2:
        return None
    largest = 1 + int(stats[1:, cv2.CC_STAT_AREA].argmax())
    left, top, width, height, area = stats[largest]
    eroded_area = cv2.erode(opaque, np.ones((3, 3), np.uint8)).sum()
    if area < max(800, 0.8 * opaque.sum()) or eroded_area < 0.6 * area:
        return None
    drawing = np.dstack([rgba[..., :3], 255 * (labels == largest)])
    return np.asarray(drawing[top : top + height, left : left + width], np.uint8)

"""Read and write image files. In memory, an image is an upright sRGB uint8 array (H, W, 3)."""

import io
import re
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from appliance.core.arrays import RgbImage
from appliance.core.errors import CorruptFileError, InputError, LimitError, NotFoundError, UnsupportedFormatError
from appliance.vision.colour_profiles import convert_to_srgb

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP")  # for some others, Pillow would run an outside program
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp")
UNSUPPORTED_FORMAT_MESSAGE = "not a JPEG, PNG, WebP, AVIF, TIFF or BMP image"
UNSUPPORTED_SIGNATURES = {
    "HEIC": rb"....ftyp(....){0,8}he[iv][cxms]",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|....jP  ",
    "GIF": rb"GIF8",
    "PDF": rb"%PDF",
    "PostScript": rb"%!PS",
    "PSD": rb"8BPS",
    "SVG": rb"(<\?xml.*)?<svg",
    "a frame of an MP4 or QuickTime video": rb"....ftyp(qt  |isom|mp4)",
}
HDR_TRANSFER_CODES = {16: "PQ", 18: "HLG"}  # `transfer_characteristics` of ITU-T H.273
HEADER_BYTES = 2**16
TOO_LARGE_MESSAGE = f"more than {MAX_PIXELS // 10**6} megapixels; scale it down"
MIN_SIDE_PIXELS = 32
MAX_ASPECT_RATIO = 20

# Pillow's AVIF decoder stops at half of this setting, which by default is less than a 48-megapixel photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)


def read_image(path: Path) -> RgbImage:
    """Decode the file at `path`, applying its EXIF orientation and colour profile. Raise InputError on failure."""
    with _open_image(path) as image:
        primaries_code = _read_avif_primaries(path) if image.format == "AVIF" else None
        ImageOps.exif_transpose(image, in_place=True)
        return convert_to_srgb(image, primaries_code)


def validate_image_file(path: Path) -> None:
    """Raise InputError if the header shows an unsupported format or size. No pixel is decoded."""
    with _open_image(path):
        pass


@contextmanager
def _open_image(path: Path) -> Generator[Image.Image]:
    """Decoding errors in the caller's block become InputError too."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            validate_image_size(path, *image.size)
            yield image
    except Image.DecompressionBombError:
        raise LimitError(f"{path}: {TOO_LARGE_MESSAGE}") from None
    except InputError:  # a ValueError that already names its cause
        raise
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # libavif's errors are of the last three types
        raise _classify_failure(path, error).with_prefix(path) from None


def _classify_failure(path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError) and error.strerror:
        return (NotFoundError if isinstance(error, FileNotFoundError) else InputError)(error.strerror)
    header = _read_header(path)
    for name, signature in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return UnsupportedFormatError(f"{UNSUPPORTED_FORMAT_MESSAGE}; {name} must be exported as JPEG")
    if isinstance(error, UnidentifiedImageError):
        return UnsupportedFormatError(f"{UNSUPPORTED_FORMAT_MESSAGE}, or its header is damaged")
    return CorruptFileError(f"damaged image ({error})")


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def _read_avif_primaries(path: Path) -> int | None:
    """Return the H.273 code in the `nclx` box, which AVIF uses in place of an ICC profile and Pillow does not read."""
    box = re.search(rb"colrnclx\0(.)\0(.)", _read_header(path), re.DOTALL)
    if box and ord(box[2]) in HDR_TRANSFER_CODES:
        raise UnsupportedFormatError(f"{path}: HDR AVIF ({HDR_TRANSFER_CODES[ord(box[2])]}) must be exported as JPEG")
    return ord(box[1]) if box else None


def validate_image_size(path: Path | str, width: int, height: int) -> None:
    """Raise InputError, naming `path`, if `width` by `height` pixels is too large, too small or too narrow."""
    if width * height > MAX_PIXELS:
        raise LimitError(f"{path}: {TOO_LARGE_MESSAGE}")
    if min(width, height) < max(MIN_SIDE_PIXELS, max(width, height) / MAX_ASPECT_RATIO):
        raise LimitError(f"{path}: {width}x{height} pixels is too small or too narrow to show a table")


def encode_jpeg(image: RgbImage, quality: int = 88, comment: bytes = b"") -> bytes:
    """Return the RGB `image` as a JPEG file's bytes, with `comment` (under 64 KB) in its header."""
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality, comment=comment)
    return file.getvalue()


def encode_png(image: RgbImage) -> bytes:
    """Return the RGB `image` as a PNG file's bytes."""
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def decode_jpeg(content: bytes) -> RgbImage:
    """Return the image in `content`, a JPEG file's bytes."""
    return np.asarray(Image.open(io.BytesIO(content), formats=["JPEG"]))


def write_image(path: Path, image: RgbImage) -> None:
    """Write the RGB `image` to `path`, as PNG or JPEG according to its suffix."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path}: an image file's name must end in .png or .jpg")
    Image.fromarray(image).save(path)

"""Convert a decoded image from the colour space that its file declares to 8-bit sRGB."""

import contextlib
import io

import cv2
import numpy as np
from PIL import Image, ImageCms

from appliance.core.arrays import Array, RgbImage

# Linear RGB to linear sRGB, by the `colour_primaries` code of ITU-T H.273: 9 is BT.2020 and 12 is Display P3.
PRIMARIES_TO_SRGB = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # ICC colour space signature to Pillow mode
LINEAR_LEVELS = 2**16


def convert_to_srgb(image: Image.Image, primaries_code: int | None = None) -> RgbImage:
    """Return RGB bytes, with transparent pixels composited on white. An ICC profile overrides `primaries_code`."""
    icc_profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        image = _convert_mode(image, "RGBA")
        alpha = image.getchannel("A")
    if icc_profile:
        image = _apply_icc_profile(image, icc_profile)
    elif primaries_code in PRIMARIES_TO_SRGB:
        image = _apply_primaries(_convert_mode(image, "RGB"), np.array(PRIMARIES_TO_SRGB[primaries_code]))
    image = _convert_mode(image, "RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return np.asarray(image)


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    """Unlike `Image.convert`, this does not copy an image that already has `mode`."""
    return image if image.mode == mode else image.convert(mode)


def _apply_icc_profile(image: Image.Image, icc_profile: bytes) -> Image.Image:
    """As in web browsers, a profile that is corrupt or describes other channels than the image's is ignored."""
    with contextlib.suppress(OSError, TypeError, UnicodeError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        mode = PROFILE_MODES.get(profile.profile.xcolor_space)
        if mode and (mode == "CMYK") == (image.mode == "CMYK") and (mode != "L" or _is_greyscale(image)):
            # The optimised transform interpolates a grey curve too coarsely near black.
            flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
            transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
            return transform.apply(_convert_mode(image, mode))
    return image


def _is_greyscale(image: Image.Image) -> bool:
    """WebP, palettes and transparency store grey as three equal channels."""
    red, green, blue = _convert_mode(image, "RGB").split()
    return red == green == blue


def _apply_primaries(image: Image.Image, matrix: Array) -> Image.Image:
    """The transfer function is taken to be sRGB's."""
    encoded = np.linspace(0, 1, 256)
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4) * (LINEAR_LEVELS - 1)
    encoding_table = np.interp(np.arange(LINEAR_LEVELS), linear, np.arange(256)).round().astype(np.uint8)
    pixels: Array = cv2.transform(linear.round().astype(np.uint16)[np.asarray(image)], matrix)
    return Image.fromarray(encoding_table[pixels])

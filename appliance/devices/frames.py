"""Decode what a camera delivers into a small RGB frame, and defer the decoding of its full resolution."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from appliance.core.arrays import Array, LazyImage, RgbImage

type FrameSize = tuple[int, int]  # width and height in pixels


class CapturedFrame(NamedTuple):
    """A frame at the size that vision uses, and the same exposure at a higher resolution, if there is one."""

    image: RgbImage
    decode_original: LazyImage | None = None


def decode_yuv420(planes: Array, size: FrameSize) -> RgbImage:
    """Return the image of `size` in `planes`, of shape (1.5 * height, stride), in full-range BT.601 as sYCC is.

    OpenCV's own YUV420 conversion assumes the limited range, and would raise the contrast.
    """
    width, height = size
    blue, red = planes[height:].reshape(2, height // 2, -1)[:, :, : width // 2]
    channels = [planes[:height, :width], cv2.resize(red, size), cv2.resize(blue, size)]
    return np.asarray(cv2.cvtColor(cv2.merge(channels), cv2.COLOR_YCrCb2RGB), np.uint8)


def decode_jpeg_frame(content: Array, original_width: int, size: FrameSize) -> CapturedFrame | None:
    """Return the frame of `size` in the JPEG `content`, or None if that is corrupt."""
    scale_flag = cv2.IMREAD_REDUCED_COLOR_2 if original_width >= 2 * size[0] else cv2.IMREAD_COLOR
    reduced = cv2.imdecode(content, scale_flag) if content.size else None
    if reduced is None:
        return None
    # Below a factor of 2, linear interpolation reads every pixel too, and is several times faster than INTER_AREA.
    image = _convert_to_rgb(cv2.resize(reduced, size, interpolation=cv2.INTER_LINEAR))
    return CapturedFrame(image, lambda: np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB), np.uint8))


def reduce_bgr_frame(frame: Array, size: FrameSize) -> CapturedFrame:
    """Return the BGR `frame`, reduced to `size` if it is wider."""
    if frame.shape[1] <= size[0]:
        return CapturedFrame(_convert_to_rgb(frame))
    reduced = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
    return CapturedFrame(_convert_to_rgb(reduced), partial(_convert_to_rgb, frame))


def _convert_to_rgb(frame: Array) -> RgbImage:
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)

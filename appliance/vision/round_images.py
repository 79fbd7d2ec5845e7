"""The JPEG that is stored with a round. A lesson's holds a sharper crop of the taught object in its comment segment.

There, the crop is copied, pruned and erased with its image, and a reader that does not know it ignores it.
"""

import io

import cv2
import numpy as np
from PIL import Image

from appliance.core.arrays import RgbImage
from appliance.core.scene import Scene
from appliance.vision.encoder import crop_object
from appliance.vision.image_io import encode_jpeg
from appliance.vision.redaction import copy_object_pixels, redact_image

CROP_PREFIX = b"regctl-crop-1:"
CROP_QUALITY = 85  # a crop of pure noise then has 40 KB, and a comment may have 64 KB


def encode_round_image(
    image: RgbImage, scene: Scene, taught_id: int | None = None, original: RgbImage | None = None
) -> bytes:
    """Return `image`, which has the size of `scene`, redacted but for the object `taught_id`, as a JPEG.

    `original` is `image` at a higher resolution. The crop shows nothing that the redacted image hides.
    """
    redacted, source = redact_image(image, scene, taught_id), image if original is None else original
    index = None if taught_id is None else scene.find_index(taught_id)
    if index is None or not scene.objects[index].outline or source.shape[1] <= redacted.shape[1]:
        return encode_jpeg(redacted)
    canvas = np.asarray(cv2.resize(redacted, source.shape[1::-1]), np.uint8)
    copy_object_pixels(canvas, source, scene, index)
    crop = crop_object(canvas, scene, scene.objects[index])
    return encode_jpeg(redacted, comment=CROP_PREFIX + encode_jpeg(crop, CROP_QUALITY))


def extract_lesson_crop(content: bytes) -> bytes | None:
    """Return the JPEG crop in the stored JPEG `content`, or None if it has none."""
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        comment: bytes = image.info.get("comment", b"")
    return comment.removeprefix(CROP_PREFIX) if comment.startswith(CROP_PREFIX) else None

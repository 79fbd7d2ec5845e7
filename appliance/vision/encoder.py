"""Embed object crops with the image tower of an image-text encoder."""

import os
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import Array, RgbImage
from appliance.core.errors import CorruptFileError
from appliance.core.files import read_json
from appliance.core.runtime import create_inference_session
from appliance.core.scene import Scene, SceneObject

ENCODER_NAME = "google/siglip2-base-patch16-224"
# The suffix is the format, so that two releases can share a models directory.
ENCODER_DIRECTORY_NAME = "siglip2-base-patch16-224-int8-2"
GRAPH_FILE = "image.onnx"
MANIFEST_FILE = "encoder.json"
INPUT_SIZE = 224
CROP_MARGIN_FRACTION = 0.06  # of the object's longer side


class Manifest(BaseModel):
    """The contents of MANIFEST_FILE."""

    format: Literal[1]
    name: str
    licence: str
    graph_bytes: int


def find_encoder(models_directory: Path) -> Path | None:
    """Return the converted encoder's directory: REGCTL_ENCODER, else the one in `models_directory`, else None."""
    override = os.environ.get("REGCTL_ENCODER")
    candidates = (
        [Path(override), models_directory / ENCODER_DIRECTORY_NAME]
        if override
        else [models_directory / ENCODER_DIRECTORY_NAME]
    )
    return next((directory for directory in candidates if (directory / MANIFEST_FILE).is_file()), None)


class Encoder:
    """The converted ONNX encoder. It runs on `thread_count` threads, and releases the GIL."""

    def __init__(self, directory: Path, thread_count: int = 1) -> None:
        manifest, graph_path = read_json(directory / MANIFEST_FILE, Manifest), directory / GRAPH_FILE
        if not graph_path.is_file() or graph_path.stat().st_size != manifest.graph_bytes:
            raise CorruptFileError(f"{graph_path}: missing or truncated; run `regctl models`, or provision a Pi again")
        self.name = manifest.name
        try:
            self._session = create_inference_session(graph_path, thread_count=thread_count)
        except Exception as error:  # onnxruntime's errors share no base class
            raise CorruptFileError(f"{graph_path}: damaged; run `regctl models`, or provision a Pi again") from error

    def embed_crop(self, crop: RgbImage) -> Array:
        """Return a unit vector for `crop`, a square RGB image of any size."""
        return np.asarray(self._session.run(None, {"picture": _resize_square(crop, INPUT_SIZE)})[0][0])


def crop_object(image: RgbImage, scene: Scene, obj: SceneObject) -> RgbImage:
    """Return a square RGB crop of `obj`, with padding and the other objects of `scene` filled with the table's colour.

    `image` shows `scene` at any resolution.
    """
    scale = np.divide(image.shape[1::-1], (scene.width, scene.height))
    outline = _scale_outline(obj, scale)
    margin = max(1, round(CROP_MARGIN_FRACTION * np.ptp(outline, axis=0).max()))
    left, top = corner = np.maximum(outline.min(axis=0) - margin, 0)
    right, bottom = outline.max(axis=0) + margin + 1
    patch = image[top:bottom, left:right].copy()
    border = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
    table_colour = np.median(border, axis=0).astype(np.uint8)

    neighbour_mask = np.zeros(patch.shape[:2], np.uint8)
    for other in scene.objects:
        if other.id != obj.id and other.outline:
            cv2.fillPoly(neighbour_mask, [_scale_outline(other, scale) - corner], 1)
    kernel_side = 2 * round(2 * scale[0]) + 1  # an outline excludes some boundary pixels
    dilated_mask = cv2.dilate(neighbour_mask, np.ones((kernel_side, kernel_side), np.uint8))
    cv2.fillPoly(dilated_mask, [outline - corner], 0)
    patch[dilated_mask > 0] = table_colour
    upper_outlines = [_scale_outline(other, scale) - corner for other in scene.objects if obj.id in other.support_ids]
    if upper_outlines:
        _hide_upper_objects(patch, outline - corner, upper_outlines, kernel_side)

    height, width = patch.shape[:2]
    side = max(height, width)
    square = np.full((side, side, 3), table_colour)
    top, left = (side - height) // 2, (side - width) // 2
    square[top : top + height, left : left + width] = patch
    return _resize_square(square, min(side, INPUT_SIZE))


def _hide_upper_objects(patch: RgbImage, outline: Array, upper_outlines: list[Array], kernel_side: int) -> None:
    """Paint what lies within `outline` in its support's median colour, or the support would get its name."""
    is_inside = cv2.fillPoly(np.zeros(patch.shape[:2], np.uint8), [outline], 1) > 0
    upper_mask = np.zeros(patch.shape[:2], np.uint8)
    for upper_outline in upper_outlines:
        cv2.fillPoly(upper_mask, [upper_outline], 1)
    is_covered = cv2.dilate(upper_mask, np.ones((kernel_side, kernel_side), np.uint8)) > 0
    if (is_inside & ~is_covered).any():
        patch[is_inside & is_covered] = np.median(patch[is_inside & ~is_covered], axis=0)


def _scale_outline(obj: SceneObject, scale: Array) -> Array:
    return np.asarray((np.array(obj.outline) + 0.5) * scale, np.int32)


def _resize_square(square: RgbImage, side: int) -> RgbImage:
    interpolation = cv2.INTER_AREA if len(square) > side else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(square, (side, side), interpolation=interpolation), np.uint8)

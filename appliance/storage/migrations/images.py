"""Redraw the images that earlier releases stored, for which only the scene in their record is available."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.scene import Scene
from appliance.storage.journal import Entry, Journal
from appliance.vision.detector import Detector, find_object_at
from appliance.vision.image_io import decode_jpeg, encode_jpeg
from appliance.vision.redaction import redact_image


def redraw_stored_images(journal: Journal) -> None:
    """Redraw each image of `journal` that was stored sharp or blurred, and delete any that cannot be decoded."""
    for _, entry, image_id in journal.iter_rounds():
        if entry.is_image_redrawn or (jpeg := journal.get_image(image_id)) is None:
            continue
        if (redrawn_jpeg := redraw_jpeg(entry, jpeg)) is None:
            journal.remove_image(entry.id)
            continue
        # Training detects the objects of an unsmoothed lesson again, and its taught object keeps the pixels for that.
        update = {"is_image_redrawn": True, "is_image_smoothed": entry.is_image_smoothed or entry.outcome != "taught"}
        journal.replace_image(entry.model_copy(update=update), redrawn_jpeg)


def redraw_jpeg(entry: Entry, jpeg: bytes) -> bytes | None:
    """Return `jpeg`, the image of `entry`, with no legible text, or None if it cannot be decoded."""
    try:
        image = decode_jpeg(jpeg)
    except OSError:
        return None
    return encode_jpeg(_redraw_image(entry, image))


def _redraw_image(entry: Entry, image: RgbImage) -> RgbImage:
    """Return `image` redrawn from the scene of `entry`. Only a taught object keeps its pixels."""
    scene = entry.scene.to_scene()
    index = scene.find_index(entry.target) if entry.outcome == "taught" and entry.target is not None else None
    if index is not None and not entry.outline:
        return _redraw_detected_lesson(image, scene, index)
    image = np.asarray(cv2.resize(image, (round(scene.width), round(scene.height))), np.uint8)
    if index is None:
        return redact_image(image, scene)
    objects = tuple(
        replace(obj, outline=tuple(entry.outline)) if obj.id == entry.target else obj for obj in scene.objects
    )
    return redact_image(image, replace(scene, objects=objects), preserved_id=entry.target)


def _redraw_detected_lesson(image: RgbImage, scene: Scene, target_index: int) -> RgbImage:
    """Redraw a lesson of format 1, which has no outline, by detecting its object again at the stored position."""
    detected = _get_detector().detect_scene(image)
    if not detected.objects:
        return redact_image(image, detected)
    point = scene.centres[target_index] * detected.width / scene.width
    index = find_object_at(detected, tuple(point))
    if index is None:  # the centroid of a concave object lies outside its outline
        index = int(np.hypot(*(detected.centres - point).T).argmin())
    return redact_image(image, detected, preserved_id=detected.objects[index].id)


@cache
def _get_detector() -> Detector:
    return Detector()

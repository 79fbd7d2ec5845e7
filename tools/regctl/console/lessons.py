"""Create a lesson from an object selected in an image. It is stored like a round taught at the table."""

import base64
import tempfile
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError
from appliance.core.games import TEACH
from appliance.core.scene import Scene, SceneObject
from appliance.core.scene_records import SceneRecord
from appliance.storage.journal import Entry
from appliance.vision.image_io import decode_jpeg, encode_jpeg, read_image
from appliance.vision.redaction import redact_image
from appliance.vision.round_images import encode_round_image
from regctl.data.lesson_text import validate_lesson_text
from regctl.data.perception import perceive_scene
from regctl.fleet.remote import call_agent

MAX_SIDE_PIXELS = 1280  # larger uploads are downscaled
MAX_ORIGINAL_SIDE_PIXELS = 4096  # for the crop of the taught object
PREVIEW_MARGIN_FRACTION = 0.15  # of the object's longer side


@dataclass(frozen=True)
class Capture:
    """An RGB image, the scene detected in it, with outlines, and the image at a higher resolution if there is one."""

    image: RgbImage
    scene: Scene
    original: RgbImage | None = None

    def get_object(self, object_id: int) -> SceneObject:
        """Return the object with `object_id`, or raise InputError."""
        index = self.scene.find_index(object_id)
        if index is None:
            raise InputError(f"the image has no object with id {object_id}")
        return self.scene.objects[index]

    def render_stored_image(self, object_id: int) -> RgbImage:
        """Return the image as it is stored for a lesson about `object_id`, with print made unreadable."""
        return redact_image(self.image, self.scene, preserved_id=self.get_object(object_id).id)


def capture_table(device: str) -> Capture:
    """Fetch the current image and scene from the service on `device`."""
    response = call_agent(device, "table")
    scene = SceneRecord.model_validate(response["scene"]).to_scene()
    objects = tuple(
        replace(obj, outline=tuple(map(tuple, outline)))
        for obj, outline in zip(scene.objects, response["outlines"], strict=True)
    )
    original = decode_jpeg(base64.b64decode(response["picture"]))
    image = np.asarray(
        cv2.resize(original, (round(scene.width), round(scene.height)), interpolation=cv2.INTER_AREA), np.uint8
    )
    return Capture(image, replace(scene, objects=objects), original)


def capture_photo(name: str, content: bytes) -> Capture:
    """Decode the uploaded file `content` and detect its objects. Errors call the file `name`."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        try:
            photo = read_image(Path(file.name))
        except InputError as error:
            raise InputError(str(error).replace(file.name, name)) from None
    original = _limit_size(photo, MAX_ORIGINAL_SIDE_PIXELS)
    image = _limit_size(original, MAX_SIDE_PIXELS)
    return Capture(image, perceive_scene(image, should_embed=False), original)


def _limit_size(image: RgbImage, max_side_pixels: int) -> RgbImage:
    scale = min(1.0, max_side_pixels / max(image.shape))
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)


def render_preview(capture: Capture, object_id: int) -> bytes:
    """Return a JPEG crop of `object_id` from the image that would be stored."""
    stored_image = capture.render_stored_image(object_id)
    outline = np.array(capture.get_object(object_id).outline) * stored_image.shape[1] / capture.scene.width
    margin = PREVIEW_MARGIN_FRACTION * np.ptp(outline, axis=0).max() + 1
    left, top = np.maximum(outline.min(axis=0) - margin, 0).astype(int)
    right, bottom = (outline.max(axis=0) + margin).astype(int)
    return encode_jpeg(stored_image[top:bottom, left:right])


def create_lesson(capture: Capture, object_id: int, text: str) -> tuple[Entry, bytes]:
    """Return the journal entry and JPEG that teach `text` for `object_id`. Raise InputError for an invalid `text`."""
    entry = Entry(
        id=uuid.uuid4().hex,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        game=TEACH.name,
        outcome="taught",
        scene=SceneRecord.from_scene(capture.scene),
        text=validate_lesson_text(text),
        target=object_id,
        outline=list(capture.get_object(object_id).outline),
        confirmation="owner",
        is_image_smoothed=True,
        is_image_redrawn=True,
    )
    return entry, encode_round_image(capture.image, capture.scene, object_id, capture.original)

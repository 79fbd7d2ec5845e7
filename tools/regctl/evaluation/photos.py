"""Read labelled photos, which have a point and perhaps a box for each object, and match outlines to their labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import AfterValidator, BaseModel, FiniteFloat, field_validator

from appliance.core.arrays import Array, RgbImage
from appliance.core.files import read_json
from appliance.core.scene import Scene
from appliance.language.words import tokenise
from appliance.vision.image_io import decode_jpeg, encode_jpeg
from regctl.data.boxes import compute_box_ious, find_scored_boxes

MIN_BOX_IOU = 0.6  # intersection over union


Word = Annotated[str, AfterValidator(lambda text: " ".join(tokenise(text)).strip(" .").replace("gray", "grey"))]
Box = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class Label(BaseModel):
    """One labelled object: a point inside it in pixels, and optionally its type, colours, box and names."""

    x: FiniteFloat
    y: FiniteFloat
    type: Word = ""
    colours: list[Word] = []
    box: Box | None = None
    names: list[Word] = []  # names that a listener would accept

    @field_validator("box")
    @classmethod
    def _validate_box(cls, box: Box | None) -> Box | None:
        if box and (box[2] <= box[0] or box[3] <= box[1]):
            raise ValueError("a box is left, top, right, bottom")
        return box


class LabelFile(BaseModel):
    """The JSON file beside a photo."""

    objects: list[Label]
    background: list[Box] | None = None  # regions beyond the table, whose objects are not labelled; may be empty


def read_label_file(photo: Path) -> LabelFile:
    """Read the JSON file that has the same stem as `photo`."""
    return read_json(photo.with_suffix(".json"), LabelFile)


def get_source(photo: Path) -> str:
    """Return the source of `photo`: its file name up to the first hyphen."""
    return photo.stem.partition("-")[0]


def read_labels(photo: Path) -> list[Label]:
    """Return the labelled objects of `photo`."""
    return read_label_file(photo).objects


def match_points(scene: Scene, points: Array) -> dict[int, int]:
    """Map label index to object index, where the innermost outline round a point of `points` (N, 2) holds no other."""
    return match_points_to_outlines(get_outlines(scene), points)


def match_boxes(outlines: Sequence[Array], boxes: Array) -> dict[int, int]:
    """Map index in `boxes` (N, 4) to index in `outlines`, one to one, greedily by descending IoU."""
    if not outlines:
        return {}
    iou = compute_box_ious(boxes, _compute_bounding_boxes(outlines))
    matches: dict[int, int] = {}
    for label_index, object_index in sorted(np.argwhere(iou >= MIN_BOX_IOU).tolist(), key=lambda pair: -iou[*pair]):
        if label_index not in matches and object_index not in matches.values():
            matches[label_index] = object_index
    return matches


def _compute_bounding_boxes(outlines: Sequence[Array]) -> Array:
    return np.array([[*outline.min(axis=0), *outline.max(axis=0)] for outline in outlines]).reshape(-1, 4)


def select_scored_outlines(outlines: Sequence[Array], boxes: Array, background_boxes: Array) -> list[int]:
    """Return the indices of `outlines`, less those centred in one of `background_boxes` and in none of `boxes`.

    Both arrays have the shape (N, 4). An outline's centre is that of its bounding box.
    """
    return list(np.flatnonzero(find_scored_boxes(_compute_bounding_boxes(outlines), boxes, background_boxes)).tolist())


def get_outlines(scene: Scene) -> list[Array]:
    """Return each object's outline as (N, 2) vertices."""
    return [np.array(obj.outline, np.float32) for obj in scene.objects]


def match_points_to_outlines(outlines: Sequence[Array], points: Array) -> dict[int, int]:
    """Do as `match_points` does for `outlines`, each of (N, 2) vertices."""
    contains = np.array(
        [[cv2.pointPolygonTest(outline, point, False) >= 0 for point in points.tolist()] for outline in outlines]
    )
    if not contains.size:
        return {}
    areas = np.where(contains, [[cv2.contourArea(outline)] for outline in outlines], np.inf)
    contains &= np.arange(len(outlines))[:, None] == areas.argmin(axis=0)  # a book's outline also encloses its key
    is_unique = contains & (contains.sum(axis=1, keepdims=True) == 1)
    return {int(label_index): int(object_index) for object_index, label_index in np.argwhere(is_unique)}


def iter_augmentations(image: RgbImage, points: Array) -> Iterator[tuple[str, RgbImage, Array]]:
    """Yield the name, image and transformed `points` (N, 2) of `image` itself and of each augmentation."""
    width = image.shape[1]
    x, y = points.T
    yield "as is", image, points
    yield "mirrored", image[:, ::-1].copy(), np.column_stack([width - 1 - x, y])
    yield "turned", np.rot90(image).copy(), np.column_stack([y, width - 1 - x])
    for name, scale in (("smaller", 0.6), ("larger", 2.5)):
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        yield name, np.asarray(resized, np.uint8), points * scale
    for name, gains in (("warm", (1.15, 1, 0.75)), ("cool", (0.85, 1, 1.15)), ("dimmed", (0.5, 0.5, 0.5))):
        yield name, np.clip(image * np.array(gains), 0, 255).astype(np.uint8), points
    yield "recompressed", decode_jpeg(encode_jpeg(image, quality=35)), points

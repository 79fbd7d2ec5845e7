"""Read and write episode files: JSON Lines of a description, its scene and its target."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError, NotFoundError
from appliance.core.events import AsrAlternative
from appliance.core.json_lines import iter_json_lines, locate_errors
from appliance.core.scene import Scene, SceneObject
from appliance.core.scene_records import SceneRecord
from appliance.language.words import tokenise
from appliance.vision.detector import find_object_at
from appliance.vision.embedding import select_objects_to_embed
from appliance.vision.encoder import crop_object
from appliance.vision.image_io import encode_jpeg, read_image, validate_image_file
from regctl.data.perception import perceive_scene

MAX_TEXT_LENGTH = 5000  # characters
MAX_CACHED_SCENES = 1000  # a scene takes seconds to compute, and about 50 kB to keep


class _UnlabelledRecord(BaseModel):
    """The fields that resolution may read."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    text: str = Field(max_length=MAX_TEXT_LENGTH)
    scene: SceneRecord | None = None
    image: str | None = None

    @model_validator(mode="after")
    def _require_scene_or_image(self) -> "_UnlabelledRecord":
        if self.scene is None and self.image is None:
            raise ValueError("an episode needs a scene or an image")
        return self


class _LabelledRecord(_UnlabelledRecord):
    id: str | None = None
    language: str | None = None
    speaker: str | None = None
    target: int | None = None
    target_at: tuple[float, float] | None = None
    landmark: int | None = None
    roles: list[Literal["target", "relation", "landmark"]] | None = None
    spans: list[tuple[float, float, int]] | None = None
    weight: Annotated[float, Field(gt=0, le=100)] | None = None
    human_accuracy: float | None = None
    lesson: bool | None = None

    @field_validator("roles", mode="before")
    @classmethod
    def _normalize_roles(cls, roles: Any) -> Any:
        return [str(role).strip().lower() for role in roles] if isinstance(roles, list) else roles


@dataclass(frozen=True, eq=False)
class Episode:
    """One description of an object in a scene, with its labels."""

    text: str
    scene: Scene
    target: int | None = None  # an index into the scene's objects; None if the target was not detected
    language: str = "en"
    speaker: str | None = None
    landmark: int | None = None
    roles: tuple[str, ...] | None = None  # one for each of `words`
    spans: tuple[tuple[float, float, int], ...] = ()
    weight: float = 1.0
    human_accuracy: float | None = None
    image: Path | None = None
    lesson: bool = False  # the owner taught this word on purpose
    alternatives: tuple[AsrAlternative, ...] = ()  # the other ASR hypotheses, if the text was recognised from speech
    round_id: str | None = None  # set if it was played on a device
    crop: bytes | None = None  # a JPEG of the taught object, which any encoder can embed
    source: str = ""  # FILE:LINE, if it was read from an episode file
    confirmed: bool = False  # the owner confirmed this lesson although it contradicts a known word
    image_digest: str = ""  # of the file `image`; a bundle's lesson has this and no `image`
    target_at: tuple[float, float] | None = None  # the label in `image`, in pixels
    original: "Episode | None" = None  # the round as stored in the journal, if `scene` was detected again

    @property
    def words(self) -> list[str]:
        """The tokens of `text`."""
        return tokenise(self.text)

    @property
    def identifier(self) -> str:
        """The round id or FILE:LINE by which the owner refers to this episode."""
        return self.round_id or self.source

    @cached_property
    def digest(self) -> str:
        """A hash that changes when the episode is corrected, and not when its objects are detected again."""
        stored = self.original or self
        objects = [list(map(float, (obj.x, obj.y, *obj.rgb))) for obj in stored.scene.objects]
        content: list[object] = [stored.round_id, stored.text, stored.target, stored.weight, objects]
        if stored.image and stored.target_at:
            content = [stored.text, stored.target_at, stored.weight, stored.image_digest]
        return hashlib.sha256(json.dumps(content, default=int).encode()).hexdigest()[:16]


def read_episodes(paths: Iterable[Path], where: str | None = None) -> list[Episode]:
    """Return the labelled episodes of all `paths`, filtered by `where` as in `iterate_episodes`."""
    paths = list(paths)
    for path in paths[1:]:
        validate_episode_file(path)
    return [episode for path in paths for episode in iterate_episodes(path, True, where)]


def parse_episodes(part: bytes) -> Iterator[Episode]:
    """Yield the episodes in `part`, a JSON Lines part of a bundle."""
    return (_create_episode(_LabelledRecord.model_validate_json(line), Path()) for line in part.splitlines())


def iterate_episodes(path: Path, is_labelled: bool, where: str | None = None) -> Iterator[Episode]:
    """Yield the episodes of `path`. `where` is FIELD=VALUE,VALUE, and selects the records with one of the values."""
    name, _, values = (where or "").partition("=")
    validate_episode_file(path, is_labelled)
    for line_number, raw_line, record in iter_json_lines(path, _LabelledRecord if is_labelled else _UnlabelledRecord):
        if not where or str(json.loads(raw_line).get(name)) in values.split(","):
            with locate_errors(path, line_number):
                episode = _create_episode(record, path.parent)
            yield replace(episode, source=f"{path.name}:{line_number}")


def validate_episode_file(
    path: Path, is_labelled: bool = True, validate_text: Callable[[str], None] = lambda _: None
) -> None:
    """Raise InputError for the first invalid line of `path`, without decoding an image.

    `validate_text` may raise InputError for a line's text. A pipe is skipped, because it can be read only once.
    """
    if not path.is_file():
        return
    validate_image_once = cache(validate_image_file)
    for line_number, _, record in iter_json_lines(path, _LabelledRecord if is_labelled else _UnlabelledRecord):
        with locate_errors(path, line_number):
            validate_text(record.text)
            if image := _find_image(record, path.parent):
                validate_image_once(image)
            else:
                _create_episode(record, path.parent)


def detect_scene(path: Path) -> Scene:
    """Return the scene in the image file `path`. It is cached by modification time, since episodes share images."""
    return _detect_scene_cached(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=MAX_CACHED_SCENES)
def _detect_scene_cached(path: Path, _mtime_ns: int) -> Scene:
    return perceive_scene(read_image(path))


@lru_cache(maxsize=MAX_CACHED_SCENES)
def _hash_file(path: Path, _mtime_ns: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _find_image(record: _UnlabelledRecord, directory: Path) -> Path | None:
    image = None if record.scene else directory / str(record.image).replace("\\", "/")
    if image and not image.is_file():
        raise NotFoundError(f"there is no image {image}")
    return image


def _create_episode(record: _UnlabelledRecord, directory: Path) -> Episode:
    if image := _find_image(record, directory):
        scene = detect_scene(image)
    else:
        assert record.scene is not None
        scene = record.scene.to_scene()
    if not isinstance(record, _LabelledRecord):
        return Episode(record.text, scene, image=image)
    return Episode(
        record.text,
        scene,
        _get_target_index(record, scene),
        (record.language or "en").strip().lower(),
        record.speaker,
        None if record.landmark is None else scene.find_index(record.landmark),
        _get_token_roles(record),
        tuple(record.spans or ()),
        record.weight or 1.0,
        record.human_accuracy,
        image,
        bool(record.lesson),
        image_digest=_hash_file(image, image.stat().st_mtime_ns) if image else "",
        target_at=record.target_at,
    )


def _get_target_index(record: _LabelledRecord, scene: Scene) -> int | None:
    if record.target_at is not None and record.scene is None:
        x, y = record.target_at
        if not (0 <= x <= scene.width and 0 <= y <= scene.height):
            raise InputError(f"target_at {x:g},{y:g} is outside the {scene.width}x{scene.height} image")
        return find_object_at(scene, record.target_at)
    if record.target is None:
        raise InputError("no target (or, with an image, target_at)")
    if scene.find_index(record.target) is None:
        raise NotFoundError(f"target {record.target!r} is not the id of an object")
    return scene.find_index(record.target)


def _get_token_roles(record: _LabelledRecord) -> tuple[str, ...] | None:
    if record.roles is None:
        return None
    words = record.text.split()
    if len(words) != len(record.roles):
        raise InputError(f"{len(record.roles)} roles for {len(words)} words")
    return tuple(role for word, role in zip(words, record.roles, strict=True) for _ in tokenise(word))


def serialize_episode(episode: Episode) -> dict[str, Any]:
    """Return the text, language, target id and scene of `episode` as a record of an episode file."""
    assert episode.target is not None
    scene = SceneRecord.from_scene(episode.scene).model_dump(exclude_none=True)
    return {
        "text": episode.text,
        "language": episode.language,
        "target": episode.scene.objects[episode.target].id,
        "scene": scene,
    }


def encode_json_lines(records: Iterable[dict[str, Any]]) -> bytes:
    """Return `records` as UTF-8 JSON Lines."""
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def create_lesson_crop(image: RgbImage, scene: Scene, obj: SceneObject) -> bytes | None:
    """Return a JPEG crop of `obj` from the RGB `image`, or None if the device would not embed that object."""
    if obj.id not in {other.id for other in select_objects_to_embed(scene)}:
        return None
    return encode_jpeg(crop_object(image, scene, obj), quality=92)

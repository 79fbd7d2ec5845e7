"""An image of a table with its detected objects: the entry point to resolution and generation."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError, NotFoundError
from appliance.core.scene import Scene
from appliance.core.strategy import Strategy
from appliance.dialogue.grounded_table import GroundedTable
from appliance.language.words import UNK_TOKEN, tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.naming import choose_display_names, choose_nouns
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import load_bundle
from appliance.vision.detector import find_object_at
from appliance.vision.groups import find_groups
from appliance.vision.image_io import read_image, validate_image_size
from regctl.api.generation import Description, Guide, create_description
from regctl.api.resolution import Belief, Listener, resolve_text, validate_text
from regctl.data.perception import add_embeddings, perceive_scene

MAX_CLIP_SECONDS = 120

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Object:
    """One detected object. Coordinates are pixels of the upright image, from its top left corner."""

    id: int
    x: float
    y: float
    outline: tuple[tuple[int, int], ...]
    colour: str  # the best colour word
    type: str  # a pentomino's letter, or the best word for its shape
    name: str | None  # the everyday noun, if its confidence suffices for Guide
    doubtful: bool  # it may be a part of an object, or several objects
    rgb: tuple[float, float, float]
    shape: Mapping[str, float] | None  # the probability of each letter
    traits: Mapping[str, float]
    on: tuple[int, ...] = ()  # the ids of the objects that it lies on or in


class Table:
    """The result of `see`. The speaker is assumed to stand at the bottom of the image."""

    def __init__(self, bundle: Bundle, scene: Scene, image: RgbImage | None = None) -> None:
        self._grounded = GroundedTable(bundle, scene, image)
        self.scene, self.image = scene, image

    @cached_property
    def _embedded(self) -> GroundedTable:
        """The table with embeddings. The encoder takes about 0.1 s per object, so this is computed lazily."""
        if self.image is None:
            return self._grounded
        return GroundedTable(self._grounded.bundle, add_embeddings(self.scene, self.image), self.image)

    def _get_resolver(self, text: str) -> Resolver:
        resolver = self._grounded.resolver
        needs_embeddings = self._grounded.bundle.lexicon.vocabulary.examples or resolver.needs_embeddings(
            tokenise(text)
        )
        return self._embedded.resolver if needs_embeddings else resolver

    @cached_property
    def objects(self) -> tuple[Object, ...]:
        """The detected objects."""
        labels = choose_display_names(self._embedded.bundle, self._embedded.scene)
        nouns = choose_nouns(self._embedded.bundle, self._embedded.scene)
        return tuple(
            Object(
                obj.id,
                obj.x,
                obj.y,
                obj.outline,
                colour,
                kind,
                noun,
                obj.is_uncertain,
                obj.rgb,
                obj.shape,
                obj.traits,
                obj.support_ids,
            )
            for obj, (colour, kind), noun in zip(self.scene.objects, labels, nouns, strict=True)
        )

    @cached_property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The ids of the objects in each spatial group: a pair, a row or a cluster."""
        return tuple(tuple(self._grounded.ids[index] for index in group.members) for group in find_groups(self.scene))

    def object_at(self, x: float, y: float) -> Object | None:
        """Return the object at pixel (`x`, `y`), or None."""
        is_inside = 0 <= x <= self.scene.width and 0 <= y <= self.scene.height
        index = find_object_at(self.scene, (x, y)) if is_inside else None
        return None if index is None else self.objects[index]

    def resolve(self, text: str) -> Belief:
        """Return the belief about which object the whole description `text` refers to."""
        validate_text(text)
        return resolve_text(self._get_resolver(text), text)

    def resolve_audio(self, path: PathName) -> Belief:
        """Transcribe the audio file at `path` with the device's ASR pipeline, and resolve the transcript."""
        # These load the speech libraries, which typed text does not need.
        from appliance.speech.clip_transcriber import ClipTranscriber
        from appliance.speech.clips import read_clip
        from appliance.speech.models import open_recogniser

        clip = read_clip(Path(path), MAX_CLIP_SECONDS)
        resolver = self._embedded.resolver
        recogniser = open_recogniser(language=resolver.bundle.generation_pack.language)
        utterance = ClipTranscriber(recogniser).transcribe_clip(resolver, clip)
        alternatives = [
            alternative._replace(original=_remove_unk_tokens(alternative.original))
            for alternative in utterance.alternatives
        ]
        return resolve_text(
            resolver,
            " ".join(_remove_unk_tokens(utterance.words)),
            [alternative for alternative in alternatives if alternative.original],
        )

    def listen(self) -> Listener:
        """Return an incremental resolver with no words."""
        return Listener(self._embedded.resolver)

    def describe(self, target: int, strategy: str = Strategy.INSTALLMENT) -> Description:
        """Return the whole description of the object with the id `target` under `strategy`."""
        index, parsed_strategy = self._get_index(target), _parse_strategy(strategy)
        return create_description(self._embedded.describer, index, parsed_strategy)

    def guide(self, target: int, strategy: str = Strategy.INSTALLMENT) -> Guide:
        """Start an installment dialogue about the object with the id `target` under `strategy`."""
        index, parsed_strategy = self._get_index(target), _parse_strategy(strategy)
        return Guide(self._embedded.describer, index, parsed_strategy)

    def _get_index(self, target: int) -> int:
        if isinstance(target, Object):
            raise InputError("target must be an object's id, not an Object")
        if (index := self.scene.find_index(target)) is None:
            raise NotFoundError(f"there is no object with the id {target!r} on this table")
        return index


def see(image: PathName | RgbImage, model: PathName | None = None, empty: PathName | RgbImage | None = None) -> Table:
    """Detect the objects in `image`: a file, or a uint8 RGB array of shape (height, width, 3).

    `model` is the path of a bundle that replaces the shipped one. `empty` is an image of the empty table.
    """
    rgb_image, empty_image = _load_image(image), None if empty is None else _load_image(empty)
    bundle = load_bundle(None if model in (None, "shipped") else Path(model or ""))
    scene = perceive_scene(rgb_image, empty_image, should_embed=False)
    return Table(bundle, scene, rgb_image)


def _load_image(image: PathName | RgbImage) -> RgbImage:
    if not isinstance(image, np.ndarray):
        return read_image(Path(image))
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(f"the image array must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
    validate_image_size("the array", image.shape[1], image.shape[0])
    return np.ascontiguousarray(image)


def _parse_strategy(name: str) -> Strategy:
    try:
        return Strategy(name.strip().lower())
    except ValueError:
        raise NotFoundError(f"there is no strategy {name!r}; choose from {', '.join(Strategy)}") from None


def _remove_unk_tokens(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for word in words if word != UNK_TOKEN)

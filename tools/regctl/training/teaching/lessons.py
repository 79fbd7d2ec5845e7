"""Distinguish the owner's lessons from play, store them in a bundle, and apply or revert them.

A bundle stores each lesson's example. Training first reverts all lessons and finally applies those that remain, so
a dropped lesson has no residual effect.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from appliance.core.errors import InputError
from appliance.core.scene import SceneObject
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.teaching import LessonLabel, parse_implicit_lesson, parse_owner_lesson
from appliance.storage.bundle_format import LESSONS_FILE
from appliance.vision.image_io import read_image
from regctl.data.episodes import Episode, create_lesson_crop, encode_json_lines, parse_episodes, serialize_episode
from regctl.data.redetection import find_same_object
from regctl.training.bundle.asr_phrases import add_asr_phrases, remove_asr_phrases
from regctl.training.bundle.checks import get_checks
from regctl.training.bundle.weight_rows import get_word_rows, replace_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.teaching import colours, migrations, nouns
from regctl.training.teaching.crop_embeddings import Embeddings, embed_rotations, replace_embeddings

ORIGINAL_ROWS_PART = "untaught.jsonl"  # the classifiers as they were before colour lessons changed them
BACKGROUND_SCENE_COUNT = 120


@dataclass(frozen=True)
class Lesson:
    """One example of a noun or a colour word that the owner taught."""

    kind: Literal["noun", "colour"]
    example: Episode  # its text is the name alone
    embeddings: Embeddings | None = None

    @property
    def name(self) -> str:
        """The taught word or name."""
        return self.example.text

    @property
    def taught_object(self) -> SceneObject:
        """The target object of the example."""
        assert self.example.target is not None
        return self.example.scene.objects[self.example.target]


def extract_lesson(weights: Weights, episode: Episode) -> Lesson | None:
    """Return the lesson in `episode`, or None if it is a description, a visitor's round or an invalid name."""
    try:
        label = parse_lesson(weights, episode)
    except InputError:
        return None
    if label is None:
        return None
    # `original` keeps the digest of the original text.
    return Lesson(label.kind, replace(episode, text=label.name, roles=None, original=episode.original or episode))


def parse_lesson(weights: Weights, episode: Episode) -> LessonLabel | None:
    """Return the label that `episode` teaches, or None. Raise InputError for an owner's lesson with an invalid name."""
    if weights.pack is None or episode.target is None:
        return None
    obj = episode.scene.objects[episode.target]
    if episode.lesson:
        return parse_owner_lesson(weights.pack, weights.lexicon, episode.text, obj.is_pentomino)
    if episode.round_id is not None or not obj.traits.get("area"):
        return None
    return parse_implicit_lesson(weights.pack, weights.lexicon, episode.text, obj.is_pentomino)


def embed_lesson(lesson: Lesson, previous: Sequence[Lesson] = ()) -> Lesson:
    """Add embeddings from the lesson's image, or without an image or an encoder, from its version in `previous`."""
    example = lesson.example
    if lesson.kind != "noun":
        return lesson
    crop = (
        create_lesson_crop(read_image(example.image), example.scene, lesson.taught_object)
        if example.image
        else example.crop
    )
    earlier = find_same_lesson(previous, lesson) or lesson
    return replace(lesson, embeddings=(embed_rotations(crop) if crop else None) or earlier.embeddings)


def get_stored_lessons(weights: Weights) -> list[Lesson]:
    """Return the lessons that the bundle stores."""
    part = weights.extras.get(LESSONS_FILE, b"")
    return [
        Lesson(
            record.get("kind", "noun"),
            replace(
                example,
                round_id=record.get("round"),
                crop=migrations.decode_stored_crop(record),
                image_digest=record.get("image_digest", ""),
            ),
            Embeddings.model_validate(record["embeddings"]) if record.get("embeddings") else None,
        )
        for record, example in zip(map(json.loads, part.splitlines()), parse_episodes(part), strict=True)
    ]


def store_lessons(weights: Weights, lessons: Sequence[Lesson]) -> Weights:
    """Return `weights` with `lessons` as its lessons part. No classifier changes."""
    return replace(weights, extras={**weights.extras, LESSONS_FILE: _serialize_lessons(lessons)})


def exclude_lessons_from(lessons: Sequence[Lesson], rounds: Sequence[Episode]) -> list[Lesson]:
    """Return the `lessons` whose source is not among `rounds`."""
    return [lesson for lesson in lessons if not any(_is_source(episode, lesson) for episode in rounds)]


def find_same_lesson(candidates: Sequence[Lesson], lesson: Lesson) -> Lesson | None:
    """Return the candidate that has the source, the name and the object of `lesson`."""
    return next(
        (
            candidate
            for candidate in candidates
            if (candidate.kind, candidate.name) == (lesson.kind, lesson.name)
            if _is_source(lesson.example, candidate) and _has_same_target(lesson.example, candidate)
        ),
        None,
    )


def _has_same_target(episode: Episode, lesson: Lesson) -> bool:
    return find_same_object(episode.scene, lesson.example.scene, lesson.taught_object) == episode.target


def _is_source(episode: Episode, lesson: Lesson) -> bool:
    example, stored = lesson.example, episode.original or episode
    if example.round_id:
        return example.round_id == episode.round_id
    if episode.image and migrations.has_legacy_measurements(lesson.taught_object):
        return migrations.is_same_photo(episode, example)
    # A lesson from a file or in bundle format 1 has no round id. A correction changes its target or its name.
    has_same_name = stored.text.endswith(lesson.name)
    if episode.image:
        is_same_image = (
            example.image_digest == episode.image_digest
            if example.image_digest
            else migrations.has_same_positions(example.scene, episode.scene)
        )
        return is_same_image and (has_same_name or _has_same_target(episode, lesson))
    if stored.target != example.target and not has_same_name:
        return False
    points = stored.scene.centres
    return points.shape == example.scene.centres.shape and np.allclose(points, example.scene.centres, rtol=0, atol=0.11)


def deduplicate_lessons(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Return `lessons` without those that differ from a later one only in their embeddings."""
    return list({_serialize_lessons([replace(lesson, embeddings=None)]): lesson for lesson in lessons}.values())


def _serialize_lessons(lessons: Iterable[Lesson]) -> bytes:
    return encode_json_lines(
        serialize_episode(lesson.example)
        | {
            "kind": lesson.kind,
            "round": lesson.example.round_id,
            "embeddings": lesson.embeddings and lesson.embeddings.model_dump(),
        }
        | ({"image_digest": lesson.example.image_digest} if lesson.example.image_digest else {})
        for lesson in lessons
    )


def revert_lessons(weights: Weights) -> Weights:
    """Return `weights` with every lesson and its effects removed."""
    if weights.pack is None or LESSONS_FILE not in weights.extras:
        return weights
    taught_words = [word for word in weights.vocabulary.words if word.endswith(NOUN_SUFFIX)]
    rows = {word: row for word, row in get_word_rows(weights).items() if word not in taught_words}
    for record in map(json.loads, weights.extras.get(ORIGINAL_ROWS_PART, b"").splitlines()):
        rows[record["word"]] = np.array(record["weights"])
    extras = {name: part for name, part in weights.extras.items() if name not in (LESSONS_FILE, ORIGINAL_ROWS_PART)}
    reverted = replace(
        replace_embeddings(weights, []),
        pack=LanguagePack.from_stored(weights.pack.to_stored() | {"taught": []}),
        extras=extras,
    )
    return remove_asr_phrases(replace_word_rows(reverted, rows), taught_words)


def apply_noun_lessons(weights: Weights, lessons: Sequence[Lesson], rng: Generator) -> Weights:
    """Store all `lessons` in `weights`, and fit a classifier for each taught noun."""
    if weights.pack is None or not lessons:
        return weights
    weights = store_lessons(weights, lessons)
    examples = [lesson.example for lesson in lessons if lesson.kind == "noun"]
    if not examples:
        return weights
    assert weights.pack is not None
    measured_scenes = [check.scene for check in get_checks(weights) if check.scene.objects[0].traits]
    background = measured_scenes[:BACKGROUND_SCENE_COUNT]
    rows = nouns.fit_noun_rows(weights.vocabulary.object_features, examples, background, rng)
    weights = replace(weights, pack=LanguagePack.from_stored(weights.pack.to_stored() | {"taught": sorted(rows)}))
    embeddings = [(lesson.name + NOUN_SUFFIX, lesson.embeddings) for lesson in lessons if lesson.embeddings]
    weights = replace_word_rows(weights, get_word_rows(weights) | rows)
    return replace_embeddings(add_asr_phrases(weights, rows), embeddings)


def apply_colour_lessons(weights: Weights, lessons: Sequence[Lesson], rng: Generator) -> Weights:
    """Apply the colour lessons among `lessons`, and store the original rows for `revert_lessons`."""
    examples = [lesson.example for lesson in lessons if lesson.kind == "colour"]
    if not examples:
        return weights
    original_rows, rows = get_word_rows(weights), colours.fit_colour_rows(weights, examples, rng)
    part = encode_json_lines({"word": word, "weights": original_rows[word].tolist()} for word in rows)
    return replace_word_rows(
        replace(weights, extras={**weights.extras, ORIGINAL_ROWS_PART: part}), original_rows | rows
    )

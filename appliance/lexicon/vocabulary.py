"""The everyday words of a language, each with its text embedding."""

import io
import zipfile
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from appliance.core.arrays import Array
from appliance.core.errors import InputError
from appliance.core.files import read_json, write_atomically
from appliance.core.records import StoredRecord
from appliance.core.runtime import get_shipped_path

WORDS_FILE = "everyday.json"
VECTORS_FILE = "everyday.npz"
QUANTISATION_STEPS = 62  # more steps change no result, and compress less well


class PartOfSpeech(StrEnum):
    """The role of an everyday word. USE is a verb for what an object is used for."""

    NOUN = "noun"
    MODIFIER = "modifier"
    USE = "use"


@dataclass(frozen=True, slots=True)
class Word:
    """A word or short compound in one part of speech. "Brush" has two entries: a noun and a use."""

    text: str
    kind: PartOfSpeech
    zipf: float  # how common it is as this kind: the base 10 logarithm of its uses in a billion words
    forms: tuple[str, ...] = ()  # its inflections and other spellings; a noun's plural comes first
    synonyms: tuple[str, ...] = ()
    hypernyms: Annotated[tuple[str, ...], Field(alias="broader")] = ()
    fallback_hypernym: Annotated[str | None, Field(alias="general")] = None  # used at lower confidence
    sayable: bool = False  # a plain name, which the device may say
    plural_only: bool = False  # as "scissors"
    piece: bool = False  # it means a plain game piece, which has no everyday name


class _WordList(StoredRecord):
    format: Literal[1]
    encoder: str
    words: tuple[Word, ...]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The everyday words of one language, and their text embeddings."""

    encoder: str  # the image encoder that shares the embedding space of `vectors`
    words: tuple[Word, ...]
    vectors: Array  # [word, dimension], each of length 1

    @cached_property
    def rows(self) -> dict[str, tuple[int, ...]]:
        """The indices into `words` for each surface form."""
        rows: dict[str, tuple[int, ...]] = {}
        for row, word in enumerate(self.words):
            for form in dict.fromkeys((word.text, *word.forms)):
                rows[form] = (*rows.get(form, ()), row)
        return rows

    def find_words(self, form: str) -> list[Word]:
        """Return the entries that have the surface form `form`."""
        return [self.words[row] for row in self.rows.get(form, ())]


def get_vocabulary_directory(language: str) -> Path:
    """Return the directory of the shipped vocabulary of `language`."""
    return get_shipped_path("languages") / language


def read_vocabulary(directory: Path) -> Vocabulary:
    """Read and dequantise the vocabulary in `directory`, or raise InputError."""
    word_list = read_json(directory / WORDS_FILE, _WordList)
    try:
        with np.load(directory / VECTORS_FILE) as stored:
            vectors = stored["codes"] * stored["step"]
            vectors += stored["centre"]
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError(f"{directory / VECTORS_FILE}: damaged; install regctl again") from None
    if len(vectors) != len(word_list.words):
        raise InputError(f"{directory / VECTORS_FILE}: made for other words than those in {WORDS_FILE}")
    return Vocabulary(word_list.encoder, word_list.words, vectors)


def write_vocabulary(directory: Path, vocabulary: Vocabulary) -> None:
    """Write `vocabulary` to `directory`, with its vectors quantised to int8."""
    word_list = _WordList(format=1, encoder=vocabulary.encoder, words=vocabulary.words)
    lines = word_list.model_dump_json(exclude_defaults=True).replace(
        '{"text"', '\n{"text"'
    )  # so that a diff is readable
    write_atomically(directory / WORDS_FILE, f"{lines}\n".encode())
    # A few dimensions are far larger than the rest, so each gets its own range.
    low, high = vocabulary.vectors.min(axis=0), vocabulary.vectors.max(axis=0)
    centre, step = (high + low) / 2, (high - low) / QUANTISATION_STEPS
    file = io.BytesIO()
    np.savez_compressed(
        file, codes=np.round((vocabulary.vectors - centre) / step).astype(np.int8), centre=centre, step=step
    )
    write_atomically(directory / VECTORS_FILE, file.getvalue())

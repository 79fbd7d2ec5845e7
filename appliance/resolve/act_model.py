"""A linear dialogue act classifier over a turn's words, bigrams and word categories.

The categories generalise to unseen wording: "<hue>" stands for any colour, and "<?>" for any word that is
neither grounded nor in the conversational vocabulary.
"""

import io
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from appliance.core.arrays import Array
from appliance.core.errors import InputError
from appliance.core.files import write_atomically
from appliance.language.resources import get_language_path
from appliance.resolve.resolver import Resolver

MODEL_FILE = "turns.npz"
FORMAT = 1
WEIGHT_QUANTUM = 0.1  # of a stored weight
OOV_CATEGORY, OBJECT_CATEGORY, LEARNED_CATEGORY = "<?>", "<thing>", "<word>"
SPATIAL_KINDS = ("place", "rank", "nth", "extreme", "rel")  # kinds of the pack's items
STEM_LETTERS = 4  # letters
MAX_CATEGORY_COUNT = 3
LENGTH_BUCKET_LIMITS = (1, 2, 3, 5, 8, 12)  # in words


@dataclass(frozen=True, eq=False)
class ActModel:
    """The weights of the dialogue act classifier, with its vocabulary and example turns."""

    acts: list[str]
    features: list[str]
    weights: Array  # [feature, act]
    conversational_words: frozenset[str]  # the conversational vocabulary, which excludes descriptive words
    phrases: list[str]  # example turns, for the recogniser to expect

    @cached_property
    def _feature_rows(self) -> dict[str, int]:
        return {feature: row for row, feature in enumerate(self.features)}

    def compute_logits(self, features: Collection[str]) -> Array:
        """Return the logits [act] of `features`. Unknown features are ignored."""
        rows = [self._feature_rows[feature] for feature in features if feature in self._feature_rows]
        return np.asarray(self.weights[rows].sum(axis=0) * compute_feature_value(features))


def compute_feature_value(features: Collection[str]) -> float:
    """Return the value that gives `features` unit L2 norm, so that a turn's length does not raise confidence."""
    return float(len(features) ** -0.5)


def categorise_words(resolver: Resolver, conversational_words: Collection[str], words: Sequence[str]) -> list[str]:
    """Return the category of each of `words`. A grammar word or conversational word is its own category."""
    pack, lexicon = resolver.bundle.generation_pack, resolver.bundle.lexicon

    def categorise_word(word: str) -> str:
        for item in pack.to_items([word]):
            if item.kind == "word" and lexicon.has_word(item.value):
                return f"<{pack.word_classes[item.value]}>" if item.value in pack.word_classes else LEARNED_CATEGORY
            if item.kind in SPATIAL_KINDS:
                return f"<{item.kind}>"
        if word in conversational_words or word in pack.words:
            return word
        if lexicon.has_word(word):
            return LEARNED_CATEGORY
        return OBJECT_CATEGORY if resolver.is_known_word(word) else OOV_CATEGORY

    return [categorise_word(word) for word in words]


def extract_turn_features(words: Sequence[str], categories: Sequence[str], is_description: bool) -> list[str]:
    """Return the distinct feature names of `words`, their `categories`, and whether they describe an object."""
    padded_words, padded_categories = ["^", *words, "$"], ["^", *categories, "$"]
    oov_count, object_count = (
        min(categories.count(category), MAX_CATEGORY_COUNT) for category in (OOV_CATEGORY, OBJECT_CATEGORY)
    )
    length_bucket = int(np.searchsorted(LENGTH_BUCKET_LIMITS, len(words)))
    features = [
        *words,
        *categories,
        *(f"{word[:STEM_LETTERS]}-" for word in words),
        *map(" ".join, pairwise(padded_words)),
        *map(" ".join, pairwise(padded_categories)),
        *map(" ".join, zip(padded_categories, padded_categories[1:], padded_categories[2:], strict=False)),
        *(f"{first} _ {third}" for first, third in zip(padded_categories, padded_categories[2:], strict=False)),
        f"#describes {is_description}",
        f"#describes {is_description} foreign {oov_count}",
        f"#foreign {oov_count} things {object_count}",
        f"#length {length_bucket}",
        f"#length {length_bucket} foreign {oov_count}",
    ]
    return list(dict.fromkeys(features))


@cache
def load_act_model(language: str) -> ActModel:
    """Return the model of `language`. Raise InputError if its file is missing, damaged or of another format."""
    path = get_language_path(language, MODEL_FILE)
    try:
        with np.load(path) as archive:
            if archive["format"] != FORMAT:
                raise InputError(f"{path}: made by another release; install regctl again")
            acts, features, conversational_words, phrases = (
                archive[name].tobytes().decode().split("\n") for name in ("acts", "features", "familiar", "phrases")
            )
            return ActModel(
                acts,
                features,
                archive["weights"] * np.float32(WEIGHT_QUANTUM),
                frozenset(conversational_words),
                phrases,
            )
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError(f"{path}: missing or damaged; install regctl again") from None


def write_act_model(path: Path, model: ActModel) -> None:
    """Write `model` to `path` atomically, with its weights quantised to int16."""

    def encode_lines(texts: Sequence[str]) -> Array:
        return np.frombuffer("\n".join(texts).encode(), np.uint8)

    file = io.BytesIO()
    np.savez_compressed(
        file,
        format=FORMAT,
        acts=encode_lines(model.acts),
        features=encode_lines(model.features),
        weights=np.round(model.weights / WEIGHT_QUANTUM).astype(np.int16),
        familiar=encode_lines(sorted(model.conversational_words)),
        phrases=encode_lines(model.phrases),
    )
    write_atomically(path, file.getvalue())

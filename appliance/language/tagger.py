"""Parse a description in a language that has no pack, by tagging each word's role."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import softmax
from appliance.language.parse import Parse, Phrase, SpatialRelation

ROLES = ("target", "relation", "landmark")
TARGET, RELATION, LANDMARK = range(3)
BEAM_WIDTH = 8


def extract_word_features(words: Sequence[str], index: int) -> list[str]:
    """Return the feature names of the word at `index` and its context in `words`."""
    window = [words[position] if 0 <= position < len(words) else "$" for position in range(index - 3, index + 3)]
    word = words[index]
    features = [f"{offset}={other}" for offset, other in enumerate(window, -3)]
    return [*features, f"end={word[-2:]}", f"start={word[:4]}", f"<{window[2]} {word}", f">{word} {window[4]}"]


def extract_history_features(word: str, tags: Sequence[int]) -> list[str]:
    """Return the feature names of `word` given the preceding `tags`."""
    last_tag = tags[-1] if tags else TARGET
    last_non_target_tag = next((tag for tag in reversed(tags[-8:]) if tag != TARGET), TARGET)
    state = f"{last_tag}{last_non_target_tag}"
    return [f"state={state}", f"run={list(tags[-3:])}", f"{state}:{word}", f"{state}:-{word[-2:]}"]


class Tagger(BaseModel):
    """A maximum-entropy Markov model. With no weights, every word is about the target."""

    weights: dict[str, tuple[float, float, float]] = {}

    def decode_taggings(self, words: Sequence[str]) -> list[tuple[float, tuple[int, ...]]]:
        """Return the beam for `words` as (probability relative to the best, tags), best first."""
        if not self.weights:
            return [(1.0, (TARGET,) * len(words))]
        beam: list[tuple[float, tuple[int, ...]]] = [(1.0, ())]
        for index, word in enumerate(words):
            word_scores = self._score_features(extract_word_features(words, index))
            probabilities = softmax(
                np.array([self._score_features(extract_history_features(word, tags)) for _, tags in beam]) + word_scores
            )
            candidates = [
                (prior * probability, (*tags, tag))
                for (prior, tags), row in zip(beam, probabilities.tolist(), strict=True)
                for tag, probability in enumerate(row)
            ]
            candidates.sort(reverse=True)
            best = candidates[0][0]
            beam = [(prior / best, tags) for prior, tags in candidates[:BEAM_WIDTH] if prior > 0.01 * best]
        return beam

    def _score_features(self, features: list[str]) -> list[float]:
        rows = [self.weights[feature] for feature in features if feature in self.weights]
        return [sum(column) for column in zip((0.0, 0.0, 0.0), *rows, strict=True)]

    def parse_words(self, words: Sequence[str]) -> list[Parse]:
        """Return a parse of `words` for each tagging in the beam."""
        return [Parse(build_tagged_phrase(words, tags), prior) for prior, tags in self.decode_taggings(words)]


def build_tagged_phrase(words: Sequence[str], tags: Sequence[int]) -> Phrase:
    """Return the phrase in which each run of landmark `tags` is related by the relation words before it."""
    phrase = Phrase()
    relation: list[str] = []
    gap = 0
    for tag, run in groupby(zip(tags, words, strict=True), key=lambda pair: pair[0]):
        run_words = [word for _, word in run]
        if tag == TARGET:
            phrase.words += _add_bigrams(run_words)
            gap = len(run_words)
        elif tag == RELATION:
            relation, gap = run_words, 0
        else:
            phrase.links.append(SpatialRelation(_get_relation_units(relation, gap), [Phrase(_add_bigrams(run_words))]))
            relation = []
    phrase.words = list(dict.fromkeys(phrase.words))
    return phrase


def _add_bigrams(words: list[str]) -> list[str]:
    return list(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))


def _get_relation_units(words: list[str], gap: int) -> tuple[str, ...]:
    # Words between a relation and its landmark, as in "above it lies a T", tend to reverse it.
    marked = [f"{word}:apart" for word in words] if gap else _add_bigrams(words)
    return ("any:", *dict.fromkeys(marked))

"""Zero-shot classifiers for everyday words over an object's embedding, and the prediction of its name.

A word's score is the cosine between its text embedding and the object's. Some images have a higher cosine with
every text, so the object's mean score for that part of speech is subtracted.

Nouns also compete. A softmax over their scores, with word frequency as the prior, gives the probability that each
is the object's name. A noun's `coverage` is the summed probability of itself, its synonyms and its hyponyms, so
"tool" is true of an object whose most probable name is "pliers".
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from appliance.core.arrays import Array, sigmoid, softmax
from appliance.lexicon.vocabulary import PartOfSpeech, Vocabulary, Word

MAX_CACHED_NAMES = 128
LOGIT_SCALE = 112.67  # the encoder's own, from a cosine to a logit
# The constants below were tuned on half of the sources of the everyday photos.
FREQUENCY_WEIGHT = 2.0  # logits for each step of Zipf frequency
COMPOUND_COST = 1.0  # logits; a short name is safer
# A truth value is sigmoid(slope * score + offset). A noun adds COVERAGE_WEIGHT * log(coverage) to the logit.
SLOPES = {PartOfSpeech.NOUN: 0.5, PartOfSpeech.MODIFIER: 0.9, PartOfSpeech.USE: 1.2}
OFFSETS = {PartOfSpeech.NOUN: -1.5, PartOfSpeech.MODIFIER: -3.5, PartOfSpeech.USE: -3.8}
COVERAGE_WEIGHT = 0.45
MIN_COVERAGE = 1e-9
PRESENCE_THRESHOLD = 0.1  # a noun whose truth value exceeds this for no object names an absent object
MIN_NAME_COVERAGE = 0.25  # for a specific name
MIN_HYPERNYM_COVERAGE = 0.5
MAX_PIECE_PROBABILITY = 0.1  # of being a plain game piece, above which an object gets no name
PIECE_ZIPF = 5.0  # the prior for game pieces equals that of the most frequent nouns


@dataclass(frozen=True)
class PredictedName:
    """A noun for an object, and the confidence in it."""

    word: Word
    confidence: float  # the noun's coverage


class ZeroShotClassifier:
    """Scores every word of `vocabulary` on image embeddings."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        words = vocabulary.words
        self._kind_masks = {kind: np.array([word.kind == kind for word in words]) for kind in PartOfSpeech}
        self._slopes = np.array([SLOPES[word.kind] for word in words])
        self._offsets = np.array([OFFSETS[word.kind] for word in words])
        self._log_prior = np.array([_compute_log_prior(word) for word in words])
        self._sayable_rows = np.flatnonzero([word.sayable for word in words])
        self._piece_rows = np.flatnonzero([word.piece for word in words])
        self._noun_rows = {word.text: row for row, word in enumerate(words) if word.kind == PartOfSpeech.NOUN}
        hypernym_pairs = [
            (row, self._noun_rows[other])
            for text, row in self._noun_rows.items()
            for other in {text, *words[row].synonyms, *words[row].hypernyms}
        ]
        self._hyponym_rows, self._hypernym_rows = np.array(sorted(hypernym_pairs)).T
        # Every table change grounds all objects again, and a name takes 2 ms.
        self._predict_cached_name = lru_cache(MAX_CACHED_NAMES)(self._predict_name)

    def compute_truths(self, embeddings: Array) -> Array:
        """Return the truth values [object, word], 0 to 1, for `embeddings` [object, dimension]."""
        matrix = np.empty((len(embeddings), len(self._log_prior)), np.float32)
        for object_index, embedding in enumerate(embeddings):
            scores = self._compute_scores(embedding)
            coverage = self._compute_coverage(softmax(scores + self._log_prior))
            log_coverage = np.where(self._kind_masks[PartOfSpeech.NOUN], np.log(coverage + MIN_COVERAGE), 0)
            matrix[object_index] = sigmoid(self._slopes * scores + self._offsets + COVERAGE_WEIGHT * log_coverage)
        return matrix

    def get_truth(self, truths: Array, form: str) -> Array:
        """Return the truth value of `form` for each object of `truths` [object, word], maximised over its senses."""
        return np.asarray(truths[:, self.vocabulary.rows[form]].max(axis=1))

    def predict_name(self, embedding: Array) -> PredictedName | None:
        """Return the best sayable noun for `embedding`, or its hypernym, or None if neither has enough coverage."""
        return self._predict_cached_name(embedding.astype(np.float32).tobytes())

    def _predict_name(self, embedding_bytes: bytes) -> PredictedName | None:
        logits = self._compute_scores(np.frombuffer(embedding_bytes, np.float32)) + self._log_prior
        probabilities = softmax(logits)
        if probabilities[self._piece_rows].sum() > MAX_PIECE_PROBABILITY:
            return None
        coverage = self._compute_coverage(probabilities)
        scores = logits + np.log(coverage + MIN_COVERAGE)
        best_row = self._prefer_first_noun(self._sayable_rows[scores[self._sayable_rows].argmax()], coverage)
        word = self.vocabulary.words[best_row]
        if coverage[best_row] >= MIN_NAME_COVERAGE:
            return PredictedName(word, float(coverage[best_row]))
        hypernym_row = self._noun_rows[word.fallback_hypernym] if word.fallback_hypernym else None
        if hypernym_row is not None and coverage[hypernym_row] >= MIN_HYPERNYM_COVERAGE:
            return PredictedName(self.vocabulary.words[hypernym_row], float(coverage[hypernym_row]))
        return None

    def _prefer_first_noun(self, row: int, coverage: Array) -> int:
        """Return the row of a compound's first noun if that suffices as a name: a mouse matches "mouse button" too."""
        first_row = self._noun_rows.get(self.vocabulary.words[row].text.split()[0], row)
        return (
            first_row if self.vocabulary.words[first_row].sayable and coverage[first_row] >= MIN_NAME_COVERAGE else row
        )

    def _compute_scores(self, embedding: Array) -> Array:
        scores: Array = LOGIT_SCALE * (self.vocabulary.vectors @ embedding.astype(np.float32))
        for mask in self._kind_masks.values():
            scores[mask] -= scores[mask].mean()
        return scores

    def _compute_coverage(self, probabilities: Array) -> Array:
        return np.bincount(self._hypernym_rows, probabilities[self._hyponym_rows], minlength=len(probabilities))


def _compute_log_prior(word: Word) -> float:
    if word.kind != PartOfSpeech.NOUN:
        return -np.inf
    if word.piece:
        return FREQUENCY_WEIGHT * PIECE_ZIPF
    return FREQUENCY_WEIGHT * word.zipf - (COMPOUND_COST if " " in word.text else 0)

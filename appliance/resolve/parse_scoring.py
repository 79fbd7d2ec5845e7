"""Combine the parses of a description into a calibrated belief."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from appliance.core.arrays import Array
from appliance.language.parse import Parse, Phrase
from appliance.language.senses import UtteranceForm
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.classifiers import Grounding, Lexicon
from appliance.resolve.belief import Belief
from appliance.resolve.scoring import compute_phrase_likelihood
from appliance.resolve.taggings import TaggingScorer

BASE_UNCERTAINTY = 0.01  # the probability mass that is spread uniformly even for a perfect match
UNKNOWN_WORD_PENALTY = 4  # the multiple of BASE_UNCERTAINTY that each unknown word adds
UNRELIABLE_PARSE_UNCERTAINTY = 0.21  # after a typo or mostly unknown words; forces a question even with two objects


class ParseScorer:
    """Scores parses on `grounding`. They come from a grammar if `has_pack`, and otherwise from a tagger.

    `literal` selects the fixed scoring of the bundles' self-test.
    """

    def __init__(self, grounding: Grounding, has_pack: bool, literal: bool) -> None:
        self._grounding, self._has_pack, self._literal = grounding, has_pack, literal
        self._tagging_scorer = TaggingScorer(grounding)
        self._cache_key: tuple[list[tuple[Phrase, float]], UtteranceForm] | None = None
        self._cached_belief: Belief

    def compute_belief(self, parses: list[Parse], form: UtteranceForm) -> Belief:
        """Return the belief given `parses`, the most probable first, of an utterance of `form`."""
        cache_key = [(parse.phrase, parse.prior) for parse in parses], form
        if cache_key != self._cache_key:  # half of all words, such as "the" and "piece", leave the phrases unchanged
            self._cache_key, self._cached_belief = cache_key, self._score_parses(parses, form)
        first, cached = parses[0], self._cached_belief
        # "A purple piece that reminds me of a hammer" is a description before its unknown words begin.
        is_description = cached.is_description or (
            bool(first.opening) and _is_mostly_known(*count_known_words(self._grounding.lexicon, first.opening))
        )
        return Belief(cached.posterior, cached.phrase, is_description, cached.max_likelihood, first.is_unfinished)

    def _score_parses(self, parses: list[Parse], form: UtteranceForm) -> Belief:
        scores, best_index, max_likelihood = self._combine_parses(parses)
        if (exponent := self._grounding.lexicon.vocabulary.sharpness) != 1:
            scores = scores**exponent
        phrase = parses[best_index].phrase
        known_count, unknown_count = self._count_phrase_words(phrase, form)
        is_unreliable = form is not UtteranceForm.DESCRIPTION or unknown_count > known_count
        uncertainty = self._compute_uncertainty(max_likelihood, unknown_count, is_unreliable)
        posterior = scores * ((1 - uncertainty) / np.add.reduce(scores)) + uncertainty / len(scores)
        has_head_noun = bool(phrase.name) and form is UtteranceForm.DESCRIPTION  # "the Scooby-Doo card"
        return Belief(posterior, phrase, has_head_noun or _is_mostly_known(known_count, unknown_count), max_likelihood)

    def _combine_parses(self, parses: list[Parse]) -> tuple[Array, int, float]:
        """Return each object's score over all `parses`, the best parse's index, and that parse's maximum likelihood."""
        if not self._has_pack and not self._literal:
            return *self._tagging_scorer.score_parses(parses), 1.0
        phrases = [replace(parse.phrase, clear=[]) if self._literal else parse.phrase for parse in parses]
        likelihoods = [compute_phrase_likelihood(self._grounding, phrase) for phrase in phrases]
        maxima = [float(row[row.argmax()]) if self._has_pack else 1.0 for row in likelihoods]
        if len(parses) == 1:
            return likelihoods[0], 0, maxima[0]
        weights = [parse.prior * maximum for parse, maximum in zip(parses, maxima, strict=True)]
        best_index = weights.index(max(weights))
        scores = np.array(weights) / weights[best_index] @ np.array([row / row.sum() for row in likelihoods])
        return scores, best_index, maxima[best_index]

    def _count_phrase_words(self, phrase: Phrase, form: UtteranceForm) -> tuple[int, int]:
        """Return the counts of known and of unknown words. Everyday words count as unknown in off-topic speech."""
        known_count, unknown_count = count_known_words(self._grounding.lexicon, phrase.get_lexicon_words())
        if form is UtteranceForm.OFF_TOPIC:
            unknown_count += len(phrase.get_zero_shot_words())
        elif self._grounding.zero_shot:
            known_count += len(phrase.get_zero_shot_words())
        if self._grounding.scene.support_pairs and form is not UtteranceForm.OFF_TOPIC:
            known_count += len(phrase.find_support_relations())  # "the one with something on it"
        return known_count, unknown_count

    def _compute_uncertainty(self, max_likelihood: float, unknown_count: int, is_unreliable: bool) -> float:
        """Return the probability that the whole parse is wrong, which a poor match and unknown words both raise."""
        prior = BASE_UNCERTAINTY * (1 + UNKNOWN_WORD_PENALTY * unknown_count) if self._has_pack else BASE_UNCERTAINTY
        uncertainty = prior / (prior + max_likelihood)
        if is_unreliable and self._has_pack and not self._literal:
            return max(uncertainty, UNRELIABLE_PARSE_UNCERTAINTY)
        return uncertainty


def count_known_words(lexicon: Lexicon, words: Sequence[str]) -> tuple[int, int]:
    """Return the number of `words` that have a classifier in `lexicon`, and the number that do not."""
    surface_words = [word for word in words if " " not in word or word.endswith(NOUN_SUFFIX)]
    known_count = sum(bool(lexicon.get_columns(word)) for word in surface_words)
    return known_count, len(surface_words) - known_count


def _is_mostly_known(known_count: int, unknown_count: int) -> bool:
    return known_count >= max(1, unknown_count)

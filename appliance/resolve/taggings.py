"""Rescore a tagger's parses with the scene.

Each word contributes its likelihood ratio: its likelihood for an object over its mean likelihood. Its weight is
then independent of the phrase that a parse assigns it to, which makes parses comparable.
"""

from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import Array
from appliance.language.parse import Parse, Phrase
from appliance.lexicon.classifiers import Grounding

IRRELEVANT_WORD_PROBABILITY = 0.05  # that a word does not describe the object
IRRELEVANT_RELATION_PROBABILITY = 0.05
TAGGER_PRIOR_EXPONENT = 0.5  # tempers the tagger, which is overconfident on a new speaker


class TaggingScorer:
    """Scores parses on `grounding`, caching each word's log likelihood ratio."""

    def __init__(self, grounding: Grounding) -> None:
        self._grounding = grounding
        self._log_ratios: dict[str, Array] = {}

    def score_parses(self, parses: Sequence[Parse]) -> tuple[Array, int]:
        """Return each object's score, summed over `parses`, and the index of the most probable parse."""
        log_scores = np.array(
            [
                TAGGER_PRIOR_EXPONENT * np.log(parse.prior) + self._compute_phrase_log_ratio(parse.phrase)
                for parse in parses
            ]
        )
        scores = np.exp(log_scores - log_scores.max())
        return scores.sum(axis=0), int(scores.sum(axis=1).argmax())

    def _compute_phrase_log_ratio(self, phrase: Phrase) -> Array:
        total = self._compute_word_log_ratio(phrase.words)
        for relation in phrase.links:
            truths = self._grounding.compute_relation_truth(relation.relation)
            mean_truth = truths.sum() / len(truths) + 1e-30
            total = total + np.log(
                IRRELEVANT_RELATION_PROBABILITY
                + truths @ np.exp(self._compute_word_log_ratio(relation.landmarks[0].words)) / mean_truth
            )
        return total

    def _compute_word_log_ratio(self, words: Sequence[str]) -> Array:
        total = np.zeros(len(self._grounding.scene))
        for word in words:
            if word not in self._log_ratios:
                if not self._grounding.lexicon.get_columns(word):
                    continue
                likelihood = self._grounding.compute_likelihood([word])
                self._log_ratios[word] = np.log(
                    IRRELEVANT_WORD_PROBABILITY + (1 - IRRELEVANT_WORD_PROBABILITY) * likelihood / likelihood.mean()
                )
            total += self._log_ratios[word]
        return total

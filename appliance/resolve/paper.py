"""The composition of Kennington et al.: normalise each word, combine them, and join two phrases by a relation."""

from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import Array
from appliance.language.tagger import LANDMARK, RELATION, TARGET
from appliance.lexicon.classifiers import Grounding

ANY_RELATION = "any:"  # the fallback classifier for relations that are rare in training
MAX_RELATION_WORDS = 8  # words


def select_words_by_role(words: Sequence[str], tags: Sequence[int], role: int) -> list[str]:
    """Return the `words` whose entry in `tags` equals `role`."""
    return [word for word, tag in zip(words, tags, strict=True) if tag == role]


def get_relation_name(words: Sequence[str], tags: Sequence[int]) -> str:
    """Return the `words` that `tags` mark as the relation, joined by spaces."""
    return " ".join(select_words_by_role(words, tags, RELATION))


def compute_paper_posterior(grounding: Grounding, words: Sequence[str], tags: Sequence[int]) -> Array:
    """Return the posterior over the objects of `grounding`, given `words` with their role `tags`."""
    posterior = _compute_phrase_posterior(grounding, select_words_by_role(words, tags, TARGET))
    landmark = select_words_by_role(words, tags, LANDMARK)
    if landmark and grounding.lexicon.relations:
        relation = grounding.compute_relation_truth(
            [_find_known_relation(grounding, select_words_by_role(words, tags, RELATION))]
        )
        posterior = posterior * (relation @ _compute_phrase_posterior(grounding, landmark)) + 1e-200
    return np.asarray(posterior / posterior.sum())


def _find_known_relation(grounding: Grounding, words: list[str]) -> str:
    """Return the longest n-gram of `words` that has a relation classifier, or ANY_RELATION."""
    for size in range(min(len(words), MAX_RELATION_WORDS), 0, -1):
        for start in range(len(words) - size + 1):
            name = " ".join(words[start : start + size])
            if name in grounding.lexicon.relations:
                return name
    return ANY_RELATION


def _compute_phrase_posterior(grounding: Grounding, words: list[str]) -> Array:
    """Return the posterior given one phrase. A repeated word counts once."""
    truths = [truth + 1e-9 for truth in map(grounding.get_truth, dict.fromkeys(words)) if truth is not None]
    if not truths:
        return np.ones(len(grounding.scene)) / len(grounding.scene)
    distributions = np.array([truth / truth.sum() for truth in truths])
    if grounding.lexicon.vocabulary.combine == "average":
        return np.asarray(distributions.mean(axis=0))
    log_product = np.log(distributions).sum(axis=0)
    product = np.exp(log_product - log_product.max())
    return np.asarray(product / product.sum())

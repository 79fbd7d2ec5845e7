"""Keep people's sentences out of bundles.

A sentence can be recovered from the ASR phrases, from the checks, from the tagger's chained bigrams, and from the
order of the vocabulary.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from appliance.language.tagger import Tagger
from regctl.data.episodes import Episode
from regctl.training.bundle.weight_rows import get_word_rows, replace_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon import roles

HOLDS_SENTENCES = "holds_sentences"  # in a provenance; bundles of format 1 lack it
MIN_BIGRAM_EPISODES = 3  # a rarer bigram is not stored
BIGRAM_PREFIXES = ("<", ">")
BOUNDARY_TOKEN = "$"  # in a tagger feature, the position before the first word or after the last
_NUMBER_PATTERN = re.compile(r"\d{3}")  # such as a part of a telephone number


def find_common_bigrams(episodes: Sequence[Episode]) -> set[str]:
    """Return the bigrams that occur in at least MIN_BIGRAM_EPISODES of `episodes`."""
    counts = Counter(bigram for episode in episodes for bigram in set(pairwise(roles.get_words_without_stops(episode))))
    return {" ".join(bigram) for bigram, count in counts.items() if count >= MIN_BIGRAM_EPISODES}


def get_tagger_bigrams(tagger: Tagger) -> set[str]:
    """Return the bigrams among the features of `tagger`."""
    return {feature[1:] for feature in tagger.weights if feature.startswith(BIGRAM_PREFIXES)}


def remove_word_order(weights: Weights, bigrams: Collection[str]) -> Weights:
    """Sort the vocabulary, and remove numbers and the tagger's bigrams other than `bigrams`."""
    rows = get_word_rows(weights)
    # Whole words go first, because the bundle's self-test takes the first two.
    words = sorted(
        (word for word in rows if not _NUMBER_PATTERN.search(word)), key=lambda word: (not word.isalpha(), word)
    )
    weights = replace_word_rows(weights, {word: rows[word] for word in words})
    names = weights.vocabulary.relations
    relations = sorted(name for name in names if not _NUMBER_PATTERN.search(name))
    return replace(
        weights,
        vocabulary=weights.vocabulary.model_copy(update={"relations": relations}),
        relations=weights.relations[[names.index(name) for name in relations]],
        tagger=Tagger(
            weights={
                feature: row for feature, row in weights.tagger.weights.items() if _is_feature_allowed(feature, bigrams)
            }
        ),
    )


def _is_feature_allowed(feature: str, bigrams: Collection[str]) -> bool:
    if _NUMBER_PATTERN.search(feature):
        return False
    return not feature.startswith(BIGRAM_PREFIXES) or BOUNDARY_TOKEN in feature or feature[1:] in bigrams

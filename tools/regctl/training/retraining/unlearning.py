"""Unlearn rounds from a base that cannot be trained again from the start, because some of its inputs are missing.

A round cannot be subtracted from the weights, so each word that it trained is reset to the shipped classifier.
"""

from collections.abc import Collection

from appliance.language.words import NOUN_SUFFIX
from regctl.data.episodes import Episode
from regctl.training.bundle.asr_phrases import remove_asr_phrases
from regctl.training.bundle.history import History, compute_round_key, compute_word_hash
from regctl.training.bundle.weight_rows import extend_object_features, get_word_rows, replace_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.retraining.migrations import infer_trained_words


def find_trained_words(
    base: Weights, shipped: Weights, history: History, round_ids: Collection[str], dropped: Collection[Episode]
) -> set[str]:
    """Return the words of `base` that the rounds `round_ids` trained."""
    words: set[str] = set()
    dropped_by_id = {episode.round_id: episode for episode in dropped}
    for round_id in round_ids:
        hashes = history.rounds[compute_round_key(round_id)].word_hashes
        if hashes is not None:
            words |= {word for word in base.vocabulary.words if compute_word_hash(round_id, word) in hashes}
        elif round_id in dropped_by_id:
            words |= infer_trained_words(base, shipped, dropped_by_id[round_id])
    return {word for word in words if not word.endswith(NOUN_SUFFIX)}


def reset_words(base: Weights, shipped: Weights, words: Collection[str]) -> Weights:
    """Return `base` with the classifiers of `shipped` for `words`. A word that `shipped` lacks is removed."""
    features = list(dict.fromkeys([*base.vocabulary.object_features, *shipped.vocabulary.object_features]))
    base, original = extend_object_features(base, features), get_word_rows(extend_object_features(shipped, features))
    removed = set(words) - original.keys()
    rows = {
        word: original[word] if word in words else row
        for word, row in get_word_rows(base).items()
        if word not in removed
    }
    return remove_asr_phrases(replace_word_rows(base, rows), removed)

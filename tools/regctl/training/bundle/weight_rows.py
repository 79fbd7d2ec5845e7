"""Access the rows of the word weight matrix by word, to add, replace and remove classifiers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from appliance.core.arrays import Array
from regctl.training.bundle.weights import Weights


def get_word_rows(weights: Weights) -> dict[str, Array]:
    """Return the weight vector [feature] of each word."""
    return dict(zip(weights.vocabulary.words, weights.words, strict=True))


def replace_word_rows(weights: Weights, rows: Mapping[str, Array]) -> Weights:
    """Return `weights` with exactly the word classifiers in `rows`."""
    vocabulary = weights.vocabulary.model_copy(update={"words": list(rows)})
    return replace(weights, vocabulary=vocabulary, words=np.array(list(rows.values()), np.float32))


def extend_object_features(weights: Weights, features: list[str]) -> Weights:
    """Return the same classifiers over `features`, a superset of their own."""
    matrix = np.zeros((len(weights.words), len(features)), np.float32)
    matrix[:, [features.index(name) for name in weights.vocabulary.object_features]] = weights.words
    vocabulary = weights.vocabulary.model_copy(update={"object_features": features})
    return replace(weights, vocabulary=vocabulary, words=matrix)

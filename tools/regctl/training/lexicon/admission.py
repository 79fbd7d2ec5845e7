"""Decide which unknown words from play get a classifier.

An ASR error or a filler occurs with arbitrary targets. The targets of a meaningful word are more similar to each
other, in some feature space, than random objects from the same scenes.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from appliance.core.arrays import Array
from appliance.core.scene import PENTOMINO_LETTERS, Scene
from appliance.language.parse import Phrase
from appliance.lexicon.colour import convert_rgb_to_lab
from appliance.lexicon.features import TRAIT_DISTRIBUTIONS, normalise_positions
from regctl.data.episodes import Episode

MIN_USES = 3
MAX_USES = 40  # more uses add time and little statistical power
PERMUTATION_COUNT = 400


class SimilarityTest(NamedTuple):
    """A feature space in which the similarity of a word's targets is tested."""

    compute_features: Callable[[Scene], Array]  # [object, coordinate]
    bandwidth: float  # of the Gaussian similarity kernel
    significance_level: float  # the largest p-value that is accepted
    families: tuple[str, ...]  # the feature families of the words that it applies to


def _compute_colour_features(scene: Scene) -> Array:
    return convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))


def _compute_shape_features(scene: Scene) -> Array:
    letters = np.array([[(obj.shape or {}).get(letter, 0) for letter in PENTOMINO_LETTERS] for obj in scene.objects])
    traits = [
        (scene.get_trait_values(name) - mean) / (5 * scale) for name, (mean, scale) in TRAIT_DISTRIBUTIONS.items()
    ]
    return np.column_stack([letters, *np.nan_to_num(traits)])


def _compute_size_features(scene: Scene) -> Array:
    return np.asarray(np.log(scene.radii / np.median(scene.radii))[:, None])


# Each additional test raises the false positive rate, so the rarer kinds of word have stricter levels.
SIMILARITY_TESTS = (
    SimilarityTest(_compute_colour_features, bandwidth=25, significance_level=0.04, families=("colour", "contrast")),
    SimilarityTest(_compute_shape_features, bandwidth=0.6, significance_level=0.02, families=("shape", "form")),
    SimilarityTest(normalise_positions, bandwidth=0.7, significance_level=0.005, families=("place", "across", "down")),
    SimilarityTest(_compute_size_features, bandwidth=0.2, significance_level=0.005, families=("size",)),
)


def select_admitted_words(
    episodes: Sequence[Episode], phrases: Sequence[Phrase], known_words: Collection[str]
) -> set[str]:
    """Return the words outside `known_words` that `phrases` use often enough, and for similar targets."""
    uses: dict[str, list[Episode]] = defaultdict(list)
    for episode, phrase in zip(episodes, phrases, strict=True):
        for word in set(phrase.words):
            if word.isalpha() and word not in known_words:
                uses[word].append(episode)
    return {word for word, word_uses in uses.items() if have_similar_targets(word_uses)}


def have_similar_targets(uses: Sequence[Episode], families: Collection[str] | None = None) -> bool:
    """Return whether `uses` are enough, and their targets agree in one of the feature `families` (by default, any)."""
    return len(uses) >= MIN_USES and any(
        _is_similarity_significant(uses[-MAX_USES:], test)
        for test in SIMILARITY_TESTS
        if families is None or not set(test.families).isdisjoint(families)
    )


def _is_similarity_significant(uses: Sequence[Episode], test: SimilarityTest) -> bool:
    """Run a permutation test on the summed similarity of all pairs of targets."""
    object_counts = np.array([len(use.scene) for use in uses])
    offsets = np.cumsum(object_counts) - object_counts
    points = np.concatenate([test.compute_features(use.scene) for use in uses])
    similarities = np.exp(-cdist(points, points, "sqeuclidean") / test.bandwidth**2)
    random_targets = np.random.default_rng(0).integers(object_counts, size=(PERMUTATION_COUNT, len(uses)))
    indices = offsets + np.vstack([np.array([use.target for use in uses]), random_targets])
    totals = similarities[indices[:, :, None], indices[:, None]].sum(axis=(1, 2))
    return bool(np.mean(totals[1:] >= totals[0] - 1e-6) <= test.significance_level)

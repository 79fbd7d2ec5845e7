"""Compare two lexicons word by word, since an average accuracy hides a single redefined word.

Objects are labelled by the old lexicon. For each two words that it separates, such as "purple" and "pink", the new
lexicon is tested on a forced choice between one object of each.
"""

from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array, sigmoid
from appliance.core.scene import Scene
from appliance.language.words import PLAIN_PREFIX
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import WORD_ERROR_FLOOR, Grounding, Lexicon

MIN_POSITIVE_TRUTH, MAX_NEGATIVE_TRUTH = 0.5, 0.02  # thresholds on the old lexicon's truth values
# A rare word's classifier ranks well but is not calibrated, so its thresholds are relative to its highest truths.
# In a bundle without a pack, such a word was learned from a few uses and has no reliable meaning to protect.
CALIBRATED_PEAK, MAX_RELATIVE_NEGATIVE_TRUTH = 0.9, 0.25
MAX_CONTRAST_OVERLAP = 0.25  # the mean truth value of a contrast word on a word's positives
MIN_SAMPLES, MAX_SAMPLES = 5, 150
MAX_PROBABILITY_LOSS = 0.2  # in the forced choice
CONTRAST_WORD_COUNT = 60  # in a bundle that has no pack to list them


class Drift(NamedTuple):
    """A word that the new lexicon confuses with another."""

    word: str
    confused_with: str  # the contrast word
    probability_loss: float


def find_drifts(old: Bundle, new: Bundle, *scene_sets: Sequence[Scene]) -> list[Drift]:
    """Return the words and relations that lost their meaning, the worst first. Every word of `old` is compared.

    A word's positives come from all of `scene_sets`. The negatives come from one set at a time, so that a large set
    cannot hide a confusion in a small one.
    """
    indexed = [(index, scene) for index, scenes in enumerate(scene_sets) for scene in scenes if len(scene) > 1]
    words = [word for word in old.lexicon.words if word.isalpha()]
    if not (indexed and words):
        return []
    set_indices, sizes = np.array([(index, len(scene)) for index, scene in indexed]).T
    scenes = [scene for _, scene in indexed]
    old_truths, new_truths = (_compute_word_truths(bundle.lexicon, scenes, words) for bundle in (old, new))
    if old.pack:
        contrast_words = {*old.pack.naming.colours, *old.pack.naming.types, *old.pack.naming.places}
    else:
        contrast_words = {words[index] for index in np.argsort(-old_truths.std(axis=1))[:CONTRAST_WORD_COUNT]}
    object_sets = np.repeat(set_indices, sizes)
    drifts = _compare_truths(
        words, contrast_words, old_truths, new_truths, object_sets, use_relative_thresholds=old.pack is not None
    )
    if old.pack:
        relations = [name for name in old.pack.naming.relations if name in old.lexicon.relations]
        old_groundings, new_groundings = (
            [Grounding(bundle.lexicon, scene) for scene in scenes] for bundle in (old, new)
        )
        old_truths = _compute_relation_truths(old_groundings, relations)
        new_truths = _compute_relation_truths(new_groundings, relations)
        drifts += _compare_truths(relations, relations, old_truths, new_truths, np.repeat(set_indices, sizes**2))
    return sorted(drifts, key=lambda drift: -drift.probability_loss)


def _compute_word_truths(lexicon: Lexicon, scenes: Sequence[Scene], words: list[str]) -> Array:
    """Return truth values [word, object] over all `scenes`, for unmodified words. They are 0 for an unknown word."""
    logits = np.hstack([lexicon.compute_word_logits(scene) for scene in scenes]).astype(float)

    def get_truths(word: str, default: float) -> Array:
        return sigmoid(logits[lexicon.words[word]]) if word in lexicon.words else np.full(logits.shape[1], default)

    return np.array([get_truths(word, 0) * get_truths(PLAIN_PREFIX + word, 1) for word in words])


def _compute_relation_truths(groundings: Sequence[Grounding], relations: list[str]) -> Array:
    """Return truth values [relation, object pair] over all `groundings`."""
    return np.array(
        [
            np.concatenate([grounding.compute_relation_truth((name,)).ravel() for grounding in groundings])
            for name in relations
        ]
    )


def _compare_truths(
    names: list[str],
    contrast_words: Collection[str],
    old_truths: Array,
    new_truths: Array,
    set_indices: Array,
    use_relative_thresholds: bool = False,
) -> list[Drift]:
    drifts = []
    if len(set_indices) < MIN_SAMPLES:
        return []
    contrast_names = [name for name in names if name in contrast_words]
    contrast_truths = old_truths[np.isin(names, list(contrast_words))]
    for name, old, new in zip(names, old_truths, new_truths, strict=True):
        if np.allclose(old, new, atol=0.01):
            continue
        peak = np.sort(old)[-MIN_SAMPLES] if use_relative_thresholds else 1.0
        positives = _subsample_indices(old >= MIN_POSITIVE_TRUTH * peak)
        if len(positives) < MIN_SAMPLES:
            continue
        is_false = old < (MAX_NEGATIVE_TRUTH if peak > CALIBRATED_PEAK else MAX_RELATIVE_NEGATIVE_TRUTH * peak)
        # "Navy" may extend to any blue, since its positives are already blue.
        overlaps = contrast_truths[:, positives].mean(axis=1)
        is_hypernym = (overlaps >= MAX_CONTRAST_OVERLAP) & (overlaps > 2 * contrast_truths.mean(axis=1))
        is_false &= (contrast_truths[is_hypernym] <= MIN_POSITIVE_TRUTH).all(axis=0)
        losses = []
        for contrast_index, set_index in product(
            np.flatnonzero(overlaps < MAX_CONTRAST_OVERLAP), np.unique(set_indices)
        ):
            is_contrast = contrast_truths[contrast_index] > MIN_POSITIVE_TRUTH
            negatives = _subsample_indices(is_contrast & is_false & (set_indices == set_index))
            if len(negatives) >= MIN_SAMPLES:
                before, after = (_compute_choice_probability(truths, positives, negatives) for truths in (old, new))
                losses.append(Drift(name, contrast_names[contrast_index], before - after))
        worst = max(losses, key=lambda drift: drift.probability_loss, default=None)
        if worst and worst.probability_loss > MAX_PROBABILITY_LOSS:
            drifts.append(worst)
    return drifts


def _subsample_indices(mask: Array) -> Array:
    indices = np.flatnonzero(mask)
    return indices[:: len(indices) // MAX_SAMPLES + 1]


def _compute_choice_probability(truth: Array, positives: Array, negatives: Array) -> float:
    """Return the mean posterior of the positive object, over all pairs of a positive and a negative."""
    positive_scores, negative_scores = WORD_ERROR_FLOOR + truth[positives, None], WORD_ERROR_FLOOR + truth[negatives]
    return float(np.mean(positive_scores / (positive_scores + negative_scores)))

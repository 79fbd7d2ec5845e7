"""Extend a known colour word to the colour shown in a lesson such as "this is pink"."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit

from appliance.core.arrays import Array
from appliance.language.words import PLAIN_PREFIX
from appliance.lexicon.colour import convert_rgb_to_lab, create_colour_feature_matrix
from appliance.lexicon.teaching import is_colour_contradiction
from regctl.data.episodes import Episode
from regctl.training.bundle.weight_rows import get_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.teaching.nouns import AUGMENTATION_COUNT, augment_object

TAUGHT_LOGIT = 2.5  # the logit of the taught word
MIN_COMPETING_LOGIT = -1.0  # the logit above which another colour word competes with it
# That word keeps this fraction of the taught word's naming score, so that visitors can still use it.
RETAINED_FRACTION = 0.7
LESSON_RADIUS_LAB = 30.0  # colours further than this from a lesson keep their names
GRID_ANCHOR_WEIGHT = 0.02  # of each such colour, relative to one augmented copy of the lesson
# The scene's other objects have the largest weight: they keep their names unless they have the same colour.
SAME_COLOUR_RADIUS_LAB, SCENE_ANCHOR_WEIGHT = 12.0, 8.0
RIDGE = 0.05
_RGB_GRID = np.array(list(product(range(0, 256, 28), repeat=3)), float)


def fit_colour_rows(weights: Weights, lessons: Sequence[Episode], rng: Generator) -> dict[str, Array]:
    """Return the weight vectors that `lessons` change, by word. A later lesson overrides an earlier one."""
    assert weights.pack is not None
    rows, changed_words = get_word_rows(weights), set()
    naming_priors = weights.pack.naming.colours
    for lesson in lessons:
        assert lesson.target is not None
        word, obj = lesson.text, lesson.scene.objects[lesson.target]
        scene_colours = convert_rgb_to_lab(np.array([other.rgb for other in lesson.scene.objects], float))
        taught_colours = convert_rgb_to_lab(np.array([augment_object(rng, obj).rgb for _ in range(AUGMENTATION_COUNT)]))
        # Visitors will not adopt the word for a distant colour, so the current name of that colour is unchanged.
        is_renamed = word in naming_priors and not is_colour_contradiction(weights.lexicon, word, obj)
        competitors = [competitor for competitor in naming_priors if competitor != word and is_renamed]
        # A competitor is lowered only in its unmodified form, so that "pinkish purple" still matches.
        target_logits = {word: TAUGHT_LOGIT, PLAIN_PREFIX + word: TAUGHT_LOGIT} | {
            PLAIN_PREFIX + competitor: logit(
                RETAINED_FRACTION * expit(TAUGHT_LOGIT) ** 2 * min(1, naming_priors[word] / naming_priors[competitor])
            )
            for competitor in competitors
        }
        features, solver = _create_update_solver(weights.vocabulary.object_features, taught_colours, scene_colours)
        for name in target_logits.keys() & rows.keys():
            base_word = name.removeprefix(PLAIN_PREFIX)
            if target_logits[name] == TAUGHT_LOGIT:
                residuals = np.maximum(TAUGHT_LOGIT - features @ rows[name], 0)
            elif base_word in rows and (features @ rows[base_word]).mean() > MIN_COMPETING_LOGIT:
                residuals = np.minimum(target_logits[name] - features @ rows[name], 0)
            else:
                continue
            rows[name] = rows[name] + solver @ residuals
            changed_words.add(name)
    return {name: rows[name] for name in sorted(changed_words)}


def _create_update_solver(
    feature_names: Sequence[str], taught_colours: Array, scene_colours: Array
) -> tuple[Array, Array]:
    """Return the features of `taught_colours` (Lab), and the least-squares map from logit changes to weight changes."""
    taught_features = create_colour_feature_matrix(feature_names, taught_colours)
    normal_matrix = taught_features.T @ taught_features + RIDGE * np.eye(len(feature_names))
    for anchors, radius, anchor_weight in (
        (convert_rgb_to_lab(_RGB_GRID), LESSON_RADIUS_LAB, GRID_ANCHOR_WEIGHT),
        (scene_colours, SAME_COLOUR_RADIUS_LAB, SCENE_ANCHOR_WEIGHT),
    ):
        anchor_features = create_colour_feature_matrix(
            feature_names, anchors[np.linalg.norm(anchors - taught_colours.mean(axis=0), axis=1) > radius]
        )
        normal_matrix += anchor_weight * anchor_features.T @ anchor_features
    return taught_features, np.linalg.solve(normal_matrix, taught_features.T)

"""The colour word of each object, and its applicability to every other object."""

from dataclasses import replace

import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances
from appliance.core.scene import Scene, SceneObject
from appliance.language.pack import LanguagePack
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.colour import convert_rgb_to_lab
from appliance.lexicon.naming import choose_colour_names, compute_isolated_truths

COLOUR_SIMILARITY_SCALE = 28.0  # a Lab distance; closer colours are hard to distinguish by name
AMBIGUOUS_COLOUR_PENALTY = 0.3  # the fraction of the score lost when a second word applies equally
MIN_SECOND_COLOUR_FRACTION = 0.27  # of the object's area
MIN_NAMED_COLOUR_FRACTION = 0.75  # an object whose two main colours cover less has no colour word
PARTIAL_MATCH_SCORE = 0.6  # of "red" for a black and red object, and of "black and red" for a black one


def choose_colour_words(pack: LanguagePack, grounding: Grounding, is_piece: Array) -> tuple[list[str], Array]:
    """Return each object's colour word ("" for none) and its scores, of shape [object, other object].

    Where `is_piece` ([object]) is true, the object has one colour, and any second colour is glare.
    """
    scene = grounding.scene
    names, truth = _classify_colours(pack, grounding)
    second_names, second_truth = names, truth
    is_two_coloured = np.array([_has_second_colour(obj) for obj in scene.objects]) & ~is_piece
    if is_two_coloured.any():
        second_scene = _select_second_colours(scene, is_two_coloured)
        second_names, second_truth = _classify_colours(pack, Grounding(grounding.lexicon, second_scene))
    lab = convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))
    similarity = np.exp(-((compute_pairwise_distances(lab) / COLOUR_SIMILARITY_SCALE) ** 2))

    chosen_words, scores = [], np.empty((len(scene), len(scene)))
    for index, (obj, first, second) in enumerate(zip(scene.objects, names, second_names, strict=True)):
        score = np.maximum(truth[first], similarity[index] * truth[first][index])
        scores[index] = np.maximum(score, PARTIAL_MATCH_SCORE * second_truth[first])
        named_fraction = sum(fraction for _, fraction in obj.colours[:2])
        if obj.colours and not is_piece[index] and named_fraction < MIN_NAMED_COLOUR_FRACTION:
            chosen_words.append("")
        elif second == first:
            chosen_words.append(first)
        else:
            chosen_words.append(pack.render_prompt("two_colours", first=first, second=second))
            scores[index] *= np.maximum(PARTIAL_MATCH_SCORE, np.maximum(truth[second], second_truth[second]))
    runner_up = np.sort(list(truth.values()), axis=0)[-2]
    return chosen_words, scores * (1 - AMBIGUOUS_COLOUR_PENALTY * runner_up[:, None])


def _classify_colours(pack: LanguagePack, grounding: Grounding) -> tuple[list[str], dict[str, Array]]:
    """Return each object's best colour word, and each colour word's [object] truth values."""
    words = list(pack.naming.colours)
    truth = dict(zip(words, compute_isolated_truths(grounding, words), strict=True))
    return choose_colour_names(pack, grounding), truth


def _has_second_colour(obj: SceneObject) -> bool:
    return len(obj.colours) > 1 and obj.colours[1][1] >= MIN_SECOND_COLOUR_FRACTION


def _select_second_colours(scene: Scene, is_two_coloured: Array) -> Scene:
    """Return `scene` with each object of the mask `is_two_coloured` entirely in its second colour."""
    objects = [
        replace(obj, rgb=obj.colours[1][0], colours=()) if is_selected else obj
        for obj, is_selected in zip(scene.objects, is_two_coloured, strict=True)
    ]
    return replace(scene, objects=tuple(objects))

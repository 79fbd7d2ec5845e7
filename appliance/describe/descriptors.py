"""The best word of each descriptor for each object and group, and its score for every other node."""

from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.colours import choose_colour_words
from appliance.describe.nouns import Nouns
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.naming import choose_shape_names, choose_type_names, compute_isolated_truths
from appliance.vision.groups import Group

DESCRIPTORS = ("type", "colour", "size", "place")  # a group's type is its count
TYPE, COLOUR, SIZE, LOCATION = range(4)
MIN_DESCRIPTOR_SCORES = (0.2, 0.12, 0.6, 0.3)  # by descriptor; a word with a lower score is never used
MIN_GENERAL_SHAPE_SCORE = 0.8  # for a word such as "round"
MIN_SIZE_RATIO = 1.25  # of an object's radius to the median, for a size word
MAX_SAME_SIZE_RATIO = 1.15  # of two radii; a smaller difference is imperceptible
COUNT_MISMATCH_FACTOR = 0.25  # scales the score of a group's count for each extra or missing member

Candidates = tuple[list[str], Array]  # each node's best word, and its scores; groups may be omitted


def describe_nodes(
    pack: LanguagePack,
    grounding: Grounding,
    groups: Sequence[Group],
    member_weights: Array,
    nouns: Nouns,
    is_piece: Array,
) -> tuple[list[list[str]], Array]:
    """Return the words as [node][descriptor], "" for none, and their scores as [node, descriptor, other node].

    `member_weights` has shape [node, object], and averages over a group's members.
    """
    types = _choose_types(pack, grounding, nouns, is_piece)
    candidates = {
        TYPE: types,
        COLOUR: _choose_colours(pack, grounding, groups, is_piece, types[0]),
        SIZE: _choose_sizes(pack, grounding),
        LOCATION: _choose_locations(pack, grounding, member_weights),
    }
    words = [["", "", "", ""] for _ in member_weights]
    scores = np.zeros((len(member_weights), len(DESCRIPTORS), len(member_weights)), np.float32)
    for descriptor, (best_words, object_scores) in candidates.items():
        for node, (word, score) in enumerate(zip(best_words, object_scores @ member_weights.T, strict=True)):
            if word and score[node] >= MIN_DESCRIPTOR_SCORES[descriptor]:
                words[node][descriptor], scores[node, descriptor] = word, score

    object_count, counts = len(grounding.scene), np.array([len(group.members) for group in groups])
    for node, group in enumerate(groups, object_count):
        words[node][TYPE] = group.kind
        scores[node, TYPE, object_count:] = COUNT_MISMATCH_FACTOR ** np.abs(counts - len(group.members))
    return words, scores


def _score_words(grounding: Grounding, best_words: list[str]) -> Array:
    words, rows = np.unique(best_words, return_inverse=True)
    return np.asarray(compute_isolated_truths(grounding, words.tolist())[rows])


def _choose_types(pack: LanguagePack, grounding: Grounding, nouns: Nouns, is_piece: Array) -> Candidates:
    """Prefer a taught noun, then an everyday noun, then a pentomino's nickname, then a general shape."""
    kinds, shapes = choose_type_names(pack, grounding), choose_shape_names(pack, grounding, MIN_GENERAL_SHAPE_SCORE)
    best_words, noun_scores = [], {}
    for index, (obj, noun) in enumerate(zip(grounding.scene.objects, nouns.labels, strict=True)):
        if kinds[index] in pack.naming.taught:
            best_words.append(kinds[index])
        elif noun:
            best_words.append(noun + NOUN_SUFFIX)
            noun_scores[index] = nouns.scores[noun]
        elif obj.is_pentomino and is_piece[index]:
            best_words.append(pack.naming.letters.get(kinds[index], ""))
        else:
            best_words.append(shapes[index])
    scores = _score_words(grounding, best_words)
    for index, score in noun_scores.items():
        scores[index] = score
    return best_words, scores


def _choose_colours(
    pack: LanguagePack, grounding: Grounding, groups: Sequence[Group], is_piece: Array, types: list[str]
) -> Candidates:
    colours, scores = choose_colour_words(pack, grounding, is_piece)
    # Avoid "the orange orange".
    best_words = ["" if colour + NOUN_SUFFIX == kind else colour for colour, kind in zip(colours, types, strict=True)]
    for group in groups:
        member_colours = {colours[member] for member in group.members}
        best_words.append(member_colours.pop() if len(member_colours) == 1 else "")
    return best_words, np.vstack([scores, *(scores[list(group.members)].mean(axis=0) for group in groups)])


def _choose_sizes(pack: LanguagePack, grounding: Grounding) -> Candidates:
    radii = grounding.scene.radii
    ratios = radii / np.median(radii)
    best_words = np.select([ratios > MIN_SIZE_RATIO, ratios < 1 / MIN_SIZE_RATIO], pack.naming.sizes, "").tolist()
    scores = _score_words(grounding, best_words)
    same_size = np.abs(np.log(radii[:, None] / radii)) < np.log(MAX_SAME_SIZE_RATIO)
    return best_words, np.maximum(scores, same_size * scores.diagonal()[:, None])


def _choose_locations(pack: LanguagePack, grounding: Grounding, member_weights: Array) -> Candidates:
    names = list(pack.naming.places)
    object_scores = np.array([compute_isolated_truths(grounding, location.split()).prod(axis=0) for location in names])
    scores = object_scores @ member_weights.T
    # Among the locations with a high score, prefer the one that matches the fewest objects.
    best_indices = (scores**2 / (scores.sum(axis=1, keepdims=True) + 1) ** 0.7).argmax(axis=0)
    return [names[location] for location in best_indices], object_scores[best_indices]

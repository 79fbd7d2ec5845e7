"""Constraints on which steps are idiomatic. Each rule returns a mask that broadcasts to [arc, choice]."""

from collections import Counter

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.descriptors import COLOUR, LOCATION, TYPE
from appliance.describe.graph import (
    AROUND,
    BETWEEN,
    DIRECT,
    EXTREME,
    SIDE_DIRECTIONS,
    STACKED,
    USES_DESCRIPTOR,
    DescriptionGraph,
)
from appliance.lexicon.features import normalise_positions

MAX_DISTRACTOR_RATIO = 0.4  # of the best distractor's score to the referent's, in a distinguishing step
MIN_DIRECT_SCORE = 0.3  # of all the words of a direct phrase together
REQUIRED_COLOUR_CONFIDENCE, UNAMBIGUOUS_COLOUR_CONFIDENCE = 0.5, 0.72
REQUIRED_NOUN_CONFIDENCE = 0.72
MIN_MEAN_LETTER_CONFIDENCE, MIN_MEAN_NOUN_CONFIDENCE = 0.85, 0.68  # in a reliable scene
MIN_RELATION_SCORE = 0.08  # a relation with a lower score is never used
MIN_RELATION_SCORE_RATIO = 0.4  # to the relation's best score for any object
MAX_COMMON_SHAPE_FRACTION = 0.6  # a vague shape that more objects have is uninformative,
MAX_COMMON_SHAPE_COUNT = 2  # unless no more than this many have it
MIN_SUPERLATIVE_OFFSET = 0.35  # a fraction of the distance from the layout's centre to its edge
MAX_SUPERLATIVE_DISTRACTOR_RATIO = 0.7  # above it, the superlative is not visibly true


def get_idiomatic_mask(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] mask of the steps that a human speaker might use."""
    kinds = graph.arcs.kinds[:, None]
    has_two_locations = (kinds != DIRECT) & USES_DESCRIPTOR[:, LOCATION]
    is_uncounted_group = graph.is_group[graph.arcs.nodes, None] & ~USES_DESCRIPTOR[:, TYPE]
    is_excluded = has_two_locations | is_uncounted_group | (kinds == AROUND)
    for get_mask in (_get_skipped_neighbour_mask, _get_uninformative_shape_mask, _get_invalid_superlative_mask):
        is_excluded = is_excluded | get_mask(graph)
    return np.asarray(graph.is_expressible & ~is_excluded)


def get_fallback_mask(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] mask of the steps that a speaker would use only after a rejection.

    They omit the preferred descriptors, use a relation where a direct phrase is distinguishing, or give a position
    where a STACKED step is: "the key on the left" for the key on the book.
    """
    arcs, is_preferred = graph.arcs, _get_preferred_wording_mask(graph)
    is_direct_arc = np.isin(arcs.kinds, (DIRECT, STACKED))[:, None]
    is_direct = get_idiomatic_mask(graph) & is_direct_arc & get_distinguishing_mask(graph) & is_preferred
    is_salient = USES_DESCRIPTOR[:, COLOUR] | (graph.has_confident_name[arcs.nodes, None] & USES_DESCRIPTOR[:, TYPE])
    # Direct arcs come first, so a node's index is also its direct arc's.
    is_sufficient = is_direct & is_salient & (graph.referent_scores > MIN_DIRECT_SCORE)
    has_direct_phrase = is_sufficient.any(axis=1)[arcs.nodes, None]
    has_stacked_phrase = np.isin(arcs.nodes, arcs.nodes[(arcs.kinds == STACKED) & is_direct.any(axis=1)])[:, None]
    ignores_support = has_stacked_phrase & (~is_direct_arc | USES_DESCRIPTOR[:, LOCATION])
    skips_direct_phrase = has_direct_phrase & ~is_direct & _is_scene_reliable(graph)
    return np.asarray(~is_preferred | skips_direct_phrase | ignores_support)


def _get_preferred_wording_mask(graph: DescriptionGraph) -> Array:
    """Require a likely name and the colour. A confident noun needs no colour, and takes no ambiguous one."""
    colour_confidence, has_confident_noun = graph.confidence[:, COLOUR], graph.has_noun & graph.has_confident_name
    needs_name = graph.has_confident_name | (graph.has_noun & (graph.confidence[:, TYPE] > REQUIRED_NOUN_CONFIDENCE))
    needs_colour = (colour_confidence > REQUIRED_COLOUR_CONFIDENCE) & ~has_confident_noun & ~graph.is_group
    # As in "the orange apple".
    has_ambiguous_colour = has_confident_noun & (colour_confidence < UNAMBIGUOUS_COLOUR_CONFIDENCE)
    omits_name = needs_name[:, None] & ~USES_DESCRIPTOR[:, TYPE]
    misuses_colour = np.where(USES_DESCRIPTOR[:, COLOUR], has_ambiguous_colour[:, None], needs_colour[:, None])
    return np.asarray(~(omits_name | misuses_colour)[graph.arcs.nodes])


def get_distinguishing_mask(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] mask of the steps that match their referent far better than any distractor."""
    return np.asarray(graph.distractor_maxima < MAX_DISTRACTOR_RATIO * graph.referent_scores)


def _is_scene_reliable(graph: DescriptionGraph) -> bool:
    """Return whether the mean confidence is high. Where it is low, a distinguishing phrase often fails."""
    letter_confidences = [max(obj.shape.values()) for obj in graph.scene.objects if obj.shape and obj.is_pentomino]
    if len(letter_confidences) > len(graph.scene) / 2:
        return bool(np.mean(letter_confidences) > MIN_MEAN_LETTER_CONFIDENCE)
    noun_confidences = graph.confidence[graph.has_noun, TYPE]
    return not len(noun_confidences) or bool(noun_confidences.mean() > MIN_MEAN_NOUN_CONFIDENCE)


def _get_skipped_neighbour_mask(graph: DescriptionGraph) -> Array:
    """Mask the steps such as "just left of it" whose referent is not the nearest object in that direction."""
    max_scores = graph.arcs.scores[:, : len(graph.scene)].max(axis=1)
    is_nearest = graph.arc_confidence > np.maximum(MIN_RELATION_SCORE, MIN_RELATION_SCORE_RATIO * max_scores)
    return np.asarray((graph.arcs.kinds == BETWEEN) & ~is_nearest)[:, None]


def _get_uninformative_shape_mask(graph: DescriptionGraph) -> Array:
    """Mask the steps that use a vague shape, such as "round", which most objects have."""
    types = [words[TYPE] for words in graph.words]
    counts = Counter(types[: len(graph.scene)])
    max_count = max(MAX_COMMON_SHAPE_COUNT, MAX_COMMON_SHAPE_FRACTION * len(graph.scene))
    is_uninformative = graph.has_vague_shape & np.array([counts[word] > max_count for word in types])
    return np.asarray(is_uninformative[graph.arcs.nodes, None] & USES_DESCRIPTOR[:, TYPE])


def _get_invalid_superlative_mask(graph: DescriptionGraph) -> Array:
    """Mask the superlatives that lack a comparison class, a margin over it, or a referent on that side.

    A vague shape is masked too: "the round one furthest left" has several readings.
    """
    arcs = graph.arcs
    offsets = np.pad(normalise_positions(graph.scene), ((0, len(graph.groups)), (0, 0)))[arcs.nodes]
    directions = [SIDE_DIRECTIONS.get(word, (0, 0)) for word in arcs.words]
    is_peripheral = (offsets * directions).sum(axis=1, keepdims=True) > MIN_SUPERLATIVE_OFFSET
    is_vague = graph.has_vague_shape[arcs.nodes, None] & USES_DESCRIPTOR[:, TYPE]
    is_unique = get_distinguishing_mask(graph)[arcs.nodes]
    lacks_margin = graph.distractor_maxima > MAX_SUPERLATIVE_DISTRACTOR_RATIO * graph.referent_scores
    return np.asarray((arcs.kinds == EXTREME)[:, None] & (is_vague | is_unique | lacks_margin | ~is_peripheral))

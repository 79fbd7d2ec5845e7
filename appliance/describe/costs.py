"""The hand-set costs of a step's wording, as [arc, choice] arrays. Learned costs are in listener_model.py."""

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.conventions import get_distinguishing_mask, get_fallback_mask, get_idiomatic_mask
from appliance.describe.descriptors import COLOUR, LOCATION, SIZE, TYPE
from appliance.describe.graph import CHOICE_COUNT, DIRECT, STACKED, USES_DESCRIPTOR, DescriptionGraph

# Guide's costs are in turns.
DESCRIPTOR_COST = 0.04
TIE_COST = 6.0  # for a step that matches a distractor equally, whatever the listener model predicts
TIE_RATIO_RANGE = (0.4, 0.85)  # the distractor-to-referent ratios over which TIE_COST ramps up
MISSING_COLOUR_COST = 2.0  # colour speeds up visual search, unless there is a confident noun
MISSING_NOUN_COST = 8.0
NOUN_CONFIDENCE_RANGE = (0.3, 0.7)  # over which MISSING_NOUN_COST ramps up
MISSING_LOCATION_COST = 1.5  # for an everyday object with no confident noun, whose colour is ambiguous
MISSING_SHAPE_COST = 1.5  # for an object with no noun, since "the black thing" is uninformative
REDUNDANT_WORD_COST = 2.0  # for a colour or size beside a confident noun: "the big yellow banana"
VAGUE_PIECE_COST = 1.0  # "the big red brick" is plainer than "the rectangular red brick"
GROUP_COST = 1.0  # speakers rarely use a group as a landmark
REDUNDANT_SUPPORT_COST = 1.0  # where the noun alone is distinguishing

# The costs of a name have no unit; only their order matters.
PHRASE_COST = 2.0
AMBIGUITY_COST = 8.0  # for a phrase that matches a distractor equally
DESCRIPTOR_REWARDS = np.array([0.5, 0.8, 0.1, 0.2])  # a fuller name adds to the visitor's description
MIN_REWARDED_CONFIDENCE = 0.35  # a descriptor with a lower confidence increases the cost
MAX_RELATION_COST, MIN_RELATION_COST = 1.2, 0.6  # at a confidence of 0 and of 1
REDUNDANT_LOCATION_COST = 0.5  # "The banana?" is a sufficient guess


def compute_wording_costs(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] costs in turns. They are infinite for unidiomatic steps."""
    nodes, is_everyday_object = graph.arcs.nodes[:, None], ~graph.is_piece & ~graph.is_group
    has_confident_noun = _get_confident_noun_mask(graph)
    lacks_location = (graph.arcs.kinds == DIRECT)[:, None] & ~USES_DESCRIPTOR[:, LOCATION]
    tie_weights = np.interp(graph.distractor_maxima / (graph.referent_scores + 1e-4), TIE_RATIO_RANGE, (0, 1))
    costs = DESCRIPTOR_COST * USES_DESCRIPTOR.sum(axis=1) + TIE_COST * tie_weights
    for cost, applies in (
        (MISSING_COLOUR_COST, ~USES_DESCRIPTOR[:, COLOUR] & ~has_confident_noun),
        (MISSING_LOCATION_COST, is_everyday_object[nodes] & lacks_location & ~has_confident_noun),
        (REDUNDANT_WORD_COST, has_confident_noun & _get_redundancy_mask(graph, COLOUR)),
        (REDUNDANT_WORD_COST, has_confident_noun & _get_redundancy_mask(graph, SIZE)),
        (VAGUE_PIECE_COST, (graph.is_piece & graph.has_vague_shape)[nodes] & USES_DESCRIPTOR[:, TYPE]),
        (MISSING_SHAPE_COST, (is_everyday_object & graph.has_vague_shape)[nodes] & ~USES_DESCRIPTOR[:, TYPE]),
        (GROUP_COST, graph.is_group[nodes]),
        (REDUNDANT_SUPPORT_COST, has_confident_noun & _get_redundant_support_mask(graph)),
    ):
        costs += np.where(applies, cost, 0)
    return np.asarray(np.where(get_idiomatic_mask(graph), costs, np.inf))


def compute_first_attempt_costs(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] costs that are added until a step to the same node has been rejected."""
    noun_costs = np.where(
        graph.has_noun, np.interp(graph.confidence[:, TYPE], NOUN_CONFIDENCE_RANGE, (0, MISSING_NOUN_COST)), 0
    )
    costs = np.where(USES_DESCRIPTOR[:, TYPE], 0, noun_costs[graph.arcs.nodes, None])
    return np.asarray(np.where(get_fallback_mask(graph), np.inf, costs))


def compute_naming_costs(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] costs for naming an object in a guess or a reveal. They favour unique, full names."""
    ambiguity = AMBIGUITY_COST * np.minimum(graph.distractor_maxima / (graph.referent_scores + 1e-4), 1)
    rewards = 2 * DESCRIPTOR_REWARDS * (graph.confidence - MIN_REWARDED_CONFIDENCE)
    relation = np.interp(graph.arc_confidence, (0, 1), (MAX_RELATION_COST, MIN_RELATION_COST))
    relation = np.where(graph.arcs.kinds == DIRECT, 0, relation)
    costs = PHRASE_COST + ambiguity - (rewards @ USES_DESCRIPTOR.T)[graph.arcs.nodes] + relation[:, None]
    costs += np.where(
        _get_confident_noun_mask(graph) & _get_redundancy_mask(graph, LOCATION), REDUNDANT_LOCATION_COST, 0
    )
    return np.asarray(costs + compute_wording_costs(graph) + compute_first_attempt_costs(graph))


def _get_confident_noun_mask(graph: DescriptionGraph) -> Array:
    return np.asarray((graph.has_noun & graph.has_confident_name)[graph.arcs.nodes, None] & USES_DESCRIPTOR[:, TYPE])


def _get_redundant_support_mask(graph: DescriptionGraph) -> Array:
    """Mask the STACKED steps whose words are distinguishing on the node's direct arc, which has the node's index."""
    return np.asarray((graph.arcs.kinds == STACKED)[:, None] & get_distinguishing_mask(graph)[graph.arcs.nodes])


def _get_redundancy_mask(graph: DescriptionGraph, descriptor: int) -> Array:
    """Mask the steps that use `descriptor` and would be distinguishing without it."""
    reduced_choices = np.arange(CHOICE_COUNT) & ~(2**descriptor)
    return np.asarray(USES_DESCRIPTOR[:, descriptor] & get_distinguishing_mask(graph)[:, reduced_choices])

"""The costs and the uniqueness test that the models of Fang et al. share.

The paper names its cost function, "Uncertainty Relative Preferred", without defining it. This one follows the
name: a descriptor's cost rises as its confidence falls, and the relative descriptors (size, location and
relation) cost less than the absolute ones (type and colour). docs/figures.md says how the values were chosen.
"""

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.descriptors import TYPE
from appliance.describe.graph import EXTREME, ROOT, STACKED, USES_DESCRIPTOR, DescriptionGraph

DESCRIPTOR_COSTS = np.array([4.0, 4.0, 1.0, 1.0])  # by descriptor
RELATION_COST = 0.5
UNCERTAINTY_WEIGHT = 6.0  # what a confidence of 0 adds to a cost, as a multiple of it
NODE_COST = 0.1  # so that of two paths with the same words the shorter wins
SCORE_FLOOR = 0.3  # a distractor may be misclassified, so no word scores less than this
MAX_DISTRACTOR_RATIO = 0.15  # of a distractor's score to the referent's; below it, the distractor is excluded


def get_discriminating_mask(graph: DescriptionGraph) -> Array:
    """Return the [arc, choice] mask of the steps that exclude every distractor. The paper has no superlatives."""
    referent_scores, _, distractor_maxima = graph.score_steps(SCORE_FLOOR)
    is_unique = distractor_maxima < MAX_DISTRACTOR_RATIO * referent_scores
    omits_noun = ((graph.arcs.kinds == STACKED) & graph.has_noun[graph.arcs.nodes])[:, None] & ~USES_DESCRIPTOR[:, TYPE]
    return np.asarray(graph.is_expressible & is_unique & ~omits_noun & (graph.arcs.kinds != EXTREME)[:, None])


def compute_step_costs(graph: DescriptionGraph, use_confidence: bool = True) -> Array:
    """Return the [arc, choice] costs of the descriptors and the relation, whether or not they discriminate."""
    uncertainty_weight = UNCERTAINTY_WEIGHT if use_confidence else 0.0
    descriptors = DESCRIPTOR_COSTS * (1 + uncertainty_weight * (1 - graph.confidence))
    relations = RELATION_COST * (1 + uncertainty_weight * (1 - graph.arc_confidence))
    relations = np.where((graph.arcs.sources == ROOT) & (graph.arcs.kinds != STACKED), 0, relations)
    costs = NODE_COST + (descriptors @ USES_DESCRIPTOR.T)[graph.arcs.nodes] + relations[:, None]
    return np.asarray(np.where(graph.is_expressible, costs, np.inf))


def compute_paper_costs(graph: DescriptionGraph, use_confidence: bool = True) -> Array:
    """Return the costs of `compute_step_costs`, but infinite for a step that does not discriminate."""
    return np.where(get_discriminating_mask(graph), compute_step_costs(graph, use_confidence), np.inf)

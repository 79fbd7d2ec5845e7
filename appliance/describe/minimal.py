"""The non-collaborative model that Fang et al. compare with: the cheapest noun phrase that is unique as a whole."""

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.descriptors import LOCATION
from appliance.describe.episodic import get_full_step
from appliance.describe.graph import BETWEEN, STACKED, USES_DESCRIPTOR, WITHIN, DescriptionGraph, Step
from appliance.describe.paper_costs import MAX_DISTRACTOR_RATIO, SCORE_FLOOR
from appliance.language.parse import SUPPORT_RELATIONS


def find_minimal_description(graph: DescriptionGraph, costs: Array, unique_costs: Array, target: int) -> list[Step]:
    """Return the steps to `target`: direct, or through one landmark that need not be unique by itself.

    `costs` is from `compute_step_costs`, and `unique_costs` from `compute_paper_costs`. A node's direct arc has the
    node's own index.
    """
    direct_costs = unique_costs[target]
    min_cost, best_steps = direct_costs.min(), [Step(target, int(direct_costs.argmin()))]
    for arc in np.flatnonzero((graph.arcs.nodes == target) & (graph.arcs.kinds == STACKED)).tolist():
        # What it lies on takes precedence over its position and its neighbours.
        if unique_costs[arc].min() < direct_costs[~USES_DESCRIPTOR[:, LOCATION]].min():
            return [Step(arc, int(unique_costs[arc].argmin()))]
    for arc in np.flatnonzero((graph.arcs.nodes == target) & np.isin(graph.arcs.kinds, (BETWEEN, WITHIN))).tolist():
        if graph.arcs.words[arc] in SUPPORT_RELATIONS:  # the STACKED arc names such a landmark better
            continue
        landmark = int(graph.arcs.sources[arc])
        totals = np.where(_get_joint_uniqueness_mask(graph, arc), costs[landmark][:, None] + costs[arc], np.inf)
        if totals.min() < min_cost:
            landmark_choice, choice = divmod(int(totals.argmin()), totals.shape[1])
            min_cost, best_steps = totals.min(), [Step(landmark, landmark_choice), Step(arc, choice)]
    return best_steps if np.isfinite(min_cost) else [get_full_step(graph, target)]


def _get_joint_uniqueness_mask(graph: DescriptionGraph, arc: int) -> Array:
    """Return [landmark choice, target choice]: whether no distractor has this relation to a similar landmark."""
    landmark, target = graph.arcs.sources[arc], graph.arcs.nodes[arc]
    landmark_scores, target_scores = (
        graph.score_choices(landmark, SCORE_FLOOR),
        graph.score_choices(target, SCORE_FLOOR),
    )
    relation_scores = (landmark_scores[:, None, :] * np.maximum(graph.score_arc_relation(arc), SCORE_FLOOR)).max(axis=2)
    scores = relation_scores[:, None, :] * target_scores
    referent_scores = landmark_scores[:, landmark, None] * graph.arc_confidence[arc] * target_scores[:, target]
    scores[:, :, target] = 0
    return np.asarray(scores.max(axis=2) < MAX_DISTRACTOR_RATIO * referent_scores)

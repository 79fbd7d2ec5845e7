"""The installment model of Fang et al.: a linear action value over their 22 features, and two more."""

import tomllib
from collections.abc import Mapping
from functools import cache

import numpy as np

from appliance.core.arrays import Array
from appliance.core.runtime import get_shipped_path
from appliance.describe.descriptors import DESCRIPTORS
from appliance.describe.episodic import get_full_step
from appliance.describe.graph import EXTREME, ROOT, USES_DESCRIPTOR, DescriptionGraph, Step
from appliance.describe.route import Route

# The features in the order of the paper's Table 1, with the weights that it reports.
TABLE_1 = {
    "mean_confidence": 0.92,
    "has_place": 0.54,
    "relation_confidence": 0.52,
    "type_confidence": 0.51,
    "place_confidence": 0.48,
    "has_type": 0.21,
    "descriptor_count": 0.19,
    "size_confidence": 0.13,
    "has_size": 0.13,
    "has_colour": 0.10,
    "colour_confidence": 0.09,
    "discriminates": 0.88,
    "links_to_target": 0.51,
    "links_from_landmark": 0.23,
    "links_in": 0.01,
    "links_out": 0.01,
    "shares_group_with_landmark": 1.0,
    "is_group": 0.97,
    "in_landmark_group": 0.96,
    "group_holds_target": 0.90,
    "shares_group_with_target": 0.51,
    "group_holds_landmark": 0.11,
}
# None of the 22 features marks the target, so without this bonus a policy reaches it only at random.
TARGET_BONUS = 3.0
PUBLISHED_WEIGHTS = TABLE_1 | {"is_target": TARGET_BONUS, "bias": 0.0}
FEATURES = tuple(PUBLISHED_WEIGHTS)
FEATURE_SCALE = len(FEATURES) ** -0.5  # bounds the feature norm by 1; otherwise SARSA diverges
MAX_DISTRACTOR_RATIO = 0.5  # of the best distractor's score to the referent's, in a discriminating step
WEIGHTS_FILE = "paper-policy.toml"


@cache
def load_learned_weights() -> dict[str, float]:
    """Load the weights that SARSA learned from simulated listeners. They ship with the release, not in a bundle."""
    return dict(tomllib.loads(get_shipped_path(WEIGHTS_FILE).read_text())["weights"])


class LinearPolicy:
    """The greedy policy for a linear action value, with `weights` by feature name."""

    max_turns = 13

    def __init__(self, graph: DescriptionGraph, weights: Mapping[str, float]) -> None:
        self.weights = np.array([weights.get(name, 0.0) for name in FEATURES])
        self._discriminates = graph.distractor_maxima < MAX_DISTRACTOR_RATIO * graph.referent_scores
        arcs, node_count = graph.arcs, len(graph.members)
        # One more row and column, for ROOT, which is related to nothing.
        self._links = np.zeros((node_count + 1, node_count + 1), bool)
        self._links[arcs.sources, arcs.nodes] = arcs.sources != ROOT
        max_degree = max(1, int(self._links.sum(axis=1).max()))
        self._links_in, self._links_out = self._links.sum(axis=0) / max_degree, self._links.sum(axis=1) / max_degree
        self._contains = np.zeros_like(self._links)
        self._contains[:node_count, : len(graph.scene)] = graph.membership & graph.is_group[:, None]
        self._in_same_group = self._contains.T @ self._contains

    def choose_step(self, route: Route) -> Step:
        """Return the remaining step of `route` with the highest action value."""
        steps, features = self.list_actions(route)
        if not len(steps):
            return get_full_step(route.graph, route.target)
        return Step(*steps[(features @ self.weights).argmax()].tolist())

    def list_actions(self, route: Route) -> tuple[Array, Array]:
        """Return the remaining steps as [action, (arc, choice)], and their features as [action, feature]."""
        arcs, choices = np.nonzero(_get_remaining_mask(route))
        columns = self._compute_word_features(route.graph, arcs, choices) | self._compute_node_features(
            route, route.graph.arcs.nodes[arcs]
        )
        return np.column_stack([arcs, choices]), np.column_stack([columns[name] for name in FEATURES]) * FEATURE_SCALE

    def _compute_word_features(self, graph: DescriptionGraph, arcs: Array, choices: Array) -> dict[str, Array]:
        uses = USES_DESCRIPTOR[choices]
        confidence = np.where(uses, graph.confidence[graph.arcs.nodes[arcs]], 0)
        columns = {
            "bias": np.ones(len(arcs)),
            "mean_confidence": confidence.sum(axis=1) / uses.sum(axis=1),
            "descriptor_count": uses.mean(axis=1),
            "relation_confidence": np.where(graph.arcs.sources[arcs] == ROOT, 0, graph.arc_confidence[arcs]),
            "discriminates": self._discriminates[arcs, choices],
        }
        for index, name in enumerate(DESCRIPTORS):
            columns[f"has_{name}"], columns[f"{name}_confidence"] = uses[:, index], confidence[:, index]
        return columns

    def _compute_node_features(self, route: Route, nodes: Array) -> dict[str, Array]:
        target, landmark = route.target, route.landmark
        return {
            "is_target": nodes == target,
            "links_to_target": self._links[nodes, target],
            "links_from_landmark": np.full(len(nodes), self._links_out[landmark]),
            "links_in": self._links_in[nodes],
            "links_out": self._links_out[nodes],
            "shares_group_with_landmark": self._in_same_group[nodes, landmark],
            "is_group": route.graph.is_group[nodes],
            "in_landmark_group": self._contains[landmark, nodes],
            "group_holds_target": self._contains[nodes, target],
            "shares_group_with_target": self._in_same_group[nodes, target],
            "group_holds_landmark": self._contains[nodes, landmark],
        }


def _get_remaining_mask(route: Route) -> Array:
    """Return the paper's set W as an [arc, choice] mask. An accept removes a node, and a reject a wording."""
    arcs = route.graph.arcs
    is_remaining = route.get_available_mask() & (arcs.kinds != EXTREME)[:, None] & USES_DESCRIPTOR.any(axis=1)
    for step, accepted in route.history:
        same_node = arcs.nodes == arcs.nodes[step.arc]
        if accepted:
            is_remaining[same_node] = False
        else:
            is_remaining[same_node, step.choice] = False
    return np.asarray(is_remaining)

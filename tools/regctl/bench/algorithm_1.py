"""Algorithm 1 of Fang et al., the oracle and speed baseline for the precompiled search.

As published, it starts with no bound and can cycle. This version adds the standard improvements: the bound
starts at the cost of the direct description, each pair of nodes keeps only its cheapest wording, the cheapest
step is expanded first, and a path is pruned if its cost plus the cheapest final step reaches the bound, or if
it reaches a node at no lower cost than an earlier path did.
"""

import math

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.graph import ROOT, DescriptionGraph

Adjacency = dict[int, dict[int, float]]


def build_adjacency(graph: DescriptionGraph, costs: Array) -> Adjacency:
    """Return, for each node, the cost of the best discriminating step to each other node, cheapest first."""
    steps: Adjacency = {node: {} for node in (ROOT, *range(len(graph.members)))}
    lengths = costs.min(axis=1)
    order = np.argsort(lengths)[: np.isfinite(lengths).sum()]
    sources, nodes = graph.arcs.sources[order].tolist(), graph.arcs.nodes[order].tolist()
    for source, node, length in zip(sources, nodes, lengths[order].tolist(), strict=True):
        steps[source].setdefault(node, length)
    return steps


def find_cheapest_path(steps: Adjacency, target: int) -> tuple[float, tuple[int, ...]]:
    """Return the cost and the nodes of the best path to `target`. The cost is infinite if there is no path."""
    bound = math.inf
    best_path: tuple[int, ...] = (target,)
    best_costs: dict[int, float] = {target: 0.0}
    min_final_cost = min(successors.get(target, math.inf) for successors in steps.values())

    def expand_path(path: tuple[int, ...], path_cost: float) -> None:
        nonlocal bound, best_path
        successors = steps[path[-1]]
        if (complete_cost := path_cost + successors.get(target, math.inf)) < bound:
            bound, best_path = complete_cost, (*path[1:], target)
        for node, cost in successors.items():
            total = path_cost + cost
            if total + min_final_cost >= bound:
                break
            if total < best_costs.get(node, math.inf):
                best_costs[node] = total
                expand_path((*path, node), total)

    expand_path((ROOT,), 0.0)
    return bound, best_path

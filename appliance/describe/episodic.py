"""Single-source shortest paths over the description graph.

Whether a step discriminates depends only on its landmark. So one shortest-path pass gives each target
the cost that the paper's branch and bound finds for that target alone.
"""

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.graph import ROOT, DescriptionGraph, Step


def _relax_edges(totals: Array, starts: Array, ends: Array, lengths: Array) -> Array:
    """Run Bellman-Ford on `totals` in place. Paths have few steps, so it converges in a few passes."""
    while True:
        previous_totals = totals.copy()
        np.minimum.at(totals, ends, totals[starts] + lengths)
        if np.array_equal(previous_totals, totals):
            return totals


def compute_costs_to_target(graph: DescriptionGraph, costs: Array, target: int) -> Array:
    """Return each node's shortest-path cost to `target` under `costs` ([arc, choice]). The last entry is ROOT's."""
    totals = np.full(len(graph.members) + 1, np.inf)
    totals[target] = 0
    return _relax_edges(totals, graph.arcs.nodes, graph.arcs.sources, costs.min(axis=1))


class ShortestPaths:
    """The shortest path from ROOT to every node under `costs` ([arc, choice]). `totals` holds their costs."""

    def __init__(self, graph: DescriptionGraph, costs: Array) -> None:
        self._graph, arcs = graph, graph.arcs
        self._choices = costs.argmin(axis=1)
        lengths = costs[np.arange(len(costs)), self._choices]
        totals = np.full(len(graph.members) + 1, np.inf)
        totals[ROOT] = 0
        self.totals = _relax_edges(totals, arcs.sources, arcs.nodes, lengths)
        tight_arcs = np.flatnonzero(self.totals[arcs.sources] + lengths == self.totals[arcs.nodes])
        self._incoming_arcs = np.empty(len(totals), int)
        self._incoming_arcs[arcs.nodes[tight_arcs]] = tight_arcs

    def get_path(self, node: int) -> list[Step]:
        """Return the steps to `node`, or its full direct step if it is unreachable."""
        if np.isinf(self.totals[node]):
            return [get_full_step(self._graph, node)]
        steps = []
        while node != ROOT:
            arc = int(self._incoming_arcs[node])
            steps.append(Step(arc, int(self._choices[arc])))
            node = int(self._graph.arcs.sources[arc])
        return steps[::-1]


def get_full_step(graph: DescriptionGraph, node: int) -> Step:
    """Return the direct step to `node` with all its descriptors: the fallback when no step is distinguishing."""
    return Step(node, int(np.flatnonzero(graph.is_expressible[node])[-1]))

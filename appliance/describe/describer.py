"""The descriptions of one scene under each strategy, with cached search results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from appliance.core.arrays import Array
from appliance.core.strategy import Strategy
from appliance.describe.costs import compute_naming_costs
from appliance.describe.episodic import ShortestPaths, get_full_step
from appliance.describe.graph import DescriptionGraph, Step
from appliance.describe.installment import PUBLISHED_WEIGHTS, LinearPolicy, load_learned_weights
from appliance.describe.listener_model import ListenerModel
from appliance.describe.minimal import find_minimal_description
from appliance.describe.nouns import Nouns
from appliance.describe.paper_costs import compute_paper_costs, compute_step_costs
from appliance.describe.phrasing import capitalise_sentence, render_next_step, render_step
from appliance.describe.planner import Planner
from appliance.describe.route import Route
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding


@dataclass(frozen=True)
class Description:
    """A complete description of one target."""

    text: str
    steps: list[tuple[tuple[int, ...], str]]  # the object indices and the phrase of each step


class Describer:
    """Generates descriptions for one scene. A `target` or `node` argument is a node index of `graph`."""

    def __init__(
        self, bundle: Bundle, grounding: Grounding, with_groups: bool = True, nouns: Nouns | None = None
    ) -> None:
        self._policy = bundle.policy
        self.graph = DescriptionGraph(bundle.generation_pack, grounding, with_groups, nouns)

    @cached_property
    def listener_model(self) -> ListenerModel:
        """The bundle's listener model, applied to `graph`."""
        return ListenerModel(self.graph, self._policy)

    @cached_property
    def paper_costs(self) -> Array:
        """The [arc, choice] costs of the paper's models."""
        return compute_paper_costs(self.graph)

    @cached_property
    def paths(self) -> ShortestPaths:
        """The shortest paths under the listener model's costs without feedback."""
        return ShortestPaths(self.graph, self.listener_model.predict_odds().compute_costs(feedback=False))

    @cached_property
    def paper_paths(self) -> ShortestPaths:
        """The shortest paths under `paper_costs`."""
        return ShortestPaths(self.graph, self.paper_costs)

    def precompute_paths(self) -> None:
        """Evaluate the listener model and both shortest-path searches now, not on first use."""
        _ = self.paths, self.paper_paths

    def create_route(self, target: int, strategy: Strategy = Strategy.INSTALLMENT) -> Route:
        """Return the initial state of an installment dialogue about `target`. `strategy` must take feedback."""
        if strategy is Strategy.INSTALLMENT:
            return Route(self.graph, Planner(self.listener_model), target)
        weights = PUBLISHED_WEIGHTS if strategy is Strategy.TABLE_1 else load_learned_weights()
        return Route(self.graph, LinearPolicy(self.graph, weights), target)

    def plan_steps(self, target: int, strategy: Strategy) -> list[Step]:
        """Return the steps of `strategy` to `target`, assuming that each is accepted."""
        match strategy:
            case Strategy.EPISODIC:
                return self.paths.get_path(target)
            case Strategy.PAPER_EPISODIC:
                return self.paper_paths.get_path(target)
            case Strategy.MINIMAL:
                return find_minimal_description(self.graph, compute_step_costs(self.graph), self.paper_costs, target)
            case Strategy.EVERYTHING:
                return [get_full_step(self.graph, target)]
            case _:
                return self.create_route(target, strategy).simulate_accepts()

    def describe(self, target: int, strategy: Strategy) -> Description:
        """Return the whole description of `target` under `strategy`."""
        graph, path = self.graph, self.plan_steps(target, strategy)
        if strategy is Strategy.MINIMAL:
            phrase = self.render_nested_phrase(path)
            return Description(capitalise_sentence(phrase) + ".", [((target,), phrase)])
        steps = [
            (graph.members[graph.arcs.nodes[step.arc]], render_next_step(graph, step, previous))
            for previous, step in zip([None, *path], path, strict=False)
        ]
        sentences = [
            graph.pack.render_prompt("guide_then" if index else "guide_whole", phrase=text)
            for index, (_, text) in enumerate(steps)
        ]
        return Description(" ".join(sentences), steps)

    def render_nested_phrase(self, steps: list[Step]) -> str:
        """Render `steps` as one noun phrase, with each landmark embedded in the next step."""
        phrase = ""
        for step in steps:
            phrase = render_step(self.graph, step, phrase)
        return phrase

    def render_name(self, node: int) -> str:
        """Return the lowest-cost noun phrase for `node` that has at most one landmark."""
        return self.render_nested_phrase(self._naming_paths.get_path(node))

    def render_full_name(self, node: int) -> str:
        """Return the noun phrase for `node` with all its descriptors and no landmark."""
        return render_step(self.graph, get_full_step(self.graph, node))

    @cached_property
    def _naming_paths(self) -> ShortestPaths:
        graph, costs = self.graph, compute_naming_costs(self.graph)
        is_object_arc = ~graph.is_group[graph.arcs.nodes]
        paths = ShortestPaths(graph, np.where(is_object_arc[:, None], costs, np.inf))
        # A landmark that itself needs a landmark would make the phrase too long to follow.
        is_direct = np.array([len(paths.get_path(node)) == 1 for node in range(len(graph.members))] + [True])
        return ShortestPaths(graph, np.where((is_object_arc & is_direct[graph.arcs.sources])[:, None], costs, np.inf))

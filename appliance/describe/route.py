"""The state of an installment dialogue. It is immutable, so both answers can be evaluated in advance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.graph import ROOT, DescriptionGraph, Step


class StepPolicy(Protocol):
    """Chooses the steps of a dialogue of at most `max_turns` turns."""

    max_turns: int

    def choose_step(self, route: "Route") -> Step:
        """Return the next step for `route`."""


@dataclass(frozen=True, eq=False)
class Route:
    """The target, the current landmark and the answers so far. Nodes are indices of `graph`."""

    graph: DescriptionGraph
    policy: StepPolicy
    target: int
    landmark: int = ROOT
    history: tuple[tuple[Step, bool], ...] = ()  # each step, and whether it was accepted
    is_landmark_verified: bool = False  # the visitor picked the landmark up
    turn_count: int = 0

    @cached_property
    def step(self) -> Step:
        """The current step."""
        return self.policy.choose_step(self)

    @property
    def node(self) -> int:
        """The referent of the current step."""
        return int(self.graph.arcs.nodes[self.step.arc])

    @property
    def is_final_step(self) -> bool:
        """Whether the current step refers to the target."""
        return self.node == self.target

    @property
    def rejected(self) -> list[Step]:
        """The rejected steps, in order."""
        return [step for step, accepted in self.history if not accepted]

    @property
    def is_exhausted(self) -> bool:
        """Whether the policy's turn limit has been reached."""
        return self.turn_count >= self.policy.max_turns

    def apply_step(self, step: Step, accepted: bool) -> "Route":
        """Return the state after `step` has been accepted or rejected."""
        route = replace(self, history=(*self.history, (step, accepted)), turn_count=self.turn_count + 1)
        return (
            replace(route, landmark=int(self.graph.arcs.nodes[step.arc]), is_landmark_verified=False)
            if accepted
            else route
        )

    def apply_answer(self, accepted: bool) -> "Route":
        """Return the state after the current step has been accepted or rejected."""
        return self.apply_step(self.step, accepted)

    def apply_wrong_pick(self, object_index: int) -> "Route":
        """Return the state after a wrong pick-up of `object_index`, which becomes a verified landmark."""
        return replace(self.apply_answer(False), landmark=object_index, is_landmark_verified=True)

    def get_available_mask(self) -> Array:
        """Return the [arc, choice] mask of the possible next steps. The last turn is reserved for the target."""
        arcs = self.graph.arcs
        usable = (arcs.sources == ROOT) | (arcs.sources == self.landmark)
        usable &= ~self.graph.is_uncertain[arcs.nodes] | (arcs.nodes == self.target)
        if self.turn_count >= self.policy.max_turns - 1:
            usable &= arcs.nodes == self.target
        return np.asarray(self.graph.is_expressible & usable[:, None])

    def simulate_accepts(self) -> list[Step]:
        """Return the remaining steps, assuming that each is accepted."""
        route, steps = self, [self.step]
        while not route.is_final_step:
            route = route.apply_answer(True)
            steps.append(route.step)
        return steps


def get_best_step(scores: Array) -> Step:
    """Return the step with the maximum of `scores` ([arc, choice])."""
    return Step(*divmod(int(scores.argmax()), scores.shape[1]))

"""Run rounds of Guide against simulated listeners."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from appliance.core.scene import MAX_OBJECTS
from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer
from appliance.describe.graph import ROOT, DescriptionGraph, Step
from appliance.describe.guidance import Guidance
from appliance.describe.phrasing import render_step
from appliance.describe.route import Route
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from regctl.simulation.ground_truth import SimulatedListener
from regctl.simulation.listener import GradedListener
from regctl.simulation.mismatch import Trial

TRAINING_LISTENER_SEEDS, EVALUATION_LISTENER_SEEDS = range(40), range(1000, 1040)
RIGHT, WRONG, REJECT = "right", "wrong", "reject"


class SimulatedVisitor:
    """A simulated listener in one trial, whose last selection is the current landmark."""

    def __init__(self, listener: SimulatedListener, trial: Trial) -> None:
        self._listener, self._trial = listener, trial
        self._landmark: tuple[int, ...] = ()

    def interpret_phrase(self, phrase: str, members: tuple[int, ...], is_forced: bool = False) -> str:
        """Return RIGHT, WRONG or REJECT for `phrase`, which describes the perceived objects `members`."""
        selection = self._listener.select_referent(self._trial.table, phrase, self._landmark, is_forced)
        if not selection:
            return REJECT
        self._landmark = selection
        true_indices = {true_index for member in members for true_index in self._trial.sources[member]}
        return RIGHT if 2 * len(true_indices & set(selection)) > len(selection) else WRONG

    def answer_step(self, graph: DescriptionGraph, step: Step, is_forced: bool = False) -> str:
        """Return the outcome of `step`. The landmark is always "it"; the device's "that green T" is equivalent."""
        return self.interpret_phrase(render_step(graph, step), graph.members[graph.arcs.nodes[step.arc]], is_forced)

    def answer_from_landmark(self, rng: Generator, graph: DescriptionGraph, step: Step) -> str:
        """Return the outcome of `step`, assuming that the listener holds the correct landmark."""
        if (source := graph.arcs.sources[step.arc]) != ROOT:
            true_indices = sorted(
                {true_index for member in graph.members[source] for true_index in self._trial.sources[member]}
            )
            self._landmark = tuple(
                true_indices if graph.is_group[source] else rng.permutation(true_indices)[:1].tolist()
            )
        return self.answer_step(graph, step)


@dataclass(frozen=True)
class Turn:
    """One installment and its outcome: RIGHT, WRONG or REJECT."""

    step: Step
    outcome: str
    on_track: bool  # the listener had the right landmark, or needed none


def simulate_dialogue(route: Route, visitor: SimulatedVisitor) -> list[Turn]:
    """Return the turns of `route` up to the first pick-up or the turn limit."""
    turns, on_track, guidance = [], True, Guidance(route, route.target)
    while not guidance.is_done and guidance.route:
        graph, step = route.graph, guidance.route.step
        outcome = visitor.answer_step(graph, step)
        turns.append(Turn(step, outcome, on_track or graph.arcs.sources[step.arc] == ROOT))
        on_track = on_track if outcome == REJECT else outcome == RIGHT
        guidance = guidance.apply_answer(outcome != REJECT)
    return turns


Rollout = Callable[[Describer, int, SimulatedVisitor], tuple[bool, int]]  # returns (success, turn count)


def create_rollout(strategy: Strategy) -> Rollout:
    """Return a function that plays one target with `strategy`."""

    def run_rollout(describer: Describer, target: int, visitor: SimulatedVisitor) -> tuple[bool, int]:
        if strategy.uses_feedback:
            turns = simulate_dialogue(describer.create_route(target, strategy), visitor)
            has_arrived = describer.graph.arcs.nodes[turns[-1].step.arc] == target
            return bool(has_arrived and turns[-1].outcome == RIGHT), len(turns)
        steps = describer.describe(target, strategy).steps
        return [visitor.interpret_phrase(text, members, is_forced=True) for members, text in steps][-1] == RIGHT, 1

    return run_rollout


def create_describer(bundle: Bundle, trial: Trial, groups: bool = True) -> Describer:
    """Return a describer for the view of `trial`; `groups` enables references to groups."""
    return Describer(bundle, Grounding(bundle.lexicon, trial.view), groups, trial.nouns)


def run_table_rollouts(
    describer: Describer, trial: Trial, rollout: Rollout, listeners: Sequence[SimulatedListener], table_index: int
) -> list[tuple[bool, int]]:
    """Return (success, turn count) for each perceived object. `table_index` determines the listeners and seeds."""
    seeds = range(table_index * MAX_OBJECTS, table_index * MAX_OBJECTS + len(trial.view))
    return [
        rollout(
            describer,
            target,
            SimulatedVisitor(listeners[(table_index + target) % len(listeners)].copy_with_seed(seed), trial),
        )
        for target, seed in enumerate(seeds)
    ]


def evaluate_rollouts(
    bundle: Bundle, trials: Iterable[Trial], rollout: Rollout, listener_seeds: range, groups: bool = True
) -> dict[str, float]:
    """Return the target count, success rate and mean turn count of `rollout` over `trials`."""
    listeners = [GradedListener(seed) for seed in listener_seeds]
    results: list[tuple[bool, int]] = []
    for table_index, trial in enumerate(trials):
        results += run_table_rollouts(create_describer(bundle, trial, groups), trial, rollout, listeners, table_index)
    success_rate, mean_turns = np.mean(results, axis=0).round(3).tolist()
    return {"targets": len(results), "found": success_rate, "turns": mean_turns}

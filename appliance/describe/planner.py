"""The installment policy: plan the lowest-cost route from the current state, and replan after every answer.

Design note. The listener model gives each step three probabilities, which sum to 1: r that the visitor accepts
the correct object, w that they accept a wrong one, and n that they reject. These assume that the visitor has the
intended landmark. A green press does not prove that, so the planner tracks its probability t. From a wrong
landmark, a step is accepted with probability m (`FALSE_ACCEPT_PROBABILITY`), and never correctly. So a step
that depends on the landmark has

    P(correct) = t r        P(wrong) = t w + (1 - t) m        P(reject) = t n + (1 - t) (1 - m)

and a step with no landmark has the same with t = 1. Bayes' rule then updates t after an answer:

    after an accept, for the new landmark:    t' = P(correct) / (P(correct) + P(wrong))
    after a reject, for the old landmark:     t' = t n / P(reject)

The next step minimises the immediate cost plus the cost from its node to the target. The first term uses the
probabilities above. The second is a shortest path that assumes t = 1 for each later landmark.
"""

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.descriptors import COLOUR, TYPE
from appliance.describe.episodic import compute_costs_to_target, get_full_step
from appliance.describe.graph import ROOT, USES_DESCRIPTOR, DescriptionGraph, Step
from appliance.describe.listener_model import ListenerModel, Odds
from appliance.describe.phrasing import get_chosen_words
from appliance.describe.route import Route, get_best_step

REJECTED_WORD_FACTOR = 0.9  # scales the odds of the words of a rejected step
WRONG_LANDMARK_WEIGHT = 0.65  # relative to a wrong pick-up; the next step usually fails, which allows a repair
REVISIT_COST = 4.0  # turns
DETOUR_COST = 5.0  # for each rejected landmark, since a series of them tires a visitor

# Some object is nearly always "left of" a wrong landmark, but it rarely has the same colour or type.
NEIGHBOUR_PROBABILITY, SAME_COLOUR_PROBABILITY, SAME_TYPE_PROBABILITY = 0.7, 0.35, 0.45
FALSE_ACCEPT_PROBABILITY = (
    NEIGHBOUR_PROBABILITY
    * np.where(USES_DESCRIPTOR[:, COLOUR], SAME_COLOUR_PROBABILITY, 1)
    * np.where(USES_DESCRIPTOR[:, TYPE], SAME_TYPE_PROBABILITY, 1)
)


class Planner:
    """The policy of the module's design note."""

    max_turns = 8

    def __init__(self, listener_model: ListenerModel) -> None:
        self._listener_model = listener_model

    def choose_step(self, route: Route) -> Step:
        """Return the available step of `route` with the lowest expected total cost."""
        arcs, odds = route.graph.arcs, self._predict_odds_given_history(route)
        error_weights = np.where(arcs.nodes == route.target, 1, WRONG_LANDMARK_WEIGHT)[:, None]
        remaining_costs = compute_costs_to_target(
            route.graph, odds.compute_costs(error_weights=error_weights), route.target
        )
        from_landmark = (arcs.sources == route.landmark) & (arcs.sources != ROOT)
        adjusted_odds = _marginalise_over_landmark(odds, from_landmark, self._estimate_landmark_probability(route))
        immediate_costs = adjusted_odds.compute_costs(error_weights=error_weights)
        totals = np.where(route.get_available_mask(), immediate_costs + remaining_costs[arcs.nodes, None], np.inf)
        return get_best_step(-totals) if np.isfinite(totals.min()) else get_full_step(route.graph, route.target)

    def _predict_odds_given_history(self, route: Route) -> Odds:
        nodes = route.graph.arcs.nodes
        correct, wrong, fixed_costs = self._listener_model.predict_odds(route.rejected)
        to_landmarks = nodes != route.target
        for step, accepted in route.history:
            if accepted:
                fixed_costs[to_landmarks & (nodes == nodes[step.arc])] += REVISIT_COST
                continue
            correct *= _compute_rejection_discount(route.graph, step)
            if to_landmarks[step.arc]:
                fixed_costs[to_landmarks] += DETOUR_COST
        return Odds(correct, wrong, fixed_costs)

    def _estimate_landmark_probability(self, route: Route) -> float:
        """Return t of the design note: the probability that the listener has the intended landmark."""
        if route.is_landmark_verified or not route.history:
            return 1.0
        probability, odds = 1.0, self._listener_model.predict_odds()
        for step, accepted in route.history:
            uses_landmark = route.graph.arcs.sources[step.arc] != ROOT
            correct, wrong, reject = _compute_outcome_probabilities(
                odds.correct[step],
                odds.wrong[step],
                FALSE_ACCEPT_PROBABILITY[step.choice],
                probability if uses_landmark else 1.0,
            )
            if accepted:
                probability = float(correct / (correct + wrong))
            elif uses_landmark:
                reject_given_landmark = 1 / (1 + odds.correct[step] + odds.wrong[step])
                probability = float(probability * reject_given_landmark / reject)
        return probability


def _compute_outcome_probabilities(
    correct_odds: Array, wrong_odds: Array, m: Array, t: float
) -> tuple[Array, Array, Array]:
    """Return P(correct), P(wrong) and P(reject) of the design note."""
    n = 1 / (1 + correct_odds + wrong_odds)
    r, w = correct_odds * n, wrong_odds * n
    return t * r, t * w + (1 - t) * m, t * n + (1 - t) * (1 - m)


def _marginalise_over_landmark(odds: Odds, arcs: Array, landmark_probability: float) -> Odds:
    """Return `odds`, adjusted on the mask `arcs` for a listener who may have the wrong landmark."""
    correct, wrong, reject = _compute_outcome_probabilities(
        odds.correct[arcs], odds.wrong[arcs], FALSE_ACCEPT_PROBABILITY, landmark_probability
    )
    adjusted = Odds(odds.correct.copy(), odds.wrong.copy(), odds.fixed_costs)
    adjusted.correct[arcs], adjusted.wrong[arcs] = correct / reject, wrong / reject
    return adjusted


def _compute_rejection_discount(graph: DescriptionGraph, step: Step) -> Array:
    """Return [arc, choice] factors for the words of the rejected `step`, which the visitor may not know."""
    rejected_words = get_chosen_words(graph, int(graph.arcs.nodes[step.arc]), step.choice)
    is_used = USES_DESCRIPTOR[step.choice]
    word_weights = ((np.array(graph.words) == rejected_words) & is_used) / max(1, is_used.sum())  # [node, descriptor]
    return np.asarray(REJECTED_WORD_FACTOR ** (word_weights @ USES_DESCRIPTOR.T)[graph.arcs.nodes])

"""The listener model: each step's odds of a correct and of a wrong accept, and its expected cost in turns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.costs import compute_first_attempt_costs, compute_wording_costs
from appliance.describe.descriptors import TYPE
from appliance.describe.graph import USES_DESCRIPTOR, DescriptionGraph, Step
from appliance.describe.phrasing import get_chosen_words
from appliance.describe.step_features import compute_rejection_features, compute_step_features
from appliance.lexicon.bundle import Policy

WORD_FEATURE_PREFIX = "word."  # of the indicator feature for each word in a step
WRONG_PICK_COST = 80.0  # in turns, for accepting a wrong object
PHRASE_COST = 0.3  # in turns, where all phrases form one utterance
FORCED_CHOICE_ERROR_RATE = 0.5  # of a listener who would reject but has to choose
REJECT_COST = 1.5  # in turns; the next attempt is usually worse
ACCEPT_ODDS_EPSILON = 0.05  # keeps the cost finite at zero odds
REPEATED_NOUN_COST = 20.0  # in turns, multiplied by the uncertainty of a rejected noun


class Odds(NamedTuple):
    """The [arc, choice] odds, relative to a reject, that the listener accepts the correct node or a wrong one."""

    correct: Array
    wrong: Array
    fixed_costs: Array  # of the wording; infinite for an excluded step

    def compute_costs(self, feedback: bool = True, error_weights: Array | float = 1.0) -> Array:
        """Return the expected turns until an accept, plus the cost of a wrong accept times `error_weights`.

        Without `feedback`, the listener cannot reject.
        """
        accept_odds = self.correct + self.wrong
        if not feedback:
            error_probability = (self.wrong + FORCED_CHOICE_ERROR_RATE) / (accept_odds + 1)
            return np.asarray(self.fixed_costs + PHRASE_COST + WRONG_PICK_COST * error_probability)
        turns = 1 + REJECT_COST / (accept_odds + ACCEPT_ODDS_EPSILON)
        return np.asarray(self.fixed_costs + turns + WRONG_PICK_COST * error_weights * self.wrong / accept_odds)


class ListenerModel:
    """The network of `policy`, applied to the steps of one `graph`."""

    def __init__(self, graph: DescriptionGraph, policy: Policy) -> None:
        self._graph, self._policy, self._features = graph, policy, compute_step_features(graph)
        self.wording_costs, self._first_attempt_costs = compute_wording_costs(graph), compute_first_attempt_costs(graph)
        self._is_idiomatic = np.isfinite(self.wording_costs)
        arcs, choices = np.nonzero(self._is_idiomatic)
        by_word = np.array(
            [policy.build_input_weights([WORD_FEATURE_PREFIX + word for word in words]) for words in graph.words]
        )
        self._activations = (
            self._project_features(self._features) + (USES_DESCRIPTOR @ by_word)[graph.arcs.nodes[arcs], choices]
        )

    def predict_odds(self, rejected: Sequence[Step] = ()) -> Odds:
        """Return the odds of every step, given the `rejected` steps."""
        activations = self._activations
        if rejected:
            activations = activations + self._project_features(compute_rejection_features(self._graph, rejected))
        odds = np.ones((2, *self._is_idiomatic.shape))
        odds[:, self._is_idiomatic] = np.exp(self._policy.compute_log_odds(activations).clip(-12, 12)).T
        return Odds(odds[0], odds[1], self._compute_fixed_costs(rejected))

    def get_step_features(self, step: Step, rejected: Sequence[Step]) -> dict[str, float]:
        """Return the non-zero features of `step` after the `rejected` steps, as one training example."""
        features = self._features | (compute_rejection_features(self._graph, rejected) if rejected else {})
        row = {
            name: float(feature[step.arc % feature.shape[0], step.choice % feature.shape[1]])
            for name, feature in features.items()
        }
        words = get_chosen_words(self._graph, int(self._graph.arcs.nodes[step.arc]), step.choice)
        word_features = {WORD_FEATURE_PREFIX + word: 1.0 for word in words if word}
        return {name: round(value, 3) for name, value in row.items() if value} | word_features

    def _compute_fixed_costs(self, rejected: Sequence[Step]) -> Array:
        nodes = self._graph.arcs.nodes
        is_attempted = np.isin(nodes, [nodes[step.arc] for step in rejected])
        costs = self.wording_costs + np.where(is_attempted[:, None], 0, self._first_attempt_costs)
        for step in rejected:
            costs[step] = np.inf
            if self._graph.has_noun[nodes[step.arc]] and USES_DESCRIPTOR[step.choice, TYPE]:
                uncertainty = 1 - self._graph.confidence[nodes[step.arc], TYPE]
                costs[np.ix_(nodes == nodes[step.arc], USES_DESCRIPTOR[:, TYPE])] += REPEATED_NOUN_COST * uncertainty
        return np.asarray(costs)

    def _project_features(self, features: Mapping[str, Array]) -> Array:
        rows = [np.broadcast_to(feature, self._is_idiomatic.shape)[self._is_idiomatic] for feature in features.values()]
        return np.asarray(np.array(rows, np.float32).T @ self._policy.build_input_weights(features))

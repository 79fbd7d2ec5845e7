"""Fit Guide's listener model: the network to simulated answers, and its linear correction to real ones."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize
from sklearn.feature_extraction import DictVectorizer
from sklearn.neural_network import MLPClassifier

from appliance.core.arrays import Array, softmax
from appliance.lexicon.bundle import Policy
from regctl.data.rounds import GuideAnswer

OUTCOMES = ("right", "wrong", "reject")
HIDDEN_UNIT_COUNT = 48
EPOCH_COUNT = 8
# One answer moves its step's log-odds by at most its features' squared norm, about 30, divided by this.
CORRECTION_L2_WEIGHT = 100.0


class ListenerModelTrainer:
    """Trains the network incrementally on all answers so far. The first call to `fit` determines the features."""

    def __init__(self, rng: Generator) -> None:
        self._vectorizer = DictVectorizer(dtype=np.float32, sparse=False)
        self._network = MLPClassifier(
            HIDDEN_UNIT_COUNT, alpha=0.02, learning_rate_init=0.003, random_state=rng.integers(2**31)
        )
        self._rows: list[Array] = []
        self._outcomes: list[int] = []

    def fit(self, answers: Sequence[GuideAnswer]) -> Policy:
        """Add `answers`, train for EPOCH_COUNT epochs, and return the weights averaged over those epochs."""
        rows, network = [row for row, _ in answers], self._network
        self._rows.append(self._vectorizer.transform(rows) if self._rows else self._vectorizer.fit_transform(rows))
        self._outcomes += [OUTCOMES.index(outcome) for _, outcome in answers]
        network.batch_size = max(1, len(self._outcomes) // 200)
        features, snapshots = np.concatenate(self._rows), []
        for _ in range(EPOCH_COUNT):
            network.partial_fit(features, self._outcomes, classes=range(len(OUTCOMES)))
            snapshots.append([part.astype(float) for part in (*network.coefs_, *network.intercepts_)])
        # The SGD iterates oscillate around the optimum, so they are averaged.
        hidden, output, hidden_bias, bias = (np.mean(part, axis=0) for part in zip(*snapshots, strict=True))
        names = self._vectorizer.feature_names_
        hidden += np.outer([name == "bias" for name in names], hidden_bias)
        reject_contrast = np.array([[1, 0], [0, 1], [-1, -1]])
        return Policy(
            hidden=dict(zip(names, hidden.round(4).tolist(), strict=True)),
            output=(output @ reject_contrast).round(4).tolist(),
            direct={"bias": (bias @ reject_contrast).round(4).tolist()},
        )


def compute_outcome_probabilities(policy: Policy, answers: Sequence[GuideAnswer]) -> Array:
    """Return the probability under `policy` of each answer's outcome."""
    vectorizer = DictVectorizer()
    rows = vectorizer.fit_transform([row for row, _ in answers])
    log_odds = policy.compute_log_odds(rows @ policy.build_input_weights(vectorizer.feature_names_))
    columns = [OUTCOMES.index(outcome) for _, outcome in answers]
    return np.asarray(softmax(np.pad(log_odds, ((0, 0), (0, 1))))[np.arange(len(answers)), columns])


def fit_policy_correction(policy: Policy, answers: Sequence[GuideAnswer]) -> Policy:
    """Return `policy` with an L2-regularised multinomial correction fitted to `answers`, relative to a reject."""
    vectorizer = DictVectorizer()
    rows = vectorizer.fit_transform([row for row, _ in answers])
    inputs = policy.build_input_weights(vectorizer.feature_names_)
    base_log_odds = policy.compute_log_odds(rows @ inputs)
    one_hot = np.array([[outcome == kind for kind in OUTCOMES] for _, outcome in answers])

    def compute_objective(parameters: Array) -> tuple[float, Array]:
        probabilities = softmax(np.pad(base_log_odds + rows @ parameters.reshape(-1, 2), ((0, 0), (0, 1))))
        loss = -np.log(probabilities[one_hot] + 1e-12).sum() + CORRECTION_L2_WEIGHT * parameters @ parameters / 2
        return float(loss), (rows.T @ (probabilities - one_hot)[:, :2]).ravel() + CORRECTION_L2_WEIGHT * parameters

    correction = minimize(
        compute_objective, np.zeros(2 * len(inputs)), jac=True, method="L-BFGS-B", options={"maxiter": 300}
    ).x
    direct_weights = map(tuple, (inputs[:, -2:] + correction.reshape(-1, 2)).round(4).tolist())
    return policy.model_copy(
        update={"direct": policy.direct | dict(zip(vectorizer.feature_names_, direct_weights, strict=True))}
    )

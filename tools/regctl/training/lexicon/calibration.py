"""Select, on held-out episodes, the hyperparameters that combine word scores into a posterior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regctl.data.episodes import Episode
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.holdout import compute_hits, compute_posteriors

# At most 1, because an early wrong guess costs more than a short delay.
SHARPNESS_CANDIDATES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def apply_hyperparameters(weights: Weights, hyperparameters: dict[str, Any]) -> Weights:
    """Return `weights` with the vocabulary fields in `hyperparameters` replaced."""
    return replace(weights, vocabulary=weights.vocabulary.model_copy(update=hyperparameters))


def select_hyperparameters(weights: Weights, held_out: Sequence[Episode]) -> dict[str, Any]:
    """Return the best `combine` method (paper's model) or `sharpness` (joint model) on `held_out`."""
    if weights.vocabulary.method == "paper":
        candidates = [{"combine": candidate} for candidate in ("average", "product")]
        return max(
            candidates,
            key=lambda candidate: compute_hits(apply_hyperparameters(weights, candidate).to_bundle(), held_out).mean(),
        )
    posteriors = compute_posteriors(weights.to_bundle(), held_out)

    def compute_log_likelihood(exponent: float) -> float:
        return sum(
            float(np.log(posterior[episode.target] ** exponent / (posterior**exponent).sum()))
            for posterior, episode in zip(posteriors, held_out, strict=True)
        )

    return {"sharpness": max(SHARPNESS_CANDIDATES, key=compute_log_likelihood)}

"""Score reference resolution on episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.model_selection import GroupKFold, KFold

from appliance.core.errors import InputError
from appliance.dialogue.belief_state import GUESS_THRESHOLD
from appliance.dialogue.turn_timeouts import get_end_of_turn_timeout
from appliance.language.parse import Phrase
from appliance.language.tagger import LANDMARK
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.resolve.belief import Belief
from appliance.resolve.paper import compute_paper_posterior
from appliance.resolve.rescoring import marginalize_over_nbest
from appliance.resolve.resolver import Resolver
from regctl.data.episodes import Episode
from regctl.progress import track_progress
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.roles import get_labelled_tags, get_words_without_stops
from regctl.training.papers.paper import train_paper_model
from regctl.training.retraining.trainer import train_weights

PREFIX_FRACTIONS = (0.25, 0.5, 0.75, 1.0)
MAX_SPEAKER_FOLDS = 10
MIN_PAUSE_SECONDS = 0.18  # a shorter pause does not end a speech segment


@dataclass(frozen=True)
class Result:
    """The belief after one episode's full description, and how it developed."""

    episode: Episode
    belief: Belief
    correct_by_prefix: tuple[
        bool, ...
    ]  # whether the target ranked first after each of the PREFIX_FRACTIONS of the words
    is_premature: bool | None  # a wrong guess before the description had ended; None without spans
    is_relational: bool  # the description has a landmark

    @property
    def rank(self) -> float:
        """The target's rank from 1, or infinity if it is unknown. Ties are broken by scene order."""
        order = np.argsort(-self.belief.posterior, kind="stable").tolist()
        return np.inf if self.episode.target is None else order.index(self.episode.target) + 1


def resolve_episodes(bundle: Bundle, episodes: Sequence[Episode]) -> list[Result]:
    """Resolve each of `episodes` with `bundle`, at each prefix length."""
    results = []
    for episode in track_progress(episodes, "Resolving"):
        resolver, words = Resolver(bundle, episode.scene), episode.words
        beliefs = [
            marginalize_over_nbest(resolver, words[: round(fraction * len(words))], episode.alternatives)
            for fraction in PREFIX_FRACTIONS
        ]
        correct_by_prefix = tuple(
            bool(len(belief.posterior)) and belief.posterior.argmax() == episode.target for belief in beliefs
        )
        is_premature = _is_guess_premature(resolver, episode) if episode.spans else None
        is_relational = "landmark" in episode.roles if episode.roles else bool(beliefs[-1].phrase.links)
        results.append(Result(episode, beliefs[-1], correct_by_prefix, is_premature, is_relational))
    return results


def resolve_with_labelled_roles(bundle: Bundle, episodes: Sequence[Episode]) -> list[Result]:
    """Resolve `episodes` as the paper's authors tested their model, with each word's role taken from the corpus."""
    results = []
    for episode in episodes:
        grounding, words, tags = (
            Grounding(bundle.lexicon, episode.scene),
            get_words_without_stops(episode),
            get_labelled_tags(episode),
        )
        assert tags is not None
        ends = [round(fraction * len(words)) for fraction in PREFIX_FRACTIONS]
        beliefs = [compute_paper_posterior(grounding, words[:end], tags[:end]) for end in ends]
        correct_by_prefix = tuple(bool(probabilities.argmax() == episode.target) for probabilities in beliefs)
        belief = Belief(beliefs[-1], Phrase(words), is_description=True)
        results.append(Result(episode, belief, correct_by_prefix, None, LANDMARK in tags))
    return results


def copy_relational_flags(results: Sequence[Result], reference: Sequence[Result]) -> list[Result]:
    """Return `results` with the `is_relational` flags of `reference`, so that both models share one partition."""
    flags = {result.episode: result.is_relational for result in reference}
    return [replace(result, is_relational=flags[result.episode]) for result in results]


def _is_guess_premature(resolver: Resolver, episode: Episode) -> bool:
    """Replay the pauses of `episode` under Find's end-of-turn rule, and return whether it guesses early and wrongly."""
    words, word_count = episode.text.split(), 0
    for (_, end, length), (start, _, _) in zip(episode.spans, episode.spans[1:], strict=False):
        word_count += length
        belief = resolver.resolve(tokenise(" ".join(words[:word_count])))
        would_guess = belief.is_description and belief.has_match and belief.posterior.max() >= GUESS_THRESHOLD
        if would_guess and start - end >= MIN_PAUSE_SECONDS + get_end_of_turn_timeout(belief, belief.posterior):
            return bool(belief.posterior.argmax() != episode.target)
    return False


def split_folds(
    episodes: Sequence[Episode], fold_count: int | None, by_speaker: bool, seed: int
) -> Iterator[list[list[Episode]]]:
    """Yield the training and test episodes of `fold_count` folds. With `by_speaker`, no speaker is in both."""
    speakers = [episode.speaker or "" for episode in episodes]
    unit_count = len(set(speakers)) if by_speaker else len(episodes)
    fold_count = fold_count or min(unit_count, MAX_SPEAKER_FOLDS)
    if not 2 <= fold_count <= unit_count:
        raise InputError(
            f"cannot make {max(2, fold_count)} folds from {unit_count} {'speaker' if by_speaker else 'episode'}(s)"
        )
    indices = np.arange(len(episodes))
    splits = (
        GroupKFold(fold_count).split(indices, groups=speakers)
        if by_speaker
        else KFold(fold_count, shuffle=True, random_state=seed).split(indices)
    )
    return ([[episodes[index] for index in part] for part in split] for split in splits)


def cross_validate(folds: Sequence[list[list[Episode]]], method: str, seed: int) -> list[Result]:
    """Train `method` on each fold's training episodes, and return the results on all test episodes."""
    if method == "paper":
        return evaluate_best_paper_variant([(train_paper_model(training), test) for training, test in folds])
    trained = ((train_weights(training, [], None, method, seed).weights.to_bundle(), test) for training, test in folds)
    return [result for bundle, test in trained for result in resolve_episodes(bundle, test)]


def evaluate_best_paper_variant(tests: Sequence[tuple[Weights, Sequence[Episode]]]) -> list[Result]:
    """Return the results of the paper's model in the variant that scores best on `tests` themselves.

    The variants combine words by average or product, and take roles from the tagger or the corpus.
    """
    has_roles = all(episode.roles and len(episode.scene) for _, episodes in tests for episode in episodes)
    variants = []
    for combine in ("average", "product"):
        bundles = [(_build_bundle_variant(weights, combine), episodes) for weights, episodes in tests]
        for resolve in (resolve_episodes, resolve_with_labelled_roles) if has_roles else (resolve_episodes,):
            variants.append([result for bundle, episodes in bundles for result in resolve(bundle, episodes)])
    return max(variants, key=lambda results: sum(result.rank == 1 for result in results))


def _build_bundle_variant(weights: Weights, combine: str) -> Bundle:
    return replace(weights, vocabulary=weights.vocabulary.model_copy(update={"combine": combine})).to_bundle()


def _compute_mean(values: Sequence[bool | float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(float(np.mean(known)), 3) if known else None


def compute_calibration_bins(results: Sequence[Result]) -> list[tuple[float, float, int]]:
    """Return the mean confidence, the accuracy and the count for each non-empty decile of confidence."""
    confidence = np.array([result.belief.posterior.max(initial=0) for result in results])
    is_correct = np.array([result.rank == 1 for result in results])
    bins = np.minimum(confidence * 10, 9).astype(int)
    return [
        (
            float(confidence[bins == bin_index].mean()),
            float(is_correct[bins == bin_index].mean()),
            int((bins == bin_index).sum()),
        )
        for bin_index in np.unique(bins)
    ]


def summarize_results(results: Sequence[Result]) -> dict[str, Any]:
    """Return the metrics that `regctl eval` prints for `results`, leaving out those that are undefined."""
    correct = [result.rank == 1 for result in results]
    interval = binomtest(sum(correct), len(correct)).proportion_ci(method="wilson")
    metrics = {
        "episodes": len(results),
        "accuracy": _compute_mean(correct),
        "interval": np.round(interval, 3).tolist(),
        "reciprocal_rank": _compute_mean([1 / result.rank for result in results]),
        "simple": _compute_mean([result.rank == 1 for result in results if not result.is_relational]),
        "relational": _compute_mean([result.rank == 1 for result in results if result.is_relational]),
        "where_people_succeed": _compute_mean([r.rank == 1 for r in results if (r.episode.human_accuracy or 0) >= 0.9]),
        "calibration_error": round(
            sum(abs(confidence - accuracy) * count for confidence, accuracy, count in compute_calibration_bins(results))
            / len(results),
            3,
        ),
        "selects": _compute_mean([result.belief.is_confident for result in results]),
        "right_when_it_selects": _compute_mean([result.rank == 1 for result in results if result.belief.is_confident]),
        "cut_short": _compute_mean([result.is_premature for result in results]),
        "by_share_of_words": [
            _compute_mean([result.correct_by_prefix[index] for result in results])
            for index in range(len(PREFIX_FRACTIONS))
        ],
    }
    return {name: value for name, value in metrics.items() if value is not None}

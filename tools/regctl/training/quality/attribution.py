"""Attribute the faults that the gate found to the rounds that caused them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from appliance.lexicon.bundle import Bundle, Policy
from appliance.lexicon.teaching import find_basic_colour
from appliance.resolve.resolver import Resolver, parse_description
from regctl.data.episodes import Episode
from regctl.data.rounds import GuideAnswer
from regctl.training.bundle.weights import Weights
from regctl.training.guide.listener_fitting import compute_outcome_probabilities
from regctl.training.lexicon.adaptation import MAX_FALSE_TRUTH
from regctl.training.retraining.trainer import TrainingResult

GUIDE_CHECK = "guide"
MAX_IMPLAUSIBLE_PROBABILITY = 0.25  # the geometric mean over a round's answers


class Fault(NamedTuple):
    """One failed check of the gate."""

    check: str  # identifies the check that failed
    reason: str
    word: str = ""  # the word or relation that drifted


def find_faulty_rounds(
    faults: Sequence[Fault],
    result: TrainingResult,
    base: Weights,
    answers_by_round: Mapping[str, Sequence[GuideAnswer]],
) -> list[str]:
    """Return the identifiers of the rounds that disagree with `base` on what `faults` are about."""
    bundle, identifiers = base.to_bundle(), list[str]()
    failed_checks, words = {fault.check for fault in faults} - {"base"}, {fault.word for fault in faults if fault.word}
    if GUIDE_CHECK in failed_checks and answers_by_round:
        identifiers += _find_implausible_answers(base.policy, answers_by_round)
        failed_checks.remove(GUIDE_CHECK)
    episodes = [episode for word in sorted(words) for episode in _find_misuses(bundle, result.play_episodes, word)]
    if failed_checks and not words:
        episodes = [episode for episode in result.play_episodes if _is_target_improbable(bundle, episode)]
    return list(dict.fromkeys(identifiers + [episode.identifier for episode in episodes if episode.identifier]))


def _is_target_improbable(bundle: Bundle, episode: Episode) -> bool:
    posterior = Resolver(bundle, episode.scene).resolve(episode.words).posterior
    return bool(posterior[episode.target] * len(posterior) < 0.99)


def _find_misuses(bundle: Bundle, episodes: Sequence[Episode], word: str) -> list[Episode]:
    """Return the episodes that use `word` against its meaning in `bundle`, or all that use it if none does."""
    uses, misuses, known_word = [], [], find_basic_colour(bundle, word) or word
    for episode in episodes:
        phrase = parse_description(bundle, episode.words)[0].phrase
        if word not in {*phrase.get_lexicon_words(), *(unit for link in phrase.links for unit in link.relation)}:
            continue
        uses.append(episode)
        if word in phrase.words:
            truth = Resolver(bundle, episode.scene).grounding.compute_joint_truth([known_word])[episode.target]
            is_misuse = bool(truth < MAX_FALSE_TRUTH)
        else:
            is_misuse = _is_target_improbable(bundle, episode)
        if is_misuse:
            misuses.append(episode)
    return misuses or uses


def _find_implausible_answers(policy: Policy, answers_by_round: Mapping[str, Sequence[GuideAnswer]]) -> list[str]:
    """Return the ids of the rounds whose answers are improbable under `policy`, or all the ids if none is."""
    implausible = [
        round_id
        for round_id, answers in answers_by_round.items()
        if np.exp(np.log(compute_outcome_probabilities(policy, answers) + 1e-9).mean()) < MAX_IMPLAUSIBLE_PROBABILITY
    ]
    return implausible or list(answers_by_round)

"""Rescore the recogniser's n-best list against the scene, and marginalise the belief over it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from appliance.core.arrays import softmax
from appliance.core.events import AsrAlternative, TranscriptEvent
from appliance.language.words import UNK_TOKEN
from appliance.resolve.belief import Belief
from appliance.resolve.dialogue_acts import ExpectedInput, classify_dialogue_act, is_clear_description
from appliance.resolve.resolver import Resolver

LIKELIHOOD_FLOOR = 0.003  # for a description that matches no object, since a visitor can be wrong
CHATTER_LOG_LIKELIHOOD = -6.0
SPECIFICITY_WEIGHT = 0.7  # favours unique references; a higher weight would invent distinguishing detail
MAX_ALTERNATIVES = 6  # per speech segment
MIN_AFFIRMATION_MARGIN = 1.0  # log-likelihood by which a spoken yes must lead every hypothesis that is no yes
MAX_CONFUSABLE_LETTERS = 6  # a longer affirmation is seldom a misheard noun


def rescore_nbest(resolver: Resolver, hypotheses: Sequence[tuple[float, Sequence[str]]]) -> TranscriptEvent:
    """Return the transcript chosen from `hypotheses`, which are (log-likelihood, words) pairs, best first."""
    affirmations = resolver.bundle.generation_pack.affirmations
    hypotheses = [(score, affirmations.correct_misrecognition(words)) for score, words in hypotheses]
    transcript = _rescore_hypotheses(resolver, hypotheses)
    return replace(transcript, is_uncertain=_is_uncertain_affirmation(resolver, transcript.words, hypotheses))


def _is_uncertain_affirmation(
    resolver: Resolver, words: Sequence[str], hypotheses: Sequence[tuple[float, Sequence[str]]]
) -> bool:
    """Return whether `words` are a yes, but a close entry of `hypotheses` is not."""
    affirmations = resolver.bundle.generation_pack.affirmations
    if affirmations.is_homophone(words):
        return True
    if (affirmation := affirmations.parse(words, accepts_acknowledgement=True)) is None:
        return False
    close_hypotheses = [other for score, other in hypotheses if hypotheses[0][0] - score < MIN_AFFIRMATION_MARGIN]
    if sum(map(len, words)) > MAX_CONFUSABLE_LETTERS:
        return any(map(affirmations.has_retraction, close_hypotheses))
    if affirmation.remainder and not resolver.resolve(affirmation.remainder).is_description:  # "gecko" as "yeah go"
        return True
    return not all(
        affirmations.is_ambiguous(other) or affirmations.parse(other, accepts_acknowledgement=True)
        for other in close_hypotheses
    )


def _rescore_hypotheses(resolver: Resolver, hypotheses: Sequence[tuple[float, Sequence[str]]]) -> TranscriptEvent:
    pack, top_words = resolver.bundle.generation_pack, tuple(hypotheses[0][1])
    reply, trailing_words = pack.split_reply(top_words)
    # Answers and chatter are not rescored, or any audio could become a description.
    if not resolver.resolve(trailing_words).is_description:
        return TranscriptEvent(top_words)
    candidates = [(score, tuple(words)) for score, words in hypotheses if pack.split_reply(words)[0] == reply]
    if classify_dialogue_act(resolver, top_words, ExpectedInput.DESCRIPTION).description:
        candidates.sort(key=lambda candidate: -candidate[0] - _compute_log_likelihood(resolver.resolve(candidate[1])))
    (score, best_words), *others = candidates[: 1 + MAX_ALTERNATIVES]
    alternatives = [AsrAlternative(best_words, words, other_score - score) for other_score, words in others]
    if not is_clear_description(resolver, pack.split_reply(best_words)[1]):
        # This makes "unrecognised" as probable as the transcript, whatever its score at this scene.
        log_odds = _compute_log_likelihood(resolver.resolve(best_words)) - CHATTER_LOG_LIKELIHOOD
        alternatives.append(AsrAlternative(best_words, (UNK_TOKEN,), log_odds))
    return TranscriptEvent(best_words, alternatives=tuple(alternatives))


def marginalize_over_nbest(resolver: Resolver, words: Sequence[str], alternatives: Sequence[AsrAlternative]) -> Belief:
    """Return the belief of `words`, averaged over those `alternatives` whose transcript occurs in `words`."""
    belief = resolver.resolve(words)
    if not alternatives or not belief.is_description:
        return belief
    variants = [
        (alternative.log_odds, _substitute_alternative(tuple(words), alternative)) for alternative in alternatives
    ]
    candidates = [(0.0, belief), *((log_odds, resolver.resolve(variant)) for log_odds, variant in variants if variant)]
    weights = softmax(
        np.array([log_odds + _compute_log_likelihood(candidate) for log_odds, candidate in candidates]), axis=0
    )
    return belief._replace(posterior=weights @ np.array([candidate.posterior for _, candidate in candidates]))


def _compute_log_likelihood(belief: Belief) -> float:
    """Return the log-likelihood that a visitor at this scene says the words that gave `belief`."""
    if not belief.is_description:
        return CHATTER_LOG_LIKELIHOOD
    return math.log(belief.max_likelihood + LIKELIHOOD_FLOOR) + SPECIFICITY_WEIGHT * math.log(belief.posterior.max())


def _substitute_alternative(words: tuple[str, ...], alternative: AsrAlternative) -> tuple[str, ...]:
    word_count = len(alternative.original)
    for index in range(len(words) - word_count, -1, -1):
        if words[index : index + word_count] == alternative.original:
            return words[:index] + alternative.replacement + words[index + word_count :]
    return ()

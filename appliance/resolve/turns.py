"""Relate a new turn to the preceding description, which it may extend, repair or replace."""

from collections.abc import Sequence

from appliance.language.words import STOP, UNK_TOKEN
from appliance.resolve.belief import Belief
from appliance.resolve.resolver import Resolver

MIN_AGREEMENT_RATIO = 0.1
LANDMARK_KINDS = frozenset({"rel", "with", "it"})


def introduces_landmark(resolver: Resolver, turn: Sequence[str]) -> bool:
    """Return whether `turn` mentions another object, as "there is a blue bar above it" does."""
    return any(
        item.kind in LANDMARK_KINDS for item in resolver.bundle.generation_pack.to_items(resolver.mark_supports(turn))
    )


def is_contradiction(resolver: Resolver, previous_words: Sequence[str], turn: Sequence[str]) -> bool:
    """Return whether `turn` and the complete description `previous_words` refer to different objects."""
    previous_belief = resolver.resolve(previous_words)
    is_unfinished = resolver.resolve([word for word in previous_words if word != STOP]).is_unfinished
    return (
        previous_belief.is_description
        and not (is_unfinished or introduces_landmark(resolver, turn))
        and not _are_consistent(previous_belief, resolver.resolve(turn))
    )


def is_new_description(resolver: Resolver, previous_words: Sequence[str], turn: Sequence[str]) -> bool:
    """Return whether `turn` replaces all of `previous_words`. A repair such as "sorry, blue" does not."""
    turn_belief, combined_belief = resolver.resolve(turn), resolver.resolve([*previous_words, *turn])
    return combined_belief.max_likelihood < MIN_AGREEMENT_RATIO * turn_belief.max_likelihood or (
        is_contradiction(resolver, previous_words, turn) and not _are_consistent(combined_belief, turn_belief)
    )


def is_self_repair(resolver: Resolver, previous_words: Sequence[str], turn: Sequence[str]) -> bool:
    """Return whether `turn`, such as "the second one", changes the parse of `previous_words`."""
    combined_belief = resolver.resolve([*previous_words, *turn])
    is_in_vocabulary = all(
        resolver.bundle.lexicon.get_columns(word)
        for word in combined_belief.phrase.get_lexicon_words()
        if " " not in word
    )
    return (
        combined_belief.is_description
        and is_in_vocabulary
        and UNK_TOKEN not in turn
        and resolver.resolve(previous_words).phrase != combined_belief.phrase
    )


def _are_consistent(first: Belief, second: Belief) -> bool:
    return bool(
        (first.posterior * second.posterior).max()
        > MIN_AGREEMENT_RATIO * first.posterior.max() * second.posterior.max()
    )

"""Store regression episodes (checks) in a bundle, on which the gate evaluates later training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from appliance.lexicon.bundle import Bundle
from appliance.resolve.resolver import Resolver, parse_description
from regctl.data.episodes import Episode, encode_json_lines, parse_episodes, serialize_episode
from regctl.training.bundle.weights import Weights

CHECKS_PART = "checks.jsonl"
MAX_CHECKS = 400


def get_checks(weights: Weights) -> list[Episode]:
    """Return the checks stored in `weights`."""
    return list(_parse_checks(weights.extras.get(CHECKS_PART, b"")))


@lru_cache(maxsize=2)
def _parse_checks(part: bytes) -> tuple[Episode, ...]:
    """Return the episodes of `part`. They are cached, so that their feature matrices are computed once."""
    return tuple(parse_episodes(part))


def replace_checks(weights: Weights, checks: Sequence[Episode]) -> Weights:
    """Store `checks` in `weights`. The texts are stored verbatim, so they must not be real utterances."""
    return replace(weights, extras={**weights.extras, CHECKS_PART: encode_json_lines(map(serialize_episode, checks))})


def replace_checks_with_keywords(weights: Weights, episodes: Sequence[Episode]) -> Weights:
    """Store up to MAX_CHECKS of `episodes` as checks, each reduced to its most discriminative known word."""
    bundle = weights.to_bundle()
    checks = [replace(episode, text=_find_keyword(bundle, episode)) for episode in episodes[:MAX_CHECKS]]
    return replace_checks(weights, [check for check in checks if check.text])


def _find_keyword(bundle: Bundle, episode: Episode) -> str:
    resolver = Resolver(bundle, episode.scene)
    target_words = parse_description(bundle, episode.words)[0].phrase.words
    known_words = sorted(word for word in target_words if word.isalpha() and word in bundle.lexicon.words)
    return max(known_words, key=lambda word: float(np.square(resolver.resolve([word]).posterior).sum()), default="")

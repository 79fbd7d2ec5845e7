"""Split off held-out episodes, and evaluate a bundle's resolution on labelled episodes."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from appliance.lexicon.bundle import Bundle
from appliance.resolve.resolver import Resolver
from regctl.data.episodes import Episode

HELD_OUT_FRACTION = 0.25
MIN_HELD_OUT, MAX_HELD_OUT = 10, 2000  # episodes; fewer give no significant result
MAX_HELD_OUT_FRACTION = 0.5


def compute_posteriors(bundle: Bundle, episodes: Sequence[Episode]) -> list[Array]:
    """Return the posterior [object] of each episode under `bundle`."""
    return [Resolver(bundle, episode.scene).resolve(episode.words).posterior for episode in episodes]


def compute_hits(bundle: Bundle, episodes: Sequence[Episode]) -> Array:
    """Return a boolean array [episode]: whether `bundle` ranks the target first."""
    return np.array(
        [
            posterior.argmax() == episode.target
            for posterior, episode in zip(compute_posteriors(bundle, episodes), episodes, strict=True)
        ]
    )


def select_held_out(episodes: Sequence[Episode], rng: Generator) -> list[Episode]:
    """Return about HELD_OUT_FRACTION of `episodes`, by whole speakers, since a new visitor is a new speaker.

    An episode without a speaker is a group of its own. With a single speaker, the split is by episode.
    """
    target_count = int(min(HELD_OUT_FRACTION * len(episodes), MAX_HELD_OUT))
    if target_count < MIN_HELD_OUT:
        return []
    groups: dict[str | int, list[Episode]] = {}
    for index, episode in enumerate(episodes):
        groups.setdefault(episode.speaker or index, []).append(episode)
    if len(groups) == 1:
        return [episodes[index] for index in rng.permutation(len(episodes))[:target_count].tolist()]
    shuffled = list(groups.values())
    rng.shuffle(shuffled)
    selected: list[Episode] = []
    for group in shuffled:
        count = len(selected) + len(group)
        is_closer = abs(count - target_count) < abs(len(selected) - target_count)
        if (is_closer or len(selected) < MIN_HELD_OUT) and count <= MAX_HELD_OUT_FRACTION * len(episodes):
            selected += group
    return selected if len(selected) >= MIN_HELD_OUT else []

"""The record of which episodes a bundle has learned from, so that none is learned twice and each can be unlearned.

It holds only hashes. Each is salted with the round's random id, which only the owner's journal has.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from appliance.storage.bundles import BundleFile
from regctl.data.episodes import Episode
from regctl.training.bundle.weights import Weights

HISTORY_PART = "history.jsonl"


class RoundRecord(BaseModel):
    """The version of a round that a bundle has learned, and the words that it affected."""

    digest: str = ""  # `Episode.digest`; empty for a round of Guide and in format 1
    word_hashes: list[str] | None = None  # of the classifiers that the round trained; None in format 1


class History(BaseModel):
    """The bundle part that lists the learned and the excluded rounds."""

    format: Literal[2] = 2
    rounds: dict[str, RoundRecord] = {}  # by `compute_round_key` or `compute_episode_keys`
    excluded: list[str] = []  # the digests of the episodes, and the keys of the rounds of Guide, that were left out
    repeatable: bool = False  # the shipped bundle, `rounds` and the lessons are all the inputs

    def add_rounds(self, rounds: dict[str, RoundRecord]) -> "History":
        """Return a copy with `rounds` added, sorted by key."""
        return self.model_copy(update={"rounds": dict(sorted((self.rounds | rounds).items()))})

    def has_learned(self, key: str, episode: Episode) -> bool:
        """Return whether `episode` was learned in its present version, and not before a correction."""
        return key in self.rounds and self.rounds[key].digest in ("", episode.digest)


def compute_round_key(round_id: str) -> str:
    """Return the hash under which `round_id` is stored."""
    return hashlib.sha256(round_id.encode()).hexdigest()[:16]


def compute_word_hash(round_id: str, word: str) -> str:
    """Return a hash of `word`, salted with `round_id`."""
    return compute_round_key(f"{round_id} {word}")[:6]


def compute_episode_keys(episodes: Sequence[Episode]) -> list[str]:
    """Return a key for each episode. One from a file has no id, so its key is its digest and its occurrence count."""
    counts: Counter[str] = Counter()
    keys = []
    for episode in episodes:
        counts[episode.digest] += 1
        keys.append(compute_round_key(episode.round_id or f"{episode.digest} {counts[episode.digest]}"))
    return keys


def create_round_record(episode: Episode, words: Iterable[str]) -> RoundRecord:
    """Return the record of `episode`, which trained the classifiers of `words`."""
    if episode.round_id is None:  # its key implies its digest, and it cannot be dropped
        return RoundRecord()
    hashes = {compute_word_hash(episode.round_id, word) for word in words}
    return RoundRecord(digest=episode.digest, word_hashes=sorted(hashes))


def has_history(file: BundleFile) -> bool:
    """Return whether `file` has a history part. Bundles of format 1 have none."""
    return HISTORY_PART in file.parts


def get_history(weights: Weights) -> History:
    """Return the history of the migrated `weights`, or an empty one."""
    return History.model_validate_json(weights.extras.get(HISTORY_PART, b"{}"))


def replace_history(weights: Weights, history: History) -> Weights:
    """Return `weights` with `history` as its history part."""
    part = history.model_dump_json(exclude_none=True).encode()
    return replace(weights, extras={**weights.extras, HISTORY_PART: part})

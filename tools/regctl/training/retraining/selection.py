"""Compare a dataset with what a base has learned, and select the part to train on."""

from collections.abc import Collection
from dataclasses import replace

from appliance.core.errors import InputError
from appliance.storage.bundles import BundleFile
from regctl.data.rounds import Dataset
from regctl.training.bundle.history import History, compute_episode_keys, compute_round_key, has_history
from regctl.training.bundle.weights import Weights
from regctl.training.retraining.migrations import read_history
from regctl.training.teaching.lessons import extract_lesson, find_same_lesson, get_stored_lessons


def resolve_identifiers(dataset: Dataset, prefixes: Collection[str]) -> set[str]:
    """Return the round id that begins with each of `prefixes`, or the FILE:LINE that equals it."""
    sources, identifiers = {episode.source for episode in dataset.episodes if episode.source}, set()
    for prefix in prefixes:
        if prefix in sources or prefix in dataset.round_ids:
            identifiers.add(prefix)
            continue
        matches = [round_id for round_id in dataset.round_ids if prefix and round_id.startswith(prefix.lower())]
        if len(matches) != 1:
            raise InputError(f"{len(matches)} rounds have an id that begins with {prefix!r}; give one id or FILE:LINE")
        identifiers.update(matches)
    return identifiers


def list_exclusions(dataset: Dataset, history: History, identifiers: Collection[str]) -> list[str]:
    """Return `history.excluded` with the entries for `identifiers` added."""
    digests = {episode.digest for episode in dataset.episodes if episode.identifier in identifiers}
    keys = {compute_round_key(round_id) for round_id in dataset.answers_by_round if round_id in identifiers}
    return sorted({*history.excluded, *digests, *keys})


def apply_exclusions(dataset: Dataset, exclusions: Collection[str]) -> Dataset:
    """Return `dataset` with the rounds in `exclusions` treated as dropped."""
    excluded = set(exclusions)
    return replace(
        dataset,
        episodes=[episode for episode in dataset.episodes if episode.digest not in excluded],
        answers_by_round={
            round_id: answers
            for round_id, answers in dataset.answers_by_round.items()
            if compute_round_key(round_id) not in excluded
        },
        dropped=[*dataset.dropped, *(episode for episode in dataset.episodes if episode.digest in excluded)],
    )


def select_learned(dataset: Dataset, base: BundleFile) -> Dataset:
    """Return the part of `dataset` that `base` has already learned, with all the dropped rounds."""
    weights = Weights.from_file(base)
    history, lessons = read_history(base), get_stored_lessons(weights)
    episodes = []
    for key, episode in zip(compute_episode_keys(dataset.episodes), dataset.episodes, strict=True):
        lesson = extract_lesson(weights, episode)
        is_learned = find_same_lesson(lessons, lesson) if lesson else history.has_learned(key, episode)
        if is_learned or episode.target is None or not episode.words:  # the last two teach nothing
            episodes.append(episode)
    answers = {
        round_id: answers
        for round_id, answers in dataset.answers_by_round.items()
        if compute_round_key(round_id) in history.rounds
    }
    # Without a history, no round of play is selected, so the journal must not count as the base's input.
    round_ids = dataset.round_ids if has_history(base) else set()
    return Dataset(episodes, answers, dataset.dropped, round_ids)

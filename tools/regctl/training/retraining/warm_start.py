"""Choose the weights that training starts from, so that each round is learned once and a dropped one not at all.

If all the inputs of the base are available, training starts again from the shipped bundle. Otherwise it continues
from the base, and skips the rounds in its history.
"""

from dataclasses import dataclass, field

from appliance.storage.bundles import BundleFile, read_bundle
from regctl.data.rounds import Dataset
from regctl.training.bundle.history import (
    History,
    compute_episode_keys,
    compute_round_key,
    get_history,
    replace_history,
)
from regctl.training.bundle.weights import Weights
from regctl.training.retraining import migrations
from regctl.training.retraining.unlearning import find_trained_words, reset_words
from regctl.training.teaching.lessons import Lesson, exclude_lessons_from, get_stored_lessons, revert_lessons


@dataclass(frozen=True)
class WarmStart:
    """The initial weights of a training run, and the lessons to apply to them."""

    file: BundleFile  # the base, or the shipped bundle where training starts again
    weights: Weights  # with no lesson applied; its history lists the rounds to skip
    lessons: list[Lesson]  # those of the base whose rounds are neither dropped nor in the dataset
    base_lessons: list[Lesson] = field(default_factory=list)  # all that the base stored
    withdrawn_round_ids: set[str] = field(default_factory=set)  # learned by the base, and dropped or corrected since
    reset_words: set[str] = field(default_factory=set)  # to be learned again from the remaining rounds


def create_warm_start(base: BundleFile, dataset: Dataset) -> WarmStart:
    """Return the initial state for training `base` on `dataset`, with dropped and corrected rounds unlearned."""
    weights, shipped = migrations.migrate_weights(base), read_bundle(None)
    base_lessons, history = get_stored_lessons(weights), get_history(weights)
    # A lesson whose round is available is read from there again, since the owner may have corrected it.
    lesson_rounds = [episode for episode in dataset.episodes if episode.lesson and episode.round_id]
    lessons = exclude_lessons_from(base_lessons, [*dataset.dropped, *lesson_rounds])
    withdrawn_ids = _find_withdrawn_rounds(history, dataset)
    available_keys = {
        *compute_episode_keys([*dataset.episodes, *dataset.dropped]),
        *map(compute_round_key, withdrawn_ids),
    }
    available_keys.update(map(compute_round_key, dataset.answers_by_round))
    words: set[str] = set()
    if (
        base.sha256 == shipped.sha256
        or (history.repeatable and history.rounds.keys() <= available_keys)
        or migrations.has_all_inputs(base, base_lessons, dataset, shipped)
    ):
        base, weights, history = shipped, Weights.from_file(shipped), History(repeatable=True)
    else:
        weights = revert_lessons(weights)
        # A bundle without phrases was trained from scratch, so the shipped classifiers are not its origin.
        if withdrawn_ids and weights.phrases:
            original = Weights.from_file(shipped)
            words = find_trained_words(weights, original, history, withdrawn_ids, dataset.dropped)
            weights = reset_words(weights, original, words)
        withdrawn_keys = set(map(compute_round_key, withdrawn_ids))
        remaining = {key: record for key, record in history.rounds.items() if key not in withdrawn_keys}
        history = history.model_copy(update={"rounds": remaining})
    return WarmStart(base, replace_history(weights, history), lessons, base_lessons, withdrawn_ids, words)


def _find_withdrawn_rounds(history: History, dataset: Dataset) -> set[str]:
    """Return the ids of the rounds in `history` that have since been dropped, corrected or scrubbed of their text."""
    episodes = {episode.round_id: episode for episode in dataset.episodes if episode.round_id}
    round_ids = {*dataset.round_ids, *episodes, *(episode.round_id for episode in dataset.dropped)}
    return {
        round_id
        for round_id in round_ids - dataset.answers_by_round.keys()
        if round_id and (key := compute_round_key(round_id)) in history.rounds
        if round_id not in episodes or not history.has_learned(key, episodes[round_id])
    }

"""Run a training job: read the inputs, train, apply the gate and write the bundle. The CLI and console share it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from appliance.core.errors import DeviceError, InputError
from appliance.core.overwriting import validate_output_path
from appliance.core.runtime import get_shipped_path
from appliance.language.words import NOUN_SUFFIX
from appliance.speech.models import open_recogniser
from appliance.speech.recogniser import is_recognisable
from appliance.storage.bundles import BundleFile, read_bundle
from regctl.data import rounds
from regctl.data.episodes import read_episodes, validate_episode_file
from regctl.training.bundle.asr_phrases import select_spoken_words
from regctl.training.bundle.history import (
    History,
    RoundRecord,
    compute_round_key,
    get_history,
    has_history,
    replace_history,
)
from regctl.training.bundle.weights import Weights
from regctl.training.guide import policy
from regctl.training.quality.gate import GateResult, get_gate_result, run_gate
from regctl.training.quality.saving import save_bundle
from regctl.training.retraining import trainer
from regctl.training.retraining.migrations import migrate_weights, read_history
from regctl.training.retraining.privacy import HOLDS_SENTENCES
from regctl.training.retraining.selection import apply_exclusions, list_exclusions, resolve_identifiers, select_learned
from regctl.training.retraining.warm_start import WarmStart, create_warm_start
from regctl.training.teaching.lessons import exclude_lessons_from, parse_lesson, revert_lessons


@dataclass(frozen=True)
class JobOutcome:
    """The result of a training job, for the CLI or the console to report."""

    bundle: Path  # the written path; not `output_path` if it failed the gate and a passing bundle was there
    gate: GateResult
    provenance: dict[str, Any]
    # It failed the gate, and was to replace another bundle. A first training on a corpus is never rejected.
    rejected: bool
    new_words: list[str] = field(default_factory=list)
    unhearable: list[str] = field(default_factory=list)  # the new words outside the ASR vocabulary
    lessons: list[str] = field(default_factory=list)  # every name and colour that the bundle was taught
    notes: list[str] = field(default_factory=list)  # warnings for the owner
    has_removals: bool = False  # the base had learned a lesson or a round that was dropped since


def load_inputs(files: Sequence[Path], redetect: bool = False, allow_empty: bool = False) -> rounds.Dataset:
    """Merge `files` into one dataset. A directory holds pulled rounds; any other path is an episode file."""
    dataset = rounds.Dataset()
    for path in files[1:]:  # an invalid line is reported before any image is decoded
        validate_episode_file(path)
    for path in {path.resolve(): path for path in files}.values():
        part = rounds.load_dataset(path, redetect) if path.is_dir() else rounds.Dataset(read_episodes([path]))
        # A round in two directories must not count as two uses of its words.
        known_ids = {episode.round_id for episode in dataset.episodes if episode.round_id}
        dataset.episodes += [episode for episode in part.episodes if episode.round_id not in known_ids]
        dataset.answers_by_round |= part.answers_by_round
        dataset.dropped += part.dropped
        dataset.round_ids |= part.round_ids
        dataset.skip_reasons |= part.skip_reasons
    dropped_ids = {episode.round_id for episode in dataset.dropped}
    dataset.episodes = [episode for episode in dataset.episodes if episode.round_id not in dropped_ids]
    dataset.answers_by_round = {
        key: answers for key, answers in dataset.answers_by_round.items() if key not in dropped_ids
    }
    if not (dataset.episodes or dataset.answers or dataset.dropped or allow_empty):
        raise InputError(f"{', '.join(map(str, files))}: no episodes ({dataset.format_skip_reasons()})")
    return dataset


def run_training(
    files: Sequence[Path],
    output_path: Path,
    base: Path | None = None,
    method: str = "joint",
    seed: int = 1,
    redetect: bool = False,
    *,
    excluded_round_ids: Collection[str] = (),
    confirmed_round_ids: Collection[str] = (),
    removal_only: bool = False,
) -> JobOutcome:
    """Train on episode files and directories of pulled rounds, apply the gate, and write the bundle.

    `excluded_round_ids` are left out, also by later training on the new bundle. `confirmed_round_ids` are lessons to
    accept although they contradict a known word. With `removal_only`, nothing is added to `base`: it only unlearns.
    """
    inputs = [rounds.find_journal(path) if path.is_dir() else path for path in files] + ([base] if base else [])
    validate_output_path(output_path, inputs)
    base_file = read_bundle(base) if base else None
    is_retraining = base_file is not None and "base" in base_file.manifest.provenance
    dataset = load_inputs(files, redetect, allow_empty=is_retraining and all(path.is_dir() for path in files))
    validate_output_path(output_path, {episode.image for episode in dataset.episodes if episode.image})
    confirmed_ids = resolve_identifiers(dataset, confirmed_round_ids)
    base_history = read_history(base_file) if base_file else History()
    exclusions = list_exclusions(dataset, base_history, resolve_identifiers(dataset, excluded_round_ids))
    dataset = apply_exclusions(dataset, exclusions)
    learned = select_learned(dataset, base_file) if base_file else rounds.Dataset()
    dataset = learned if removal_only else dataset
    start = create_warm_start(base_file, dataset) if base_file else None
    result, new_answers = _train_on_dataset(dataset, start, method, seed, exclusions)
    if start and base_file and get_gate_result(base_file.manifest.provenance).passed:
        # A lesson with which the base has passed needs no second confirmation.
        accepted = [*learned.episodes, *(lesson.example for lesson in start.lessons)]
        confirmed_ids.update(episode.identifier for episode in accepted)
    gate = run_gate(result, start, new_answers, confirmed_ids)
    has_additions = (learned.episodes, learned.answers) != (dataset.episodes, dataset.answers)
    if base_file and is_retraining and not (has_additions or gate.passed):
        # The gate evaluates additions. It must not reject an undo, or data with which the base has passed.
        base_gate = get_gate_result(base_file.manifest.provenance)
        gate = GateResult(scores=gate.scores) if base_gate.passed else gate
    provenance = {
        "method": method,
        "seed": seed,
        "episodes": sum(episode.target is not None and bool(episode.words) for episode in dataset.episodes),
        "guide_answers": len(dataset.answers),
        "base": start.file.sha256 if start else None,
        "gate": gate.model_dump(),
        "sources": [path.name for path in files],
        HOLDS_SENTENCES: False,
    }
    written_path = save_bundle(result.weights.serialize(provenance), gate, output_path, inputs)
    is_for_device = base is not None or any(path.is_dir() for path in files)
    new_words = _list_new_words(result.weights, [base_file, start.file] if base_file and start else [])
    notes = _collect_notes(dataset, start)
    out_of_vocabulary = _find_out_of_vocabulary(new_words, notes) if result.weights.phrases else []
    is_rejected = not (gate.passed or removal_only) and (is_for_device or written_path != output_path)
    lesson_names = sorted({lesson.name for lesson in result.lessons})
    has_removals = start is not None and (
        bool(start.withdrawn_round_ids)
        or exclude_lessons_from(start.base_lessons, dataset.dropped) != start.base_lessons
    )
    return JobOutcome(
        written_path, gate, provenance, is_rejected, new_words, out_of_vocabulary, lesson_names, notes, has_removals
    )


def _train_on_dataset(
    dataset: rounds.Dataset, start: WarmStart | None, method: str, seed: int, exclusions: list[str]
) -> tuple[trainer.TrainingResult, dict[str, list[rounds.GuideAnswer]]]:
    """Return the trained weights, and the answers to Guide that `start` had not learned yet, by round id."""
    learned_keys = get_history(start.weights).rounds if start else {}
    new_answers = {
        round_id: answers
        for round_id, answers in dataset.answers_by_round.items()
        if compute_round_key(round_id) not in learned_keys
    }
    result = trainer.train_weights(dataset.episodes, list(chain(*new_answers.values())), start, method, seed)
    records = {compute_round_key(round_id): RoundRecord(word_hashes=[]) for round_id in new_answers}
    history = get_history(result.weights).add_rounds(records).model_copy(update={"excluded": exclusions})
    return replace(result, weights=replace_history(result.weights, history)), new_answers


def _list_new_words(weights: Weights, bases: Sequence[BundleFile]) -> list[str]:
    """Return the single words and taught names of `weights` that none of `bases` has."""
    known_words = {word for base in bases for word in base.bundle.lexicon.words}
    spoken_words = select_spoken_words(weights.vocabulary.words)
    return [word.removesuffix(NOUN_SUFFIX) for word in spoken_words if word not in known_words]


def _collect_notes(dataset: rounds.Dataset, start: WarmStart | None) -> list[str]:
    notes = []
    if undetected_count := sum(episode.target is None for episode in dataset.episodes):
        notes.append(f"Left out {undetected_count} episode(s) whose target_at is not inside a detected object.")
    if start is None:
        if any(episode.round_id for episode in dataset.episodes):
            notes.append("Without --base, these rounds are all that the bundle knows. You may want --base shipped.")
        return notes
    for episode in {episode.text: episode for episode in dataset.episodes if episode.lesson}.values():
        try:
            parse_lesson(start.weights, episode)
        except InputError as error:
            notes.append(f"The lesson “{episode.text}” was left out: {error}.")
    if dataset.dropped and "base" in start.file.manifest.provenance and not has_history(start.file):
        notes.append("The base has no history of its rounds. To unlearn a dropped round of play, use --base shipped.")
    if start.withdrawn_round_ids and not start.weights.phrases:
        notes.append("The base was trained without --base. To unlearn a dropped round of play, train without --base.")
    if words := sorted(select_spoken_words(start.reset_words)):
        notes.append(
            f"Some of the base's rounds are not here, and these words were relearned without them: {', '.join(words)}."
        )
    return notes


def _find_out_of_vocabulary(names: list[str], notes: list[str]) -> list[str]:
    if not names:
        return []
    try:
        recogniser = open_recogniser(download=False)
    except DeviceError as error:
        notes.append(f"The new words were not checked against the speech recogniser's vocabulary: {error}")
        return []
    return [name for name in names if not all(is_recognisable(recogniser, word) for word in name.split())]


def run_policy_training(base: Path | None, output_path: Path, seed: int, scene_count: int) -> JobOutcome:
    """Retrain Guide's policy on `scene_count` simulated scenes. The provenance has the learning curves."""
    inputs = [base or get_shipped_path("english.bundle")]
    validate_output_path(output_path, inputs)
    file = read_bundle(base)
    base_weights = migrate_weights(file)
    if not base_weights.phrases:
        raise InputError(f"{base}: it was trained without --base, so it has no Guide policy to train")
    trained_policy, curves = policy.train_policy(base_weights.to_bundle(), seed, scene_count)
    history = get_history(base_weights).model_copy(update={"repeatable": False})
    weights = replace_history(replace(base_weights, policy=trained_policy), history)
    gate = run_gate(trainer.TrainingResult(weights, weights), WarmStart(file, revert_lessons(base_weights), []))
    provenance = file.manifest.provenance | {
        "gate": gate.model_dump(),
        "learning_curves": curves,
        HOLDS_SENTENCES: False,
    }
    written_path = save_bundle(weights.serialize(provenance), gate, output_path, inputs)
    return JobOutcome(written_path, gate, provenance, rejected=written_path != output_path)

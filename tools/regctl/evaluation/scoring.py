"""Score a bundle or a method on episode files, beside the paper's model on the same episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from appliance.core.errors import InputError
from appliance.core.runtime import get_shipped_path
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.naming import choose_display_names
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import load_bundle, read_bundle
from appliance.vision.image_io import IMAGE_SUFFIXES, validate_image_file
from regctl.data.episodes import Episode, read_episodes
from regctl.evaluation import resolution
from regctl.evaluation.detection import score_photos
from regctl.evaluation.detection_baselines import create_baselines
from regctl.evaluation.photos import read_labels
from regctl.evaluation.questions import score_questions
from regctl.progress import track_progress
from regctl.training.bundle.weights import Weights
from regctl.training.jobs import load_inputs

PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".heic", ".heif")  # HEIC is refused by name, not parsed as episodes


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of `regctl eval` that apply to episodes."""

    model: Path | None
    method: str | None
    folds: int | None
    by_speaker: bool
    where: str | None
    questions: bool
    voices: Sequence[str]
    noise: Path | None
    snr: float
    seed: int


@dataclass(frozen=True)
class Scores:
    """Results and metrics by model name. The evaluated model comes first, and the baseline is under "paper"."""

    results: dict[str, list[resolution.Result]]
    metrics: dict[str, dict[str, Any]]


def list_labelled_photos(files: Sequence[Path]) -> list[Path]:
    """Return the photos among `files` and in its directories, having validated their headers and labels."""
    photos = [path for path in files if path.suffix.lower() in PHOTO_SUFFIXES]
    children = [path for directory in files if directory.is_dir() for path in sorted(directory.iterdir())]
    photos += [
        path for path in children if path.suffix.lower() in PHOTO_SUFFIXES and path.with_suffix(".json").exists()
    ]
    for photo in photos:
        read_labels(photo)
        validate_image_file(photo)
    return photos


def score_vision(
    photos: Sequence[Path], model: Path | None, should_augment: bool, use_grid: bool | None = None
) -> Mapping[str, Mapping[str, Any]]:
    """Score vision, and the names from the bundle at `model` (the shipped one if None), on `photos`.

    The grid baseline takes seconds for each image, so by default it runs only on unaugmented photos with boxes.
    """
    bundle = load_bundle(model)
    if use_grid is None:
        use_grid = not should_augment and any(label.box for photo in photos for label in read_labels(photo))
    return score_photos(photos, create_baselines(use_grid), partial(choose_display_names, bundle), should_augment)


def score_episodes(files: Sequence[Path], options: EvaluationOptions) -> Scores:
    """Score a bundle on the episodes in `files`, or cross-validate a method if `options` asks for folds."""
    episodes = read_episodes(files, where=options.where) if options.where else load_inputs(files).episodes
    if not episodes:
        raise InputError("no episode is left to score")
    should_cross_validate = options.method or options.folds or options.by_speaker
    results = _cross_validate_methods(episodes, options) if should_cross_validate else _score_bundle(episodes, options)
    model_name = next(iter(results))
    results = {
        name: resolution.copy_relational_flags(model_results, results[model_name])
        for name, model_results in results.items()
    }
    metrics = {name: resolution.summarize_results(model_results) for name, model_results in results.items()}
    if options.questions:
        metrics[model_name] |= score_questions(
            load_bundle(options.model).generation_bundle, results[model_name], options.seed
        )
    return Scores(results, metrics)


def _cross_validate_methods(episodes: list[Episode], options: EvaluationOptions) -> dict[str, list[resolution.Result]]:
    if options.model or options.voices:
        raise InputError("cross-validation trains its own bundles on typed text; leave out --model and --voice")
    folds = list(resolution.split_folds(episodes, options.folds, options.by_speaker, options.seed))
    return {
        method: resolution.cross_validate(folds, method, options.seed)
        for method in dict.fromkeys([options.method or "joint", "paper"])
    }


def _score_bundle(episodes: list[Episode], options: EvaluationOptions) -> dict[str, list[resolution.Result]]:
    bundle = load_bundle(options.model)
    language = bundle.lexicon.vocabulary.language
    if other_language := next((episode.language for episode in episodes if episode.language != language), None):
        raise InputError(
            f"the episodes are in {other_language!r} and the bundle is in {language!r}; give --model or --folds"
        )
    episodes = _transcribe_episodes(bundle, episodes, options) if options.voices else episodes
    results = {"bundle": resolution.resolve_episodes(bundle, episodes)}
    if language == "en":
        results["paper"] = resolution.evaluate_best_paper_variant(
            [(Weights.from_file(read_bundle(get_shipped_path("paper.bundle"))), episodes)]
        )
    elif len(episodes) >= 50:  # no paper model ships in this language, so it is cross-validated here
        results["paper"] = resolution.cross_validate(
            list(resolution.split_folds(episodes, 5, False, options.seed)), "paper", options.seed
        )
    return results


def _transcribe_episodes(bundle: Bundle, episodes: list[Episode], options: EvaluationOptions) -> list[Episode]:
    """Return a copy of each episode for each synthetic voice, with the recogniser's transcript as its text."""
    from appliance.speech.clip_transcriber import ClipTranscriber
    from appliance.speech.clips import read_clip
    from appliance.speech.models import open_recogniser
    from regctl.simulation.voices import mix_noise, synthesise_speech

    transcriber = ClipTranscriber(open_recogniser(language=bundle.generation_pack.language))
    noise, rng = read_clip(options.noise) if options.noise else None, np.random.default_rng(options.seed)
    transcribed = []
    for episode, voice in track_progress(
        [(episode, voice) for episode in episodes for voice in options.voices], "Speaking"
    ):
        clip = synthesise_speech(episode.text, voice)
        clip = clip if noise is None else mix_noise(clip, noise, options.snr, rng)
        hypothesis = transcriber.transcribe_clip(Resolver(bundle, episode.scene), clip)
        transcribed.append(
            replace(
                episode, text=" ".join(hypothesis.words), alternatives=hypothesis.alternatives, roles=None, spans=()
            )
        )
    return transcribed

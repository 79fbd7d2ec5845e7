"""Commands that score the product."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from appliance.control.options import Json, Model, format_examples
from appliance.control.terminal import print_json, print_rows
from appliance.core.errors import InputError
from appliance.core.overwriting import validate_output_path
from regctl.cli.options import Method, Seed
from regctl.cli.output import print_detection_metrics, print_metrics
from regctl.reports.formatting import tabulate_by_column

if TYPE_CHECKING:
    from regctl.evaluation.scoring import EvaluationOptions

app = typer.Typer()


@app.command(
    "eval",
    epilog=format_examples(
        "eval talk.jsonl --html report.html", "eval talk.jsonl --by-speaker", "eval photos/ --vary", "eval --guide 100"
    ),
)
def run_evaluation(
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE...", description="Episodes, pulled rounds, or labelled photos.")
    ] = None,
    model: Model = None,
    method: Annotated[Method | None, Option(case_sensitive=False, description="Cross-validate this method.")] = None,
    folds: Annotated[int | None, Option(ge=2, description="Cross-validate in this many folds.")] = None,
    by_speaker: Annotated[bool, Option("--by-speaker", description="Cross-validate on speakers left out.")] = False,
    where: Annotated[
        str | None, Option(metavar="FIELD=A,B", description="Only the episodes with such a field.")
    ] = None,
    questions: Annotated[
        bool, Option("--questions", description="Continue with simulated answers to Find's questions.")
    ] = False,
    voice: Annotated[
        list[str] | None, Option(description="Speak each text by slt, rms, awb or piper, and recognise it.")
    ] = None,
    noise: Annotated[Path | None, Option(description="Add this audio to the voices.")] = None,
    snr: Annotated[float, Option(description="The signal-to-noise ratio, in decibels.")] = 10,
    vary: Annotated[
        bool, Option("--vary", description="Also mirror, turn, rescale, tint, dim and recompress photos.")
    ] = False,
    grid: Annotated[
        bool | None,
        Option(
            description="Score photos with the grid of prompts too. By default, only those with boxes and no --vary."
        ),
    ] = None,
    lift: Annotated[
        bool,
        Option(
            "--lift", description="Lift each labelled object off each photo and put it back, and score the tracker."
        ),
    ] = False,
    names: Annotated[
        bool, Option("--names", description='Score the names given to labelled objects, and "the NAME".')
    ] = False,
    guide: Annotated[int, Option(ge=0, metavar="TABLES", description="Score Guide with simulated listeners.")] = 0,
    pick_ups: Annotated[int, Option(ge=0, metavar="COUNT", description="Score rendered pick-up sequences.")] = 0,
    turns: Annotated[
        Path | None, Option(metavar="FILE", description="Score how labelled turns are understood, also by any --voice.")
    ] = None,
    recordings: Annotated[
        Path | None,
        Option(
            metavar="DIRECTORY", description="Score the recognition of colour words in audio files with a text.tsv."
        ),
    ] = None,
    html: Annotated[Path | None, Option(description="Write a page. For episodes it has plots and the misses.")] = None,
    seed: Seed = 1,
    json: Json = False,
) -> None:
    """Score a bundle, a method, vision or Guide."""
    from appliance.storage.bundles import load_bundle
    from regctl.evaluation import scoring

    if sum(map(bool, (files, guide, pick_ups, turns, recordings))) != 1:
        raise InputError(
            "give exactly one input to score: episode files, photos, --guide, --pick-ups, --turns or --recordings"
        )
    if noise:
        from appliance.speech.clips import validate_clip_file

        validate_clip_file(noise)
    photos = scoring.list_labelled_photos(files or [])
    if html:
        labels = [photo.with_suffix(".json") for photo in photos]
        validate_output_path(html, [*(files or []), *photos, *labels, *filter(None, [model, noise])])
    if (lift or vary or names) and not photos:
        raise InputError("--lift, --names and --vary need labelled photos")
    if lift + vary + names > 1:
        raise InputError("give only one of --lift, --names and --vary")
    if turns or recordings:
        if html:
            raise InputError(f"{html}: --html does not report on --turns or --recordings")
        _evaluate_speech(model, turns, recordings, voice or [], json)
        return
    metrics: Mapping[str, Mapping[str, Any]]
    if guide:
        from regctl.evaluation.guide_strategies import evaluate_guide

        kind, metrics = "guide", evaluate_guide(load_bundle(model).generation_bundle, guide, seed)
    elif pick_ups or lift:
        from regctl.data.perception import find_or_install_refiner
        from regctl.evaluation.pickups import score_lifts, score_pickups

        kind = "pick-ups"
        metrics = (
            score_lifts(photos, find_or_install_refiner()) if lift else {"rendered": score_pickups(pick_ups, seed)}
        )
    elif names:
        from regctl.evaluation.names import score_names

        kind, metrics = "photos", {"names": score_names(photos, load_bundle(model))}
    elif photos:
        kind, metrics = "photos", scoring.score_vision(photos, model, vary, grid)
    else:
        options = scoring.EvaluationOptions(
            model, method, folds, by_speaker, where, questions, voice or [], noise, snr, seed
        )
        _evaluate_episodes(files or [], options, html, json)
        return
    print_detection_metrics(metrics) if kind == "photos" and not json else print_metrics(metrics, json)
    if html:
        from regctl.reports.evaluation import write_metrics_report

        write_metrics_report(html, kind, files or [], model, metrics)


def _evaluate_speech(
    model: Path | None, turns: Path | None, recordings: Path | None, voices: list[str], as_json: bool
) -> None:
    from appliance.storage.bundles import load_bundle
    from regctl.evaluation.asr import read_clip_index, score_recordings, score_turns

    if turns:
        print_metrics(score_turns(load_bundle(model), turns, voices), as_json)
    if recordings:
        clips = read_clip_index(recordings)
        print_metrics({"recorded": score_recordings(load_bundle(model), clips)}, as_json)


def _evaluate_episodes(files: list[Path], options: "EvaluationOptions", html: Path | None, as_json: bool) -> None:
    from regctl.evaluation.scoring import score_episodes

    scores = score_episodes(files, options)
    if html:
        from regctl.reports.evaluation import write_resolution_report

        write_resolution_report(html, files, options, scores)
    if as_json:
        primary_metrics = next(iter(scores.metrics.values()))
        print_json({**primary_metrics, "baseline": scores.metrics.get("paper")})
    else:
        print_rows(tabulate_by_column(scores.metrics))

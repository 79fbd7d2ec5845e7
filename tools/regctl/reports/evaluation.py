"""The HTML reports of `regctl eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from appliance.core.files import write_atomically
from appliance.core.overwriting import validate_output_path
from appliance.storage.bundles import read_bundle
from appliance.vision.image_io import read_image
from regctl.evaluation.resolution import PREFIX_FRACTIONS, Result, compute_calibration_bins
from regctl.evaluation.scoring import EvaluationOptions, Scores
from regctl.reports.formatting import select_definitions, tabulate_by_column, tabulate_by_row
from regctl.reports.html import (
    MAX_ERROR_CASES,
    ErrorCase,
    Plot,
    Section,
    encode_data_uri,
    render_line_plot,
    render_page,
)
from regctl.reports.overlays import draw_thumbnail

MODEL_DESCRIPTIONS = {
    "bundle": "The bundle that is named above.",
    "joint": "Our method, trained on all folds but one and tested on that one, in turn.",
    "paper": "The baseline: the model of Kennington et al., on the same episodes.",
}
RESOLUTION_DEFINITIONS = {
    "episodes": "Descriptions, each with its table and the thing that was meant.",
    "accuracy": "The share in which the thing that was meant came first.",
    "interval": "The 95% interval of the figure before it.",
    "reciprocal_rank": "1 if the thing that was meant came first, 1/2 if second, and so on, averaged.",
    "simple": "Accuracy on descriptions of the thing alone.",
    "relational": 'Accuracy on descriptions that name a second thing, as in "left of the bar".',
    "where_people_succeed": "Accuracy on descriptions that at least 9 in 10 people understood.",
    "calibration_error": "The average gap between how sure it was and how often it was right; 0 is best.",
    "selects": "The share in which it was sure enough to choose with no question.",
    "right_when_it_selects": "Accuracy on those.",
    "cut_short": "The share in which it would have guessed wrongly at a pause, before the speaker had finished.",
    "by_share_of_words": "Accuracy after a quarter, half, three quarters and all of the words.",
    "found_within_5": "The share found within five questions and guesses, with simulated answers.",
    "wrong_guesses": "Wrong guesses on the way, on average.",
    "rank_order_found_within_5": "The share found by five guesses alone, the likeliest thing first.",
    "rank_order_wrong_guesses": "Wrong guesses on that way, on average.",
}
PICK_UP_DEFINITIONS = {
    "pick_ups": "Rendered sequences in which a hand takes a piece.",
    "named_right": "Those in which the tracker named that piece and no other.",
    "other_sequences": "Sequences with a hovering hand, a change of light or a bump, in which nothing is taken.",
    "false_pick_ups": "Things that were reported as picked up, and were not.",
    "lifts": "Things that were erased from a photo, and then put back.",
    "right": "Lifts in which the tracker named the thing both times, and then saw the table as before.",
    "picked_up_alone": "Lifts in which the tracker named one thing, whose outline lay mostly on the lifted one.",
    "put_back_alone": "Those in which it then named that thing, and no other, as put back.",
    "never_seen": "Lifts of things that vision had not found.",
    "not_healed": "Lifts after which the table was not seen as before.",
    "share_right": "Right lifts as a share of all.",
}
DETECTION_DEFINITIONS = {
    "labelled": "Things that the labels list.",
    "found": "Labelled things that got an outline of their own.",
    "false": "Outlines that hold no labelled thing, or several.",
    "shapes": "Found pentominoes that got the right letter.",
    "colours": "Found things that got one of their labelled colours.",
    "f1": "One score for missed and false things together, from 0 to 1; 1 is best.",
    "baseline_f1": "The best of the baselines that follow it.",
    "threshold_f1": "The score of a threshold on the difference from the table's colour.",
    "fast_f1": "The score of our fast pass alone.",
    "grid_f1": "The score of the slow pass's network with a 16 by 16 grid of prompts.",
    "box_f1": "The same score where an outline's box must overlap the labelled box by 0.6 of their union.",
    "queries": "Labelled things whose type is the only one of its kind in its photo.",
    "detected": "The share of those that got an outline with the right box.",
    "by_name": "The share of those that “the NAME” ranks first, with the right box.",
    "baseline_by_name": "The same for the thing that is nearest to the name's word vectors.",
}
GUIDE_DEFINITIONS = {
    "targets": "Things that were described, each to one simulated listener.",
    "found": "The share in which the listener's first choice was right.",
    "interval": "Its 95% interval.",
    "turns": "Instructions to a target, on average.",
    "strongest_baseline": "Marks the best strategy that is not ours.",
    "lead": "How far this strategy is ahead of that baseline.",
    "lead_interval": "The 95% interval of the lead.",
    "indirect": "The share of descriptions that go by way of another thing.",
    "descriptors": "Colours, shapes, places and relations in a whole description.",
    "per_phrase": "The same in one phrase.",
}
CALIBRATION_CAPTION = (
    "Is it as right as it is sure? Episodes are grouped by the belief in its first choice. On the dotted line, it "
    "is right 8 times in 10 when 80% sure; below the line, it is too sure."
)
INCREMENTAL_CAPTION = (
    "How early does it understand? Each description is cut off part of the way through, and then resolved."
)
# For each evaluation other than resolution: the title, the method and the metric definitions.
REPORT_KINDS = {
    "photos": (
        "Seeing things in photos",
        "Vision's outlines are compared with each photo's labels.",
        DETECTION_DEFINITIONS,
    ),
    "guide": (
        "Guiding simulated listeners",
        "A row names its strategy, and then how its tables or listeners differ from the first rows'. These listeners "
        "are simulated; `regctl study` gets figures from people.",
        GUIDE_DEFINITIONS,
    ),
    "pick-ups": (
        "Noticing pick-ups",
        "The tracker watches made-up scenes in which things are lifted.",
        PICK_UP_DEFINITIONS,
    ),
}


def _collect_metadata(files: Sequence[Path], model: Path | None) -> dict[str, str]:
    return {
        "Files": ", ".join(map(str, files)) or "none; the tables are simulated",
        "Bundle": f"{model or 'the shipped one'}, with checksum {read_bundle(model).sha256[:12]}",
    }


def write_metrics_report(
    path: Path, kind: str, files: Sequence[Path], model: Path | None, metrics: Mapping[str, Mapping[str, Any]]
) -> None:
    """Write `metrics` (one row per key) to `path` as HTML; `kind` is a key of `REPORT_KINDS`."""
    title, method, definitions = REPORT_KINDS[kind]
    section = Section("Figures", [method], tabulate_by_row(metrics), select_definitions(metrics, definitions))
    write_atomically(path, render_page(title, _collect_metadata(files, model), [section]).encode())


def write_resolution_report(path: Path, files: Sequence[Path], options: EvaluationOptions, scores: Scores) -> None:
    """Write the metrics, plots and errors in `scores`, computed from the episode `files`, to `path` as HTML."""
    metadata = _collect_metadata(files, options.model)
    if "bundle" not in scores.results:
        metadata["Bundle"] = "none; each fold trains its own"
    if options.where:
        metadata["Only where"] = options.where
    if options.voices:
        metadata["Spoken by"] = f"synthetic voices: {', '.join(options.voices)}"
    results, metrics = scores.results, scores.metrics
    first_results = next(iter(results.values()))
    validate_output_path(path, {result.episode.image for result in first_results if result.episode.image})
    definitions = {name: MODEL_DESCRIPTIONS[name] for name in metrics} | select_definitions(
        metrics, RESOLUTION_DEFINITIONS
    )
    reliability_curves = {name: compute_calibration_bins(values) for name, values in results.items()}
    incremental_curves = {
        name: list(zip(PREFIX_FRACTIONS, values["by_share_of_words"], strict=True)) for name, values in metrics.items()
    }
    plots = [
        Plot(render_line_plot(reliability_curves, "how sure it was", "accuracy", diagonal=True), CALIBRATION_CAPTION),
        Plot(render_line_plot(incremental_curves, "share of the words heard", "accuracy"), INCREMENTAL_CAPTION),
    ]
    sections = [Section("Figures", table=tabulate_by_column(metrics), terms=definitions), Section("Plots", plots=plots)]
    write_atomically(
        path,
        render_page(
            "Finding what people describe", metadata, [*sections, _build_errors_section(first_results)]
        ).encode(),
    )


def _build_errors_section(results: Sequence[Result]) -> Section:
    errors = [result for result in results if result.rank > 1 and len(result.belief.posterior)]
    if not errors:
        return Section("Misses", ["There are none to show."])
    errors.sort(key=lambda result: -result.belief.posterior.max())
    summary = (
        f"The {MAX_ERROR_CASES} surest of {len(errors)}" if len(errors) > MAX_ERROR_CASES else f"All {len(errors)}"
    )
    legend = f"{summary}, with the surest first. The green ring is what was meant, and the red one is what was chosen."
    disc_legend = "With no photo, each thing is a disc of its colour, with its id and its likeliest pentomino letter."
    return Section(
        "Misses", [legend, disc_legend], error_cases=[_build_error_case(result) for result in errors[:MAX_ERROR_CASES]]
    )


def _build_error_case(result: Result) -> ErrorCase:
    episode = result.episode
    photo = read_image(episode.image) if episode.image else None
    thumbnail = draw_thumbnail(photo, episode.scene, episode.target, int(result.belief.posterior.argmax()))
    rank_text = (
        "vision did not find the target" if episode.target is None else f"the target came in place {result.rank}"
    )
    return ErrorCase(encode_data_uri(thumbnail), episode.text, f"{result.belief.posterior.max():.0%} sure; {rank_text}")

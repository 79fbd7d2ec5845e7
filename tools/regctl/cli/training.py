"""Commands that make and inspect bundles."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, Model, format_examples, parse_bundle_path
from appliance.control.terminal import print_json, print_rows
from appliance.core.errors import InputError, QualityGateError
from regctl.cli.options import Method, Seed

if TYPE_CHECKING:
    from regctl.training.jobs import JobOutcome

MAX_PRINTED_WORDS = 40
ID_PREFIX_LENGTH = 8

app = typer.Typer()


class ModelPart(StrEnum):
    """The shipped model that `rebuild` trains."""

    WORDS = "words"
    PAPER = "paper"
    TURNS = "turns"
    SHAPES = "shapes"
    SEGMENT = "segment"
    SELECTOR = "selector"


class Corpus(StrEnum):
    """The published corpus that `import` converts."""

    PENTOREF = "pentoref"


@app.command(
    "train",
    epilog=format_examples("train talk.jsonl --out talk.bundle", "train rounds --base shipped --out venue.bundle"),
)
def train_bundle(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", description="Episode files, or directories of pulled rounds.")
    ],
    out: Annotated[Path, Option(description="The bundle to write.")],
    base: Annotated[
        Path | None, Option(parser=parse_bundle_path, metavar="BUNDLE|shipped", description="Build on this.")
    ] = None,
    method: Annotated[Method, Option(case_sensitive=False)] = Method.JOINT,
    see_again: Annotated[
        bool, Option("--see-again", description="Measure rounds' objects again from their images.")
    ] = False,
    leave_out: Annotated[
        list[str] | None,
        Option(metavar="ID,...", description="Do not learn these rounds, or lines given as FILE:LINE."),
    ] = None,
    confirm: Annotated[
        list[str] | None,
        Option(metavar="ID,...", description="Learn these lessons, although they contradict a known word."),
    ] = None,
    seed: Seed = 1,
    json: Json = False,
) -> None:
    """Learn words from episodes or rounds."""
    from regctl.progress import print_notice
    from regctl.training import jobs

    outcome = jobs.run_training(
        files,
        out,
        base,
        method,
        seed,
        see_again,
        excluded_round_ids=_split_ids(leave_out),
        confirmed_round_ids=_split_ids(confirm),
    )
    for note in outcome.notes:
        print_notice(note)
    if json:
        words = {"new_words": outcome.new_words, "unhearable": outcome.unhearable, "lessons": outcome.lessons}
        print_json({"bundle": str(outcome.bundle), **outcome.provenance, **words})
    else:
        print(f"Wrote {outcome.bundle} from {outcome.provenance['episodes']} episodes.")
        _print_words("New words", outcome.new_words if base else [])
        _print_words("Taught", outcome.lessons)
        _print_words("The recogniser cannot hear these, so they work only typed", outcome.unhearable)
        _print_verdict(outcome)
    _raise_if_rejected(outcome, out)


def _split_ids(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def _join_ids(identifiers: list[str]) -> str:
    """Return `identifiers` as one shell argument, with each round id abbreviated as in the reports."""
    return shlex.quote(",".join(name if ":" in name else name[:ID_PREFIX_LENGTH] for name in identifiers))


def _print_words(heading: str, words: list[str]) -> None:
    if words:
        print(f"{heading}: {', '.join(words[:MAX_PRINTED_WORDS])}")


def _print_verdict(outcome: "JobOutcome") -> None:
    for name, score in outcome.gate.scores.items():
        print(f"  {name.replace('_', ' ')}: {score:.0%}")
    print("Gate passed." if outcome.gate.passed else f"Gate failed, so deploy will refuse it: {outcome.gate.reason}")
    if faulty := outcome.gate.faulty_round_ids:
        print(f"{len(faulty)} round(s) are at fault. To train without them, add: --leave-out {_join_ids(faulty)}")
    if unconfirmed := outcome.gate.unconfirmed_round_ids:
        print(f"If you meant the lesson(s), add: --confirm {_join_ids(unconfirmed)}")


def _raise_if_rejected(outcome: "JobOutcome", output_path: Path) -> None:

    if outcome.rejected:
        suffix = "" if outcome.bundle == output_path else f"; {output_path} is unchanged"
        raise QualityGateError(
            f"{outcome.bundle}: it failed the quality gate, and only deploy --force takes it{suffix}"
        )


@app.command("train-policy", epilog=format_examples("train-policy --out guide.bundle --plot curve.png"))
def train_policy(
    out: Annotated[Path, Option(description="The bundle to write.")],
    model: Model = None,
    plot: Annotated[Path | None, Option(description="Draw the learning curves into this PNG.")] = None,
    scenes: Annotated[int, Option(ge=10, le=20000, description="Simulated tables to play on.")] = 4000,
    seed: Seed = 1,
) -> None:
    """Train Guide against simulated listeners."""
    from appliance.core.errors import InputError
    from appliance.core.files import write_atomically
    from appliance.core.overwriting import validate_output_path
    from regctl.reports.html import render_line_plot
    from regctl.training import jobs

    if plot:
        validate_output_path(plot, [model or parse_bundle_path("shipped"), out])
        if plot.resolve() == out.resolve():
            raise InputError(f"{plot}: --plot and --out must be two files")
    outcome = jobs.run_policy_training(model, out, seed, scenes)
    if plot:
        write_atomically(
            plot, render_line_plot(outcome.provenance["learning_curves"], "sessions", "fraction won, while exploring")
        )
    print(f"Wrote {outcome.bundle}")
    _print_verdict(outcome)
    _raise_if_rejected(outcome, out)


@app.command(
    "inspect", epilog=format_examples("inspect venue.bundle", "inspect shipped --word turquoise --photo table.jpg")
)
def inspect_bundle(
    bundle: Annotated[Path, Argument(parser=parse_bundle_path, metavar="BUNDLE|shipped")],
    word: Annotated[str | None, Option(description="Draw the objects that fit this best and worst.")] = None,
    photo: Annotated[
        list[Path] | None, Option(description="Take the objects from here, not from rendered tables.")
    ] = None,
    out: Annotated[Path, Option(description="The image to write.")] = Path("word.png"),
    json: Json = False,
) -> None:
    """Show a bundle's origin, scores and meanings."""
    from appliance.core.overwriting import validate_output_path
    from appliance.storage.bundles import read_bundle
    from appliance.vision.image_io import validate_image_file, write_image
    from regctl.reports import inspection

    photos = photo or []
    for path in photos:
        validate_image_file(path)
    bundle_file = read_bundle(bundle)
    summary = inspection.summarize_bundle(bundle_file)
    if word:
        validate_output_path(out, [bundle, *photos])
        write_image(out, inspection.draw_word_gallery(bundle_file.bundle, word, photos))
        summary["picture"] = str(out)
    if json:
        print_json(summary)
    else:
        print_rows([(name.replace("_", " "), value) for name, value in summary.items()])


@app.command("import", epilog=format_examples("import pentoref TAKECV_PENTOREF --out take-cv.jsonl"))
def import_corpus(
    corpus: Corpus,
    directory: Path,
    out: Annotated[Path | None, Option(description="The episode file; else standard output.")] = None,
) -> None:
    """Turn a published corpus into episodes."""
    from collections import Counter

    from appliance.core.files import write_atomically
    from appliance.core.overwriting import validate_output_path
    from regctl.data.episodes import encode_json_lines
    from regctl.data.pentoref import import_pentoref, list_corpus_files
    from regctl.progress import print_notice

    skipped: Counter[str] = Counter()
    episodes = list(import_pentoref(directory, skipped))
    if out:
        validate_output_path(out, list_corpus_files(directory))
        write_atomically(out, encode_json_lines(episodes))
    else:
        print(encode_json_lines(episodes).decode(), end="")
    print_notice(
        f"{len(episodes)} episodes." + "".join(f" Left out {count}: {reason}." for reason, count in skipped.items())
    )


@app.command("rebuild", epilog=format_examples("rebuild words", "rebuild segment --out trial --size 0.1"))
def rebuild_model(
    part: ModelPart,
    out: Annotated[Path, Option(description="The directory to write into.")] = Path("models"),
    size: Annotated[float, Option(ge=0, le=10, description="The fraction of the usual data and steps.")] = 1,
    seed: Seed = 1,
    photos: Annotated[Path | None, Option(description="For the selector: a directory of photos with boxes.")] = None,
) -> None:
    """Rebuild a shipped model from rendered data, and for the selector from labelled photos too."""
    if (part is ModelPart.SELECTOR) != (photos is not None):
        raise InputError("`rebuild selector` needs --photos, and no other part takes it")
    if photos:
        from appliance.vision.mask_selection import SELECTOR_FILE
        from regctl.cli.output import print_metrics
        from regctl.evaluation.scoring import list_labelled_photos
        from regctl.evaluation.selector import rebuild_selector

        scores = rebuild_selector(list_labelled_photos([photos]), out, seed, size)
        print(f"Wrote {out / SELECTOR_FILE}")
        print_metrics({"each source left out": scores}, as_json=False)
    elif part in (ModelPart.WORDS, ModelPart.PAPER):
        from regctl.training.release import shipped

        for path in shipped.rebuild_models(part, out, seed, size):
            print(f"Wrote {path}")
    elif part is ModelPart.TURNS:
        from regctl.training.release.dialogue_acts import rebuild_act_model

        print(f"Wrote {rebuild_act_model(out, seed)}")
    else:
        from regctl.training.vision import rebuild

        rebuild.train_network(part, out, seed, max(2, round(size * rebuild.DEFAULT_STEPS[part])))

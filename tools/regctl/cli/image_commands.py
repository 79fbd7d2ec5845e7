"""Commands that process one image. Each calls the Python API and prints the result."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import regctl
from appliance.control.options import Json, Model, format_examples
from appliance.control.terminal import print_json, print_rows
from appliance.core.errors import LimitError
from appliance.core.strategy import Strategy
from regctl.cli.options import Image

MAX_PRINTED_CANDIDATES = 5  # rows of the ranking
MAX_EXPLAINED_WORDS = 200  # each word parses the whole prefix again

EmptyTableOption = Annotated[Path | None, Option(description="An image of the same table with nothing on it.")]

app = typer.Typer()


@app.command("see", epilog=format_examples("see table.jpg --out seen.png"))
def detect_objects(
    image: Image,
    out: Annotated[Path | None, Option(description="Draw the objects into this image.")] = None,
    empty: EmptyTableOption = None,
    model: Model = None,
    json: Json = False,
) -> None:
    """Find the objects in an image."""
    from appliance.core.overwriting import validate_output_path
    from appliance.vision.groups import find_groups
    from appliance.vision.image_io import write_image
    from appliance.vision.overlay import draw_detections

    if out:
        validate_output_path(out, filter(None, (image, empty, model)))
    table = regctl.see(image, model, empty)
    groups = find_groups(table.scene)
    if out and table.image is not None:
        write_image(
            out,
            draw_detections(table.image, table.scene, [(obj.colour, obj.name or obj.type) for obj in table.objects]),
        )
    if json:
        size = {"width": table.scene.width, "height": table.scene.height}
        layout = [{"kind": group.kind, "places": group.positions} for group in groups]
        print_json(
            {**size, "objects": [vars(obj) for obj in table.objects], "groups": table.groups, "group_layout": layout}
        )
        return
    if not table.objects:
        print(f"Found no objects in {image}. They need even light, and must stand out from the table.")
        return
    rows = [(obj.id, obj.x, obj.y, obj.colour, obj.type, obj.name or "") for obj in table.objects]
    print_rows([("id", "x", "y", "colour", "type", "name"), *rows])
    for group in groups:
        print(f"{group.kind}: {', '.join(map(str, group.members))}")
    for obj in table.objects:
        if obj.on:
            print(f"{obj.id} lies on or in {', '.join(map(str, obj.on))}")


@app.command(
    "resolve",
    epilog=format_examples(
        'resolve table.jpg "the red cross on the left" --explain',
        "resolve table.jpg --audio said.wav",
        "resolve --episodes talk.jsonl --json",
    ),
)
def resolve_description(
    image: Annotated[Path | None, Argument(description="A photo of the table.")] = None,
    text: Annotated[list[str] | None, Argument(description="The description.")] = None,
    audio: Annotated[Path | None, Option(description="The description as an audio file.")] = None,
    episodes: Annotated[Path | None, Option(description="Resolve each line of this file.")] = None,
    explain: Annotated[bool, Option("--explain", description="Show what each word contributed.")] = False,
    empty: EmptyTableOption = None,
    model: Model = None,
    json: Json = False,
) -> None:
    """Find what a description means."""
    if episodes and not (image or audio):
        _resolve_episodes(episodes, model, explain, json)
    elif image and not episodes and bool(text) != bool(audio):
        description = " ".join(text or [])
        _validate_description(description, audio, explain)
        table = regctl.see(image, model, empty)
        belief = table.resolve_audio(audio) if audio else table.resolve(description)
        if json:
            print_json(_serialize_belief(table, belief, explain))
        else:
            _print_belief(table, _serialize_belief(table, belief, explain))
    else:
        sys.exit("regctl: give IMAGE and TEXT, or IMAGE and --audio FILE, or --episodes FILE")


@app.command(
    "describe", epilog=format_examples("describe table.jpg", "describe table.jpg --at 250,310 --strategy minimal")
)
def describe_objects(
    image: Image,
    at: Annotated[str | None, Option(metavar="X,Y", description="Only the object at this pixel.")] = None,
    strategy: Annotated[Strategy, Option(case_sensitive=False)] = Strategy.INSTALLMENT,
    empty: EmptyTableOption = None,
    model: Model = None,
    json: Json = False,
) -> None:
    """Describe one object in an image, or each."""
    table = regctl.see(image, model, empty)
    for target in table.objects if at is None else [_find_object_at(table, image, at)]:
        description = table.describe(target.id, strategy)
        if json:
            print_json(asdict(description))
        else:
            print_rows([(f"{target.id:>3}", description.text)])


def _find_object_at(table: "regctl.Table", image_path: Path, coordinates: str) -> "regctl.Object":
    try:
        x, y = map(float, coordinates.strip("() ").split(","))
    except ValueError:
        sys.exit(f"regctl: --at takes pixels as X,Y, such as 120,80, not {coordinates!r}")
    return table.object_at(x, y) or sys.exit(
        f"regctl: {image_path}: there is no object at {x:g},{y:g}; `regctl see` lists them"
    )


def _validate_description(text: str, audio: Path | None, explain: bool) -> None:
    """Check every limit that applies to the description. This loads no model."""
    from regctl.api.resolution import validate_text
    from regctl.api.table import MAX_CLIP_SECONDS

    validate_text(text)
    if explain:
        _validate_word_count(text)
    if audio:
        from appliance.speech.clips import validate_clip_file

        validate_clip_file(audio, MAX_CLIP_SECONDS)


def _validate_word_count(text: str) -> None:
    from appliance.language.words import tokenise

    if len(tokenise(text)) > MAX_EXPLAINED_WORDS:
        raise LimitError(f"--explain takes at most {MAX_EXPLAINED_WORDS} words")


def _resolve_episodes(path: Path, model: Path | None, explain: bool, as_json: bool) -> None:
    from appliance.storage.bundles import load_bundle
    from regctl.data.episodes import iterate_episodes, validate_episode_file

    validate_episode_file(
        path, is_labelled=False, validate_text=lambda text: _validate_description(text, None, explain)
    )
    bundle = load_bundle(model)
    for episode in iterate_episodes(path, is_labelled=False):
        table = regctl.Table(bundle, episode.scene)
        belief = table.resolve(episode.text)
        if as_json:
            print_json(_serialize_belief(table, belief, explain))
        else:
            best = [(str(candidate.id), f"{candidate.p:.0%}") for candidate in belief.ranking[:1]] or [("-", "")]
            print_rows([(belief.decision, *best[0], episode.text)])


def _serialize_belief(table: "regctl.Table", belief: "regctl.Belief", explain: bool) -> dict[str, Any]:
    ranking = [{name: value for name, value in vars(candidate).items() if value != ()} for candidate in belief.ranking]
    result = {"text": belief.text, "decision": belief.decision, "ranking": ranking}
    return result | {"words": _explain_words(table, belief)} if explain else result


def _explain_words(table: "regctl.Table", final_belief: "regctl.Belief") -> list[dict[str, Any]]:
    from appliance.language.words import STOP, tokenise

    _validate_word_count(final_belief.text)  # a clip's word count is known only after decoding
    words, listener = tokenise(final_belief.text), table.listen()
    rankings = [(word, listener.add(word).ranking) for word in words if final_belief.ranking]
    return [
        {
            "word": word,
            "p": next(candidate.p for candidate in ranking if candidate.id == final_belief.ranking[0].id),
            "leader": ranking[0].id,
        }
        for word, ranking in rankings
        if word != STOP
    ]


def _print_belief(table: "regctl.Table", result: dict[str, Any]) -> None:
    labels = {obj.id: (obj.colour, obj.name or obj.type) for obj in table.objects}
    print_rows([[f"{result['decision']}: {result['text']}"]])
    print_rows(
        [
            (
                f"{candidate['p']:.0%}",
                candidate["id"],
                *labels[candidate["id"]],
                f"at {candidate['x']:.0f},{candidate['y']:.0f}",
            )
            for candidate in result["ranking"][:MAX_PRINTED_CANDIDATES]
        ]
    )
    if "words" in result:
        print("\nThe winner's share after each word, and the leader then:")
        print_rows([(step["word"], f"{step['p']:.0%}", *labels[step["leader"]]) for step in result["words"]])

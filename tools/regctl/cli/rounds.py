"""Commands that review pulled rounds."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, format_examples
from regctl.cli.options import Rounds

app = typer.Typer()


@app.command("report", epilog=format_examples("report --html day.html", "report --since 2027-03-14 --csv day.csv"))
def report_rounds(
    rounds: Rounds = Path("rounds"),
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", description="By the device's clock, in UTC.")] = None,
    html: Annotated[Path | None, Option(description="Write a page with the misses and their images.")] = None,
    csv: Annotated[Path | None, Option(description="Write one row for each round.")] = None,
    json: Json = False,
) -> None:
    """Summarize pulled rounds."""
    from appliance.control.terminal import print_json, print_rows
    from regctl.cli.output import print_metrics
    from regctl.reports import commands
    from regctl.reports.rounds import format_date_range, merge_game_and_strategy_metrics

    metrics = commands.report_rounds(rounds, since, html, csv)
    if json:
        print_json(metrics)
        return
    print_metrics(merge_game_and_strategy_metrics(metrics), as_json=False)
    replies = ", ".join(f"{name} {seconds} s" for name, seconds in metrics["reply_seconds"].items())
    unknown = ", ".join(f"{word} ({count})" for word, count in metrics["unknown_words"].items())
    print_rows(
        [("Dates:", format_date_range(metrics)), ("Replies:", replies or "none"), ("Unknown words:", unknown or "none")]
    )


@app.command(
    "correct", epilog=format_examples('correct 3fa2c1 --target 7 --text "the red cross"', "correct 3fa2c1 --drop")
)
def correct_round(
    round_id: Annotated[str, Argument(metavar="ID", description="The start of a round's id, from the report.")],
    text: Annotated[str | None, Option(description="What was really said; the old words are deleted.")] = None,
    target: Annotated[int | None, Option(description="The id of the object that was meant.")] = None,
    drop: Annotated[
        bool | None,
        Option(
            "--drop/--keep",
            description="Delete its words and image, and unlearn it. --keep undoes that, except in a study.",
        ),
    ] = None,
    rounds: Rounds = Path("rounds"),
) -> None:
    """Correct or drop a pulled round."""
    from regctl.reports import commands

    corrected = commands.correct_round(rounds, round_id, text, target, drop)
    if drop:
        print(f"Dropped round {corrected.round_id}. The device keeps its own copy until `regctl erase`.")
    elif corrected.awaits_pull:
        print(f"Round {corrected.round_id} comes back with the next pull, if the device still has it.")
    else:
        print(f"{'Corrected' if drop is None else 'Kept'} round {corrected.round_id}.")

"""Commands that run a study and report on it."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, format_examples
from appliance.control.terminal import print_json, print_rows
from regctl.cli.options import Devices, Rounds

if TYPE_CHECKING:
    from collections.abc import Callable

    from appliance.control.study_plan import StudyStatus

app = typer.Typer()
commands = typer.Typer(
    description="Compare strategies or methods with real visitors.",
    epilog=format_examples("study status pi@table.local"),
    no_args_is_help=True,
)
app.add_typer(commands, name="study")


class Game(StrEnum):
    """The game that a study compares conditions in."""

    GUIDE = "guide"
    FIND = "find"


@commands.command(
    "start",
    epilog=format_examples(
        "study start open-day pi@table.local",
        "study start open-day pi@table.local --compare installment,episodic,minimal",
        "study start words ./state --game find",
    ),
)
def start_study(
    name: Annotated[str, Argument(description="The same name on several devices makes one study.")],
    devices: Devices,
    game: Annotated[Game, Option(case_sensitive=False)] = Game.GUIDE,
    compare: Annotated[
        str, Option(metavar="A,B", description="By default installment,minimal for Guide, and ours,paper for Find.")
    ] = "",
    each: Annotated[int, Option(metavar="ROUNDS", description="How many rounds each visitor is asked to play.")] = 3,
    rounds: Annotated[
        Path, Option("--rounds", description="Pulled rounds, whose studies' names are refused too.")
    ] = Path("rounds"),
    json: Json = False,
) -> None:
    """Start a study, or resume the one that was stopped."""
    from regctl.fleet import study

    conditions = compare.lower().replace(",", " ").split()
    study.check_name_against_rounds(name, devices, rounds)
    _print_study_statuses(devices, lambda device: study.start_study(device, name, game, conditions, each), json)


@commands.command("stop", epilog=format_examples("study stop pi@table.local"))
def stop_study(devices: Devices, json: Json = False) -> None:
    """Stop asking visitors to take part."""
    from regctl.fleet import study

    _print_study_statuses(devices, study.stop_study, json)


@commands.command("status", epilog=format_examples("study status pi@table.local"))
def show_study_status(devices: Devices, json: Json = False) -> None:
    """Count the visitors who have taken part."""
    from regctl.fleet import study

    _print_study_statuses(devices, study.get_study_status, json)


@commands.command("report", epilog=format_examples("study report --html study.html --csv rounds.csv --turns turns.csv"))
def report_study(
    name: Annotated[str | None, Argument(description="By default, the study that was played last.")] = None,
    rounds: Rounds = Path("rounds"),
    html: Annotated[Path | None, Option(description="Write a page with the comparison.")] = None,
    csv: Annotated[Path | None, Option(description="Write one row for each round.")] = None,
    turns: Annotated[Path | None, Option(description="Write one row for each line, press and pick-up.")] = None,
    json: Json = False,
) -> None:
    """Compare the conditions, from pulled rounds."""
    from dataclasses import asdict

    from regctl.reports import commands
    from regctl.reports.study import summarize_results, tabulate_estimates

    results = commands.report_study(rounds, name, html, csv, turns)
    if json:
        print_json(asdict(results) | {"verdict": summarize_results(results)})
        return
    print_rows([(f"Study {results.name}, with 95% intervals:",)])
    print_rows(tabulate_estimates(results))
    print_rows([(sentence,) for sentence in summarize_results(results)])


def _print_study_statuses(devices: list[str], operation: "Callable[[str], StudyStatus]", as_json: bool) -> None:
    from regctl.fleet.transfer import map_devices

    for device, status in map_devices(devices, lambda device: (device, operation(device))):
        if as_json:
            print_json(status.model_dump())
        elif not status.name:
            print_rows([(f"{device}: no study has been started",)])
        else:
            state = "running" if status.running else "stopped"
            visitors = ", ".join(f"{condition} {count}" for condition, count in status.visitors.items())
            print_rows([(f"{device}: {status.name} is {state}, with {status.rounds} round(s) of {status.game} each",)])
            print_rows([(f"  Visitors: {visitors}. Declined: {status.declined}.",)])

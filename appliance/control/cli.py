"""The Pi's entry point, `python -m appliance`. Each command imports its implementation when it runs."""

import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from appliance.control.options import DEFAULT_STATE_DIRECTORY, Json, Model, StateOption, format_examples
from appliance.control.terminal import create_cli, print_json, print_rows, run_cli

if TYPE_CHECKING:
    from appliance.control.doctor import CheckResult

shared_commands = typer.Typer()  # regctl includes these unchanged
app = create_cli("Run and check the appliance on this computer.")
app.add_typer(shared_commands)


@shared_commands.command(
    "run", epilog=format_examples("run", "run --record ./afternoon", "run --state ./state --recording ./afternoon")
)
def run_service(
    state: StateOption = DEFAULT_STATE_DIRECTORY,
    model: Model = None,
    recording: Annotated[Path | None, Option(description="Play this recording in place of the real devices.")] = None,
    record: Annotated[Path | None, Option(description="Record frames, audio and presses into this directory.")] = None,
) -> None:
    """Run the appliance, until stopped."""
    from appliance.control.runner import run_appliance

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    run_appliance(state, model, recording, record)


@shared_commands.command("agent", hidden=True)
def run_agent(
    request: Annotated[list[str], Argument(metavar="PROTOCOL VERB [ARGUMENT]...")],
    state: StateOption = DEFAULT_STATE_DIRECTORY,
) -> None:
    """Handle one request that a workstation sends over ssh."""
    from appliance.control.agent import handle_request, parse_request
    from appliance.storage.state import StateDirectory

    verb, arguments = parse_request(request)
    for response in handle_request(StateDirectory(state), verb, arguments, sys.stdin.buffer):
        print_json(response)


@app.command("doctor")
def run_doctor(state: StateOption = DEFAULT_STATE_DIRECTORY, json: Json = False) -> None:
    """Check this device's components, and say how to fix them."""
    from appliance.control.doctor import run_diagnostics

    report_diagnostics(lambda: run_diagnostics(state), json)


def report_diagnostics(run_checks: Callable[[], Mapping[str, "CheckResult"]], as_json: bool) -> None:
    """Prompt for the audio test, print the results of `run_checks()`, and exit with status 1 if any failed."""
    print("Listen for a beep, and then say something to the table.", file=sys.stderr)
    results = run_checks()
    if as_json:
        print_json({component: result._asdict() for component, result in results.items()})
    else:
        print_rows([("ok" if ok else "FAIL", component, detail) for component, (ok, detail) in results.items()])
    raise typer.Exit(0 if all(result.ok for result in results.values()) else 1)


def main() -> None:
    """Run the command in sys.argv."""
    run_cli(app)

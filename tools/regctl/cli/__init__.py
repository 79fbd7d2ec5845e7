"""The command line. Each command imports its implementation when it runs, so that `--help` starts quickly."""

import sys
from typing import Annotated

import typer

from appliance.control.cli import shared_commands
from appliance.control.terminal import create_cli, run_cli
from regctl import WINDOWS_ERROR
from regctl.cli import (
    backup,
    bench,
    console,
    device,
    evaluation,
    fleet,
    game_commands,
    image_commands,
    provision,
    rounds,
    study,
    training,
)
from regctl.extras import EXTRAS, describe_missing_module

app = create_cli("Try, train and deploy a Raspberry Pi table that plays reference games. Start with `regctl demo`.")
app.add_typer(game_commands.app)
app.add_typer(shared_commands)
for group in (image_commands, training, evaluation, rounds, study, provision, backup, console, fleet, device, bench):
    app.add_typer(group.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"regctl {version('regctl')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, description="Print the version, and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in sys.argv."""
    if sys.platform == "win32":
        sys.exit(WINDOWS_ERROR)
    try:
        run_cli(app)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        sys.exit(f"regctl: {describe_missing_module(error.name)}")

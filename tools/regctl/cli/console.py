"""The command that opens the owner's page."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.options import format_examples
from regctl.cli.options import Rounds

app = typer.Typer()


@app.command("console", epilog=format_examples("console pi@table.local", "console ./state"))
def serve_console(
    device: Annotated[str, Argument(description="An SSH destination, or a state directory written with a slash.")],
    rounds: Rounds = Path("rounds"),
    port: Annotated[int, Option(ge=0, le=65535, description="On this computer; 0 takes any free port.")] = 0,
    browser: Annotated[bool, Option(description="Open the page.")] = True,
) -> None:
    """Set up, teach, review and run a study, in a browser."""
    import contextlib
    import time

    from appliance.app.service import install_stop_handlers
    from regctl.cli.output import open_browser
    from regctl.console.server import ConsoleServer
    from regctl.fleet import transfer

    transfer.get_status(device)  # shows any ssh prompt, and rejects a wrong destination, before the server starts
    should_stop = install_stop_handlers()
    with contextlib.closing(ConsoleServer(device, rounds, port)) as server:
        print(f"The console is at {server.url} (Ctrl-C stops it)", flush=True)
        if browser:
            open_browser(server.url)
        while not should_stop():
            time.sleep(0.1)

"""Commands that run the games: in a browser, or from a recording."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, Model, format_examples
from appliance.control.terminal import print_json, print_rows
from regctl.cli.options import OptionalStateOption
from regctl.cli.output import open_browser

app = typer.Typer()


@app.command(
    "demo",
    epilog=format_examples(
        "demo", "demo --things", "demo --crowded", "demo table.jpg", "demo --camera", "demo --state ./state"
    ),
)
def run_demo(
    image: Annotated[Path | None, Argument(description="Play on this photo, not on a rendered table.")] = None,
    camera: Annotated[
        bool, Option("--camera", description="Play on a real table, through this computer's webcam.")
    ] = False,
    webcam: Annotated[
        str | None, Option(metavar="NUMBER|PATH", description="Like --camera, with this webcam and not the first.")
    ] = None,
    model: Model = None,
    state: OptionalStateOption = None,
    rounds: Annotated[
        Path | None, Option(description="Where the console keeps the rounds that it pulls; ./rounds with --state.")
    ] = None,
    port: Annotated[int, Option(ge=0, le=65535, description="0 takes any free port.")] = 8765,
    pieces: Annotated[int, Option(ge=0, le=150, description="How many on the rendered table.")] = 14,
    things: Annotated[bool, Option("--things", description="Lay out everyday objects, not pentominoes.")] = False,
    crowded: Annotated[
        bool, Option("--crowded", description="Lay out a heap of everyday objects that touch and overlap.")
    ] = False,
    seed: Annotated[int | None, Option(ge=0, description="Fixes the table and Guide's targets.")] = None,
    browser: Annotated[bool, Option(description="Open the page.")] = True,
) -> None:
    """Play both games in a browser."""
    import contextlib
    import secrets
    from collections.abc import Iterator

    from appliance.core.errors import InputError
    from regctl.console.server import ConsoleServer
    from regctl.fleet import demo

    @contextlib.contextmanager
    def serve_console(url: str, state_directory: Path) -> Iterator[None]:
        # Without --state, the rounds go to the temporary state directory.
        rounds_directory = rounds or (Path("rounds") if state else state_directory / "rounds")
        with contextlib.closing(ConsoleServer(str(state_directory.resolve()), rounds_directory, port=0)) as console:
            print(f"The table is at {url} (Ctrl-C stops it)\nThe owner's console is at {console.url}", flush=True)
            if browser:
                open_browser(url)
            yield

    if camera and webcam is None:
        webcam = demo.find_default_webcam()
    if image and webcam is not None:
        raise InputError(f"{image}: give a photo or --camera, not both; --webcam names a camera")
    seed = secrets.randbits(31) if seed is None else seed
    layout = "crowded" if crowded else "things" if things else ""
    demo.run_demo(demo.create_demo_camera(image, webcam, pieces, seed, layout), model, state, port, seed, serve_console)


@app.command("replay", epilog=format_examples("replay ./afternoon --json"))
def replay_recording(
    recording: Path, model: Model = None, state: OptionalStateOption = None, json: Json = False
) -> None:
    """Send a recording through the loop, in simulated time."""
    from appliance.control import runner

    result = runner.replay_recording(recording, model, state)
    if json:
        print_json(result)
    else:
        print_rows([tuple(line.values()) for line in result["lines"]])

"""Commands that check and calibrate a device, either this computer or a named one."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.cli import report_diagnostics
from appliance.control.options import DEFAULT_STATE_DIRECTORY, Json, StateOption, format_examples
from appliance.control.terminal import print_json

app = typer.Typer()
OptionalDevice = Annotated[
    str | None,
    Argument(description="An SSH destination, or a state directory written with a slash. Without it, this computer."),
]


@app.command("doctor", epilog=format_examples("doctor pi@table.local", "doctor"))
def run_doctor(device: OptionalDevice = None, state: StateOption = DEFAULT_STATE_DIRECTORY, json: Json = False) -> None:
    """Check a device's components, and say how to fix them."""
    from appliance.control.doctor import run_diagnostics
    from regctl.fleet.diagnostics import run_remote_diagnostics

    report_diagnostics(lambda: run_diagnostics(state) if device is None else run_remote_diagnostics(device), json)


@app.command(
    "calibrate", epilog=format_examples("calibrate pi@table.local --area 10,5,90,95 --visitor top", "calibrate --empty")
)
def calibrate_device(
    device: OptionalDevice = None,
    area: Annotated[
        str | None, Option(metavar="L,T,R,B", description="The play area, in percent of the camera's image.")
    ] = None,
    visitor: Annotated[
        str | None, Option(metavar="bottom|left|top|right", description="The visitor's side in that image.")
    ] = None,
    image: Annotated[Path | None, Option(description="Use this photo, not the camera.")] = None,
    empty: Annotated[
        bool, Option("--empty", description="The table is empty: store it as the background to ignore.")
    ] = False,
    out: Annotated[Path, Option(description="The image of the result.")] = Path("calibration.png"),
    state: StateOption = DEFAULT_STATE_DIRECTORY,
    json: Json = False,
) -> None:
    """Set the play area, and lock a device's camera."""
    from appliance.control import calibration
    from regctl.fleet import diagnostics

    if device is None:
        result = calibration.calibrate_device(state, area, visitor, image, empty, out)
    else:
        result = diagnostics.calibrate_remote_device(device, area, visitor, image, empty, out)
    if json:
        print_json(result)
    else:
        print(f"Saved. {result['objects']} objects in the play area; {out} shows it from the visitor's side.")
        print("\n".join(result["advice"]) or "Light and focus look good.")


@app.command("models", epilog=format_examples("models"))
def download_models() -> None:
    """Download the speech and vision models, replace any that is damaged, and print where they are."""
    from appliance.core.errors import DeviceError
    from regctl.fleet.models import SPEECH_MODELS, verify_models
    from regctl.progress import print_notice

    paths, errors = verify_models()
    for path in paths.values():
        print(path)
    for error in errors.values():
        print_notice(error)
    if missing := [name for name in SPEECH_MODELS if name in errors]:
        raise DeviceError(f"a speech model is unavailable: {', '.join(missing)}")

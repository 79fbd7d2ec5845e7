"""Commands that back up a device's data to one file, and restore it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, format_examples
from appliance.control.terminal import print_json

app = typer.Typer()
Device = Annotated[
    str,
    Argument(description="An SSH destination, or a state directory or a mounted card's root, written with a slash."),
]


@app.command("backup", epilog=format_examples("backup pi@table.local table.zip", "backup /media/me/rootfs/ table.zip"))
def back_up_device(
    device: Device, file: Annotated[Path, Argument(description="A new file.")], json: Json = False
) -> None:
    """Save a device's settings, calibration, bundles, studies and rounds."""
    from rich.filesize import decimal

    from regctl.fleet.backup import create_backup

    file_names = create_backup(device, file)
    if json:
        print_json({"file": str(file), "files": file_names})
    else:
        print(f"Saved {file} ({decimal(file.stat().st_size)}), with:", *file_names, sep="\n  ")


@app.command("restore", epilog=format_examples("restore table.zip pi@table.local"))
def restore_device(
    file: Annotated[Path, Argument(description="A file from `regctl backup`.")],
    device: Device,
    force: Annotated[
        bool, Option("--force", description="Replace the device's active bundle, study or empty table.")
    ] = False,
    json: Json = False,
) -> None:
    """Put a backup on a device. The device's own rounds and bundles stay."""
    from regctl.fleet.backup import restore_backup

    status = restore_backup(file, device, force)
    if json:
        print_json(status.model_dump(exclude={"pulled"}))
        return
    bundle = f"bundle {status.active[:12]}" if status.active else "the shipped bundle"
    print(f"Restored. {device} has {status.journal.rounds} round(s), and uses {bundle}.")
    for component, fault in status.faults.items():
        print(f"Fault in {component}: {fault}")
    if status.running:
        print("Settings for the camera, sound cards, pins and display apply once the table has been restarted.")

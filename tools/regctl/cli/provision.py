"""Commands that install a device."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from appliance.control.options import format_examples

app = typer.Typer()


@app.command("provision", epilog=format_examples("provision pi@table.local", "provision --display --dry-run"))
def provision_device(
    device: Annotated[str | None, Argument(description="An SSH destination. A dry run needs none.")] = None,
    display: Annotated[bool, Option("--display", description="Also show the page on an attached monitor.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", description="Print the steps for a new Pi, and reach none.")] = False,
    wheel: Annotated[Path | None, Option(description="Install this wheel, not one built from this regctl.")] = None,
) -> None:
    """Install or upgrade the appliance on a Pi."""
    from appliance.core.errors import InputError
    from regctl.fleet import provision

    if dry_run:
        print(provision.run_installer_dry_run(display), end="")
    elif device is None:
        raise InputError("name the Pi as an SSH destination, such as pi@table.local, or give --dry-run")
    else:
        provision.provision_device(device, wheel, display)

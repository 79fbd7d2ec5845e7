"""The command-line options that the appliance's commands share with regctl's."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_STATE_DIRECTORY = Path("/var/lib/regctl")


def parse_bundle_path(name: str) -> Path:
    """Return the path `name`, or the shipped bundle's path if `name` is "shipped"."""
    if name != "shipped":
        return Path(name)
    from appliance.core.runtime import get_shipped_path

    return get_shipped_path("english.bundle")


def format_examples(*commands: str) -> str:
    """Return a help epilog that lists each of `commands` after `regctl`."""
    return "\b\nExamples:\n" + "\n".join(f"  regctl {command}" for command in commands)


Json = Annotated[bool, Option("--json", description="Print JSON, and nothing else.")]
Model = Annotated[
    Path | None,
    Option(parser=parse_bundle_path, metavar="BUNDLE", description="A bundle to use in place of the shipped one."),
]
StateOption = Annotated[Path, Option("--state", envvar="REGCTL_STATE", description="The device's state directory.")]

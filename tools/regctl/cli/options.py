"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Method(StrEnum):
    """The training method: this project's joint model, or the paper's baseline."""

    JOINT = "joint"
    PAPER = "paper"


Image = Annotated[Path, Argument(description="A photo of the table, with the visitor at the bottom.")]
Devices = Annotated[
    list[str], Argument(metavar="DEVICE...", description="SSH destinations, or state directories written with a slash.")
]
OptionalStateOption = Annotated[
    Path | None, Option("--state", description="Keep rounds and take bundles here, as a device does.")
]
Rounds = Annotated[Path, Option("--rounds", description="The directory of pulled rounds.")]
Seed = Annotated[int, Option(ge=0, description="The same seed gives the same result.")]

"""The vision models that a workstation downloads and converts. The table plays without any of them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from appliance.core.errors import InputError
from appliance.core.model_store import has_changed_files
from appliance.core.runtime import get_models_directory
from appliance.vision.encoder import ENCODER_DIRECTORY_NAME, Encoder, find_encoder
from appliance.vision.refiner import REFINER_DIRECTORY_NAME, Refiner, find_refiner, is_refiner_disabled

REMEDY = "run `regctl models`, or provision a Pi again"


class VisionModel(NamedTuple):
    """How to find and load one converted model."""

    directory_name: str  # in the models directory
    find: Callable[[Path], Path | None]  # takes the models directory
    load: Callable[[Path], object]  # raises InputError if the directory is unusable
    limitation: str  # a clause that says how the table plays without it


VISION_MODELS = {
    "encoder": VisionModel(
        ENCODER_DIRECTORY_NAME, find_encoder, Encoder, "the table plays by colour, shape and position"
    ),
    "refiner": VisionModel(
        REFINER_DIRECTORY_NAME, find_refiner, Refiner, "objects that touch or overlap may be seen as one"
    ),
}


def list_enabled_roles() -> list[str]:
    """Return the keys of VISION_MODELS, less the refiner if REGCTL_REFINER is "off"."""
    return [role for role in VISION_MODELS if not (role == "refiner" and is_refiner_disabled())]


def check_vision_model(role: str) -> str:
    """Describe the state of the model `role`, a key of VISION_MODELS. Raise InputError if it is damaged."""
    model = VISION_MODELS[role]
    directory = model.find(get_models_directory())
    if directory is None:
        return f"not installed, so {model.limitation}; to add it, {REMEDY}"
    if has_changed_files(directory):
        raise InputError(f"{directory}: does not match its checksums; {REMEDY}")
    model.load(directory)
    return f"{directory} loads"

"""Download the slow pass's mask model from its publisher, and convert it to ONNX once."""

import hashlib
import os
from pathlib import Path

from appliance.core.downloads import HUB_URL, RemoteFile, download_file
from appliance.core.errors import CorruptFileError, DeviceError, NotFoundError
from appliance.core.files import write_atomically
from appliance.core.model_store import Model, ensure_model
from appliance.core.runtime import get_models_directory
from appliance.vision.mask_model import DECODER_FILE, ENCODER_FILE
from appliance.vision.refiner import (
    MANIFEST_FILE,
    REFINER_DIRECTORY_NAME,
    REFINER_NAME,
    Manifest,
    Refiner,
    is_refiner_disabled,
)
from regctl.extras import describe_missing_module
from regctl.progress import track_progress

WEIGHTS_FILE = "model.safetensors"
# The selector is fitted to the outputs of these weights.
WEIGHTS = RemoteFile(
    f"{HUB_URL}/{REFINER_NAME}/resolve/main/{WEIGHTS_FILE}",
    "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)
LICENCE = "Apache-2.0"
MANUAL_INSTALL_HINT = f"to add it, save {WEIGHTS.url} in a directory, and set REGCTL_REFINER to that directory"


def ensure_refiner(verify: bool = False) -> Path:
    """Return the directory of the converted mask model. The first call downloads 156 MB and converts it.

    With `verify`, a damaged conversion is replaced, and a user's converted model must load.
    """
    model, location = Model(REFINER_DIRECTORY_NAME, _convert_model, Refiner), _get_user_location()
    if location and location != model.directory and (location / MANIFEST_FILE).is_file():
        if verify:
            Refiner(location)
        return location
    # A directory without its manifest is damaged, whatever `verify` says.
    return ensure_model(model, verify or not (model.directory / MANIFEST_FILE).is_file())


def _get_user_location() -> Path | None:
    location = os.environ.get("REGCTL_REFINER")
    return Path(location) if location and not is_refiner_disabled() else None


def _convert_model(output_directory: Path, download_directory: Path) -> None:
    try:
        from safetensors.numpy import load_file

        from regctl.training.vision.sam_decoder_graph import build_decoder_graph
        from regctl.training.vision.sam_encoder_graph import build_encoder_graph
    except ModuleNotFoundError as error:
        raise DeviceError(f"cannot convert the mask model: {describe_missing_module(error.name)}") from None
    location = _get_user_location()
    is_users = location is not None and location != get_models_directory() / REFINER_DIRECTORY_NAME
    weights = load_file(_verify_weights(location) if location and is_users else _download_weights(download_directory))
    steps = (ENCODER_FILE, build_encoder_graph), (DECODER_FILE, build_decoder_graph)
    for name, build_graph in track_progress(steps, "Converting the mask model"):
        write_atomically(output_directory / name, build_graph(weights))
    manifest = Manifest(format=1, name=REFINER_NAME, licence=LICENCE)
    write_atomically(output_directory / MANIFEST_FILE, manifest.model_dump_json().encode())


def _verify_weights(location: Path) -> Path:
    """`location` is the weights file or its directory."""
    path = location if location.is_file() else location / WEIGHTS_FILE
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise NotFoundError(f"{path}: {error.strerror}; {MANUAL_INSTALL_HINT}") from None
    if sha256 != WEIGHTS.sha256:
        raise CorruptFileError(f"{path}: damaged, or not the weights of {REFINER_NAME}; {MANUAL_INSTALL_HINT}")
    return path


def _download_weights(directory: Path) -> Path:
    try:
        return download_file(WEIGHTS, directory, "Mask model")
    except DeviceError as error:
        raise DeviceError(
            f"cannot download the mask model ({error}), so touching objects may be merged; {MANUAL_INSTALL_HINT}"
        ) from None

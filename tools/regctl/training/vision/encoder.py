"""Download the encoder's image tower from its publisher, and convert it to ONNX once."""

import hashlib
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from appliance.core.arrays import Array
from appliance.core.downloads import HUB_URL, RemoteFile, download_file
from appliance.core.errors import DeviceError, InputError
from appliance.core.files import write_atomically
from appliance.core.model_store import Model, ensure_model
from appliance.core.runtime import get_models_directory
from appliance.vision.encoder import (
    ENCODER_DIRECTORY_NAME,
    ENCODER_NAME,
    GRAPH_FILE,
    INPUT_SIZE,
    MANIFEST_FILE,
    Encoder,
    Manifest,
    find_encoder,
)
from regctl.extras import describe_missing_module
from regctl.progress import console

WEIGHTS_FILE = "model.safetensors"
WEIGHTS_URL = f"{HUB_URL}/{ENCODER_NAME}/resolve/main/{WEIGHTS_FILE}"
LICENCE = "Apache-2.0"
FLOAT_DIRECTORY_NAME = "siglip2-base-patch16-224-float32-1"
TENSOR_PREFIX = "vision_model."
# The file's JSON header, then the image tower's tensors, which fill its last quarter. A failed download
# repeats only one range. The vocabulary's vectors match only these weights.
SHA256_BY_BYTE_RANGE = {
    range(8, 49024): "c131f2c0f44415b5469e9c9415c7d47cff3d45ee1330ed4f1eb650983ac13eb8",
    range(1129264008, 1191264008): "fff97ad6b5806b283284f9b84ed0f30aa4f6d4230c02acfacabf8861fd37a5b9",
    range(1191264008, 1253264008): "108d783a8a6e07c7810b823905a4230ab1d936d8c0af154c29c4e799af42d957",
    range(1253264008, 1315264008): "6286e19f78e93c8ef003a01e480340f7d53aeff58d15c3533112e3618bf8fde7",
    range(1315264008, 1377264008): "be88e74225c51735485c484cc5c65a699b577201af5d89c52d4549a150acc0d3",
    range(1377264008, 1439264008): "b17e2302f28b5f61056877ed30394b295e61c157fda353fe23118b946e5d4758",
    range(1439264008, 1500800904): "c633bfa41f7db7aeeb6694937ce21399d4cb2266092098f7a735c44e40ad9b0a",
}
MANUAL_INSTALL_HINT = f"to add it, save {WEIGHTS_URL} in a directory, and set REGCTL_ENCODER to that directory"


def ensure_encoder(verify: bool = False) -> Path:
    """Return the directory of the device's encoder. The first call downloads 372 MB and converts it.

    With `verify`, a damaged conversion is replaced, and a user's converted encoder must load.
    """
    directory = find_encoder(get_models_directory())
    if directory and directory != get_models_directory() / ENCODER_DIRECTORY_NAME:
        if verify:
            _run_encoder(directory)
        return directory
    # A directory without its manifest is damaged, whatever `verify` says.
    return ensure_model(
        Model(ENCODER_DIRECTORY_NAME, partial(_convert_encoder, True), _run_encoder), verify or directory is None
    )


def ensure_float_encoder() -> Path:
    """Return the directory of the float32 encoder with all its tokens, the reference for the device's."""
    return ensure_model(Model(FLOAT_DIRECTORY_NAME, partial(_convert_encoder, False), _run_encoder))


def _run_encoder(directory: Path) -> None:
    Encoder(directory).embed_crop(np.zeros((INPUT_SIZE, INPUT_SIZE, 3), np.uint8))


def _convert_encoder(is_fast: bool, output_directory: Path, download_directory: Path) -> None:
    try:
        from regctl.training.vision.encoder_graph import build_image_graph
    except ModuleNotFoundError:
        raise DeviceError(f"cannot convert the image encoder: {describe_missing_module('onnx')}") from None
    override = os.environ.get("REGCTL_ENCODER", "")
    has_weights = override and not Path(override, MANIFEST_FILE).is_file()
    weights = _parse_tensors(_read_parts(Path(override)) if has_weights else _download_parts(download_directory))
    with console.status("Converting the image encoder"):
        graph = build_image_graph(weights, is_fast)
    manifest = Manifest(format=1, name=ENCODER_NAME, licence=LICENCE, graph_bytes=len(graph))
    write_atomically(output_directory / GRAPH_FILE, graph)
    write_atomically(output_directory / MANIFEST_FILE, manifest.model_dump_json().encode())


def _parse_tensors(parts: Iterator[bytes]) -> dict[str, Array]:
    """Return the image tower's tensors by name, from `parts`, the verified byte ranges."""
    header, content = json.loads(next(parts)), bytearray()
    for part in parts:
        content += part
    tensors = {name.removeprefix(TENSOR_PREFIX): header[name] for name in header if name.startswith(TENSOR_PREFIX)}
    first_offset = min(tensor["data_offsets"][0] for tensor in tensors.values())
    return {
        name: np.ndarray(tensor["shape"], "<f4", content, tensor["data_offsets"][0] - first_offset)
        for name, tensor in tensors.items()
    }


def _read_parts(location: Path) -> Iterator[bytes]:
    """`location` is the weights file or its directory."""
    path = location if location.is_file() else location / WEIGHTS_FILE
    try:
        with path.open("rb") as file:
            for byte_range, sha256 in SHA256_BY_BYTE_RANGE.items():
                file.seek(byte_range.start)
                content = file.read(len(byte_range))
                if hashlib.sha256(content).hexdigest() != sha256:
                    raise InputError(f"{path}: damaged, or not the weights of {ENCODER_NAME}; {MANUAL_INSTALL_HINT}")
                yield content
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; {MANUAL_INSTALL_HINT}") from None


def _download_parts(directory: Path) -> Iterator[bytes]:
    for number, (byte_range, sha256) in enumerate(SHA256_BY_BYTE_RANGE.items(), 1):
        label = f"Image encoder, part {number} of {len(SHA256_BY_BYTE_RANGE)}"
        try:
            yield download_file(RemoteFile(WEIGHTS_URL, sha256, byte_range), directory, label).read_bytes()
        except DeviceError as error:
            raise DeviceError(
                f"cannot download the image encoder ({error}), so everyday objects have no names; {MANUAL_INSTALL_HINT}"
            ) from None

"""Install each model's directory atomically, and verify it later against the checksums recorded with it."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from appliance.core.errors import RegError
from appliance.core.files import fsync_directory, lock_directory, write_atomically
from appliance.core.runtime import get_models_directory

CHECKSUMS_FILE = "SHA256SUMS"  # as sha256sum writes it


class Model(NamedTuple):
    """A downloadable model: its directory name, and the functions that create and load it."""

    name: str  # of its directory under the models directory
    # Takes the empty output directory, and a download directory that persists until the model is installed.
    create: Callable[[Path, Path], None]
    load: Callable[[Path], object]  # raises RegError if the directory is unusable

    @property
    def directory(self) -> Path:
        """The model's installation directory, which may not exist yet."""
        return get_models_directory() / self.name


def ensure_model(model: Model, verify: bool = False) -> Path:
    """Return `model.directory`, after creating it if it is missing or, with `verify`, if it is damaged."""

    def is_usable() -> bool:
        return model.directory.is_dir() and (not verify or is_intact(model))

    if not is_usable():
        get_models_directory().mkdir(parents=True, exist_ok=True)
        with lock_directory(get_models_directory()):
            if not is_usable():  # another process may have installed it meanwhile
                _install_model(model)
    return model.directory


def is_intact(model: Model) -> bool:
    """Compare the files with their recorded checksums. A directory with none gets them if the model loads."""
    checksums_path = model.directory / CHECKSUMS_FILE
    try:
        if checksums_path.exists():
            return not has_changed_files(model.directory)
        model.load(model.directory)
    except (RegError, OSError):
        return False
    with contextlib.suppress(PermissionError):  # a Pi's models belong to root
        write_atomically(checksums_path, _compute_checksums(model.directory))
    return True


def has_changed_files(directory: Path) -> bool:
    """Return whether `directory` has recorded checksums that its files do not match."""
    checksums_path = directory / CHECKSUMS_FILE
    return checksums_path.exists() and checksums_path.read_bytes() != _compute_checksums(directory)


def _compute_checksums(directory: Path) -> bytes:
    lines = []
    for path in sorted(directory.rglob("[!.]*")):
        if path.is_file() and path.name != CHECKSUMS_FILE:
            with path.open("rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(directory)}\n")
    return "".join(lines).encode()


def _install_model(model: Model) -> None:
    """The directory gets its final name only after the model has loaded from it."""
    work_directory = model.directory.with_name(f".installing-{model.name}")
    output_directory = work_directory / "output"
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    model.create(output_directory, work_directory)
    model.load(output_directory)
    write_atomically(output_directory / CHECKSUMS_FILE, _compute_checksums(output_directory))
    shutil.rmtree(model.directory, ignore_errors=True)
    output_directory.rename(model.directory)
    fsync_directory(model.directory.parent)
    shutil.rmtree(work_directory)

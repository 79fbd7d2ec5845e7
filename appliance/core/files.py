"""Validated reads, and atomic writes that survive a power failure."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, ClassVar

from pydantic import BaseModel, ValidationError

from appliance.core.errors import InputError, LimitError, UnsupportedFormatError, format_validation_error
from appliance.core.records import StoredRecord

MAX_TEXT_BYTES = 16 * 2**20


class StateFile(StoredRecord):
    """A small JSON file in a device's state directory. `file_name` is part of the released format."""

    file_name: ClassVar[str]


def check_text_size(path: Path) -> None:
    """Raise InputError if `path` is larger than MAX_TEXT_BYTES."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise LimitError(f"{path}: larger than {MAX_TEXT_BYTES // 2**20} MB")


def read_text(path: Path) -> str:
    """Return the UTF-8 content of `path`. Raise InputError for another encoding or over MAX_TEXT_BYTES."""
    check_text_size(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UnsupportedFormatError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_json[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Parse the JSON file at `path` as `model`. Raise InputError, naming the key, if it is invalid."""
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from None


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Replace `path` with `content` atomically. With `durable`, fsync the file and its directory."""
    with open_atomically(path, durable) as file:
        file.write(content)


@contextlib.contextmanager
def open_atomically(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block ends without an exception."""
    if path.is_dir():
        raise InputError(f"{path}: is a directory; give the path of the file to write")
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        fsync_directory(path.parent.parent)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # Report `path`: the temporary name means nothing to the user, and ENOSPC carries no filename.
        filename = str(path) if error.filename in (None, str(temporary_path)) else error.filename
        raise OSError(error.errno, error.strerror, filename) from None
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        fsync_directory(path.parent)


def fsync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, so that a rename or a new file in it is durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_directory(directory: Path, exclusive: bool = True, wait: bool = True) -> Iterator[None]:
    """Hold a flock on `directory` itself, which works on a full or read-only disk.

    Without `wait`, raise BlockingIOError if another holder's lock conflicts with it.
    """
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)

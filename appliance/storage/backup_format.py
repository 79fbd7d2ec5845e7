"""The backup format: a zip of a state directory's files, unchanged, with a manifest."""

import fnmatch
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import BaseModel

from appliance.core.errors import CorruptFileError, LimitError, UnsupportedFormatError
from appliance.storage.migrations.files import LEGACY_TRANSIENT_PATTERNS

FORMAT = 1
MANIFEST_FILE = "backup.json"
MAX_FILE_COUNT = 10_000
MAX_MANIFEST_BYTES = 2**22
RESERVED_BYTES = 20 * 2**20  # left free by a restore, so that the appliance can still write
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)
# Caches, locks and messages between processes, as patterns over relative paths. All other files are copied, so that a
# backup also holds files that this release does not know.
TRANSIENT_PATTERNS = (
    ".*",
    "*/.*",
    "*.lock",
    "phrases/*",
    "erased.json",
    "loading.json",
    "runs.json",
    *LEGACY_TRANSIENT_PATTERNS,
)


class Manifest(BaseModel):
    """The contents of `backup.json`: the format number and the relative path of each file."""

    format: int
    files: list[str] = []  # the zip's own directory has no checksum, so a damaged name would go unnoticed there


def is_transient(name: str) -> bool:
    """Return whether the relative path `name` matches TRANSIENT_PATTERNS, and so is left out of backups."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in TRANSIENT_PATTERNS)


def list_state_files(directory: Path) -> list[str]:
    """Return the relative paths of the regular files in `directory` that a backup holds."""

    def raise_error(error: OSError) -> None:
        raise error

    paths = (parent / name for parent, _, names in directory.walk(on_error=raise_error) for name in names)
    names = (str(path.relative_to(directory)) for path in paths if path.is_file() and not path.is_symlink())
    return sorted(name for name in names if not is_transient(name))


def write_backup(output: IO[bytes], files: Iterable[tuple[str, IO[bytes]]]) -> list[str]:
    """Write `files`, each a relative path and an open file, to `output`. Return the paths."""
    names = []
    # Most of the bytes are JPEG images and bundles, which a higher level does not shrink.
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, source in files:
            with archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member)
            names.append(name)
            _check_file_count(len(names))
        archive.writestr(MANIFEST_FILE, Manifest(format=FORMAT, files=names).model_dump_json(indent=1))
    return names


def read_manifest(source: IO[bytes]) -> Manifest:
    """Return the checked manifest of the seekable `source`. `extract_backup` checks the files."""
    try:
        with zipfile.ZipFile(source) as archive, archive.open(MANIFEST_FILE) as file:
            manifest = Manifest.model_validate_json(file.read(MAX_MANIFEST_BYTES))
    except (*ZIP_ERRORS, OSError):
        raise CorruptFileError(
            f"no readable {MANIFEST_FILE} at its top level: not from `regctl backup`, or damaged"
        ) from None
    if manifest.format > FORMAT:
        raise UnsupportedFormatError(
            f"backup format {manifest.format} is newer than this release reads; upgrade regctl"
        )
    _check_file_count(len(manifest.files))
    for name in manifest.files:
        if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise CorruptFileError(f"the backup's path {name!r} lies outside the state directory")
    return manifest


def extract_backup(source: IO[bytes], output_directory: Path) -> None:
    """Extract every file of the seekable backup `source` into `output_directory`, verifying its CRC."""
    names = read_manifest(source).files
    with zipfile.ZipFile(source) as archive:
        required_bytes = sum(member.file_size for member in archive.infolist()) + RESERVED_BYTES
        if required_bytes > (free_bytes := shutil.disk_usage(output_directory).free):
            raise LimitError(f"the backup needs {required_bytes // 2**20} MB, and {free_bytes // 2**20} MB are free")
        for name in names:
            try:
                archive.extract(name, output_directory)
            except ZIP_ERRORS:
                raise CorruptFileError(
                    f"the backup's copy of {name} is missing or damaged; nothing was changed"
                ) from None


def _check_file_count(file_count: int) -> None:
    if file_count > MAX_FILE_COUNT:
        raise LimitError(f"a backup holds at most {MAX_FILE_COUNT} files, and this has {file_count}")

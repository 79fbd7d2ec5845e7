"""`backup` and `restore`. A backup only copies files, so it needs no regctl on the device."""

import contextlib
import os
import shlex
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from appliance.control.status import DeviceStatus
from appliance.core.errors import ConflictError, DeviceError, InputError
from appliance.core.files import open_atomically
from appliance.storage.backup_format import TRANSIENT_PATTERNS, list_state_files, read_manifest, write_backup
from appliance.storage.state import StateDirectory
from regctl.fleet.remote import STATE_PATH, call_agent, find_state_directory, is_local, run_script
from regctl.progress import console, print_notice

# A state directory of any release holds at least one of these.
IDENTIFYING_FILES = {"settings.toml", "calibration.json", "active.json", "journal.sqlite", "study.json"}
START_MARKER = b"regctl-backup\n"  # a login script may print before it
EXCLUSIONS = " ".join(f"! -path {shlex.quote(f'./{pattern}')}" for pattern in TRANSIENT_PATTERNS)
# The lock is that of `StateDirectory.lock_journal`. A release that takes no lock makes tar fail if it writes meanwhile.
COPY_SCRIPT = f"""
cd "${{REGCTL_STATE:-/{STATE_PATH}}}" 2>/dev/null ||
  {{ echo "cannot open /{STATE_PATH}; log in as the user who provisioned the table" >&2; exit 1; }}
printf %s {shlex.quote(START_MARKER.decode())}
flock . bash -o pipefail -c {shlex.quote(f"find . -type f {EXCLUSIONS} -print0 | tar --null -T - -cf -")}
"""
NamedFiles = Iterator[tuple[str, IO[bytes]]]


def create_backup(device: str, path: Path) -> list[str]:
    """Write the backup of `device` to the new file `path`, and return the relative paths of its files."""
    _check_argument_order(device, path, "backup DEVICE FILE")
    if path.exists():
        # After reflashing, running `backup` instead of `restore` would overwrite the only copy.
        raise ConflictError(f"{path}: it exists already, and a backup never replaces a file; choose another name")
    with open_atomically(path) as output:
        os.fchmod(output.fileno(), 0o600)  # it holds visitors' rounds
        if os.geteuid() == 0:  # reading a card needs sudo, and the restore does not
            os.fchown(output.fileno(), int(os.environ.get("SUDO_UID", -1)), int(os.environ.get("SUDO_GID", -1)))
        files = _read_local_files(device) if is_local(device) else _read_remote_files(device, path.parent)
        with console.status("Copying"):
            names = write_backup(output, files)
        _check_is_state(device, names)
    return names


def restore_backup(path: Path, device: str, force: bool) -> DeviceStatus:
    """Validate the backup at `path`, and restore it to `device`. `force` allows replacing conflicting files."""
    _check_argument_order(device, path, "restore FILE DEVICE")
    with path.open("rb") as source:
        try:
            read_manifest(source)
        except InputError as error:
            raise error.with_prefix(path) from None
        if is_local(device):
            _prepare_local_directory(device)
        source.seek(0)
        response = call_agent(device, "restore", *(["force"] if force else []), content=source)
    return DeviceStatus.model_validate(response | {"device": device})


def _prepare_local_directory(device: str) -> None:
    with _access_local_state(device) as directory:
        if not directory.is_dir():
            directory.mkdir(parents=True)
            print_notice(f"There was no state directory {directory}, so a new one was made")
        if names := list_state_files(directory):
            _check_is_state(device, names)
        tempfile.TemporaryFile(dir=directory).close()  # fails unless the directory is writable


def _check_is_state(device: str, names: list[str]) -> None:
    if IDENTIFYING_FILES.isdisjoint(names):
        raise DeviceError(f"{device}: not a table's state directory, since it has no settings, bundle or journal")


def _check_argument_order(device: str, path: Path, usage: str) -> None:
    """The two commands take their arguments in opposite orders, and a file name must not reach ssh as a host."""
    if device.lower().endswith(".zip") or Path(device).is_file() or path.is_dir():
        raise InputError(f"expected a device and a backup file, in this order: regctl {usage}")


@contextlib.contextmanager
def _access_local_state(device: str) -> Iterator[Path]:
    """Yield the state directory of the local `device`, and add the remedy to an error about its permissions."""
    try:
        yield find_state_directory(device)
    except InputError as error:
        raise error.with_prefix(device) from None
    except PermissionError as error:
        raise InputError(f"{error.filename}: {error.strerror}; a mounted card needs sudo") from None


def _read_local_files(device: str) -> NamedFiles:
    with _access_local_state(device) as directory, StateDirectory(directory).lock_journal(exclusive=True):
        _check_is_state(device, [path.name for path in directory.iterdir()])
        for name in list_state_files(directory):
            with (directory / name).open("rb") as file:
                yield name, file


def _read_remote_files(device: str, temporary_directory: Path) -> NamedFiles:
    with tempfile.TemporaryFile(dir=temporary_directory) as output:
        run_script(device, COPY_SCRIPT, output=output)
        output.seek(0)
        if not any(line.endswith(START_MARKER) for line in output):
            raise DeviceError(f"{device}: it sent no files")
        with tarfile.open(fileobj=output, mode="r|") as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    yield member.name.removeprefix("./"), file

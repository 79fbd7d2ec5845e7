"""Restore a backup into a state directory, while the appliance runs or not, without losing a round or a bundle."""

import filecmp
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from appliance.core.errors import ConflictError
from appliance.core.files import fsync_directory
from appliance.storage.backup_format import extract_backup, list_state_files
from appliance.storage.bundle_store import BundleSelection
from appliance.storage.journal import open_journal
from appliance.storage.journal_files import quarantine_journal_if_corrupt
from appliance.storage.state import StateDirectory

STAGING_DIRECTORY = ".restoring"
# Replacing these needs no --force. A new table has the first three, and the caller merges the study names.
REPLACEABLE_FILES = ("settings.toml", "calibration.json", "choices.json", "study-names.json")
# The device's files with these prefixes stay beside the backup's.
MERGED_PREFIXES = ("journal.", "bundles/", "retired-bundles/")


def restore_backup(state: StateDirectory, source: IO[bytes], force: bool) -> None:
    """Make `state` equal to the backup in `source`, except that its own rounds and bundles stay.

    Each file is replaced atomically, and only after all have been checked. An interrupted restore can be repeated.
    """
    staging = StateDirectory(state.directory / STAGING_DIRECTORY)
    with state.acquire_lock("bundles"):
        shutil.rmtree(staging.directory, ignore_errors=True)
        staging.directory.mkdir()
        try:
            _extract_stream(source, staging.directory)
            quarantine_journal_if_corrupt(staging)
            conflicts = _list_conflicts(state.directory, staging.directory)
            if conflicts and not force:
                raise ConflictError(
                    f"the backup would replace its own bundle choice, study or empty table ({', '.join(conflicts)}); "
                    "save that with `regctl backup`, and then restore with --force"
                )
            quarantine_journal_if_corrupt(state)
            for name in conflicts:
                if not (staging.directory / name).exists():
                    (state.directory / name).unlink()
            with state.lock_journal(exclusive=True):
                _merge_rounds(state, staging)
                _move_files(staging.directory, state.directory)
        finally:
            shutil.rmtree(staging.directory)


def _extract_stream(source: IO[bytes], output_directory: Path) -> None:
    """Extract `source`, spooling a pipe to `output_directory` first: a zip needs seeks, and /tmp is a tmpfs."""
    with tempfile.TemporaryFile(dir=output_directory) as copy:
        if not source.seekable():
            shutil.copyfileobj(source, copy)
        extract_backup(source if source.seekable() else copy, output_directory)


def _list_conflicts(directory: Path, backup_directory: Path) -> list[str]:
    """Return the files of `directory` that the backup replaces with other content, or lacks."""
    names = [name for name in list_state_files(directory) if not name.startswith(REPLACEABLE_FILES + MERGED_PREFIXES)]
    _, different, absent = filecmp.cmpfiles(directory, backup_directory, names, shallow=False)
    return sorted(different + absent)


def _merge_rounds(state: StateDirectory, staging: StateDirectory) -> None:
    """Append the device's rounds to the backup's journal. Where both hold a round, the device's copy is the later."""
    if not (state.journal_path.exists() and staging.journal_path.exists()):
        return
    with open_journal(state.journal_path) as current, open_journal(staging.journal_path) as restored:
        restored.update_entries(entry for _, entry, _ in current.iter_rounds() if restored.has_round(entry.id))
        new_rounds = (item for item in current.iter_rounds() if not restored.has_round(item[1].id))
        restored.add_rounds((entry, current.get_image(image_id)) for _, entry, image_id in new_rounds)


def _move_files(source_directory: Path, directory: Path) -> None:
    # active.json goes last, since it names bundles.
    for name in sorted(list_state_files(source_directory), key=lambda name: name == BundleSelection.file_name):
        with (source_directory / name).open("rb") as file:
            os.fsync(file.fileno())
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (source_directory / name).replace(directory / name)
        fsync_directory((directory / name).parent)

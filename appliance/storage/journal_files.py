"""File-level operations on a device's journal: status, quarantine of corrupt files, and erasure."""

import contextlib
import sqlite3
import uuid
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from appliance.core.errors import ConflictError, CorruptFileError, InputError
from appliance.core.files import fsync_directory
from appliance.storage.bundle_store import BundleStore
from appliance.storage.journal import Journal, is_corruption_error
from appliance.storage.migrations.files import list_legacy_private_files
from appliance.storage.recovery import count_recoverable_rounds
from appliance.storage.state import Erasure, StateDirectory

ROLLBACK_SUFFIX = "-journal"  # of SQLite's rollback journal, which exists during a transaction
PULLED_SUFFIX = ".pulled"  # of a quarantined file whose rounds were pulled; a rename needs no disk space


class JournalStatus(BaseModel):
    """The journal's part of `regctl status`. The counts include the rounds recoverable from corrupt files."""

    id: str | None = None
    rounds: int = 0
    unpulled: int = 0
    pulled_to: int = 0
    last: int = 0
    lost: int = 0
    unpulled_bytes: int = 0  # an estimate
    damaged: list[str] = []  # the names of the damaged files that have not been pulled


def get_journal_status(state: StateDirectory) -> JournalStatus:
    """Return the status of the journal and the quarantined files of `state`. The caller holds the journal lock."""
    status, corrupt_paths = JournalStatus(), list_quarantined_journals(state, is_pulled=False)
    if state.journal_path.exists():
        if intact_status := _get_status_if_intact(state.journal_path):
            status = intact_status
        else:
            corrupt_paths.append(state.journal_path)
    recoverable_count = sum(map(count_recoverable_rounds, corrupt_paths))
    status.rounds += recoverable_count
    status.unpulled += recoverable_count
    status.damaged = [path.name for path in corrupt_paths]
    return status


def _get_status_if_intact(path: Path) -> JournalStatus | None:
    try:
        with contextlib.closing(Journal(path)) as journal:
            if not journal.is_intact():
                return None
            counts = journal.get_round_counts()
            return JournalStatus(
                **counts._asdict(),
                id=journal.get_metadata("journal"),
                pulled_to=journal.last_pulled_number,
                lost=journal.lost_round_count,
                unpulled_bytes=journal.get_size_bytes() * counts.unpulled // max(counts.rounds, 1),
            )
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes
        return None
    except sqlite3.Error as error:
        if is_corruption_error(error):
            return None
        raise InputError(f"{path}: {error}") from None


def list_quarantined_journals(state: StateDirectory, is_pulled: bool) -> list[Path]:
    """Return the quarantined files of `state` whose rounds have been pulled, or have not, by `is_pulled`."""
    paths = sorted(
        path for path in state.directory.glob("journal.damaged-*") if not path.name.endswith(ROLLBACK_SUFFIX)
    )
    return [path for path in paths if path.name.endswith(PULLED_SUFFIX) == is_pulled]


def quarantine_journal_if_corrupt(state: StateDirectory) -> None:
    """Take the journal lock exclusively, and quarantine the journal of `state` if it fails its integrity check."""
    with state.lock_journal(exclusive=True):
        if state.journal_path.exists() and _get_status_if_intact(state.journal_path) is None:
            quarantine_journal(state)


def quarantine_journal(state: StateDirectory) -> None:
    """Rename the journal of `state` to `journal.damaged-*`. The caller holds the journal lock exclusively."""
    quarantine_path, rollback_path = (
        state.journal_path.with_suffix(f".damaged-{uuid.uuid4().hex[:6]}"),
        Path(f"{state.journal_path}{ROLLBACK_SUFFIX}"),
    )
    if rollback_path.exists():  # SQLite would apply it to the new journal
        rollback_path.rename(f"{quarantine_path}{ROLLBACK_SUFFIX}")
    state.journal_path.rename(quarantine_path)
    fsync_directory(state.directory)


def mark_quarantined_journals_pulled(state: StateDirectory, names: Collection[str]) -> None:
    """Append PULLED_SUFFIX to each quarantined file whose name is in `names`."""
    for path in list_quarantined_journals(state, is_pulled=False):
        if path.name in names:
            path.rename(f"{path}{PULLED_SUFFIX}")


def check_no_corrupt_journal(status: JournalStatus) -> None:
    """Raise InputError if `status` lists a corrupt file whose rounds have not been pulled."""
    if status.damaged:
        raise CorruptFileError(f"{status.damaged[0]} is damaged, and `regctl pull` has not yet recovered its rounds")


def erase_journal(state: StateDirectory, force: bool) -> None:
    """Delete every round of `state`; unpulled ones only with `force`. Unlinking files needs no free disk space."""
    with state.lock_journal(exclusive=True):
        if not force:
            status = get_journal_status(state)
            check_no_corrupt_journal(status)
            if status.unpulled:
                raise ConflictError(
                    f"{status.unpulled} round(s) were never pulled from here, so this may be their only copy; "
                    "`regctl pull` them first"
                )
        had_journal = state.journal_path.exists()
        for path in state.directory.glob(f"{state.journal_path.name}*"):
            path.unlink()
        remove_private_files(state)
        if force:  # otherwise the buffered rounds stay, since they have not been pulled
            state.write(Erasure(token=uuid.uuid4().hex))
        if had_journal:
            with contextlib.suppress(sqlite3.Error):  # on a full disk, the appliance creates it later
                Journal(state.journal_path).close()


def remove_private_files(state: StateDirectory) -> None:
    """Delete every file, other than the journal and the bundles, that can contain a visitor's words or an image."""
    paths = [*state.directory.glob("journal.damaged-*"), *list_legacy_private_files(state.directory)]
    # Synthesised speech repeats taught names, and a hashed file name does not reveal its phrase.
    paths += [*state.speech_cache_directory.glob("*/*.pcm"), *state.speech_cache_directory.glob("*/.*.part")]
    for path in paths:
        path.unlink(missing_ok=True)
    fsync_directory(state.directory)
    BundleStore(state).clear_rollback_reason()

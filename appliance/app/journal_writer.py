"""Write rounds to the journal, and buffer them in memory while the disk is full or the journal is locked.

The file is open only during a write, so that `erase` and `pull` can delete or move it.
"""

import contextlib
import errno
import logging
import shutil
import sqlite3
from datetime import UTC, datetime
from typing import NamedTuple

from appliance.app.preferences import Preferences
from appliance.core.errors import InputError
from appliance.storage.journal import Entry, Journal, is_corruption_error
from appliance.storage.journal_files import quarantine_journal
from appliance.storage.state import Erasure, StateDirectory

log = logging.getLogger(__name__)
MIN_FREE_BYTES = 20 * 2**20  # kept free, so that a deploy still fits
MIN_VALID_DATE = "2027-01-01"  # an earlier clock reading is wrong, since it precedes this release
MAX_PENDING_ROUNDS = 200
BUSY_TIMEOUT_SECONDS = 0.1  # while `status` or `pull` is reading the journal
CLOSE_TIMEOUT_SECONDS = 10.0
UNCALIBRATED_MESSAGE = "rounds are stored without scenes until `regctl calibrate` or a restart loads a valid file"


class PendingRound(NamedTuple):
    """A buffered round, with the erasure token at the time when it ended."""

    entry: Entry
    jpeg: bytes | None
    erasure_token: str


class JournalWriter:
    """A buffered writer to the journal of `state`, limited by the `[journal]` settings in `preferences`."""

    def __init__(self, state: StateDirectory, preferences: Preferences) -> None:
        self._state, self._preferences = state, preferences
        self._pending: list[PendingRound] = []
        self._lost_count = 0  # rounds dropped from a full buffer, and not yet counted in the journal
        self._latest_timestamp = MIN_VALID_DATE
        self._faults: dict[str, str] = {}
        state.directory.mkdir(parents=True, exist_ok=True)
        self._flush()

    def read_erasure_token(self) -> str:
        """Return the token to pass to a later `add_round`, so that an `erase --force` in between discards the round."""
        return self._state.read(Erasure).token

    def add_round(self, entry: Entry, jpeg: bytes | None, erasure_token: str | None = None) -> None:
        """Buffer `entry` with its `jpeg`, replacing any entry with the same id, and try to write the buffer."""
        entry.time = entry.time or _get_timestamp()
        if self._state.calibration_fault:
            # The frame may extend beyond the play area, or be rotated wrongly.
            empty_scene = entry.scene.model_copy(update={"objects": []})
            entry, jpeg = entry.model_copy(update={"scene": empty_scene, "target": None, "answers": []}), None
        if not self._preferences.settings.journal.pictures:
            jpeg = None
        self._pending = [pending for pending in self._pending if pending.entry.id != entry.id]
        self._pending.append(
            PendingRound(entry, jpeg, self.read_erasure_token() if erasure_token is None else erasure_token)
        )
        if len(self._pending) > MAX_PENDING_ROUNDS:
            self._pending.remove(min(self._pending, key=lambda pending: pending.entry.study is not None))
            self._lost_count += 1
        self._flush()

    def retry_pending(self) -> None:
        """Try again to write the buffer, if it has rounds or the last write failed."""
        if self._pending or self._faults:
            self._flush()

    def close(self) -> None:
        """Write the buffer, waiting for locks and using the reserved disk space. Log the rounds that are still lost."""
        if self._pending:
            self._flush(is_closing=True)
        if self._pending:
            log.error("%d round(s) could not be saved, and are lost", len(self._pending))

    def get_faults(self) -> dict[str, str]:
        """Return a message for each failing component: disk, journal, calibration or clock."""
        buffer_summary = f"; {len(self._pending)} wait in memory, and {self._lost_count} more were lost"
        faults = {component: fault + buffer_summary for component, fault in self._faults.items()}
        if self._state.calibration_fault:
            faults["calibration"] = f"{self._state.calibration_fault}; {UNCALIBRATED_MESSAGE}"
        if _get_timestamp() < self._latest_timestamp:
            faults["clock"] = (
                f"the clock reads {_get_timestamp()}, which is in the past; set it, or ignore the rounds' dates"
            )
        return faults

    def _flush(self, is_closing: bool = False) -> None:
        try:
            try:
                self._write(is_closing)
            except sqlite3.Error as error:
                if not is_corruption_error(error):
                    raise
                with self._state.lock_journal(exclusive=True, wait=is_closing):
                    quarantine_journal(self._state)
                log.error("the journal is corrupt and was quarantined; `regctl pull` recovers its rounds")
                self._write(is_closing)
            self._faults = {}
        except (OSError, sqlite3.Error, InputError) as error:
            self._faults = _classify_write_error(error)

    def _write(self, is_closing: bool) -> None:
        with self._state.lock_journal(wait=is_closing):
            if current_token := self.read_erasure_token():
                self._pending = [pending for pending in self._pending if pending.erasure_token == current_token]
            with contextlib.closing(
                Journal(self._state.journal_path, CLOSE_TIMEOUT_SECONDS if is_closing else BUSY_TIMEOUT_SECONDS)
            ) as journal:
                self._latest_timestamp = max(MIN_VALID_DATE, str(journal.get_metadata("time") or ""))
                if self._pending:
                    self._store_pending(journal, use_reserve=is_closing)

    def _store_pending(self, journal: Journal, use_reserve: bool) -> None:
        if not use_reserve and shutil.disk_usage(self._state.directory).free < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, f"less than {MIN_FREE_BYTES // 2**20} MB are free")
        settings, self._latest_timestamp = self._preferences.settings.journal, max(MIN_VALID_DATE, _get_timestamp())
        rounds = [(pending.entry, pending.jpeg if settings.pictures else None) for pending in self._pending]
        journal.add_rounds(
            rounds, {"time": self._latest_timestamp, "lost": journal.lost_round_count + self._lost_count}
        )
        self._pending, self._lost_count = [], 0
        journal.trim(settings.megabytes * 2**20)


def _classify_write_error(error: Exception) -> dict[str, str]:
    error_name = getattr(error, "sqlite_errorname", "")
    if isinstance(error, BlockingIOError) or error_name == "SQLITE_BUSY":
        return {}  # transient: the owner's command will release the lock
    if error_name == "SQLITE_FULL" or getattr(error, "errno", None) == errno.ENOSPC:
        return {"disk": f"rounds cannot be saved ({error}); pull and erase to free disk space"}
    return {"journal": f"rounds cannot be saved ({error})"}


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

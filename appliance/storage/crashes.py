"""Count the runs of the service that ended with no clean stop. A killed process cannot report that itself."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from appliance.core.files import StateFile
from appliance.storage.state import StateDirectory

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")  # only on Linux


class UnfinishedRuns(StateFile):
    """The number of starts since the last clean stop, in the boot `boot_id`."""

    file_name = "runs.json"

    format: Literal[1] = 1
    boot_id: str = ""
    count: int = 0


@contextlib.contextmanager
def record_run(state: StateDirectory) -> Iterator[None]:
    """Count a start, and clear the count if the block ends with no exception. The caller holds the instance lock."""
    with contextlib.suppress(OSError):  # a full or read-only card must not stop the games
        state.write(UnfinishedRuns(boot_id=_read_boot_id(), count=_count_unfinished_runs(state) + 1))
    yield
    with contextlib.suppress(OSError):
        (state.directory / UnfinishedRuns.file_name).unlink()


def count_crashes(state: StateDirectory) -> int:
    """Return the number of crashes and kills since the last clean stop. Pulling the plug is not counted."""
    return max(0, _count_unfinished_runs(state) - state.is_running())


def _count_unfinished_runs(state: StateDirectory) -> int:
    runs = state.read(UnfinishedRuns)
    return runs.count if runs.boot_id == _read_boot_id() else 0


def _read_boot_id() -> str:
    return BOOT_ID_PATH.read_text().strip() if BOOT_ID_PATH.exists() else ""

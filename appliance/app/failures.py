"""Contain the exceptions of the loop's workers, log them without their messages, and report them as health."""

import contextlib
import logging
from collections import defaultdict, deque
from collections.abc import Iterator

from appliance.core.logs import log_exception
from appliance.core.stages import get_failed_stage

log = logging.getLogger(__name__)
FAILURE_WINDOW_SECONDS = 60.0
MIN_FAILURES_FOR_FAULT = 3
# The fault under which repeated failures of a worker are announced. Other workers only ever cause a warning.
# None is a hardware fault's name, because that fault's prompt would send the owner to a cable.
FAULT_NAMES = {
    "vision": "vision",
    "grounding": "grounding",
    "recogniser": "recogniser",
    "voice": "voice",
    "round log": "storage",
    "journal": "storage",
}


class WorkerFailures:
    """The recent exceptions of each worker."""

    def __init__(self) -> None:
        self._timestamps: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MIN_FAILURES_FOR_FAULT))
        self._messages: dict[str, str] = {}

    @contextlib.contextmanager
    def contain_errors(self, worker: str, now: float, fatal: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """Pass any exception but those in `fatal` to `record_failure`, and suppress it."""
        try:
            yield
        except fatal:
            raise
        except Exception as error:
            self.record_failure(worker, error, now)

    def record_failure(self, worker: str, error: Exception, now: float) -> None:
        """Count `error` for `worker`, with a message that names its stage. Repeated failures are logged once."""
        summary = f"the {get_failed_stage(error) or worker} stage failed"
        if not self._count_recent(worker, now):
            log_exception(log, summary, error)
        self._timestamps[worker].append(now)
        self._messages[worker] = f"{summary} with {type(error).__name__}; the log has the traceback"

    def get_warnings(self, now: float) -> dict[str, str]:
        """Return a message for each worker that has failed in the FAILURE_WINDOW_SECONDS before `now`."""
        return {worker: message for worker, message in self._messages.items() if self._count_recent(worker, now)}

    def get_faults(self, now: float) -> dict[str, str]:
        """Return a message, by fault name, for each worker with MIN_FAILURES_FOR_FAULT recent failures."""
        return {
            fault: self._messages[worker]
            for worker, fault in FAULT_NAMES.items()
            if self._count_recent(worker, now) >= MIN_FAILURES_FOR_FAULT
        }

    def _count_recent(self, worker: str, now: float) -> int:
        return sum(now - timestamp < FAILURE_WINDOW_SECONDS for timestamp in self._timestamps[worker])

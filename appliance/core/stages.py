"""Measure the latency of each processing stage, and attribute an exception to the stage that raised it."""

import contextlib
import statistics
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

WINDOW_SIZE = 100  # the number of recent runs of a stage that its statistics cover
NOTE_PREFIX = "stage: "

type StageLatencies = dict[str, dict[str, float]]  # stage -> "median_ms", "max_ms" and "count"


class StageTimer:
    """The recent wall-clock durations of each stage. All methods are thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._durations: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW_SIZE))
        self._run_counts: Counter[str] = Counter()

    @contextlib.contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        """Record the block's duration under `stage`, and add `stage` as a note to any exception that leaves it."""
        start_time = time.perf_counter()
        try:
            yield
        except Exception as error:
            if get_failed_stage(error) is None:
                error.add_note(NOTE_PREFIX + stage)
            raise
        finally:
            with self._lock:
                self._durations[stage].append(time.perf_counter() - start_time)
                self._run_counts[stage] += 1

    def get_latencies(self) -> StageLatencies:
        """Return each stage's median and maximum over its last WINDOW_SIZE runs, and its total run count."""
        with self._lock:
            return {
                stage: {
                    "median_ms": round(1000 * statistics.median(durations), 2),
                    "max_ms": round(1000 * max(durations), 2),
                    "count": self._run_counts[stage],
                }
                for stage, durations in sorted(self._durations.items())
            }


def get_failed_stage(error: BaseException) -> str | None:
    """Return the innermost stage that `error` was raised in, or None if it was raised outside every stage."""
    notes = getattr(error, "__notes__", ())
    return next((note.removeprefix(NOTE_PREFIX) for note in notes if note.startswith(NOTE_PREFIX)), None)

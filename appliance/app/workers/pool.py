"""Worker threads for the loop's slow jobs, and the bounded queue that carries their events back to the loop.

A job receives immutable values, or objects that only its worker mutates, and returns a WorkerEvent or None.
The event's handler runs on the loop's thread, which alone submits jobs and dispatches events.

In simulated time, `submit` runs the job to completion before it returns. Events are then dispatched in the order
of submission, and at the same timestamps in every run.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from appliance.core.errors import HangError
from appliance.core.runtime import lower_thread_priority
from appliance.core.stages import StageTimer

MAX_QUEUED_RESULTS = 256  # a worker blocks while the queue is full
DEFAULT_TIMEOUT_SECONDS = 300.0
POLL_SECONDS = 0.1


class WorkerEvent:
    """Base class of the results of jobs."""

    @property
    def is_urgent(self) -> bool:
        """Whether this event ends the loop's sleep between two ticks."""
        return True


@dataclass(frozen=True)
class JobFailed(WorkerEvent):
    """A job of the worker `worker_name`, or its event's handler, has raised `error`."""

    worker_name: str
    error: Exception

    @property
    def is_urgent(self) -> bool:
        """False, since a job that fails at every tick would otherwise keep the loop from sleeping."""
        return False


class _Job(NamedTuple):
    stage: str
    function: Callable[[], WorkerEvent | None]
    fallback: WorkerEvent | None


class _Result(NamedTuple):
    worker: "Worker"
    events: list[WorkerEvent]


class Worker:
    """Runs jobs one at a time, in the order of submission. `WorkerPool.create_worker` constructs one."""

    def __init__(self, name: str, timeout_seconds: float, pool: "WorkerPool", is_background: bool) -> None:
        self.name, self._timeout_seconds, self._pool = name, timeout_seconds, pool
        self.pending_count = 0  # of the jobs whose events have not been dispatched
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._running: tuple[str, float] | None = None  # the current job's stage and deadline
        # A daemon, so that a hung job cannot keep the process from exiting.
        self._thread = threading.Thread(target=self._run_jobs, args=(is_background,), name=name, daemon=True)
        if not pool.is_synchronous:
            self._thread.start()

    @property
    def hung_stage(self) -> str | None:
        """The stage of the current job if it has exceeded the worker's timeout, and otherwise None."""
        running = self._running
        return running[0] if running and time.monotonic() > running[1] else None

    def submit(
        self, stage: str, function: Callable[[], WorkerEvent | None], fallback: WorkerEvent | None = None
    ) -> None:
        """Queue `function`, timed as `stage`. If it raises, a JobFailed is posted, followed by any `fallback`."""
        self.pending_count += 1
        if self._pool.is_synchronous:
            self._run_job(_Job(stage, function, fallback))
        else:
            self._jobs.put(_Job(stage, function, fallback))

    def close(self) -> None:
        """Discard the queued jobs, and wait for the current one unless it has hung."""
        with contextlib.suppress(queue.Empty):
            while True:
                self._jobs.get_nowait()
        self._jobs.put(None)
        while self._thread.is_alive() and not self.hung_stage:
            self._pool.discard_results()  # the thread may be blocked on the full queue
            self._thread.join(POLL_SECONDS)

    def _run_jobs(self, is_background: bool) -> None:
        if is_background:
            lower_thread_priority()
        while job := self._jobs.get():
            self._run_job(job)
            del job  # its arguments may hold a visitor's audio

    def _run_job(self, job: _Job) -> None:
        self._running = job.stage, time.monotonic() + self._timeout_seconds
        try:
            with self._pool.timer.measure(job.stage):
                events = [job.function()]
        except Exception as error:
            events = [JobFailed(self.name, error), job.fallback]
        self._pool.post_result(_Result(self, [event for event in events if event]))
        self._running = None


class WorkerPool:
    """The workers of one loop, their shared result queue, and the handler of each event type."""

    def __init__(self, timer: StageTimer, is_synchronous: bool) -> None:
        self.timer, self.is_synchronous = timer, is_synchronous
        self.workers: dict[str, Worker] = {}
        self._results: queue.Queue[_Result] = queue.Queue(MAX_QUEUED_RESULTS)
        self._handlers: dict[type[WorkerEvent], Callable[[Any, float], None]] = {}
        self._wakeup = threading.Event()
        self._now = 0.0

    def create_worker(
        self, name: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS, is_background: bool = False
    ) -> Worker:
        """Start a worker. One of its jobs counts as hung after `timeout_seconds` of wall-clock time.

        With `is_background`, its thread and the threads that its jobs create have a low scheduling priority.
        """
        self.workers[name] = Worker(name, timeout_seconds, self, is_background)
        return self.workers[name]

    def set_handler[E: WorkerEvent](self, event_type: type[E], handler: Callable[[E, float], None]) -> None:
        """Have `dispatch_events` call `handler(event, now)` for each event of `event_type`."""
        self._handlers[event_type] = handler

    def post_result(self, result: _Result) -> None:
        """Queue a job's `result`. Called on the worker's thread."""
        self._results.put(result, block=not self.is_synchronous)
        if any(event.is_urgent for event in result.events):
            self.wake_loop()

    def wake_loop(self) -> None:
        """End the current or the next `wait_for_event`. Safe to call from any thread."""
        self._wakeup.set()

    def wait_for_event(self, timeout_seconds: float) -> None:
        """Sleep for `timeout_seconds`, or until an urgent event is posted."""
        self._wakeup.wait(timeout_seconds)
        self._wakeup.clear()

    def dispatch_events(self, now: float) -> None:
        """Pass each queued event to its handler, without blocking."""
        self._now = now
        while not self._results.empty():
            self._dispatch_result(self._results.get())

    def discard_results(self) -> None:
        """Drop the queued results without dispatching their events. Call it only while closing."""
        while not self._results.empty():
            self._results.get()

    def wait_until_idle(self, worker: Worker) -> None:
        """Block, dispatching every worker's events, until `worker` has no pending job or has hung."""
        while worker.pending_count and not worker.hung_stage:
            try:
                result = self._results.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            self._dispatch_result(result)

    def raise_if_hung(self) -> None:
        """Raise DeviceError if a job has hung. A thread cannot be killed, so systemd must restart the process."""
        for worker in self.workers.values():
            if stage := worker.hung_stage:
                raise HangError(f"the {stage} stage has hung")

    def close(self) -> None:
        """Stop every worker, discarding the jobs that have not started."""
        for worker in self.workers.values():
            worker.close()

    def _dispatch_result(self, result: _Result) -> None:
        result.worker.pending_count -= 1
        for event in result.events:
            try:
                self._handlers[type(event)](event, self._now)
            except Exception as error:
                self._handlers[JobFailed](JobFailed(result.worker.name, error), self._now)

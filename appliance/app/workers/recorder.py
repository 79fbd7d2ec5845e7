"""Write the loop's input to a recording, on a worker."""

from collections.abc import Callable
from functools import partial

from appliance.app.workers.pool import WorkerPool
from appliance.core.arrays import AudioSamples, RgbImage
from appliance.core.events import ButtonEvent
from appliance.devices.recorded import Recorder

MAX_PENDING_JOBS = 200  # beyond this, frames are dropped; audio is small, and the worker's timeout bounds it


class RecorderScheduler:
    """Forwards each call to `recorder` on a worker, in order. With `recorder` None, every method does nothing."""

    def __init__(self, pool: WorkerPool, recorder: Recorder | None) -> None:
        self._pool, self._recorder = pool, recorder
        self._worker = pool.create_worker("recorder")

    def add_frame(self, frame: RgbImage, now: float) -> None:
        """Record the play area `frame` at `now` seconds, unless the disk has stalled."""
        if self._worker.pending_count < MAX_PENDING_JOBS:
            self._submit_call(Recorder.add_frame, frame, now)

    def add_samples(self, samples: AudioSamples, now: float) -> None:
        """Record the `samples` (16 kHz int16) that end at `now` seconds."""
        self._submit_call(Recorder.add_samples, samples, now)

    def add_button_event(self, event: ButtonEvent, now: float) -> None:
        """Record `event` at `now` seconds."""
        self._submit_call(Recorder.add_button_event, event, now)

    def close(self) -> None:
        """Block until the whole recording is written."""
        self._submit_call(Recorder.close)
        self._pool.wait_until_idle(self._worker)

    def _submit_call(self, method: Callable[..., None], *arguments: object) -> None:
        if self._recorder:
            self._worker.submit("recording", partial(method, self._recorder, *arguments))

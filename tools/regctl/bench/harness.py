"""Run the real loop on recorded devices and the wall clock, and time its ticks."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from appliance.app import service
from appliance.app.loop import Loop
from appliance.core.arrays import AudioSamples, RgbImage
from appliance.core.ports import Devices
from appliance.devices.recorded import RecordedCamera, RecordedMicrophone, RecordedPins, RecordedSpeaker
from appliance.speech.recogniser import Recogniser
from appliance.speech.voice import Synthesiser, Voice
from appliance.storage.state import StateDirectory
from regctl.bench.frozen import FrozenTable

REPLY_TIMEOUT_SECONDS = 30.0
SETUP_TIMEOUT_SECONDS = 1200.0  # synthesising a table's prompts takes minutes on a tenth of a core


class TickDuration(NamedTuple):
    """The duration of one tick. `cpu_seconds` counts only the loop's thread."""

    wall_seconds: float
    cpu_seconds: float


class TimedSpeaker(RecordedSpeaker):
    """A RecordedSpeaker that timestamps each clip by `clock`, which is later than the start of the tick."""

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__()
        self._clock = clock

    def play(self, samples: AudioSamples, now: float) -> None:
        """Record `samples` at the time that `clock` gives, ignoring `now`."""
        super().play(samples, self._clock())


class RealTimeHarness:
    """The real loop on recorded devices and the wall clock."""

    def __init__(
        self, directory: Path, cache_directory: Path, recogniser: Recogniser, synthesiser: Synthesiser
    ) -> None:
        self.camera, self.pins = RecordedCamera(), RecordedPins()
        self.microphone, self.speaker = RecordedMicrophone(), TimedSpeaker(lambda: self.now)
        self.voice = Voice(synthesiser, cache_directory)
        devices = Devices(self.camera, self.microphone, self.speaker, self.pins, self.pins)
        self.loop = Loop(devices, StateDirectory(directory), recogniser, self.voice, 0)
        self._start_time = time.monotonic()
        self.tick_durations: list[TickDuration] = []

    def show_image(self, image: RgbImage) -> None:
        """Show `image` to the camera, unless it is shown already, and wait for its scene with all embeddings."""
        dialogue = self.loop.dialogue
        if self.camera.frame is None or not np.array_equal(image, self.camera.frame):
            previous_scene, self.camera.frame = dialogue.table.scene, image
            self.wait_until(lambda: dialogue.table.scene is not previous_scene, SETUP_TIMEOUT_SECONDS)
            self.wait_until(lambda: not dialogue.table.has_pending_embeddings, SETUP_TIMEOUT_SECONDS)

    def show_table(self, table: FrozenTable, wait_for_voice: bool = True) -> None:
        """Show `table` to the camera, and wait for grounding, the grammar and, with `wait_for_voice`, prefetching."""
        self.loop.dialogue.reset()
        self.show_image(table.render_image())
        self.run_for(0.2)
        self.wait_until(
            lambda: self.loop.asr.is_grammar_current and (self.voice.is_idle or not wait_for_voice),
            SETUP_TIMEOUT_SECONDS,
        )

    @property
    def now(self) -> float:
        """The seconds since construction."""
        return time.monotonic() - self._start_time

    @property
    def first_audio_time(self) -> float:
        """The start time of the first clip played, or the current time if none has been."""
        return self.speaker.played[0][0] if self.speaker.played else self.now

    def wait_until(self, condition: Callable[[], bool], timeout_seconds: float = REPLY_TIMEOUT_SECONDS) -> None:
        """Tick the loop in real time until `condition()` is true or `timeout_seconds` have passed."""
        deadline = self.now + timeout_seconds
        while not condition() and (now := self.now) < deadline:
            cpu_start = time.thread_time()
            self.loop.tick(now)
            self.tick_durations.append(TickDuration(self.now - now, time.thread_time() - cpu_start))
            self.loop.workers.wait_for_event(max(service.MIN_SLEEP_SECONDS, now + service.TICK_SECONDS - self.now))

    def run_for(self, seconds: float) -> None:
        """Tick the loop in real time for `seconds`."""
        self.wait_until(lambda: False, seconds)

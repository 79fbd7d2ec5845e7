"""Adapters that expose a browser's microphone and speaker as devices."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import soxr

from appliance.core.arrays import AudioSamples
from appliance.core.ports import ASR_SAMPLE_RATE
from appliance.devices.recorded import RecordedSpeaker

MICROPHONE_TIMEOUT_SECONDS = 0.4  # with no samples for this long, the microphone counts as off
PLAYBACK_LATENCY_SECONDS = 0.1


class BrowserMicrophone:
    """Buffers the audio blocks that a page sends."""

    fault = ""

    def __init__(self) -> None:
        self._blocks: deque[AudioSamples] = deque(maxlen=500)
        self._last_block_time = self._last_read_time = 0.0
        self._sample_rate = 0
        self._resampler: Any = None

    def add_block(self, block: bytes) -> None:
        """Resample and buffer `block`: a little-endian uint32 sample rate, then int16 samples. Ignore a bad one."""
        sample_rate = int.from_bytes(block[:4], "little")
        if len(block) % 2 or not 8000 <= sample_rate <= 384000:
            return
        if sample_rate != self._sample_rate:
            self._sample_rate = sample_rate
            self._resampler = soxr.ResampleStream(sample_rate, ASR_SAMPLE_RATE, 1, "int16", "LQ")
        self._blocks.append(self._resampler.resample_chunk(np.frombuffer(block[4:], np.int16)))

    def read(self, now: float) -> AudioSamples:
        """Return the 16 kHz int16 samples that have arrived by `now` (seconds)."""
        blocks = [self._blocks.popleft() for _ in range(len(self._blocks))]
        self._last_block_time = now if blocks else self._last_block_time
        # A closed microphone yields zeros, so that the endpointer still ends the speech segment.
        is_closed = now - self._last_block_time > MICROPHONE_TIMEOUT_SECONDS
        padding_count = int(min(now - self._last_read_time, 1) * ASR_SAMPLE_RATE) if is_closed else 0
        self._last_read_time = now
        return np.concatenate([*blocks, np.zeros(padding_count, np.int16)])


class BrowserSpeaker(RecordedSpeaker):
    """Passes int16 audio to a page. An empty block stops playback."""

    def __init__(self) -> None:
        super().__init__(history_length=0)
        self._send: Callable[[bytes], None] = lambda block: None

    def connect_output(self, send: Callable[[bytes], None]) -> None:
        """Pass each later block to `send`. The page needs a loop, so it does not exist when the speaker is created."""
        self._send = send

    def play(self, samples: AudioSamples, now: float) -> None:
        """Send `samples` to the page, which plays them PLAYBACK_LATENCY_SECONDS after `now`."""
        super().play(samples, now + PLAYBACK_LATENCY_SECONDS)
        self._send(samples.tobytes())

    def stop(self) -> None:
        """Stop playback on the page."""
        super().stop()
        self._send(b"")

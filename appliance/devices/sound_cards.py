"""The hardware microphone and speaker. Each runs PortAudio in a child process, and restarts it if it stalls."""

import contextlib
import fcntl
import json
import logging
import os
import subprocess
import sys
import time
from typing import Any

import numpy as np
import soxr

from appliance.core.arrays import Array, AudioSamples
from appliance.core.ports import ASR_SAMPLE_RATE, TTS_SAMPLE_RATE
from appliance.devices import alsa
from appliance.devices.portaudio import BUFFER_SECONDS, STATUS_DROPPED, STATUS_IDLE
from appliance.speech.levels import InputMeter
from appliance.storage.settings import SoundSettings

log = logging.getLogger(__name__)
STALL_TIMEOUT_SECONDS = 2.5
START_TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = 1.5
PIPE_BYTES = 2**20  # several seconds of audio, so that a slow tick loses none
NO_SAMPLES = np.zeros(0, np.int16)
FULL_VOLUME_PERCENT = 100  # the volume setting only attenuates, so the mixer must not


class _Stream:
    def __init__(self, direction: str, name: str, level: int) -> None:
        self.fault = ""
        self.dropout_count = 0  # buffer overruns and underruns
        self._direction = direction
        self._command = [sys.executable, "-m", "appliance.devices.portaudio", direction, name, str(level)]
        self._child: subprocess.Popen[bytes] | None = None
        self._format: dict[str, Any] = {}
        self._received, self._unsent = bytearray(), bytearray()
        self._cards: list[alsa.Pcm] = []  # those that the child chose from
        self._deadline = self._next_card_check = -np.inf

    @property
    def is_open(self) -> bool:
        """Whether the child has reported a stream format."""
        return "rate" in self._format

    @property
    def card_name(self) -> str:
        """The name of the open card, or an empty string."""
        return str(self._format.get("name", ""))

    @property
    def warning(self) -> str:
        """The stream's warnings as one message, or an empty string."""
        return "; ".join(filter(None, self._list_warnings()))

    def _list_warnings(self) -> list[str]:
        message = f"{self.dropout_count} audio dropout(s) since the start; if the count grows, check power and heat"
        return [self._format.get("warning", ""), message if self.dropout_count else ""]

    def close(self) -> None:
        """Kill the child and clear the buffers. The next poll starts a new child."""
        if self._child:
            self._child.kill()
            # A child in uninterruptible sleep must not block the loop.
            with contextlib.suppress(subprocess.TimeoutExpired, OSError, ValueError):
                self._child.communicate(timeout=0.3)
        self._child, self._format = None, {}
        self._received, self._unsent = bytearray(), bytearray()

    def _poll_child(self) -> None:
        now = time.monotonic()
        if self._child is None:
            if now >= self._deadline:
                self._start_child(now)
        elif self._have_cards_changed(now):
            # A reconnected speakerphone must replace the webcam's microphone again.
            self.close()
            self._start_child(now)
        else:
            self._exchange_data(self._child, now)

    def _have_cards_changed(self, now: float) -> bool:
        if now < self._next_card_check:
            return False
        self._next_card_check = now + RETRY_SECONDS
        return alsa.list_pcm_devices() != self._cards

    def _exchange_data(self, child: subprocess.Popen[bytes], now: float) -> None:
        assert child.stdin and child.stdout
        if self._unsent:
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                del self._unsent[: os.write(child.stdin.fileno(), self._unsent)]
        chunk = child.stdout.read(PIPE_BYTES)  # None if there is nothing new, and empty once the child has ended
        self._received += chunk or b""
        if not self._format and b"\n" in self._received:
            header, _, self._received = self._received.partition(b"\n")
            self._format = json.loads(header)
            if self.is_open:
                log.info("audio %s: %s", self._direction.lower(), self.card_name)
        if "error" in self._format or chunk == b"" or (not chunk and now > self._deadline):
            self.fault = self._format.get("error", "the sound card has stopped; check its USB cable")
            self.close()
            self._deadline = now + RETRY_SECONDS
        elif chunk and self._format and self._received:
            self.fault, self._deadline = "", now + STALL_TIMEOUT_SECONDS

    def _start_child(self, now: float) -> None:
        pipe = subprocess.PIPE
        self._cards = alsa.list_pcm_devices()
        self._child = subprocess.Popen(self._command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        for pipe_end in (self._child.stdin, self._child.stdout):
            assert pipe_end
            os.set_blocking(pipe_end.fileno(), False)
            with contextlib.suppress(OSError, AttributeError):  # only Linux can widen a pipe
                fcntl.fcntl(pipe_end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._deadline = now + START_TIMEOUT_SECONDS

    def _pop_buffers(self, sample_bytes: int) -> Array:
        """Remove the complete buffers, and return one uint8 row for each: its status byte, then its samples."""
        row_bytes = 1 + sample_bytes
        complete_bytes = len(self._received) // row_bytes * row_bytes
        buffers = np.frombuffer(bytes(self._received[:complete_bytes]), np.uint8).reshape(-1, row_bytes)
        del self._received[:complete_bytes]
        self.dropout_count += int(np.count_nonzero(buffers[:, 0] == ord(STATUS_DROPPED)))
        return buffers


class CardMicrophone(_Stream):
    """A Microphone on the sound card that matches `name`, with the capture level `level` in percent."""

    def __init__(self, name: str, level: int = SoundSettings().microphone_level) -> None:
        super().__init__("Input", name, level)
        self.meter = InputMeter()
        self._resampler: Any = None

    def _list_warnings(self) -> list[str]:
        return [self.meter.warning if self.is_open else "", *super()._list_warnings()]

    def read(self, now: float) -> AudioSamples:
        """Return the audio captured since the last call, as mono int16 at ASR_SAMPLE_RATE."""
        self._poll_child()
        if not self.is_open:
            self._resampler = None
            return NO_SAMPLES
        if self._resampler is None:
            self._resampler = soxr.ResampleStream(self._format["rate"], ASR_SAMPLE_RATE, 1, "int16", "LQ")
            self.meter = InputMeter()
        channels = self._format["channels"]
        buffers = self._pop_buffers(2 * channels * self._format["frames"])
        frames = np.frombuffer(buffers[:, 1:].tobytes(), np.int16).reshape(-1, channels)
        samples = np.asarray(self._resampler.resample_chunk(frames.mean(axis=1).astype(np.int16)))
        self.meter.add_samples(samples)
        return samples


class CardSpeaker(_Stream):
    """A Speaker on the sound card that matches `name`."""

    def __init__(self, name: str) -> None:
        super().__init__("Output", name, FULL_VOLUME_PERCENT)
        self._pending_clips: list[AudioSamples] = []  # for a card that is still being opened
        self._unplayed_frame_count = 0  # of the frames sent to the child
        self._end_time = -np.inf  # when the card's own buffer will be empty

    def play(self, samples: AudioSamples, now: float) -> None:
        """Queue mono int16 `samples` at TTS_SAMPLE_RATE."""
        if len(samples):  # an empty block would mean "stop"
            self._pending_clips.append(samples)
            self._send_pending_clips(now)

    def stop(self) -> None:
        """Discard the queued audio, here and in the child."""
        self._pending_clips, self._unplayed_frame_count, self._end_time = [], 0, -np.inf
        if self.is_open:
            self._send_block(b"")

    def is_playing(self, now: float) -> bool:
        """Return whether audio remains, by buffer count, so that late playback is not taken for a visitor."""
        self._send_pending_clips(now)
        return bool(self._pending_clips or self._unplayed_frame_count or now < self._end_time)

    def _send_pending_clips(self, now: float) -> None:
        while self.is_open and self._pending_clips:
            frames = soxr.resample(self._pending_clips.pop(0), TTS_SAMPLE_RATE, self._format["rate"], "LQ")
            self._send_block(np.repeat(frames, self._format["channels"]).tobytes())
            self._unplayed_frame_count += len(frames)
        self._poll_child()
        if self.is_open:
            self._count_played_buffers(now)
        elif self.fault:
            self.stop()
        else:
            self._unplayed_frame_count = 0

    def _count_played_buffers(self, now: float) -> None:
        played_count = int(np.count_nonzero(self._pop_buffers(0) != ord(STATUS_IDLE)))
        # With no audio outstanding, played buffers are the tail of a stopped clip.
        if played_count and (self._unplayed_frame_count or now < self._end_time):
            self._unplayed_frame_count = max(0, self._unplayed_frame_count - played_count * self._format["frames"])
            self._end_time = now + self._format["latency"] + BUFFER_SECONDS

    def _send_block(self, block: bytes) -> None:
        self._unsent += len(block).to_bytes(4, "little") + block

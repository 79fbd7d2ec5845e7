"""Devices that play a recording, and the recorder that writes one. docs/reference.md specifies the format."""

import json
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import soundfile
from gpiozero.pins.mock import MockFactory
from pydantic import BaseModel, ConfigDict, Field

from appliance.core.arrays import AudioSamples, LazyImage, RgbImage
from appliance.core.errors import ConflictError, LimitError, NotFoundError
from appliance.core.events import Button, ButtonEvent, ButtonLongPress, ButtonPress
from appliance.core.json_lines import read_json_lines
from appliance.core.ports import ASR_SAMPLE_RATE, TTS_SAMPLE_RATE, CameraLock, Devices
from appliance.devices.pins import LONG_PRESS_SECONDS, Pins
from appliance.speech.clips import read_clip, validate_clip_file
from appliance.storage.settings import CaseInsensitive, PinSettings
from appliance.vision.image_io import read_image, validate_image_file, write_image

INDEX_FILE_NAME = "recording.jsonl"
FRAME_INTERVAL_SECONDS = 0.1
MAX_RECORDING_SECONDS = 24 * 3600


class RecordedEvent(BaseModel):
    """One line of a recording's index. The field names are stored keys."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    seed: int | None = None
    at: float = Field(default=0, ge=0, le=MAX_RECORDING_SECONDS)
    frame: str | None = None
    sound: str | None = None
    press: Annotated[Button | None, CaseInsensitive] = None
    seconds: float = Field(default=0.1, gt=0, le=MAX_RECORDING_SECONDS)  # how long the button stays down


class Recording:
    """The validated entries of the recording at `path`, a directory or an index file, in time order."""

    def __init__(self, path: Path) -> None:
        index_path = path / INDEX_FILE_NAME if path.is_dir() else path
        self.directory, self.entries = index_path.parent, read_json_lines(index_path, RecordedEvent)
        if not self.entries:
            raise LimitError(f"{index_path}: the recording is empty")
        validators: dict[str, Callable[[Path], None]] = {e.frame: validate_image_file for e in self.entries if e.frame}
        validators |= {entry.sound: validate_clip_file for entry in self.entries if entry.sound}
        for name, validate_file in validators.items():  # fail now, not hours into a run
            if not (self.directory / name).is_file():
                raise NotFoundError(f"{index_path}: there is no file {self.directory / name}")
            validate_file(self.directory / name)
        self.entries.sort(key=lambda entry: entry.at)
        self.seed = next((entry.seed for entry in self.entries if entry.seed is not None), 0)


class RecordedCamera:
    """A Camera that repeats each recorded frame until the next one's timestamp."""

    fault = ""

    def __init__(self, recording: Recording | None = None) -> None:
        entries = recording.entries if recording else []
        self._scheduled_frames = deque(
            (entry.at, recording.directory / entry.frame) for entry in entries if recording and entry.frame
        )
        self.frame: RgbImage | None = None
        self.decode_original: LazyImage | None = None
        self.lock: CameraLock | None = {}
        self._next_frame_time = 0.0

    def read(self, now: float) -> RgbImage | None:
        """Return the frame that is current at `now`, at most once per FRAME_INTERVAL_SECONDS."""
        if now < self._next_frame_time:
            return None
        while self._scheduled_frames and self._scheduled_frames[0][0] <= now:
            self.frame = read_image(self._scheduled_frames.popleft()[1])
        self._next_frame_time = now + FRAME_INTERVAL_SECONDS - 1e-6
        return self.frame

    def start_metering(self) -> None:
        """Do nothing: a recording's exposure is fixed."""


class RecordedMicrophone:
    """A Microphone that returns silence, with each clip mixed in at its timestamp."""

    fault = ""

    def __init__(self, recording: Recording | None = None) -> None:
        entries = recording.entries if recording else []
        self._scheduled_clips = deque(
            (entry.at, recording.directory / entry.sound) for entry in entries if recording and entry.sound
        )
        self._clips: list[tuple[int, AudioSamples]] = []
        self._read_offset: int | None = None

    @property
    def is_finished(self) -> bool:
        """Whether every clip has been read to its end."""
        return not self._scheduled_clips and not self._clips

    def add_clip(self, samples: AudioSamples, timestamp: float) -> None:
        """Schedule `samples` (16 kHz int16) to start at `timestamp`, in seconds."""
        self._clips.append((round(timestamp * ASR_SAMPLE_RATE), samples))

    def read(self, now: float) -> AudioSamples:
        """Return the int16 samples from the previous call's time to `now`."""
        while self._scheduled_clips and self._scheduled_clips[0][0] <= now:
            timestamp, path = self._scheduled_clips.popleft()
            self.add_clip(read_clip(path), timestamp)
        end = round(now * ASR_SAMPLE_RATE)
        start, self._read_offset = end if self._read_offset is None else self._read_offset, end
        mixed = np.zeros(end - start, np.int32)
        for clip_start, clip in self._clips:
            overlap = clip[max(0, start - clip_start) : max(0, end - clip_start)]
            mixed[max(0, clip_start - start) :][: len(overlap)] += overlap
        self._clips = [(clip_start, clip) for clip_start, clip in self._clips if clip_start + len(clip) > end]
        return mixed.clip(-32768, 32767).astype(np.int16)


class RecordedSpeaker:
    """A Speaker that simulates playback time, and keeps the last `history_length` clips in `played`."""

    fault = ""

    def __init__(self, history_length: int | None = 8) -> None:
        self.played: deque[tuple[float, AudioSamples]] = deque(maxlen=history_length)
        self._end_time = 0.0

    def play(self, samples: AudioSamples, now: float) -> None:
        """Append `samples` to `played`, with the time at which they would start."""
        self.played.append((max(now, self._end_time), samples))
        self._end_time = max(now, self._end_time) + len(samples) / TTS_SAMPLE_RATE

    def stop(self) -> None:
        """End the simulated playback."""
        self._end_time = 0.0

    def is_playing(self, now: float) -> bool:
        """Return whether the simulated playback lasts beyond `now`."""
        return now < self._end_time


class RecordedPins(Pins):
    """The real driver, on gpiozero's mock pins."""

    def __init__(self, recording: Recording | None = None) -> None:
        self.factory, self.numbers = MockFactory(), PinSettings()
        super().__init__(self.numbers, self.factory)
        self._scheduled_edges: list[tuple[float, Button, bool]] = []
        for entry in recording.entries if recording else []:
            if entry.press:
                self.schedule_press(entry.press, entry.at, entry.seconds)

    def schedule_press(self, button: Button, timestamp: float, seconds: float = 0.1) -> None:
        """Schedule `button` to go down at `timestamp` and up `seconds` later."""
        self._scheduled_edges = sorted(
            [*self._scheduled_edges, (timestamp, button, True), (timestamp + seconds, button, False)]
        )

    def read(self, now: float) -> list[ButtonEvent]:
        """Drive the mock pins with the edges scheduled up to `now`, and return the resulting events."""
        while self._scheduled_edges and self._scheduled_edges[0][0] <= now:
            _, button, is_down = self._scheduled_edges.pop(0)
            pin = self.factory.pin(getattr(self.numbers, button))
            pin.drive_low() if is_down else pin.drive_high()
        return super().read(now)


def create_recorded_devices(recording: Recording | None = None) -> Devices:
    """Return devices that play `recording`, or idle ones that the caller drives if it is None."""
    pins = RecordedPins(recording)
    return Devices(RecordedCamera(recording), RecordedMicrophone(recording), RecordedSpeaker(), pins, pins)


class Recorder:
    """Writes the loop's input to `directory`, in the format that Recording reads."""

    CLIP_SECONDS = 10

    def __init__(self, directory: Path, seed: int) -> None:
        if (directory / INDEX_FILE_NAME).exists():
            raise ConflictError(f"{directory} already holds a recording; choose another directory")
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._entries = directory, [RecordedEvent(seed=seed)]
        self._audio_blocks: list[AudioSamples] = []
        self._audio_start_time, self._last_frame = 0.0, np.zeros(0, np.uint8)

    def add_frame(self, frame: RgbImage, now: float) -> None:
        """Write the RGB `frame` if it differs from the last one written."""
        if (
            frame.shape != self._last_frame.shape
            or (np.abs(frame[::4, ::4] - self._last_frame[::4, ::4].astype(int)) > 20).sum() > 5
        ):
            self._last_frame, name = frame, f"{now:09.2f}.jpg"
            write_image(self._directory / name, frame)
            self._entries.append(RecordedEvent(at=now, frame=name))

    def add_samples(self, samples: AudioSamples, now: float) -> None:
        """Buffer `samples` (16 kHz int16) that end at `now`, and write a clip every CLIP_SECONDS."""
        if not self._audio_blocks:
            self._audio_start_time = max(0.0, now - len(samples) / ASR_SAMPLE_RATE)
        self._audio_blocks.append(samples)
        if now - self._audio_start_time > self.CLIP_SECONDS:
            self.close()

    def add_button_event(self, event: ButtonEvent, now: float) -> None:
        """Record a press, or set the duration of the last press of `event.button`."""
        if isinstance(event, ButtonPress):
            self._entries.append(RecordedEvent(at=now, press=event.button))
        elif press := next((entry for entry in reversed(self._entries) if entry.press is event.button), None):
            press.seconds = (
                LONG_PRESS_SECONDS + 0.1 if isinstance(event, ButtonLongPress) else max(now - press.at, 0.01)
            )

    def close(self) -> None:
        """Write the buffered audio and the index. Recording may continue afterwards."""
        if self._audio_blocks:
            name = f"{self._audio_start_time:09.2f}.wav"
            soundfile.write(self._directory / name, np.concatenate(self._audio_blocks), ASR_SAMPLE_RATE)
            self._entries.append(RecordedEvent(at=self._audio_start_time, sound=name))
            self._audio_blocks = []
        lines: list[dict[str, Any]] = [
            {"format": 1},
            *(e.model_dump(mode="json", exclude_defaults=True) for e in self._entries),
        ]
        (self._directory / INDEX_FILE_NAME).write_text("".join(json.dumps(line) + "\n" for line in lines))

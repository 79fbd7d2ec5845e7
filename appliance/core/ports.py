"""One protocol for each device. The loop polls them, so no method may block.

`fault` is empty while a device works, and otherwise states the failure and its remedy.
`now` is the loop's time in seconds.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from appliance.core.arrays import AudioSamples, LazyImage, RgbImage
from appliance.core.events import ButtonEvent

ASR_SAMPLE_RATE = 16000
TTS_SAMPLE_RATE = 22050

CameraLock = dict[str, float | list[float]]  # fixed exposure, white balance and focus, by the driver's control names


class Camera(Protocol):
    """A source of frames with a lockable exposure."""

    fault: str
    lock: CameraLock | None  # None during metering
    decode_original: LazyImage | None  # the last frame read, at the camera's full resolution; None if that is no higher

    def read(self, now: float) -> RgbImage | None:
        """Return the newest RGB frame, or None if none has arrived since the last call."""

    def start_metering(self) -> None:
        """Discard `lock` and start to measure exposure, white balance and focus again."""


class Microphone(Protocol):
    """A source of audio."""

    fault: str

    def read(self, now: float) -> AudioSamples:
        """Return the mono int16 samples at ASR_SAMPLE_RATE captured since the last call."""


class Speaker(Protocol):
    """An audio output with a playback queue."""

    fault: str

    def play(self, samples: AudioSamples, now: float) -> None:
        """Append mono int16 `samples` at TTS_SAMPLE_RATE to the playback queue."""

    def stop(self) -> None:
        """Stop playback and clear the queue."""

    def is_playing(self, now: float) -> bool:
        """Return whether queued audio remains to be played at `now`."""


class Buttons(Protocol):
    """A source of button events."""

    fault: str

    def read(self, now: float) -> list[ButtonEvent]:
        """Return the button events since the last call, oldest first."""


class LightSignal(Enum):
    """The states of the status LED."""

    OFF = auto()
    LISTENING = auto()
    FAULT = auto()


class Light(Protocol):
    """The status LED."""

    def set_signal(self, signal: LightSignal) -> None:
        """Display `signal` until the next call."""


@dataclass(frozen=True)
class Devices:
    """The set of devices that one loop runs on."""

    camera: Camera
    microphone: Microphone
    speaker: Speaker
    buttons: Buttons
    light: Light

    def get_faults(self) -> dict[str, str]:
        """Return the fault message of each failed device, by device name."""
        return self._collect_messages("fault")

    def get_warnings(self) -> dict[str, str]:
        """Return the warning of each degraded device, such as a clipping microphone, by device name."""
        return self._collect_messages("warning")

    def _collect_messages(self, attribute: str) -> dict[str, str]:
        devices = {
            "camera": self.camera,
            "microphone": self.microphone,
            "speaker": self.speaker,
            "buttons": self.buttons,
        }
        return {name: message for name, device in devices.items() if (message := getattr(device, attribute, ""))}

"""The interface of voice activity detection (VAD), which finds the speech segments in a stream of frames."""

from enum import Enum, auto
from typing import Protocol

from appliance.core.arrays import FloatSamples


class VadEvent(Enum):
    """A segment boundary at the frame that was just processed."""

    SPEECH_START = auto()
    SPEECH_END = auto()


class VoiceActivityDetector(Protocol):
    """Segments one stream. Each frame goes to either `process_frame` or `observe_frame`, in order.

    A frame is 20 ms of denoised 16 kHz audio: 320 floats on the int16 scale. `is_echo_possible` means that it may
    hold the residual echo of the device's own prompt.
    """

    def process_frame(self, frame: FloatSamples, is_echo_possible: bool) -> VadEvent | None:
        """Return the boundary that `frame` causes, if any. SPEECH_END closes the open segment."""

    def observe_frame(self, frame: FloatSamples, is_echo_possible: bool) -> bool:
        """Adapt to `frame` without opening a segment, and return whether it is voiced."""

    def hold_segment(self, frame_count: int) -> None:
        """Open a segment without an event if none is open, and end it no sooner than `frame_count` frames from now."""

    def close_segment(self) -> None:
        """Close any open segment without an event."""

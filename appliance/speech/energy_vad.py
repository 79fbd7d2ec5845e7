"""Voice activity detection by frame energy against an adaptive noise floor.

Vosk's own endpoint comes most of a second after speech ends. Here a short pause ends a segment, and the dialogue
decides whether the turn is over.
"""

from collections import deque

from appliance.core.arrays import FloatSamples
from appliance.speech.framing import compute_level_decibels
from appliance.speech.vad import VadEvent

END_SILENCE_FRAMES, NOISY_END_SILENCE_FRAMES = 8, 25
FLOOR_HISTORY_FRAMES, MIN_FLOOR_HISTORY_FRAMES = 100, 11
FLOOR_QUANTILE = 1 / 8
MIN_SNR_DECIBELS = 8.0
MAX_BELOW_PEAK_DECIBELS = 32.0
MIN_LEVEL_DECIBELS = 12.0
MAX_RESIDUAL_ECHO_DECIBELS = 30.0  # during a prompt, a fainter frame is unvoiced
NOISY_SNR_DECIBELS = 38.0  # a segment whose peak is within this of the floor ends after NOISY_END_SILENCE_FRAMES


class EnergyVad:
    """A VoiceActivityDetector that opens a segment at the first voiced frame, and ends it after a pause."""

    def __init__(self) -> None:
        self._levels: deque[float] = deque(maxlen=FLOOR_HISTORY_FRAMES)
        self._floor_decibels = self._peak_decibels = 0.0
        self._silent_frame_count = self._hold_frame_count = 0
        self._is_segment_open = False

    def process_frame(self, frame: FloatSamples, is_echo_possible: bool) -> VadEvent | None:
        """Return the boundary that `frame` causes, if any."""
        is_voiced, was_open = self.observe_frame(frame, is_echo_possible), self._is_segment_open
        if not (is_voiced or was_open):
            return None
        self._is_segment_open = True
        self._peak_decibels = max(self._peak_decibels, self._levels[-1])
        self._silent_frame_count = 0 if is_voiced else self._silent_frame_count + 1
        self._hold_frame_count = max(0, self._hold_frame_count - 1)
        if self._has_paused() and not self._hold_frame_count:
            self.close_segment()
            return VadEvent.SPEECH_END
        return None if was_open else VadEvent.SPEECH_START

    def observe_frame(self, frame: FloatSamples, is_echo_possible: bool) -> bool:
        """Update the noise floor from `frame`, and return whether it is voiced."""
        level = compute_level_decibels(frame)
        self._levels.append(level)
        if len(self._levels) >= MIN_FLOOR_HISTORY_FRAMES:
            self._floor_decibels = sorted(self._levels)[int(FLOOR_QUANTILE * len(self._levels))]
        min_level = MAX_RESIDUAL_ECHO_DECIBELS if is_echo_possible else MIN_LEVEL_DECIBELS
        return level > max(
            self._floor_decibels + MIN_SNR_DECIBELS, self._peak_decibels - MAX_BELOW_PEAK_DECIBELS, min_level
        )

    def hold_segment(self, frame_count: int) -> None:
        """Keep a segment open for at least `frame_count` frames."""
        self._is_segment_open, self._hold_frame_count = True, frame_count

    def close_segment(self) -> None:
        """Close any open segment. The noise floor is kept."""
        self._is_segment_open, self._peak_decibels = False, 0.0
        self._silent_frame_count = self._hold_frame_count = 0

    def _has_paused(self) -> bool:
        is_noisy = self._peak_decibels - self._floor_decibels <= NOISY_SNR_DECIBELS
        return self._silent_frame_count >= (NOISY_END_SILENCE_FRAMES if is_noisy else END_SILENCE_FRAMES)

"""Automatic gain control for the recogniser, and input level warnings for the owner."""

from collections import deque

import numpy as np

from appliance.core.arrays import AudioSamples, FloatSamples
from appliance.core.ports import ASR_SAMPLE_RATE

FULL_SCALE = 32768
MAX_SILENT_PEAK = 2  # the resampling residue of a muted microphone
MIN_SPEECH_PEAK = 0.025 * FULL_SCALE  # the peaks of speech at about -48 dBFS
CLIPPING_AMPLITUDE, MAX_CLIPPED_FRACTION = 0.98 * FULL_SCALE, 0.002
MIN_SPEECH_TO_NOISE_RATIO = 4  # of peak amplitudes, from which audio counts as speech
HISTORY_SECONDS, SILENCE_WARNING_SECONDS, CLIPPING_WARNING_SECONDS = 600, 60, 2

TARGET_PEAK = 0.03 * FULL_SCALE  # recognition accuracy does not improve above this amplitude
MAX_GAIN = 30

SILENCE_WARNING = "the input is only silence: press the microphone's mute button, or raise sound.microphone_level"
LOW_LEVEL_WARNING = (
    "the speech level is very faint: move the microphone nearer to the visitor, or raise sound.microphone_level"
)
CLIPPING_WARNING = "the input has clipped in the last ten minutes: if that recurs, lower sound.microphone_level"


class AutomaticGainControl:
    """Amplifies one speech segment towards TARGET_PEAK. The gain only decreases, and never below 1."""

    def __init__(self) -> None:
        self._peak = TARGET_PEAK / MAX_GAIN

    def apply_gain(self, samples: FloatSamples) -> AudioSamples:
        """Return `samples` (int16 scale) amplified, as int16."""
        self._peak = max(self._peak, float(np.abs(samples).max(initial=0)))
        gain = max(1.0, TARGET_PEAK / self._peak)
        return np.asarray((samples * gain).round().clip(-FULL_SCALE, FULL_SCALE - 1), np.int16)


class InputMeter:
    """Keeps the peak and a clipping flag for each second of audio, and no audio."""

    def __init__(self) -> None:
        self._peaks: deque[int] = deque(maxlen=HISTORY_SECONDS)
        self._clipped: deque[bool] = deque(maxlen=HISTORY_SECONDS)
        self._pending_samples = np.zeros(0, np.int16)

    def add_samples(self, samples: AudioSamples) -> None:
        """Measure `samples` (16 kHz int16)."""
        self._pending_samples = np.concatenate([self._pending_samples, samples])
        while len(self._pending_samples) >= ASR_SAMPLE_RATE:
            block = self._pending_samples[:ASR_SAMPLE_RATE].astype(int)
            self._pending_samples = self._pending_samples[ASR_SAMPLE_RATE:]
            self._peaks.append(int(np.ptp(block)) // 2)  # peak to peak, to ignore any DC offset
            self._clipped.append(bool((np.abs(block) > CLIPPING_AMPLITUDE).mean() > MAX_CLIPPED_FRACTION))

    def get_peak(self, seconds: int) -> int:
        """Return the peak amplitude (int16 scale) of the last `seconds`."""
        return max(list(self._peaks)[-seconds:], default=0)

    @property
    def warning(self) -> str:
        """Advice on a silent, clipping or faint input, or an empty string."""
        # Silence is no fault, since some speakerphones send zeros when they detect no speech.
        if len(self._peaks) >= SILENCE_WARNING_SECONDS and self.get_peak(SILENCE_WARNING_SECONDS) <= MAX_SILENT_PEAK:
            return SILENCE_WARNING
        if sum(self._clipped) >= CLIPPING_WARNING_SECONDS:
            return CLIPPING_WARNING
        if (
            self._peaks
            and MIN_SPEECH_TO_NOISE_RATIO * max(min(self._peaks), MAX_SILENT_PEAK) < max(self._peaks) < MIN_SPEECH_PEAK
        ):
            return LOW_LEVEL_WARNING
        return ""

"""Split a stream of samples into frames of a fixed length, and measure their level."""

import numpy as np

from appliance.core.arrays import AudioSamples, FloatSamples
from appliance.core.ports import ASR_SAMPLE_RATE

FRAME_SAMPLES = ASR_SAMPLE_RATE // 50
FRAME_SECONDS = FRAME_SAMPLES / ASR_SAMPLE_RATE
PRE_EMPHASIS = 0.8  # weights speech over hum and rumble
LEVEL_OFFSET_DECIBELS = 6.0


class FrameSplitter:
    """Buffers the samples that do not yet fill a frame."""

    def __init__(self) -> None:
        self._pending_samples: AudioSamples = np.zeros(0, np.int16)

    def split_samples(self, samples: AudioSamples) -> list[AudioSamples]:
        """Append `samples` (16 kHz int16), and return each complete frame of FRAME_SAMPLES."""
        samples = np.concatenate([self._pending_samples, samples])
        sample_count = len(samples) // FRAME_SAMPLES * FRAME_SAMPLES
        self._pending_samples = samples[sample_count:]
        return list(samples[:sample_count].reshape(-1, FRAME_SAMPLES))


def compute_level_decibels(frame: FloatSamples) -> float:
    """Return the pre-emphasised power of `frame` (int16 scale) in decibels; silence gives LEVEL_OFFSET_DECIBELS."""
    return 10 * float(np.log10(np.square(frame[1:] - PRE_EMPHASIS * frame[:-1]).mean() + 1)) + LEVEL_OFFSET_DECIBELS

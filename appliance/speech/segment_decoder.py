"""Decode one speech segment at a time, with pre-roll and automatic gain control."""

from collections import deque

import numpy as np

from appliance.core.arrays import FloatSamples
from appliance.language.words import UNK_TOKEN
from appliance.speech.framing import FRAME_SAMPLES, compute_level_decibels
from appliance.speech.levels import AutomaticGainControl
from appliance.speech.recogniser import Decoder, Hypothesis, RecogniserCapabilities

MAX_PRE_ROLL_FRAMES = 35
MAX_SEGMENT_FRAMES = 750
PARTIAL_INTERVAL_FRAMES = 5
MAX_WORDLESS_FRAMES = 50  # a longer segment without a recognised word is noise


class SegmentDecoder:
    """Feeds the frames of each segment to `decoder`. Frames are 320 floats on the int16 scale."""

    def __init__(self, decoder: Decoder, capabilities: RecogniserCapabilities) -> None:
        self.frame_count = 0  # of the open segment, including pre-roll; 0 between segments
        self.peak_decibels = 0.0
        self.partial_words: list[str] = []
        self._decoder, self._capabilities = decoder, capabilities
        self._gain_control = AutomaticGainControl()
        self._pre_roll: deque[FloatSamples] = deque(maxlen=MAX_PRE_ROLL_FRAMES)

    @property
    def is_open(self) -> bool:
        """Whether a segment is being decoded."""
        return self.frame_count > 0

    @property
    def is_speech(self) -> bool:
        """Whether a segment is open, and is not known to be noise."""
        may_be_noise = self._capabilities.partial_results and self.frame_count >= MAX_WORDLESS_FRAMES
        return self.is_open and (not may_be_noise or any(word != UNK_TOKEN for word in self.partial_words))

    @property
    def elapsed_seconds(self) -> float:
        """The decoder's clock, on which word times are measured."""
        return self._decoder.elapsed_seconds

    def replace_decoder(self, decoder: Decoder) -> None:
        """Use `decoder` from the next segment on. No segment may be open."""
        self._decoder = decoder

    def buffer_frame(self, frame: FloatSamples) -> None:
        """Keep `frame`, which is in no segment, as pre-roll for the next one."""
        self._pre_roll.append(frame)

    def clear_pre_roll(self) -> None:
        """Discard the buffered frames."""
        self._pre_roll.clear()

    def start_segment(self, pre_roll_frame_count: int) -> None:
        """Open a segment that begins with up to `pre_roll_frame_count` buffered frames."""
        self._gain_control = AutomaticGainControl()
        pre_roll = list(self._pre_roll)[-pre_roll_frame_count:]
        self._decode_samples(np.concatenate([np.zeros(FRAME_SAMPLES), *pre_roll]))
        self.clear_pre_roll()

    def decode_frame(self, frame: FloatSamples) -> bool:
        """Add `frame` to the segment. Return whether it must end, by the decoder's endpoint or by its length."""
        self.peak_decibels = max(self.peak_decibels, compute_level_decibels(frame))
        return self._decode_samples(frame) or self.frame_count > MAX_SEGMENT_FRAMES

    def update_partial_words(self) -> bool:
        """Refresh `partial_words` every PARTIAL_INTERVAL_FRAMES, and return whether they changed."""
        if not self._capabilities.partial_results or self.frame_count % PARTIAL_INTERVAL_FRAMES:
            return False
        previous_words, self.partial_words = self.partial_words, self._decoder.get_partial_words()
        return self.partial_words != previous_words

    def finish_segment(self) -> list[Hypothesis]:
        """Close the segment, and return at least one hypothesis, best first."""
        self.frame_count, self.peak_decibels, self.partial_words = 0, 0.0, []
        hypotheses = self._decoder.finalise_utterance()
        return hypotheses if self._capabilities.nbest else hypotheses[:1]

    def _decode_samples(self, samples: FloatSamples) -> bool:
        self.frame_count += len(samples) // FRAME_SAMPLES
        return self._decoder.accept_audio(self._gain_control.apply_gain(samples))

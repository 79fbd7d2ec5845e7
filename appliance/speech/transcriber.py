"""Connect the stages from samples to transcript events: framing, denoising, VAD, decoding, echo removal, rescoring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from appliance.core.arrays import AudioSamples, FloatSamples, softmax
from appliance.core.events import TranscriptEvent
from appliance.core.stages import StageTimer
from appliance.speech.barge_in import ECHO_TAIL_FRAMES, BargeInTracker, WordPredicate
from appliance.speech.denoise import Denoiser
from appliance.speech.framing import FRAME_SAMPLES, FRAME_SECONDS, FrameSplitter
from appliance.speech.recogniser import Decoder, Recogniser, ScoredHypotheses
from appliance.speech.rescorer import Rescorer
from appliance.speech.segment_decoder import MAX_PRE_ROLL_FRAMES, SegmentDecoder
from appliance.speech.vad import VadEvent, VoiceActivityDetector

PRE_ROLL_FRAMES = 15
MIN_BARGE_IN_PEAK_DECIBELS = 48.0  # a fainter segment during a prompt may be residual echo


class StreamingTranscriber:
    """Transcribes one stream of 16 kHz int16 samples with `decoder`, which `recogniser` has created.

    The times of events count the audio that this object has received. `timer` gets the latency of each stage.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        decoder: Decoder,
        vad: VoiceActivityDetector,
        rescorer: Rescorer,
        timer: StageTimer | None = None,
    ) -> None:
        self._language, self._capabilities = recogniser.language, recogniser.capabilities
        self._vad, self._rescorer, self._timer = vad, rescorer, timer or StageTimer()
        self._splitter, self._denoiser = FrameSplitter(), Denoiser(FRAME_SAMPLES)
        self._segment = SegmentDecoder(decoder, recogniser.capabilities)
        self._barge_in = BargeInTracker(recogniser.language)
        self._stream_frame_count = self._segment_start_frame = 0

    @property
    def is_speech_active(self) -> bool:
        """Whether speech is in progress. Noise that yields no word for a second does not count."""
        return self._segment.is_speech

    def swap_decoder(self, decoder: Decoder) -> bool:
        """Switch to `decoder` and return True, unless a segment or a prompt is timed by the current one."""
        prompt = self._barge_in.prompt
        if self._segment.is_open or (prompt and prompt.has_ended):
            return False
        self._segment.replace_decoder(decoder)
        return True

    def estimate_noise_floor(self, samples: AudioSamples) -> None:
        """Update the noise spectrum and the VAD floor from `samples` without decoding them or advancing time."""
        for frame in self._denoise_frames(samples):
            self._vad.observe_frame(frame, is_echo_possible=False)

    def process_audio(self, samples: AudioSamples) -> list[TranscriptEvent]:
        """Return the partial and final transcripts that `samples` complete, while no prompt is playing."""
        self._end_prompt()
        return [event for frame in self._denoise_frames(samples) for event in self._process_frame(frame)]

    def process_audio_during_prompt(
        self, samples: AudioSamples, text: str, accepts_barge_in: WordPredicate | None = None
    ) -> list[TranscriptEvent]:
        """Like `process_audio`, for `samples` that were recorded while the device was playing `text`.

        Words for which `accepts_barge_in` holds may begin before this prompt has shown that its echo is cancelled.
        """
        if not self._capabilities.word_times:  # echo cannot be removed without them
            self.reset()
            self._stream_frame_count += len(self._splitter.split_samples(samples))
            return []
        if not self._barge_in.is_playing(text):
            self.reset()
            self._barge_in.start_prompt(text, accepts_barge_in)
        events = [event for frame in self._denoise_frames(samples) for event in self._process_prompt_frame(frame)]
        self._barge_in.record_echo_state()
        return events

    def flush(self) -> list[TranscriptEvent]:
        """End any open segment, and return its final transcript."""
        return self._finish_segment() if self._segment.is_open else []

    def reset(self) -> None:
        """Discard any open segment, prompt and pre-roll. The noise estimates are kept."""
        self.flush()
        self._barge_in.discard_prompt()
        self._segment.clear_pre_roll()

    def _denoise_frames(self, samples: AudioSamples) -> list[FloatSamples]:
        return [self._denoiser.denoise_frame(frame) for frame in self._splitter.split_samples(samples)]

    def _end_prompt(self) -> None:
        """If a prompt has just finished, decode its last frames, since an answer may overlap them."""
        if (prompt := self._barge_in.prompt) is None:
            return
        if prompt.allows_barge_in and not self._segment.is_open:
            self._barge_in.discard_prompt(has_residual_echo=True)
        elif not prompt.has_ended:
            if not self._segment.is_open:
                self._start_segment(MAX_PRE_ROLL_FRAMES)
            self._vad.hold_segment(ECHO_TAIL_FRAMES)
            prompt.end_seconds = self._segment.elapsed_seconds + ECHO_TAIL_FRAMES * FRAME_SECONDS

    def _process_prompt_frame(self, frame: FloatSamples) -> list[TranscriptEvent]:
        prompt = self._barge_in.prompt
        assert prompt is not None
        if prompt.allows_barge_in:
            events = self._process_frame(frame)
            prompt.observe_frame(is_voiced=self._segment.is_open)
            return events
        prompt.observe_frame(self._vad.observe_frame(frame, self._barge_in.advance_frame()))
        self._segment.buffer_frame(frame)
        self._stream_frame_count += 1
        return []

    def _process_frame(self, frame: FloatSamples) -> list[TranscriptEvent]:
        with self._timer.measure("voice activity"):
            vad_event = self._vad.process_frame(frame, self._barge_in.advance_frame())
        if vad_event is VadEvent.SPEECH_START:
            self._start_segment(PRE_ROLL_FRAMES)
        self._stream_frame_count += 1
        if not self._segment.is_open:
            self._segment.buffer_frame(frame)
            return []
        if self._segment.decode_frame(frame) or vad_event is VadEvent.SPEECH_END:
            return self._finish_segment()
        if not self._segment.update_partial_words() or self._barge_in.prompt:  # partial words may be echo
            return []
        return [self._annotate_event(TranscriptEvent(tuple(self._segment.partial_words), final=False))]

    def _start_segment(self, pre_roll_frame_count: int) -> None:
        self._segment_start_frame = self._stream_frame_count
        self._segment.start_segment(pre_roll_frame_count)

    def _finish_segment(self) -> list[TranscriptEvent]:
        has_emitted_partial = bool(self._segment.partial_words) and not self._barge_in.prompt
        is_loud = self._segment.peak_decibels >= MIN_BARGE_IN_PEAK_DECIBELS
        self._vad.close_segment()
        hypotheses = self._barge_in.filter_segment(self._segment.finish_segment(), is_loud)
        with self._timer.measure("rescoring"):
            event = self._rescorer.rescore(hypotheses)
        if not (event.words or has_emitted_partial):  # an empty final event revokes the partial words
            return []
        confidence = compute_confidence(hypotheses, event.words) if self._capabilities.nbest else None
        return [self._annotate_event(replace(event, confidence=confidence))]

    def _annotate_event(self, event: TranscriptEvent) -> TranscriptEvent:
        start_seconds, end_seconds = self._segment_start_frame * FRAME_SECONDS, self._stream_frame_count * FRAME_SECONDS
        return replace(event, language=self._language, start_seconds=start_seconds, end_seconds=end_seconds)


def compute_confidence(hypotheses: ScoredHypotheses, words: Sequence[str]) -> float | None:
    """Return the posterior probability of `words` within `hypotheses`, or None if a rescorer has rewritten them."""
    is_match = np.array([tuple(candidate) == tuple(words) for _, candidate in hypotheses])
    posterior = softmax(np.array([score for score, _ in hypotheses], float))
    return min(1.0, float(posterior[is_match].sum())) if is_match.any() else None

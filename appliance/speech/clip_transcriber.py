"""Transcribe whole clips with the pipeline that the device uses on its microphone."""

import math
from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import AudioSamples
from appliance.core.events import TranscriptEvent
from appliance.core.ports import ASR_SAMPLE_RATE
from appliance.resolve.resolver import Resolver
from appliance.speech.framing import FRAME_SAMPLES
from appliance.speech.recogniser import Decoder, Recogniser
from appliance.speech.scene_decoder import GrammarKey, build_scene_decoder, compute_grammar_key
from appliance.speech.stages import SpeechStages
from appliance.speech.transcriber import StreamingTranscriber

NOISE_ESTIMATE_SECONDS = 3


class ClipTranscriber:
    """Transcribes clips, and reuses the decoder while consecutive scenes have the same grammar."""

    def __init__(self, recogniser: Recogniser, stages: SpeechStages | None = None) -> None:
        self._recogniser, self._stages = recogniser, stages or SpeechStages()
        self._decoder: Decoder | None = None
        self._grammar_key: GrammarKey = None

    def transcribe_clip(self, resolver: Resolver, clip: AudioSamples) -> TranscriptEvent:
        """Return one final transcript for all segments of `clip` (16 kHz int16), at the scene of `resolver`."""
        vad, rescorer = self._stages.create_vad(), self._stages.create_rescorer(lambda: resolver)
        transcriber = StreamingTranscriber(self._recogniser, self._get_decoder(resolver), vad, rescorer)
        transcriber.estimate_noise_floor(clip[: NOISE_ESTIMATE_SECONDS * ASR_SAMPLE_RATE])
        # The denoiser lags by one frame.
        events = [*transcriber.process_audio(np.pad(clip, (0, FRAME_SAMPLES))), *transcriber.flush()]
        return self._merge_segments([event for event in events if event.final])

    def _get_decoder(self, resolver: Resolver) -> Decoder:
        key = compute_grammar_key(self._recogniser, resolver.bundle, resolver.scene)
        if self._decoder is None or key != self._grammar_key:
            self._decoder = build_scene_decoder(self._recogniser, resolver.bundle, resolver.scene)
            self._grammar_key = key
        return self._decoder

    def _merge_segments(self, events: Sequence[TranscriptEvent]) -> TranscriptEvent:
        if not events:
            return TranscriptEvent((), language=self._recogniser.language)
        confidences = [event.confidence for event in events if event.confidence is not None]
        return TranscriptEvent(
            tuple(word for event in events for word in event.words),
            alternatives=tuple(alternative for event in events for alternative in event.alternatives),
            is_uncertain=any(event.is_uncertain for event in events),
            language=self._recogniser.language,
            start_seconds=events[0].start_seconds,
            end_seconds=events[-1].end_seconds,
            confidence=math.prod(confidences) if len(confidences) == len(events) else None,
        )

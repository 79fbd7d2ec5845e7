"""The interfaces of voice activity detection, recognition and rescoring, and the language parameter."""

import numpy as np
import pytest
from harness import SCENE
from hypothesis import given
from hypothesis import strategies as st

from appliance.app.asr_session import AsrContext, AsrSession
from appliance.core.errors import InputError
from appliance.core.events import TranscriptEvent
from appliance.language.pack import LanguagePack
from appliance.resolve.resolver import Resolver
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.speech.energy_vad import EnergyVad
from appliance.speech.framing import FRAME_SAMPLES
from appliance.speech.recogniser import Hypothesis, RecogniserCapabilities, is_recognisable
from appliance.speech.stages import SpeechStages
from appliance.speech.vad import VadEvent
from regctl.simulation.voices import synthesise_speech

TONE = (5000 * np.sin(np.arange(8000))).astype(np.int16)  # 0.5 s
PADDED_TONE = np.pad(TONE, 16000)


class MinimalRecogniser:
    """Declares no capability, and lacks every optional method. It is its own decoder."""

    language, capabilities, elapsed_seconds = "en", RecogniserCapabilities(), 0.0

    def create_open_decoder(self):
        return self

    def accept_audio(self, samples):
        return False

    def finalise_utterance(self):
        return [Hypothesis(0, ["the", "green", "z"], []), Hypothesis(0, ["the", "grey", "z"], [])]


class ScheduledVad:
    """Reports speech from frame 10 to frame 20, whatever the audio."""

    def __init__(self):
        self.events = iter([*[None] * 10, VadEvent.SPEECH_START, *[None] * 8, VadEvent.SPEECH_END])

    def process_frame(self, frame, is_echo_possible):
        return next(self.events, None)

    def observe_frame(self, frame, is_echo_possible):
        return False

    def close_segment(self):
        pass


class ReversingRescorer:
    def __init__(self, get_resolver):
        pass

    def rescore(self, hypotheses):
        return TranscriptEvent(tuple(reversed(hypotheses[0][1])))


def start_session(recogniser, bundle):
    session = AsrSession(recogniser)
    session.set_decoder(session.build_decoder(bundle, SCENE))
    return session


@given(st.integers(1, 4), st.integers(30, 60))
def test_the_vad_brackets_each_burst_with_a_start_and_an_end(burst_count, gap_frame_count):
    samples = np.tile(np.pad(TONE, gap_frame_count * FRAME_SAMPLES), burst_count).astype(float)
    vad = EnergyVad()
    events = [vad.process_frame(frame, is_echo_possible=False) for frame in samples.reshape(-1, FRAME_SAMPLES)]
    assert list(filter(None, events)) == [VadEvent.SPEECH_START, VadEvent.SPEECH_END] * burst_count
    assert events.index(VadEvent.SPEECH_START) == gap_frame_count


def test_no_undeclared_capability_is_used(bundle):
    session = start_session(recogniser := MinimalRecogniser(), bundle)
    assert session.process_audio(PADDED_TONE, AsrContext(bundle, SCENE, is_playback_busy=True, playing_text="Hi")) == []
    (event,) = session.process_audio(PADDED_TONE, AsrContext(bundle, SCENE))
    # With n-best, rescoring would prefer "grey", since the scene has no green Z.
    assert (event.words, event.final, event.confidence) == (("the", "green", "z"), True, None)
    assert event.start_seconds == pytest.approx(3.5, abs=0.05)
    assert is_recognisable(recogniser, "zonky")


def test_the_vad_and_the_rescorer_can_be_replaced(bundle):
    transcriber = ClipTranscriber(MinimalRecogniser(), SpeechStages(ScheduledVad, ReversingRescorer))
    event = transcriber.transcribe_clip(Resolver(bundle, SCENE), np.zeros(16000, np.int16))
    assert (event.words, event.start_seconds, event.end_seconds) == (("z", "green", "the"), 0.2, 0.4)


def test_a_segment_that_a_lesson_interrupts_is_discarded(bundle):
    session, context = start_session(MinimalRecogniser(), bundle), AsrContext(bundle, SCENE)
    session.process_audio(np.pad(TONE, (16000, 0)), context)
    assert session.is_speech_active
    session.process_audio(TONE[:0], AsrContext(bundle, SCENE, needs_open_vocabulary=True))
    assert session.process_audio(TONE[:0], context) == []
    assert not session.is_speech_active


@pytest.mark.slow
def test_a_transcript_carries_its_language_times_and_confidence(bundle, recogniser):
    speech = synthesise_speech("the purple one", "rms")
    *partial_events, event = start_session(recogniser, bundle).process_audio(
        np.pad(speech, 16000), AsrContext(bundle, SCENE)
    )
    assert {(partial.final, partial.language) for partial in partial_events} == {(False, "en")}
    assert (event.words, event.language) == (("the", "purple", "one"), "en")
    assert event.start_seconds == pytest.approx(1, abs=0.3)
    assert event.end_seconds == pytest.approx(1 + len(speech) / 16000, abs=0.3)
    assert 0.5 < event.confidence <= 1


@pytest.mark.parametrize("language", ["de", "../languages/en", ""])
def test_a_pack_in_a_language_that_is_not_installed_is_rejected(bundle, language):
    with pytest.raises(InputError, match=repr(language)):
        LanguagePack.from_stored(bundle.pack.to_stored() | {"language": language})

"""Noise suppression, n-best rescoring and barge-in."""

import numpy as np
import pytest
import soundfile
import soxr
from harness import GREEN, LAYOUT, PIECES, RED, SCENE, LoopHarness
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.events import AsrAlternative
from appliance.resolve.rescoring import marginalize_over_nbest, rescore_nbest
from appliance.resolve.resolver import Resolver
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.speech.clips import read_clip
from appliance.speech.denoise import Denoiser
from appliance.speech.energy_vad import EnergyVad
from appliance.speech.rescorer import TopHypothesisRescorer
from appliance.speech.transcriber import StreamingTranscriber
from regctl.simulation.voices import synthesise_speech


@pytest.mark.parametrize("decibels", [-6, -52])
def test_faint_speech_has_the_same_transcript_live_and_from_a_file(tmp_path, bundle, recogniser, decibels):
    clip = synthesise_speech("the green one on the left", "rms").astype(float)
    clip = (clip * 32768 * 10 ** (decibels / 20) / np.abs(clip).max()).round().astype(np.int16)
    with LoopHarness(tmp_path, recogniser) as harness:
        harness.start_game(GREEN)
        harness.devices.microphone.add_clip(clip, harness.now + 0.3)
        harness.run_for(4)
    from_file = ClipTranscriber(recogniser).transcribe_clip(Resolver(bundle, SCENE), clip)
    assert harness.get_last_line("visitor") == " ".join(from_file.words) == "the green one on the left"


def denoise_samples(samples):
    denoiser = Denoiser(320)
    return np.concatenate([denoiser.denoise_frame(frame) for frame in samples.astype(np.int16).reshape(-1, 320)])[320:]


@given(st.integers(0, 999), st.integers(50, 1500))
def test_the_denoiser_attenuates_stationary_noise_and_keeps_a_tone(seed, level):
    rng = np.random.default_rng(seed)
    tone = np.pad(10 * level * np.sin(np.arange(6400) * rng.uniform(0.1, 1)), (19200, 0))
    denoised = denoise_samples(tone + rng.normal(0, level, len(tone)))
    assert denoised[9600:18000].std() < 0.45 * level
    assert (denoised[20000:] - tone[20000:-320]).std() < level


@pytest.mark.parametrize(
    ("hypotheses", "expected_index"),
    [
        ([(0, "the green z"), (-1, "the grey z")], 1),
        ([(0, "the green z"), (-30, "the grey z")], 0),
        ([(0, "the blue v"), (-1, "the grey z")], 0),
        ([(0, "shall we go"), (-0.1, "the grey z")], 0),
        ([(0, "no"), (-0.1, "the grey z")], 0),
        ([(0, "no the green z"), (-0.1, "yes the grey z"), (-1, "no the grey z")], 2),
        ([(0, "")], 0),
    ],
)
def test_rescoring_chooses_between_descriptions_but_invents_none(bundle, hypotheses, expected_index):
    transcript = rescore_nbest(Resolver(bundle, SCENE), [(score, text.split()) for score, text in hypotheses])
    assert " ".join(transcript.words) == hypotheses[expected_index][1]


def create_alternative(original, replacement, log_odds=-0.3):
    return AsrAlternative(tuple(original.split()), tuple(replacement.split()), log_odds)


@pytest.mark.parametrize(
    ("text", "alternatives", "is_confident"),
    [
        ("the grey one", [create_alternative("the grey one", "the pink one")], False),
        ("the grey one", [create_alternative("the grey one", "the pink one", -8)], True),
        ("the grey one", [create_alternative("the grey one", "the grey z")], True),
        ("the grey one", [create_alternative("the blue one", "the pink one")], True),
        ("i mean the grey one", [create_alternative("grey one", "pink one")], False),
        ("shall we go", [create_alternative("shall we go", "the grey z", 5)], False),
    ],
)
def test_only_a_close_alternative_with_another_referent_lowers_confidence(bundle, text, alternatives, is_confident):
    belief = marginalize_over_nbest(Resolver(bundle, SCENE), text.split(), alternatives)
    assert (belief.is_confident, belief.posterior.sum()) == (is_confident, pytest.approx(1))


def test_a_later_segment_can_correct_an_earlier_misrecognition(bundle):
    belief = marginalize_over_nbest(
        Resolver(bundle, SCENE), "it isnt pink piece".split(), [create_alternative("it isnt", "it is the")]
    )
    assert LAYOUT[belief.posterior.argmax()] == "pink P"


def add_echo(harness, start, samples, echo_gain):
    harness.devices.microphone.add_clip(
        (soxr.resample(samples, 22050, 16000) * echo_gain).astype(np.int16), start + 0.1
    )


def start_guess_with_echo(harness, echo_gain):
    """Start a long guess whose echo has `echo_gain`, and return its start and end times in seconds."""
    harness.start_game(GREEN)
    harness.type_text("the green one on the left")
    start, samples = harness.devices.speaker.played[-1]
    add_echo(harness, start, samples, echo_gain)
    return start, start + len(samples) / 22050


@pytest.mark.parametrize(("utterance", "outcome"), [("yes", "find won"), ("", None)])
def test_an_answer_overlapping_a_prompt_is_recognised_without_the_echo(
    tmp_path, recogniser, synthesiser, utterance, outcome
):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        _, end = start_guess_with_echo(harness, 0.03)
        if utterance:
            harness.devices.microphone.add_clip(synthesise_speech(utterance, "rms"), end - 0.45)
        harness.wait_for_silence()
        harness.run_for(2)
        assert harness.get_last_line("round") == outcome
        assert harness.get_last_line("visitor") == (utterance or "the green one on the left")


@pytest.mark.parametrize("echo_gain", [0, 0.001, 0.01, 0.1, 1])
def test_an_echoed_yes_or_no_is_never_an_answer(tmp_path, recogniser, synthesiser, echo_gain):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        start_guess_with_echo(harness, echo_gain)
        harness.run_until(lambda: "find_remind" in harness.last_prompt_ids)
        for start, samples in list(harness.devices.speaker.played)[-2:]:
            add_echo(harness, start, samples, echo_gain)
        harness.run_for(8)
        assert (harness.get_last_line("round"), harness.get_last_line("visitor")) == (None, "the green one on the left")


@pytest.mark.parametrize(("utterance", "interrupts"), [("no", True), ("we parked behind the station", False)])
def test_with_echo_cancellation_an_answer_interrupts_and_chatter_does_not(
    tmp_path, recogniser, synthesiser, utterance, interrupts
):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        harness.press_button(RED)
        harness.run_for(0.8)
        introduction = harness.get_last_line("device")
        harness.speak_text(utterance, "rms")
        assert (harness.get_last_line("device") != introduction) == interrupts


@pytest.mark.parametrize(
    ("delay_seconds", "text", "piece_index"),
    [(0, "the purple one", 4), (0.7, "the pink one", 9), (2, "the red cross above the purple piece", 0)],
)
def test_a_description_during_the_introduction_is_used(
    tmp_path, recogniser, synthesiser, delay_seconds, text, piece_index
):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        harness.press_button(GREEN)
        harness.devices.microphone.add_clip(synthesise_speech(text, "rms"), harness.now + delay_seconds)
        harness.run_until(lambda: harness.game.guess is not None, timeout_seconds=7)
        assert harness.game.guess == harness.get_object_id(PIECES[piece_index])


@pytest.mark.parametrize("echo_gain", [0.003, 0.02, 1])
def test_an_echoed_prompt_is_never_a_description(tmp_path, recogniser, synthesiser, echo_gain):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        play = harness.devices.speaker.play

        def play_with_echo(samples, now):
            play(samples, now)
            add_echo(harness, harness.devices.speaker.played[-1][0], samples, echo_gain)

        harness.devices.speaker.play = play_with_echo
        harness.start_game(GREEN)
        harness.run_until(lambda: "find_prompt" in harness.last_prompt_ids)
        harness.wait_for_silence()
        harness.run_for(1)
        assert (harness.get_last_line("visitor"), harness.game.move_count) == (None, 0)


@pytest.mark.parametrize(
    "distort",
    [lambda x: x / 200, lambda x: x / 2 + 0.3, lambda x: np.c_[x, -x], lambda x: np.c_[0 * x, x], lambda x: x * 32768],
    ids=["faint", "offset", "out of phase", "one channel", "unscaled"],
)
def test_badly_recorded_audio_is_transcribed(tmp_path, bundle, recogniser, distort):
    soundfile.write(
        tmp_path / "clip.wav", distort(synthesise_speech("the green one on the left", "rms") / 32768), 16000, "FLOAT"
    )
    clip = read_clip(tmp_path / "clip.wav")
    transcript = ClipTranscriber(recogniser).transcribe_clip(Resolver(bundle, SCENE), clip)
    assert " ".join(transcript.words) == "the green one on the left"


def test_a_decoder_is_not_swapped_within_a_segment(recogniser):
    transcriber, other = (
        StreamingTranscriber(
            recogniser, recogniser.create_grammar_decoder(["the red one"]), EnergyVad(), TopHypothesisRescorer()
        ),
        recogniser.create_grammar_decoder(["yes"]),
    )
    head, tail = np.split(np.pad(synthesise_speech("the red one", "rms"), 8000), [16000])
    transcriber.process_audio(head)
    assert not transcriber.swap_decoder(other)
    assert transcriber.process_audio(tail)[-1].words == ("the", "red", "one")
    assert transcriber.swap_decoder(other)


@pytest.mark.parametrize(("text", "is_confident"), [("the pink one", True), ("he goes to be pink was said", False)])
def test_a_garbled_transcript_never_selects(bundle, text, is_confident):
    resolver = Resolver(bundle, SCENE)
    transcript = rescore_nbest(resolver, [(0, text.split())])
    assert marginalize_over_nbest(resolver, transcript.words, transcript.alternatives).is_confident == is_confident

"""Bystanders' speech and printed text reach no file."""

import subprocess

import cv2
import numpy as np
import pytest
from harness import GREEN, PIECES, RED, SCENE, TABLE_IMAGE, LoopHarness
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.core.events import TeachRequest
from appliance.language.words import tokenise
from appliance.resolve.new_words import redact_utterance
from appliance.resolve.resolver import Resolver
from appliance.speech.voice import Voice
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import write_image
from appliance.vision.redaction import redact_image

SECRETS = ["doctor", "divorce", "overdraft", "5550142", "zbigniew"]
CHATTER = ["my {} says so", "{} was hard on her", "call {} tomorrow", "yes {} told him", "no {} again", "help {} now"]


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    with LoopHarness(directory, tick_seconds=0.25) as loop_harness:
        loop_harness.directory = directory
        yield loop_harness


REMARKS = st.builds(str.format, st.sampled_from(CHATTER), st.sampled_from(SECRETS))
MOVES = st.sampled_from([GREEN, RED, "the red one", "the pink one", "no", "the one next to the"])


@settings(max_examples=30)
@given(st.sampled_from([GREEN, RED, TeachRequest()]), st.lists(st.one_of(REMARKS, MOVES), max_size=8))
@pytest.mark.slow
def test_no_word_of_a_remark_reaches_a_file(harness, start, steps):
    is_teaching = isinstance(start, TeachRequest)
    harness.loop.post_event(start) if is_teaching else harness.press_button(start)
    for step in steps:
        harness.press_button(step) if step in (GREEN, RED) else harness.type_text(step)
        harness.run_for(1)
    harness.press_button(RED, seconds=2)
    harness.run_for(1)
    stored_bytes = read_all_files(harness.directory)
    assert not [word for word in SECRETS if word.encode() in stored_bytes]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("the zonky one on the left", "the zonky one on the left"),
        ("the red one my doctor says", "the red one"),
        ("the red one 0176 555 0142", "the red one"),
        ("the blue bar at the top my has been is in the highest middle", "the blue bar at the top"),
        ("my lighter is on the pale", ""),
        ("this is my lower your", ""),
        ("um i think it is the blue I close to me", "it is the blue i close to me"),
        ("my piece is the red one on my left", "the red one on my left"),
        ("zbigniew told me the blue bar", "the blue bar"),
    ],
)
def test_redaction_keeps_only_the_description(bundle, text, expected_text):
    assert " ".join(redact_utterance(Resolver(bundle, SCENE), tokenise(text))) == expected_text


def test_a_spoken_remark_is_dropped_and_a_description_is_stored_verbatim(tmp_path, recogniser):
    with LoopHarness(tmp_path, recogniser) as harness:
        harness.start_game(GREEN)
        harness.speak_text("my doctor says that the results were bad", "rms")
        harness.run_for(2)
        harness.speak_text("the orange L", "rms")
        harness.run_for(2)
        harness.pick_up(harness.get_object_id(PIECES[5]))
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        ((_, entry, _),) = journal.iter_rounds()
    assert (entry.text, entry.unknown_words) == ("the orange l", [])
    assert not [word for word in (b"doctor", b"results", b"says") if word in read_all_files(tmp_path)]


def test_an_unconfirmed_name_leaves_no_audio_on_disk(tmp_path, synthesiser):
    with LoopHarness(tmp_path / "state") as harness:
        harness.loop.post_event(TeachRequest())
        harness.pick_up(harness.get_object_id(PIECES[0]))
        harness.loop.playback.voice = Voice(synthesiser, tmp_path / "phrases", synchronous=True)
        harness.type_text("divorce")
        assert harness.loop.is_speaking
    assert not read_all_files(tmp_path / "phrases")


def test_audio_of_a_crashed_round_is_discarded(tmp_path, recogniser, monkeypatch, caplog):
    with LoopHarness(tmp_path, recogniser) as harness:
        harness.start_game(GREEN)
        harness.speak_text("the purple elephant", "rms")
        with monkeypatch.context() as patch:
            patch.setattr(type(harness.game), "handle_event", lambda game, event: {}[SECRETS[0]])
            harness.run_for(0.1)
        harness.start_game(GREEN)
        harness.pick_up(harness.get_object_id(PIECES[4]))
    assert b"elephant" not in read_all_files(tmp_path)
    assert "KeyError" in caplog.text and SECRETS[0] not in caplog.text


@pytest.mark.parametrize("height", [0.6, 1.2, 2.4])
@pytest.mark.parametrize(("paper", "ink"), [((250, 250, 250), (0, 0, 0)), ((15, 15, 25), (240, 240, 240))])
def test_ocr_cannot_read_text_in_a_stored_image(tmp_path, find_program, detector, height, paper, ink):
    image = TABLE_IMAGE.copy()
    cv2.rectangle(image, (140, 150), (500, 330), paper, -1)
    cv2.putText(image, "SECRET", (170, 260), cv2.FONT_HERSHEY_SIMPLEX, height, ink, round(2 * height), cv2.LINE_AA)

    def run_ocr(source):
        card = cv2.normalize(source[160:320, 150:490], None, 0, 255, cv2.NORM_MINMAX)
        write_image(tmp_path / "card.png", card)
        command = [find_program("tesseract"), tmp_path / "card.png", "-", "--psm", "7"]
        return subprocess.run(command, capture_output=True, text=True).stdout

    redrawn = redact_image(image, detector.detect_scene(image))
    assert "SECRET" in run_ocr(image)
    assert not [part for part in ("SE", "CR", "ET") if part in run_ocr(redrawn)]
    assert np.abs(redrawn[90, 95].astype(int) - image[90, 95]).max() < 30  # the red cross is still red

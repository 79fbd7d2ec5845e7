"""The loop survives its workers' exceptions, and loses neither rounds nor the owner's bundle."""

import shutil
import threading
import time

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import GREEN, OWNER, PIECES, RED, STAGE, TABLE_IMAGE, LoopHarness
from journals import RECORD, fill_journal, read_round_ids

from appliance.core.errors import DeviceError
from appliance.core.events import TranscriptEvent
from appliance.core.rounds import Participation
from appliance.core.runtime import get_models_directory
from appliance.speech.voice import Voice
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.bundle_store import BundleSelection, BundleStore
from appliance.storage.empty_table import write_empty_table
from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.encoder import Encoder, find_encoder
from regctl.data.study import read_study_rounds
from regctl.fleet import study, transfer
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings

SECRET = "overdraft"
VISIT = Participation(name="fair", device="table", visitor="1", condition="ours")


def read_entries(state_directory):
    with open_journal(StateDirectory(state_directory).journal_path) as journal:
        return [entry for _, entry, _ in journal.iter_rounds()]


def raise_error(*_, **__):
    raise RuntimeError(SECRET)


def win_round(harness):
    harness.type_text("the purple one")
    harness.run_for(1)
    harness.press_button(GREEN)
    harness.run_for(1)
    assert (harness.game, harness.get_last_line("round")) == (None, "find won")


class FakeSynthesiser:
    name = "fake"

    def __init__(self):
        self.is_broken = False

    def __call__(self, text):
        if self.is_broken:
            raise RuntimeError(text)
        return np.ones(2000, np.int16)


def add_voice(harness, cache_directory, at_once=True):
    synthesiser = FakeSynthesiser()
    harness.loop.playback.voice = Voice(synthesiser, cache_directory, at_once)
    return synthesiser


@pytest.mark.parametrize(
    ("steps", "is_retained"),
    [
        ([KeyError, None, KeyError, None, KeyError], True),
        ([MemoryError, OSError, OSError], True),
        ([None, KeyError, KeyError], False),
    ],
)
def test_only_consecutive_failures_discard_a_bundle(tmp_path, create_bundle_variant, monkeypatch, steps, is_retained):
    state, content = StateDirectory(tmp_path), create_bundle_variant("own").read_bytes()
    path = BundleStore(state).get_path(compute_sha256(content))
    path.parent.mkdir()
    path.write_bytes(content)
    state.write(BundleSelection(active=compute_sha256(content)))

    def fail(*_):
        raise error_type

    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        for error_type in steps:
            if error_type is None:
                win_round(harness)
                continue
            with monkeypatch.context() as patch:
                patch.setattr("appliance.resolve.dialogue_acts.compute_act_probabilities", fail)
                harness.type_text("the purple one")
            harness.run_for(1.1)
        assert (harness.loop.bundle.file.sha256 == compute_sha256(content)) == is_retained


@pytest.mark.parametrize(
    "function",
    [
        "appliance.vision.motion.MotionGate.should_run_detector",
        "appliance.app.asr_session.AsrSession.process_audio",
        "appliance.speech.voice.Voice.get_clips",
        "appliance.app.round_log.redact_round",
        "appliance.vision.round_images.redact_image",
        "appliance.storage.journal.Journal.add_rounds",
    ],
)
@pytest.mark.worker_failure
def test_an_exception_in_a_worker_loses_no_round_and_logs_no_message(request, tmp_path, monkeypatch, caplog, function):
    recogniser = request.getfixturevalue("recogniser") if "AsrSession" in function else None
    with LoopHarness(tmp_path / "state", recogniser, tick_seconds=0.1) as harness:
        add_voice(harness, tmp_path / "phrases")
        with monkeypatch.context() as patch:
            patch.setattr(function, raise_error)
            win_round(harness)
        harness.run_for(1)
        win_round(harness)
    entries = read_entries(tmp_path / "state")
    assert [entry.outcome for entry in entries] == ["won", "won"]
    assert entries[0].text == ("" if "redact_round" in function else "the purple one")
    assert "RuntimeError" in caplog.text and SECRET not in caplog.text


@pytest.mark.worker_failure
def test_repeated_failures_are_a_fault_and_a_hung_camera_still_ends_the_process(tmp_path, monkeypatch):
    def hang(now):
        raise DeviceError("the camera's driver has hung")

    with LoopHarness(tmp_path, tick_seconds=0.5) as harness:
        with monkeypatch.context() as patch:
            patch.setattr("appliance.vision.motion.MotionGate.should_run_detector", raise_error)
            harness.run_for(3)
            assert "motion" in harness.loop.health.faults["vision"]
            assert (list(harness.loop.health.faults), harness.last_prompt_ids) == (["vision"], ("fault_vision",))
        harness.run_for(62)
        assert not harness.loop.health.faults
        harness.devices.camera.read = hang
        with pytest.raises(DeviceError):
            harness.run_for(1)


def test_an_object_on_which_the_encoder_failed_is_embedded_later(tmp_path):
    class FlakyEncoder:
        embed_crop = raise_error

    encoder, objects = (
        FlakyEncoder(),
        [create_drawing_piece("banana", 30, 130, 130), create_drawing_piece("calculator", 30, 450, 350)],
    )
    with LoopHarness(tmp_path, encoder=encoder, tick_seconds=0.1) as harness:
        harness.show_pieces([])
        harness.devices.camera.frame = render_drawings(STAGE, objects[:1])[0]
        harness.run_for(1)
        assert "encoder" in harness.loop.tables.embedder.warning
        encoder.embed_crop = lambda square: np.full(768, 768**-0.5, np.float32)
        harness.devices.camera.frame = render_drawings(STAGE, objects)[0]
        harness.run_for(1)
        assert [obj.embedding is not None for obj in harness.loop.dialogue.table.scene.objects] == [True, True]
        assert not harness.loop.tables.embedder.warning


def test_a_phrase_that_failed_is_not_logged_and_is_synthesised_again(tmp_path, caplog):
    synthesiser = FakeSynthesiser()
    voice = Voice(synthesiser, tmp_path, synchronous=True)
    synthesiser.is_broken = True
    assert len(voice.get_clips([SECRET])[0]) == 0
    synthesiser.is_broken = False
    assert len(voice.get_clips([SECRET])[0]) > 0
    voice.close()
    assert "RuntimeError" in caplog.text and SECRET not in caplog.text


@pytest.mark.slow
def test_recognition_works_without_a_tts_model(tmp_path, recogniser):
    with LoopHarness(tmp_path, recogniser, tick_seconds=0.1) as harness:
        harness.loop.health.add_startup_fault("models", "No voice")
        harness.run_for(1.1)
        harness.start_game(GREEN)
        harness.speak_text("the purple one", "rms")
        harness.run_for(1)
        assert harness.game.guess == harness.get_object_id(PIECES[4])


def test_a_study_round_is_stored_before_its_result_is_spoken_and_rated_later(tmp_path, monkeypatch):
    state, pulled, crashed = (tmp_path / name for name in ("state", "pulled", "crashed"))
    unblocked = threading.Event()
    monkeypatch.setattr("appliance.vision.round_images.redact_image", lambda *_: unblocked.wait() and TABLE_IMAGE)
    with LoopHarness(state, tick_seconds=0.1, threaded=True) as harness:
        study.start_study(str(state), "fair", "find")
        for _ in range(2):  # the game, and consent
            harness.run_for(3.5)
            harness.press_button(GREEN)
        harness.blocked_workers.add("round log")
        try:
            harness.wait_for_silence()
            harness.type_text("the purple one")
            harness.pick_up(harness.get_object_id(PIECES[4]))
            assert "study_next_round" in harness.last_prompt_ids
            shutil.copytree(state, crashed)  # what SIGKILL would leave
            transfer.pull_rounds(str(state), pulled)
        finally:
            unblocked.set()
        harness.blocked_workers.clear()
        for button in (RED, GREEN):
            harness.run_for(1)
            harness.press_button(button)
    assert [(entry.target is not None, entry.study.round) for entry in read_entries(crashed)] == [(True, 1)]
    transfer.pull_rounds(str(state), pulled)
    assert [study_round.visit.is_rated_easy for study_round in read_study_rounds(pulled)] == [True]
    with open_journal(StateDirectory(pulled).journal_path) as journal:
        assert [image_id is not None for _, _, image_id in journal.iter_rounds()] == [True]


def test_trimming_evicts_images_then_rounds_but_no_unpulled_study_round(tmp_path):
    rng = np.random.default_rng(0)
    fill_journal(tmp_path, range(20), lambda _: rng.bytes(40_000), study=VISIT)
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        journal.add_rounds([(Entry(id="lesson", game="teach", outcome="taught", scene=RECORD), rng.bytes(40_000))])
    fill_journal(tmp_path, range(20, 40), lambda _: rng.bytes(40_000))
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        journal.trim(400_000)
        image_ids = {entry.id: image_id for _, entry, image_id in journal.iter_rounds()}
        assert (len(image_ids), journal.lost_round_count, journal.get_size_bytes() <= 400_000) == (41, 0, True)
        assert image_ids["lesson"] and image_ids["000039x"] and not image_ids["000020x"]
        journal.trim(0)
        assert (read_round_ids(tmp_path), journal.lost_round_count) == ([f"{number:06}x" for number in range(20)], 21)
        journal.mark_pulled(5)
        journal.trim(0)
        assert (journal.count_rounds(), journal.lost_round_count) == (15, 21)


def test_pulled_rounds_are_evicted_before_all_new_images(tmp_path):
    rng = np.random.default_rng(0)
    fill_journal(tmp_path, range(300), lambda _: None)
    fill_journal(tmp_path, range(300, 303), lambda _: rng.bytes(40_000))
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        journal.mark_pulled(300)
        journal.trim(400_000)
        assert sum(image_id is not None for _, _, image_id in journal.iter_rounds()) == 3


def test_only_a_rounds_own_replies_are_timed(tmp_path):
    with LoopHarness(tmp_path / "state", tick_seconds=0.1) as harness:
        add_voice(harness, tmp_path / "phrases")
        for button in (OWNER, RED, RED):
            harness.press_button(button)
        harness.run_until(lambda: harness.loop.dialogue.is_idle, 120)
        harness.run_for(2)
        win_round(harness)  # the description and the confirmation
        harness.start_game(GREEN)
        harness.run_for(1)
        harness.loop.post_event(TranscriptEvent(tuple("my doctor says that the results were bad".split())))
        line_count = len(harness.lines)
        harness.run_until(lambda: len(harness.lines) > line_count + 1)  # the prompt after a silence
        harness.run_for(1)
        harness.press_button(OWNER)
    assert [entry.reply_latencies for entry in read_entries(tmp_path / "state")] == [[0, 0], [0]]


def test_a_delayed_last_reply_is_timed_in_its_own_round(tmp_path, monkeypatch):
    with LoopHarness(tmp_path / "state", tick_seconds=0.1) as harness:
        add_voice(harness, tmp_path / "phrases")
        harness.type_text("the purple one")
        harness.run_for(1)
        with monkeypatch.context() as patch:
            patch.setattr(Voice, "get_clips", lambda voice, phrases: None)
            harness.press_button(GREEN)
            harness.run_for(2)
        harness.run_for(1)
        win_round(harness)
    first, second = (entry.reply_latencies for entry in read_entries(tmp_path / "state"))
    assert ([latency > 2 for latency in first], second) == ([False, True], [0, 0])


def test_calibration_and_background_are_reloaded_between_rounds(tmp_path):
    state = StateDirectory(tmp_path)
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        harness.start_game(GREEN)
        state.write(state.load_calibration().model_copy(update={"area": (0, 0, 1, 0.66)}))
        harness.run_for(2)
        assert len(harness.loop.dialogue.table.ids) == 12
        harness.press_button(RED, seconds=2)
        harness.run_for(2)
        assert len(harness.loop.dialogue.table.ids) == 8
        write_empty_table(state, harness.loop.vision.frame)
        harness.run_for(2)
        assert harness.loop.vision.background_object_count > 0


@pytest.mark.slow
def test_the_main_thread_runs_while_the_encoder_loads():
    """A load that held the GIL would let the main thread run only between its few native calls."""
    encoder_directory = find_encoder(get_models_directory()) or skip_or_fail("the image encoder")
    loader, iteration_count = threading.Thread(target=Encoder, args=[encoder_directory]), 0
    loader.start()
    while loader.is_alive():
        time.sleep(0.001)
        iteration_count += 1
    assert iteration_count > 50

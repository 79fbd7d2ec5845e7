"""Complete rounds through the real loop, with Vosk, onnxruntime, Piper and gpiozero's mock pins."""

import shutil

import cv2
import numpy as np
import pytest
import soundfile
from harness import (
    GREEN,
    OWNER,
    PIECES,
    RED,
    TABLE_IMAGE,
    LoopHarness,
    run_cli_expecting_error,
    run_cli_json,
    run_cli_raising,
    write_json_lines,
)

from appliance.core.errors import LimitError
from appliance.devices.recorded import Recorder
from appliance.storage.bundle_store import BundleStore
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import read_image, write_image
from regctl.simulation.tabletop import PhotoTable
from regctl.simulation.voices import synthesise_speech


def read_rounds(directory):
    with open_journal(StateDirectory(directory).journal_path) as journal:
        return [(entry, journal.get_image(image_id)) for _, entry, image_id in journal.iter_rounds()]


def record_both_games(directory, image, texts, detector):
    """Record Find and Guide, each with one rejection. A first replay gives the target that Guide's pick-up needs."""
    write_image(directory / "table.png", image)
    for index, text in enumerate(texts):
        soundfile.write(directory / f"{index}.wav", synthesise_speech(text, "rms"), 16000)
    entries = [
        {"format": 1, "seed": 5}, {"at": 0, "frame": "table.png"},
        {"at": 1, "press": "green"}, {"at": 2, "press": "green"}, {"at": 5, "sound": "0.wav"},
        {"at": 14, "sound": "1.wav"}, {"at": 24, "press": "green"},
        {"at": 27, "press": "red"}, {"at": 28, "press": "red"}, {"at": 32, "press": "red"},
    ]  # fmt: skip
    write_json_lines(directory / "recording.jsonl", [*entries, {"at": 36, "press": "red", "seconds": 2}])
    run_cli_json("replay", directory, "--state", directory / "first")
    guide = next(entry for entry, _ in read_rounds(directory / "first") if entry.game == "guide")
    obj = detector.detect_scene(image).objects[guide.target]
    distance = cv2.distanceTransform(
        cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [np.array(obj.outline, np.int32)], 1), cv2.DIST_L2, 3
    )
    table = PhotoTable(image)
    table.apply_action("lift", *(np.array(cv2.minMaxLoc(distance)[3]) / image.shape[1::-1]))
    write_image(directory / "taken.png", table.frame)
    write_json_lines(directory / "recording.jsonl", [*entries, {"at": 36, "frame": "taken.png"}])


@pytest.mark.parametrize("table", ["rendered", "real"])
@pytest.mark.slow
def test_a_replay_plays_both_games_with_a_reject_each(request, tmp_path, recogniser, synthesiser, detector, table):
    if table == "real":
        image, texts = read_image(request.getfixturevalue("real_frame_path")), ["the orange T", "no. the wooden bar"]
    else:
        image, texts = TABLE_IMAGE, ["the purple one", "no. the grey one"]
    record_both_games(tmp_path, image, texts, detector)
    replay = run_cli_json("replay", tmp_path, "--state", tmp_path / "state")
    expected_rounds = [{"game": "find", "outcome": "won"}, {"game": "guide", "outcome": "won"}]
    assert replay["rounds"] == expected_rounds, replay["lines"]
    stored = {entry.game: (entry, jpeg) for entry, jpeg in read_rounds(tmp_path / "state")}
    assert [stored[game][0].turns for game in ("find", "guide")] == [2, 2], replay["lines"]
    assert stored["find"][1].startswith(b"\xff\xd8")
    assert not list((tmp_path / "state").rglob("*.wav"))


@pytest.mark.slow
def test_a_recording_replays_to_the_same_transcript(tmp_path, recogniser, synthesiser):
    recorder = Recorder(tmp_path / "recording", seed=0)
    with LoopHarness(tmp_path / "state", recogniser, synthesiser, recorder=recorder) as harness:
        harness.run_for(1)
        harness.start_game(GREEN)
        harness.speak_text("the purple one", "rms")
        harness.wait_for_silence()
        harness.press_button(RED, seconds=2)
    replayed_lines = run_cli_json("replay", tmp_path / "recording")["lines"]
    assert ("visitor", "the purple one") in harness.lines
    assert [(line["who"], line["text"]) for line in replayed_lines] == harness.lines
    write_json_lines(tmp_path / "bad.jsonl", [{"format": 1}, {"at": 1, "press": "blue"}])
    assert "line 2: press" in run_cli_expecting_error("replay", tmp_path / "bad.jsonl")
    write_json_lines(tmp_path / "bad.jsonl", [{"at": 1, "press": "Green"}, {"at": 9000, "sound": "gone.wav"}])
    assert "gone.wav" in run_cli_expecting_error("replay", tmp_path / "bad.jsonl")
    run_cli_raising(LimitError, "replay", write_json_lines(tmp_path / "bad.jsonl", []), match="bad.jsonl")


def test_asr_runs_only_in_a_round_and_the_led_shows_it(tmp_path, recogniser, synthesiser):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        pins = harness.devices.buttons
        light = pins.factory.pin(pins.numbers.light)
        harness.speak_text("yes the purple one")
        assert (harness.lines, light.state) == ([], False)
        harness.press_button(GREEN)
        assert light.state  # barge-in needs decoding during playback
        harness.press_button(RED, seconds=2)
        assert not light.state


@pytest.mark.parametrize("button", [GREEN, RED])
def test_a_long_red_press_only_leaves_the_round(tmp_path, button):
    with LoopHarness(tmp_path) as harness:
        harness.start_game(button)
        for text in ["the purple one", "no the grey one", "no the grey one"] if button is GREEN else []:
            harness.type_text(text)
        line_count = len(harness.lines)
        harness.press_button(RED, seconds=2)
        assert [speaker for speaker, _ in harness.lines[line_count:]] == ["device", "round"]
    ((entry, _),) = read_rounds(tmp_path)
    assert (entry.outcome, entry.answers) == ("left", [])


def test_a_press_interrupts_playback(tmp_path, recogniser, synthesiser):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        harness.press_button(RED)
        harness.press_button(RED)
        assert harness.devices.speaker.played[-1][0] < harness.now


def test_the_journal_stores_an_out_of_grammar_word(tmp_path, recogniser, synthesiser):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        harness.start_game(GREEN)
        harness.speak_text("the elephant one", "rms")
        harness.pick_up(harness.get_object_id(PIECES[4]))
    ((entry, _),) = read_rounds(tmp_path)
    assert (entry.text, entry.unknown_words, entry.confirmation) == ("the elephant one", ["elephant"], "pick-up")


@pytest.mark.slow
def test_the_owners_menu_sets_volume_and_strategy_and_teaches(tmp_path, recogniser, synthesiser):
    with LoopHarness(tmp_path, recogniser, synthesiser) as harness:
        for button in (OWNER, GREEN, RED, RED, GREEN, RED, RED, GREEN):
            harness.press_button(button)
        harness.pick_up(harness.get_object_id(PIECES[9]))
        harness.wait_for_silence()
        harness.type_text("this is a pentomina")
        assert harness.last_prompt_ids == ("teach_unhearable",)
        harness.wait_for_silence()
        harness.speak_text("this is a helicopter", "rms")
        harness.press_button(GREEN)
        for button in (OWNER, *[RED] * 6, GREEN, GREEN):
            harness.press_button(button)
        assert harness.last_prompt_ids == ("cannot_shut_down",)
    with LoopHarness(tmp_path) as restarted:
        assert (restarted.loop.preferences.volume, restarted.loop.dialogue.strategy) == (8, "episodic")
    assert [(entry.game, entry.text) for entry, _ in read_rounds(tmp_path)] == [("teach", "this is a helicopter")]


def test_exposure_is_metered_again_only_between_rounds(tmp_path):
    with LoopHarness(tmp_path) as harness:
        metering_times = []
        harness.devices.camera.start_metering = lambda: metering_times.append(harness.now)
        harness.start_game(RED)
        harness.illumination *= 0.5
        harness.show_pieces(PIECES)
        harness.run_for(11)
        assert harness.game and not metering_times
        harness.press_button(RED, seconds=2)
        harness.run_for(11)
        assert len(metering_times) == 1


def test_a_stuck_button_is_announced_and_the_other_still_works(tmp_path):
    with LoopHarness(tmp_path) as harness:
        harness.devices.buttons.schedule_press(RED, harness.now, seconds=20)
        harness.run_for(14)
        assert harness.last_prompt_ids == ("fault_buttons",)
        harness.start_game(GREEN)
        assert harness.game
        harness.run_for(8)
        assert not harness.loop.health.faults


def test_a_full_disk_loses_no_round(tmp_path, monkeypatch):
    with LoopHarness(tmp_path) as harness:
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=0))
            harness.type_text("the purple one")
            harness.press_button(GREEN)
            harness.run_for(2)
            assert harness.last_prompt_ids == ("fault_disk",)
        harness.run_for(2)
        assert (len(read_rounds(tmp_path)), harness.loop.health.faults) == (1, {})


def test_a_wrong_clock_and_an_invalid_setting_are_non_fatal_faults(tmp_path):
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        journal.set_metadata("time", "2999-01-01")
    (tmp_path / "settings.toml").write_text("[sound]\nvolume = 99\n")
    with LoopHarness(tmp_path) as harness:
        assert set(harness.loop.health.faults) == {"clock", "settings"}
        assert "sound.volume" in harness.loop.health.faults["settings"]
        harness.type_text("the purple one")
        harness.press_button(GREEN)
        harness.run_for(2)
        assert (harness.get_last_line("round"), set(harness.loop.health.faults)) == ("find won", {"settings"})


def test_a_deploy_during_a_round_takes_effect_after_it(tmp_path, create_bundle_variant):
    with LoopHarness(tmp_path) as harness:
        old = harness.loop.bundle.file.sha256
        harness.type_text("the purple one")
        new = run_cli_json("deploy", create_bundle_variant("new"), tmp_path)["active"]
        harness.run_for(3)
        harness.press_button(GREEN)
        harness.run_for(2)
        harness.type_text("the pink one")
        harness.press_button(GREEN)
    assert [(entry.outcome, entry.bundle) for entry, _ in read_rounds(tmp_path)] == [("won", old), ("won", new)]


GAME_FUNCTION = "appliance.dialogue.find.Find.handle_event"
BUNDLE_FUNCTION = "appliance.resolve.dialogue_acts.compute_act_probabilities"


def fail_two_rounds(directory, monkeypatch, function_name):
    """Type two descriptions while `function_name` raises. Return the checksum of the bundle in use afterwards."""
    with LoopHarness(directory) as harness:
        monkeypatch.setattr(function_name, lambda *arguments, **options: 1 / 0)
        for _ in range(2):
            harness.type_text("the purple one")
            harness.run_for(1.1)
        return harness.loop.bundle.file.sha256


@pytest.mark.slow
def test_a_bundle_that_fails_in_play_is_rolled_back_by_the_device(tmp_path, create_bundle_variant, monkeypatch):
    good = run_cli_json("deploy", create_bundle_variant("good"), tmp_path)["active"]
    run_cli_json("deploy", create_bundle_variant("bad"), tmp_path)
    assert fail_two_rounds(tmp_path, monkeypatch, BUNDLE_FUNCTION) == good
    assert ZeroDivisionError.__name__ in BundleStore(StateDirectory(tmp_path)).get_status()["note"]


@pytest.mark.slow
@pytest.mark.parametrize(("is_deployed", "function_name"), [(True, GAME_FUNCTION), (False, BUNDLE_FUNCTION)])
def test_a_failure_of_a_game_or_with_the_shipped_bundle_logs_no_rollback(
    tmp_path, create_bundle_variant, monkeypatch, caplog, is_deployed, function_name
):
    if is_deployed:
        run_cli_json("deploy", create_bundle_variant("good"), tmp_path)
    expected_checksum = BundleStore(StateDirectory(tmp_path)).load_active().sha256
    assert fail_two_rounds(tmp_path, monkeypatch, function_name) == expected_checksum
    assert [record.name for record in caplog.records if record.levelname == "ERROR"] == ["appliance.app.loop"] * 2

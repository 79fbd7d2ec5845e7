"""Parsing of hand-edited settings and calibration files, and `regctl config`."""

import json
import random

import numpy as np
import pytest
from harness import GREEN, ROOT, LoopHarness, raises_caused_by, run_cli_expecting_error, run_cli_json
from journals import fill_journal

from appliance.app.preferences import Preferences
from appliance.core.errors import ConflictError, DeviceError, InputError
from appliance.storage.calibration import Calibration, apply_calibration_changes
from appliance.storage.journal import open_journal
from appliance.storage.settings import MAX_JOURNAL_MEGABYTES, Settings
from appliance.storage.settings_file import load_settings_leniently
from appliance.storage.state import StateDirectory
from regctl.fleet import transfer

SHIPPED = (ROOT / "firmware_config/settings.toml").read_text()
VALID_PREFIX = "[camera]\nmains_hz = 60  # Boston\n"
INVALID_SETTINGS = {  # each maps to the expected value of `journal.pictures`
    "[sound]\nvolume = 11": True,
    "[sound]\nvolum = 3": True,
    "[sund]\nvolume = 3": True,
    "[pins]\nred = 22": True,
    "[display]\nenabeld = false": True,
    "[journal]\nmegabytes = -1": True,
    "[journal]\npictures = false\n[sound]\nvolume = 11": False,
    "[journal]\npictures = flase": False,
    '[journal]\npictures = "never"': False,
    "[journal]\npicture = false": False,
    "[journal]\nphotos = 0": False,
    "[journal]\npictures = true\nPictures = false": False,
    "[journal]\npictures = true\npictures = false": False,
    "[jornal]\npictures = false": False,
    "[[journal]]\npictures = false": False,
    "[journal\npictures = false": False,
    "[privacy]\nphotos = false": False,
    "[game]\npictures = false": False,
    "pictures = false": False,
    "[sound]\nspeaker = Jabra": False,
}


@pytest.fixture
def state(tmp_path):
    return StateDirectory(tmp_path)


@pytest.mark.parametrize("mistake", INVALID_SETTINGS)
def test_an_error_affects_only_its_key_fails_closed_and_is_repaired_by_config(state, mistake):
    state.settings_path.write_text(VALID_PREFIX + mistake)
    parsed = load_settings_leniently(state.settings_path)
    assert (parsed.settings.camera.mains_hz, parsed.settings.journal.pictures) == (60, INVALID_SETTINGS[mistake])
    assert transfer.get_status(str(state.directory)).faults == {"settings": parsed.fault}
    assert transfer.configure_device(str(state.directory), {"camera.fps": "15"}).notes
    repaired = state.load_settings()
    assert (repaired.camera.fps, repaired.camera.mains_hz, repaired.journal.pictures) == (
        15,
        60,
        INVALID_SETTINGS[mistake],
    )
    assert "# Boston" in state.settings_path.read_text()


@pytest.mark.parametrize("content", [b"[journal]\nmegabyts = 9000", b"format = 2", SHIPPED.encode("utf-16")])
def test_an_uncertain_size_limit_takes_the_maximum(state, content):
    state.settings_path.write_bytes(content)
    assert load_settings_leniently(state.settings_path).settings.journal.megabytes == MAX_JOURNAL_MEGABYTES


def test_no_single_typo_enables_storing_images(state):
    rng, text = random.Random(0), SHIPPED.replace("pictures = true", "pictures = false")
    start = text.index("[journal]")
    for _ in range(200):
        offset = rng.randrange(start, start + len("[journal]\npictures = false"))
        state.settings_path.write_text(
            text[:offset] + rng.choice(["", *'ae[]="., \n']) + text[offset + rng.randrange(2) :]
        )
        assert not load_settings_leniently(state.settings_path).settings.journal.pictures, (
            state.settings_path.read_text()
        )


@pytest.mark.slow
def test_config_shows_and_changes_settings_over_ssh_and_keeps_comments(sshd):
    path = StateDirectory(sshd.state).settings_path
    path.write_text(SHIPPED)
    changes = ("Sound.Volume=5", "sound.speaker=Jabra '510'; $HOME", "journal.pictures=no", "camera.mains_hz=60")
    output = run_cli_json("config", "table", *changes, env=sshd.env)
    assert (output["sound"]["volume"], output["sound"]["speaker"]) == (5, "Jabra '510'; $HOME")
    assert (output["journal"]["pictures"], output["camera"]["mains_hz"]) == (False, 60)
    assert [line.partition("#")[2] for line in path.read_text().splitlines()] == [
        line.partition("#")[2] for line in SHIPPED.splitlines()
    ]
    assert "SECTION.KEY=VALUE" in run_cli_expecting_error("config", "table", "sound.volume", env=sshd.env)


@pytest.mark.parametrize("bad", ["sound.volume=11", "sound.loud=1", "volume=3", "pins.red=22", "journal.pictures="])
def test_an_invalid_value_changes_nothing(state, bad):
    state.settings_path.write_text(SHIPPED)
    name, _, value = bad.partition("=")
    with pytest.raises(DeviceError, match=name.partition(".")[0]):
        transfer.configure_device(str(state.directory), {"camera.fps": "15", name: value})
    assert state.settings_path.read_text() == SHIPPED


def test_config_swaps_pins_repairs_a_value_and_overrides_the_menu(state):
    state.settings_path.write_text("[sound]\nvolume = 11  # loud hall\n")
    preferences = Preferences(state)
    preferences.set_overrides(volume=2)
    transfer.configure_device(str(state.directory), {"pins.red": "22", "pins.green": "23", "sound.volume": "7"})
    preferences.reload()
    assert (preferences.volume, preferences.settings.pins.red, preferences.fault) == (7, 22, "")
    assert "volume = 7  # loud hall" in state.settings_path.read_text()


def test_config_lowers_the_size_limit_only_after_a_pull(state, tmp_path):
    rng, device = np.random.default_rng(0), str(state.directory)
    fill_journal(state.directory, range(30), lambda _: rng.bytes(40_000))
    with raises_caused_by(ConflictError, match=r"journal\.megabytes"):
        transfer.configure_device(device, {"journal.megabytes": "1"})
    assert state.load_settings() == Settings()
    transfer.pull_rounds(device, tmp_path / "rounds")
    assert transfer.configure_device(device, {"journal.megabytes": "1"}).settings["journal"]["megabytes"] == 1


def test_calibration_is_case_insensitive(state):
    state.calibration_path.write_text('\ufeff{"Area": [0.2, 0.2, 0.8, 0.8],\r\n"visitor": "Top", "note": "hall"}')
    assert (state.load_calibration(), state.calibration_fault) == (
        Calibration(area=(0.2, 0.2, 0.8, 0.8), visitor="top"),
        "",
    )


@pytest.mark.parametrize("text", ['{"aera": [0.2, 0.2, 0.8, 0.8]}', '{"area": [20, 20, 80, 80]}', '{"area": [0.2,', ""])
def test_an_invalid_calibration_stores_no_scene_and_is_not_overwritten(state, text):
    state.calibration_path.write_text(text)
    assert list(transfer.get_status(str(state.directory)).faults) == ["calibration"]
    with LoopHarness(state.directory) as harness:
        harness.type_text("the purple one")
        harness.press_button(GREEN)
        assert "calibration" in harness.loop.health.faults
    with open_journal(state.journal_path) as journal:
        ((_, entry, image_id),) = journal.iter_rounds()
    assert (image_id, entry.scene.objects, entry.is_learnable) == (None, [], False)
    assert state.calibration_path.read_text() == text


def test_only_the_invalid_calibration_keys_must_be_given_again(state):
    state.calibration_path.write_text(json.dumps({"area": [0.2, 0.2, 0.8, 0.8], "visitor": "north"}))
    with pytest.raises(InputError, match="--visitor") as raised:
        apply_calibration_changes(state.calibration_path, {})
    assert "--area" not in str(raised.value)
    assert apply_calibration_changes(state.calibration_path, {"visitor": "top"}).area == (0.2, 0.2, 0.8, 0.8)


def test_saving_the_exposure_preserves_the_owners_edits(state):
    state.write(Calibration(visitor="left"))
    state.save_exposure(Calibration(brightness=90))
    assert state.load_calibration() == Calibration(visitor="left", brightness=90)

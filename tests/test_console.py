"""The owner's console in Chromium, reaching a running appliance through a real sshd."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser_helpers import get_http_status, get_screen_point, launch_chromium, open_page, run_server
from fakes import SshServer
from harness import PIECES, REGCTL, SCENE, TABLE_IMAGE, LoopHarness, run_cli_json, wait_until, write_json_lines
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from appliance.control.socket_handlers import RequestHandlers
from appliance.core.rounds import Utterance
from appliance.core.scene_records import SceneRecord
from appliance.core.strategy import Strategy
from appliance.storage.bundle_store import BundleStore
from appliance.storage.calibration import QUARTER_TURNS, Calibration
from appliance.storage.journal import Entry
from appliance.storage.journal import open_journal as opened_journal
from appliance.storage.settings import Settings
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import encode_jpeg, read_image
from regctl.console.settings_form import CHOICES, LABELS
from regctl.data.rounds import load_dataset

pytestmark = pytest.mark.real_time

IMAGE_SHAPE = TABLE_IMAGE.shape[:2]
TRAINING_TIMEOUT_MS = 240_000


def create_lost_round(round_id, text):
    lines = [Utterance(offset_seconds=1, speaker="visitor", text=text)]
    scene = SceneRecord.from_scene(SCENE)
    return Entry(id=round_id, game="find", scene=scene, outcome="lost", text=text, utterances=lines, guesses=[9])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("console")


@pytest.fixture(scope="module")
def device(directory, find_program, photo_path):
    """An appliance on a recorded camera, with two rounds in its journal. It needs no speech, which is slow to load."""
    recording = write_json_lines(directory / "recording.jsonl", [{"frame": str(photo_path)}])
    with SshServer(directory / "ssh", find_program("sshd")) as sshd:
        with opened_journal(StateDirectory(sshd.state).journal_path) as journal:
            journal.add_rounds(
                [
                    (create_lost_round("aa", "the <i>pink</i> one"), encode_jpeg(TABLE_IMAGE)),
                    (create_lost_round("bb", "a prank"), None),
                ]
            )
        no_models = {
            "REGCTL_VOSK_MODEL": str(directory),
            "REGCTL_PIPER_VOICE": str(directory),
            "REGCTL_MODELS": str(directory),
        }
        command = [REGCTL, "run", "--state", sshd.state, "--recording", recording]
        with subprocess.Popen(command, env=os.environ | no_models) as appliance:
            try:
                wait_until(StateDirectory(sshd.state).socket_path.exists, 90)
                yield sshd
            finally:
                appliance.terminate()


@pytest.fixture(scope="module")
def url(device, directory, recogniser):
    with run_server("console", "table", "--rounds", directory / "rounds", env=device.env) as address:
        yield address()


@pytest.fixture(scope="module")
def page(find_program, url):
    with launch_chromium(find_program) as browser, open_page(browser, f"{url}#review") as page:
        yield page


def call_action(url, action, **values):
    request = urllib.request.Request(f"{url}do/{action}", json.dumps(values).encode())
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.read().decode()


def click_twice(button):
    button.click()
    button.click()


def test_rounds_are_corrected_and_dropped_in_place(page, directory):
    page.click("nav >> text=Review")
    corrected, prank = (page.locator("#rounds article", has_text=words) for words in ("pink", "a prank"))
    expect(corrected.locator("ol")).to_contain_text("the <i>pink</i> one")
    expect(corrected.locator("img")).to_have_js_property("naturalWidth", IMAGE_SHAPE[1])
    corrected.get_by_label("Thing 9", exact=True).click()
    corrected.locator("input").fill("the pink one")
    corrected.get_by_text("Save").click()
    expect(corrected.locator("output")).to_contain_text("Mended")
    expect(corrected.locator("h3")).to_have_text("Find: won")
    expect(corrected.locator("ol")).to_have_text("visitorthe pink one")
    click_twice(prank.locator(".drop"))
    expect(prank).to_have_count(0)
    examples = [
        (episode.text, episode.target) for episode in load_dataset(directory / "rounds").episodes if not episode.lesson
    ]
    assert examples == [("the pink one", 9)]
    assert b"prank" not in (directory / "rounds/journal.sqlite").read_bytes()


def test_a_lesson_is_trained_deployed_and_undone(page, device, url, directory, photo_path, is_long_run):
    def is_in_lexicon(name):
        return any(
            name in word for word in BundleStore(StateDirectory(device.state)).load_active().bundle.lexicon.words
        )

    def train():
        page.click("#train")
        expect(page.locator("#train")).to_be_enabled(timeout=TRAINING_TIMEOUT_MS)
        expect(page.locator("#train-result")).to_contain_text("The gate passed")
        expect(page.locator("#verdict")).to_contain_text(re.compile(r"simulated listeners\d+% right; the .* gets \d+%"))

    page.click("nav >> text=Teach")
    expect(page.locator("#shot polygon")).to_have_count(len(PIECES))
    page.mouse.click(*get_screen_point(page.locator("#shot"), *PIECES[4].find_interior_point(), IMAGE_SHAPE))
    expect(page.locator("#preview")).to_be_visible()
    for name, reply in (("help", "Give a name"), ("zzxqy", "does not know"), ("Moon rocket", "Saved")):
        page.fill("#name", name)
        page.click("#save-lesson")
        expect(page.locator("#lesson-result")).to_contain_text(reply)
    (lesson,) = call_action(url, "list_rounds", outcome="taught")["rounds"]
    assert np.allclose(np.mean(lesson["outline"], axis=0), (PIECES[4].x, PIECES[4].y), atol=25)
    train()
    assert is_in_lexicon("moon rocket")
    click_twice(page.locator("#lessons .drop"))
    expect(page.locator("#lessons-result")).to_contain_text("Undone")
    assert not any(episode.lesson for episode in load_dataset(directory / "rounds").episodes)
    if is_long_run:
        train()
        assert not is_in_lexicon("moon rocket")

    page.set_input_files("#photo", {"name": "cat.heic", "mimeType": "image/heic", "buffer": b"ftypheic"})
    expect(page.locator("#shot-result")).to_contain_text("cat.heic: not a JPEG", ignore_case=True)
    page.set_input_files("#photo", photo_path)
    expect(page.locator("#shot-result")).to_be_hidden()
    expect(page.locator("#shot polygon")).to_have_count(len(PIECES))


def test_the_play_area_and_the_settings_reach_the_appliance(page, device, url):
    state = StateDirectory(device.state)
    page.click("nav >> text=Set up")
    expect(page.locator("#seen polygon")).to_have_count(len(PIECES))
    page.mouse.move(*get_screen_point(page.locator("#view"), 10, 10, IMAGE_SHAPE))
    page.mouse.down()
    page.mouse.move(*get_screen_point(page.locator("#view"), 320, 315, IMAGE_SHAPE), steps=3)
    page.mouse.up()
    page.click("[data-side=left]")
    page.click("#save-area")
    expect(page.locator("#area-result")).to_contain_text("4 things")
    assert state.load_calibration().visitor == "left"
    expect(page.locator("#seen polygon")).to_have_count(4)
    centroids = sorted(
        np.mean(obj["outline"], axis=0).round(1).tolist() for obj in call_action(url, "get_live_view")["things"]
    )
    assert np.allclose(centroids, sorted([p.x / 640, p.y / 480] for p in [*PIECES[:2], *PIECES[4:6]]), atol=0.11)

    page.get_by_label("How Guide describes").select_option(label=CHOICES["game.strategy"][Strategy.MINIMAL])
    page.click("#save-settings")
    expect(page.locator("#settings-result")).to_contain_text("Saved")
    assert "sound.volume" in call_action(
        url, "update_settings", changes={"sound.volume": "11", "game.strategy": "episodic"}
    )
    assert (state.load_settings().game.strategy, state.load_settings().sound.volume) == (Strategy.MINIMAL, 7)


def test_outlines_stay_aligned_while_the_play_area_changes(tmp_path):
    state = StateDirectory(tmp_path)
    positions = np.array([(piece.x / 640, piece.y / 480) for piece in PIECES])
    with LoopHarness(tmp_path) as harness:
        handlers = RequestHandlers(harness.loop, lambda function: function(harness.now))
        state.write(Calibration(area=(0, 0, 0.5, 0.65), visitor="left"))
        for _ in range(60):
            harness.run_for(harness.tick_seconds)
            objects = next(handlers.handle_request("look"))["things"]
            assert all(np.hypot(*(positions - np.mean(obj["outline"], axis=0)).T).min() < 0.04 for obj in objects)
        assert len(objects) == 4


def test_the_empty_table_is_learned_and_forgotten(page, device):
    page.click("nav >> text=Set up")
    page.click("#learn-empty")
    expect(page.locator("#empty-result")).to_contain_text("Learned")
    page.click("#save-area")  # with no change, although the fields show the area rounded
    expect(page.locator("#area-result")).to_contain_text("Saved")
    assert StateDirectory(device.state).empty_table_path.exists()
    page.click("[data-side=top]")
    expect(page.locator("#area-result")).to_contain_text("forgets the learned empty table")
    page.click("#save-area")
    expect(page.locator("#area-result")).to_contain_text("empty table was forgotten")
    page.click("#learn-empty")
    expect(page.locator("#empty-state")).to_have_text("It has been learned.")
    expect(page.locator("#empty-result")).to_contain_text("Learned")
    page.click("#forget-empty")
    expect(page.locator("#empty-result")).to_contain_text("Forgotten")
    assert not StateDirectory(device.state).empty_table_path.exists()


def test_a_study_is_started_and_stopped(page, url):
    page.click("nav >> text=Study")
    page.fill("#study-name", "open day")
    page.get_by_label(CHOICES["game.strategy"][Strategy.EPISODIC]).last.check()
    page.click("#start-study")
    expect(page.locator("#study-state")).to_contain_text("is running")
    assert set(call_action(url, "get_study_status")["conditions"]) == {"installment", "episodic", "minimal"}
    click_twice(page.locator("#stop-study"))
    expect(page.locator("#study-state")).to_contain_text("has stopped")


def test_doctor_and_calibrate_take_a_device(device, tmp_path):
    out = tmp_path / "result.png"
    result = run_cli_json(
        "calibrate", "table", "--area", "0,0,100,100", "--visitor", "bottom", "--out", out, env=device.env
    )
    assert result["objects"] == len(PIECES)
    assert read_image(out).shape[1] == 2 * IMAGE_SHAPE[1]
    findings = run_cli_json("doctor", "table", env=device.env, ok=False)
    assert (findings["camera"]["ok"], findings["models"]["ok"]) == (True, False)


def test_requests_need_the_secret_path_and_the_same_origin(url, device):
    secret = urlsplit(url).path
    assert [get_http_status(url, path) for path in (secret, "/", f"{secret}actions.py")] == [200, 404, 404]
    assert get_http_status(url, "/do/update_settings", "POST") == 404
    for headers in ({"Host": "evil.example:80"}, {"Origin": "http://evil.example"}, {"Origin": "null"}):
        assert get_http_status(url, f"{secret}do/update_settings", "POST", **headers) == 403
    assert "round_id" in call_action(url, "correct", drop=True)
    assert StateDirectory(device.state).socket_path.stat().st_mode & 0o007 == 0


@given(st.sampled_from(list(QUARTER_TURNS)), st.integers(0, 29), st.integers(0, 29))
def test_play_area_coordinates_map_back_to_the_full_frame(visitor, x, y):
    calibration = Calibration(area=(0.1, 0.2, 0.6, 0.95), visitor=visitor)
    full_frame = np.arange(40 * 100).reshape(40, 100)
    area = calibration.crop_play_area(full_frame)
    x_fraction, y_fraction = calibration.to_frame_coordinates((x + 0.5) / area.shape[1], (y + 0.5) / area.shape[0])
    assert full_frame[int(y_fraction * 40), int(x_fraction * 100)] == area[y, x]


def test_every_setting_and_strategy_has_a_label():
    sections = Settings().model_dump(exclude={"format"})
    assert {f"{section}.{key}" for section, keys in sections.items() for key in keys} == set(LABELS)
    assert set(CHOICES["game.strategy"]) == set(Strategy)

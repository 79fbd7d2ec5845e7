"""`regctl demo` in Chromium. Most tests share one demo, on a photo, and leave it idle with every piece in place."""

import contextlib
import json
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
from browser_helpers import (
    get_http_status,
    get_screen_point,
    launch_chromium,
    open_page,
    run_server,
    wait_for_condition,
)
from harness import PIECES, ROOT, SCENE, wait_until
from playwright.sync_api import expect

from appliance.language.resources import DEVICE_LANGUAGE, load_language_tables
from appliance.language.words import tokenise
from appliance.resolve.resolver import Resolver
from appliance.storage.journal import open_journal
from regctl.simulation.tabletop import FRAME_SHAPE, RenderedTable
from regctl.simulation.voices import synthesise_speech

pytestmark = pytest.mark.real_time

SEED = 4
GREEN_KEY, RED_KEY = "F2", "F4"
STRINGS = load_language_tables(DEVICE_LANGUAGE, "page.toml")
RECORD_STREAMS_SCRIPT = """
window.streams = [];
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (options) => streams[streams.push(await open(options)) - 1];
"""
ACTIVE_STREAM_COUNT_SCRIPT = "streams.filter((stream) => stream.active).length"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="module")
def browser(find_program, directory):
    """Its microphone plays voice.wav once, each time that it is opened."""
    microphone = f"--use-file-for-fake-audio-capture={directory}/voice.wav%noloop"
    with launch_chromium(
        find_program, "--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream", microphone
    ) as instance:
        yield instance


@pytest.fixture(scope="module")
def url(photo_path, directory, recogniser, synthesiser):
    with run_server("demo", photo_path, "--seed", SEED, "--state", directory / "state") as read_url:
        yield read_url()


@pytest.fixture
def page(browser, url):
    with open_page(browser, url, RECORD_STREAMS_SCRIPT, has_touch=True) as page:
        expect(page.locator("#marks polygon")).to_have_count(len(PIECES))
        yield page
        page.keyboard.down(RED_KEY)
        if page.locator("body").get_attribute("data-game") != "idle":
            expect(page.locator("body")).to_have_attribute("data-game", "idle")
        if page.locator("#put-back").is_visible():
            page.locator("#put-back").dispatch_event("click")
            expect(page.locator("#marks polygon")).to_have_count(len(PIECES))


def submit_text(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def expect_prompt(page, prompt_id):
    expect(page.locator("#prompt")).to_have_attribute("data-prompt-ids", prompt_id)


def expect_label(page, button, mode, key=None):
    """Wait until `button` shows its label for the button mode `mode`, or that mode's label `key`."""
    expect(page.locator(f"#{button} strong")).to_have_text(STRINGS["buttons"][mode][key or button][0])


def click_piece(page, index):
    page.mouse.click(*get_screen_point(page.locator("#table"), *PIECES[index].find_interior_point(), (480, 640)))


def play_into_microphone(page, directory, text):
    soundfile.write(directory / "voice.wav", np.pad(synthesise_speech(text, "rms"), 8000), 16000)
    wait_for_condition(page, lambda: not get_states(page)[-1]["speaking"])
    page.click("#microphone")


def get_states(page):
    return [json.loads(message) for message in page.received if isinstance(message, str)]


def get_presses(page):
    """Return the button presses since the page was opened."""
    first, *later = get_states(page)
    start = max((entry["number"] for entry in first["transcript"]), default=0)
    entries = {entry["number"]: entry for state in later for entry in state["transcript"] if entry["number"] > start}
    return [entry["text"] for _, entry in sorted(entries.items()) if entry["speaker"] == "button"]


def has_audio(page):
    return any(isinstance(message, bytes) and message[:1] == b"S" and len(message) > 1 for message in page.received)


def read_lesson_texts(directory):
    with open_journal(directory / "state/journal.sqlite") as journal:
        return [entry.text for _, entry, _ in journal.iter_rounds() if entry.outcome == "taught"]


def test_find_by_typing(page):
    for button, game in (("green", "find"), ("red", "guide")):
        expect(page.locator(f"#{button} strong")).to_have_text(STRINGS["games"][game][0])
    page.fill("#text", "the red cross")
    expect(page.locator("#marks text")).to_have_count(2)
    page.fill("#text", "the red cross above the purple one <br>")
    expect_label(page, "green", "describe", "typed")
    page.click("#green")
    expect(page.locator("#prompt")).to_contain_text("The red cross")
    assert not page.locator("#transcript br").count()
    page.click("#red")
    submit_text(page, "no, the pink P")
    expect(page.locator("#prompt")).to_contain_text("The chunky pink piece")
    expect(page.locator("#marks .guess")).to_have_count(1)
    page.keyboard.press(GREEN_KEY)
    expect(page.locator("#prompt")).to_have_class("won")
    assert get_presses(page) == ["red", "green"]


def test_guide_is_won_by_keyboard_alone_and_its_result_stays(page, bundle):
    page.keyboard.press(RED_KEY)
    expect_prompt(page, "guide_last")
    target = Resolver(bundle, SCENE).resolve(tokenise(page.locator("#prompt").inner_text())).posterior.argmax()
    states = [state for state in get_states(page) if state["game"] == "guide"]
    assert {(state["guess"], obj["probability"]) for state in states for obj in state["objects"]} == {(None, None)}
    page.keyboard.press("Tab")
    for key in ["ArrowLeft"] * 6 + ["ArrowUp"] * 6:
        page.keyboard.press(key)
    for _ in range(12):
        x, y = page.evaluate("[document.activeElement.obj.x, document.activeElement.obj.y]")
        dx, dy = PIECES[target].x - x, PIECES[target].y - y
        if max(abs(dx), abs(dy)) < 60:
            break
        horizontal_key = "ArrowRight" if dx > 0 else "ArrowLeft"
        page.keyboard.press(horizontal_key if abs(dx) > abs(dy) else "ArrowDown" if dy > 0 else "ArrowUp")
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_have_class("won")
    expect(page.locator("#aside")).to_be_visible()
    expect(page.locator("#prompt")).to_have_class("won")
    page.click("#put-back")
    expect(page.locator("#aside")).to_be_hidden()


def test_typing_scrolling_and_holding_press_nothing(page):
    submit_text(page, "the pink P")
    expect_label(page, "green", "answer")
    touch = page.context.new_cdp_session(page)
    x, y = get_screen_point(page.locator("#green"), 1, 1, (2, 2))
    for kind, dy in (("touchStart", 0), ("touchMove", -20), ("touchMove", -40)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y + dy}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.focus("#green")
    page.keyboard.type("green, at the bottom left\n")
    expect(page.locator("#transcript")).to_contain_text("green at the bottom left")
    page.keyboard.down(RED_KEY)
    expect(page.locator("body")).to_have_attribute("data-game", "idle")
    page.keyboard.up(RED_KEY)
    page.keyboard.press(GREEN_KEY)
    expect_label(page, "red", "describe")
    page.tap("#red")
    expect(page.locator("body")).to_have_attribute("data-game", "idle")
    assert get_presses(page) == ["green"]


def test_table_instruction_and_buttons_stay_in_view(page):
    submit_text(page, "the pink P")
    expect(page.locator("#marks .guess")).to_have_count(1)
    page.locator("#prompt").evaluate("node => node.textContent = 'the blue bar just below the cross, '.repeat(6)")
    for width, height in ((360, 640), (800, 480), (740, 360)):
        page.set_viewport_size({"width": width, "height": height})
        for part in ("#table", "#prompt", "#green", "#red"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.98)


def test_green_stores_a_typed_name_unless_it_is_refused(page, directory):
    page.click("#teach")
    submit_text(page, "")
    expect_prompt(page, "teach_no_name")
    click_piece(page, 0)
    expect_prompt(page, "teach_ask")
    submit_text(page, "snail")
    expect_prompt(page, "teach_confirm")
    expect(page.locator("#prompt")).to_contain_text("snail")
    page.fill("#text", "zzxqy")
    page.click("#green")
    expect_prompt(page, "teach_unhearable")
    page.keyboard.type("rocket")
    page.click("#green")
    wait_until(lambda: "rocket" in read_lesson_texts(directory))
    assert "snail" not in read_lesson_texts(directory)


def test_a_description_and_a_lesson_through_the_microphone(page, directory):
    page.click("#green")
    expect_label(page, "green", "describe")
    play_into_microphone(page, directory, "the purple one")
    expect(page.locator("#indicator")).to_have_text(STRINGS["text"]["listening"])
    expect(page.locator("#prompt")).to_contain_text("The purple")
    page.click("#microphone")
    page.click("#teach")
    click_piece(page, 1)
    expect_prompt(page, "teach_ask")
    play_into_microphone(page, directory, "this is a banana")
    expect_prompt(page, "teach_confirm")
    expect(page.locator("#prompt")).to_contain_text("banana")
    page.click("#green")
    wait_until(lambda: any(text.endswith("banana") for text in read_lesson_texts(directory)))


def test_the_microphone_is_live_only_while_its_button_shows_it(page):
    button = page.locator("#microphone")
    button.evaluate("button => { button.click(); button.click(); }")
    expect(button).to_have_attribute("aria-pressed", "true")
    button.click()
    assert page.evaluate(ACTIVE_STREAM_COUNT_SCRIPT) == 0
    page.click("#green")
    button.click()
    # The indicator may still be on from the first stream's last audio, before the second stream is open.
    expect(button).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#indicator")).to_have_text(STRINGS["text"]["listening"])
    page.evaluate("streams.at(-1).getTracks()[0].dispatchEvent(new Event('ended'))")
    expect(page.locator("#notice")).to_contain_text(STRINGS["text"]["microphone_lost"])
    expect(page.locator("#indicator")).not_to_have_text(STRINGS["text"]["listening"])
    expect(button).to_have_attribute("aria-pressed", "false")
    assert page.evaluate(ACTIVE_STREAM_COUNT_SCRIPT) == 0


def test_only_the_most_recently_used_tab_plays_audio(page, browser, url):
    with open_page(browser, url) as other:
        expect(other.locator("#marks polygon").first).to_be_attached()
        for used, unused in ((other, page), (page, other)):
            wait_for_condition(used, lambda used=used: not get_states(used)[-1]["speaking"])
            used.received.clear()
            unused.received[:] = [message for message in unused.received if isinstance(message, str)]
            submit_text(used, "hello")
            wait_for_condition(used, lambda used=used: has_audio(used))
            assert not has_audio(unused)


def test_other_hosts_and_origins_are_refused(url):
    assert [get_http_status(url, "/"), get_http_status(url, "/server.py")] == [200, 404]
    for path in ("/", "/live"):
        for headers in ({"Host": "evil.example:80"}, {"Origin": "http://evil.example"}, {"Origin": "null"}):
            assert get_http_status(url, path, **headers) == 403


def test_a_rendered_table_with_no_speech_models_and_then_no_server(browser, tmp_path):
    piece = RenderedTable(1, SEED).pieces[0]
    environment = {"REGCTL_VOSK_MODEL": str(tmp_path), "REGCTL_PIPER_VOICE": str(tmp_path)}
    with contextlib.ExitStack() as demo:
        read_url = demo.enter_context(run_server("demo", "--pieces", 1, "--seed", SEED, env=environment))
        with open_page(browser, read_url()) as page:
            console = read_url()
            assert get_http_status(console, urlsplit(console).path) == 200
            expect(page.locator("#notice")).to_contain_text("not a Vosk model")
            expect(page.locator("#marks polygon")).to_have_count(1)
            page.mouse.move(*get_screen_point(page.locator("#table"), *piece.find_interior_point(), FRAME_SHAPE))
            page.mouse.down()
            page.mouse.move(*get_screen_point(page.locator("#table"), 170, 360, FRAME_SHAPE), steps=4)
            page.mouse.up()
            wait_for_condition(page, lambda: any(obj["x"] < piece.x - 200 for obj in get_states(page)[-1]["objects"]))
            submit_text(page, "the one on the left")
            expect(page.locator("#marks .guess")).to_have_count(1)
            page.locator("#marks polygon").press("Enter")
            expect(page.locator("#prompt")).to_have_class("won")
            demo.close()
            expect(page.locator("#notice")).to_contain_text(STRINGS["text"]["stopped"])
            expect(page.locator("#indicator")).to_have_text("")


def test_all_page_strings_are_in_the_language_directory():
    web = ROOT / "appliance/app/web"
    html, scripts = (web / "page.html").read_text(), "".join(path.read_text() for path in web.glob("*.js"))
    assert set(re.sub(r"<[^>]*>", " ", html).split()) == {"regctl", GREEN_KEY, RED_KEY}
    used = re.findall(r'data-(?:text|label)="(\w+)"', html) + re.findall(r'\bgetText\("(\w+)"', scripts)
    assert {"speak", "welcome"} <= set(used) <= set(STRINGS["text"])

"""Double clicks, key repeat, a slow connection and lost drags, in Chromium on a rendered table."""

import pytest
from browser_helpers import get_screen_point, launch_chromium, open_page, run_server, wait_for_condition
from playwright.sync_api import expect
from test_page import GREEN_KEY, RED_KEY, expect_label, expect_prompt, get_presses, get_states, submit_text

from regctl.simulation.tabletop import FRAME_SHAPE, RenderedTable

pytestmark = pytest.mark.real_time

SEED, PIECE_COUNT = 4, 2
PAST_DOUBLE_CLICK_MS = 600
# While `window.held` is an array, outgoing messages wait in it.
DELAY_SENDS = """
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) {
  window.held ? held.push(() => send.call(this, data)) : send.call(this, data);
};
"""


@pytest.fixture(scope="module")
def browser(find_program):
    with launch_chromium(find_program) as instance:
        yield instance


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    empty_directory = str(tmp_path_factory.mktemp("no-models"))
    environment = {"REGCTL_VOSK_MODEL": empty_directory, "REGCTL_PIPER_VOICE": empty_directory}
    with run_server("demo", "--pieces", PIECE_COUNT, "--seed", SEED, env=environment) as read_address:
        yield read_address()


@pytest.fixture
def page(browser, url):
    with open_page(browser, url, DELAY_SENDS, has_touch=True) as page:
        expect(page.locator("#marks polygon")).to_have_count(PIECE_COUNT)
        page.wait_for_timeout(PAST_DOUBLE_CLICK_MS)
        yield page
        page.keyboard.down(RED_KEY)
        expect(page.locator("body")).to_have_attribute("data-game", "idle")


def send_marker(page):
    """Wait until the server has handled every message from the page, and return the name of the active game."""
    page.fill("#text", "marker")
    wait_for_condition(page, lambda: get_states(page)[-1]["partial"] == "marker")
    page.fill("#text", "")
    wait_for_condition(page, lambda: not get_states(page)[-1]["partial"])
    return get_states(page)[-1]["game"]


def start_guess(page):
    submit_text(page, "the one on the left")
    expect_label(page, "green", "answer")


def release_message(page):
    page.evaluate("held.shift()?.()")


def test_a_double_click_on_yes_starts_no_round(page):
    start_guess(page)
    page.dblclick("#green", delay=20)
    assert (send_marker(page), get_presses(page)) == ("idle", ["green"])


def test_a_double_click_on_accept_does_not_reveal_the_target(page):
    page.click("#red")
    expect_prompt(page, "guide_last")
    page.dblclick("#green", delay=20)
    assert (send_marker(page), get_presses(page)) == ("guide", ["red", "green"])


def test_a_double_click_on_send_confirms_nothing(page):
    start_guess(page)
    page.fill("#text", "why did you think that?")
    page.dblclick("#green", delay=20)
    assert (send_marker(page), get_presses(page)) == ("find", [])


@pytest.mark.parametrize("key", [GREEN_KEY, "Enter"])
def test_a_repeating_key_presses_once(page, key):
    start_guess(page)
    page.focus("#green")
    for _ in range(2):
        page.keyboard.down(key)
        page.wait_for_timeout(PAST_DOUBLE_CLICK_MS)
    page.keyboard.up(key)
    assert (send_marker(page), get_presses(page)) == ("idle", ["green"])


def test_a_second_click_on_a_slow_connection_answers_no_later_prompt(page):
    start_guess(page)
    page.evaluate("window.held = []")
    for action in (lambda: page.click("#green"), lambda: release_message(page)):
        for _ in range(2):
            action()
            page.wait_for_timeout(PAST_DOUBLE_CLICK_MS)
    page.evaluate("window.held = null")
    assert (send_marker(page), get_presses(page)) == ("idle", ["green"])


@pytest.mark.parametrize("interruption", ["reload", "cancel"])
def test_an_interrupted_drag_leaves_no_piece_held(page, interruption):
    dragged, clicked = RenderedTable(PIECE_COUNT, SEED).pieces
    x, y = get_screen_point(page.locator("#table"), *dragged.find_interior_point(), FRAME_SHAPE)
    touch = page.context.new_cdp_session(page)
    for kind, offset in (("touchStart", 0), ("touchMove", 30), ("touchMove", 0)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + offset, "y": y}]})
    if interruption == "reload":
        page.reload()
    else:
        touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    expect(page.locator("#marks polygon")).to_have_count(PIECE_COUNT)
    page.mouse.click(*get_screen_point(page.locator("#table"), *clicked.find_interior_point(), FRAME_SHAPE))
    expect(page.locator("#marks polygon")).to_have_count(1)
    (remaining,) = get_states(page)[-1]["objects"]
    assert (remaining["x"], remaining["y"]) == pytest.approx((dragged.x, dragged.y), abs=40)
    page.click("#put-back")
    expect(page.locator("#marks polygon")).to_have_count(PIECE_COUNT)

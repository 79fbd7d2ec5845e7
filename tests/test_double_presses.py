"""Double presses of the real buttons, through gpiozero's mock pins."""

import pytest
from harness import GREEN, OWNER, RED, LoopHarness

from appliance.core.events import ButtonPress
from regctl.fleet import study

pytestmark = pytest.mark.slow


def count_accepted_presses(harness, button, interval, press_count=2, seconds=0.08):
    harness.run_for(1)
    line_count = len(harness.lines)
    for index in range(press_count):
        harness.devices.buttons.schedule_press(button, harness.now + index * interval, seconds)
    harness.run_for(press_count * interval + 0.1)
    return harness.lines[line_count:].count(("button", button))


@pytest.fixture
def harness(tmp_path):
    with LoopHarness(tmp_path) as harness:
        yield harness


@pytest.mark.parametrize(("interval", "press_count"), [(0.12, 2), (0.4, 2), (0.3, 5)])
def test_a_double_yes_starts_no_new_round(harness, interval, press_count):
    harness.type_text("the purple one")
    assert count_accepted_presses(harness, GREEN, interval, press_count) == 1
    assert (harness.get_last_line("round"), harness.game) == ("find won", None)


def test_a_double_press_advances_guide_by_one_step(harness):
    assert count_accepted_presses(harness, RED, 0.2) == 1
    assert count_accepted_presses(harness, RED, 0.55, seconds=0.45) == 1
    assert harness.game.record.turns == 2
    while harness.last_prompt_ids != ("guide_show_me",):
        assert count_accepted_presses(harness, GREEN, 0.2) == 1
    assert harness.game


def test_the_menu_accepts_fast_presses_only_of_repeatable_buttons(harness):
    assert count_accepted_presses(harness, OWNER, 0.2) == 1
    assert count_accepted_presses(harness, GREEN, 0.2) == 2  # louder
    assert count_accepted_presses(harness, RED, 0.2, press_count=6) == 6
    assert count_accepted_presses(harness, GREEN, 0.2) == 1
    assert harness.last_prompt_ids == ("menu_sure",)


def test_a_double_press_answers_one_question_of_a_study(harness, tmp_path):
    study.start_study(f"{tmp_path}/", "fair", "guide")
    harness.run_for(1)
    assert (count_accepted_presses(harness, RED, 0.2), harness.loop.dialogue.button_mode) == (1, "consent")
    harness.run_for(3)
    assert (count_accepted_presses(harness, GREEN, 0.2), harness.game.record.turns) == (1, 1)
    harness.press_button(RED, seconds=2)
    assert (count_accepted_presses(harness, GREEN, 0.2), harness.loop.dialogue.button_mode) == (1, "idle")


@pytest.mark.parametrize("button", [GREEN, RED])
def test_a_quick_player_loses_no_press(harness, button):
    assert count_accepted_presses(harness, button, 0.56, press_count=6) == 6


def test_a_click_on_an_earlier_prompt_is_dropped(harness):
    harness.type_text("the purple one")
    context = harness.loop.dialogue.button_context
    for _ in range(2):
        harness.loop.post_event(ButtonPress(GREEN, context))
        harness.run_for(2)
    assert (harness.get_last_line("round"), harness.game) == ("find won", None)


def test_a_first_press_stops_playback_and_its_repeat_does_not(tmp_path, synthesiser):
    with LoopHarness(tmp_path, synthesiser=synthesiser) as harness:
        assert count_accepted_presses(harness, RED, 0.2) == 1
        assert harness.loop.is_speaking and harness.loop.dialogue.button_mode == "skip"
        harness.run_for(0.5)
        harness.devices.buttons.schedule_press(GREEN, harness.now)
        harness.run_for(harness.tick_seconds)
        assert harness.loop.dialogue.button_mode == "search"

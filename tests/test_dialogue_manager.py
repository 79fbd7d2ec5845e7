"""The dialogue manager's typed inputs, and the state that the page gets from it."""

from dataclasses import replace

import pytest
from harness import GREEN, PIECES, RED, SCENE, LoopHarness
from test_games import DialogueDriver, start_lesson

from appliance.app.web.snapshot import create_snapshot
from appliance.core.events import ButtonLongPress, ButtonPress, TickEvent, TranscriptEvent
from appliance.core.games import FIND, PAPER_CONDITION
from appliance.core.runtime import get_shipped_path
from appliance.core.strategy import Strategy
from appliance.core.study import StudyPlan, StudyProgress
from appliance.dialogue.context import CameraStatus, MicrophoneStatus, StrategyChanged
from appliance.dialogue.grounded_table import ground_table
from appliance.dialogue.study import Study
from appliance.language.names import split_name
from appliance.lexicon.teaching import parse_owner_lesson
from appliance.storage.bundles import load_bundle
from appliance.vision.tracking import TableChange


def test_context_events_have_no_reply_and_apply_to_the_next_round(bundle):
    driver = DialogueDriver(bundle)
    for event in (StrategyChanged(Strategy.MINIMAL), MicrophoneStatus(can_hear=False)):
        assert driver.dialogue.handle_event(event, driver.now) == []
    for event in (ButtonPress(RED), TickEvent(), ButtonLongPress(RED), ButtonPress(GREEN), TickEvent()):
        driver.send_event(event)
    assert (driver.rounds[0].strategy, driver.prompt_ids) == ("minimal", ("find_by_buttons", "ask_whether"))


@pytest.mark.parametrize(
    ("components", "expected_id"),
    [(["disk"], "empty"), (["dark"], "fault_dark"), (["dark", "camera"], "fault_camera"), (["vision"], "fault_vision")],
)
def test_a_press_at_an_empty_scene_reports_the_cameras_fault(bundle, components, expected_id):
    driver = DialogueDriver(bundle, scene=replace(SCENE, objects=()))
    driver.send_event(CameraStatus.from_faults(components))
    driver.send_event(ButtonPress(GREEN))
    assert driver.prompt_ids == (expected_id,)


def test_a_ready_table_is_used_for_both_bundles_of_a_study(bundle):
    plans = (StudyPlan(running=True, game="find", conditions=FIND.study_conditions, seed=seed) for seed in "abcdefgh")
    plan = next(plan for plan in plans if plan.get_condition(0) == PAPER_CONDITION)
    study = Study(plan, StudyProgress(), bundle.generation_pack, load_bundle(get_shipped_path("paper.bundle")))
    driver = DialogueDriver(bundle, study=study)
    table = ground_table(bundle, SCENE, study_bundle=driver.dialogue.study_bundle)
    driver.dialogue.handle_table_change(TableChange(SCENE), table, driver.now)
    driver.send_event(ButtonPress(GREEN))
    driver.advance_time(4)
    driver.send_event(ButtonPress(GREEN))
    assert driver.dialogue.game.table.describer is table.study_table.describer
    driver.send_event(ButtonLongPress(RED))
    assert driver.dialogue.table.describer is table.describer


def test_a_table_of_an_outdated_bundle_is_grounded_again(bundle):
    driver, new_bundle = DialogueDriver(bundle), replace(bundle)
    driver.dialogue.set_bundle(new_bundle)
    driver.send_change(TableChange(SCENE, moved=(2,)))
    assert driver.dialogue.table.bundle is new_bundle


@pytest.mark.parametrize(
    ("text", "is_picked_up", "expected_id"),
    [("rocket", True, "teach_kept"), ("rocket", False, "teach_pick_up"), ("cross", True, "teach_unlearnable")],
)
def test_a_name_sent_with_green_is_stored_only_if_the_lesson_is_valid(bundle, text, is_picked_up, expected_id):
    driver = start_lesson(bundle)
    driver.send_text("snail")
    if is_picked_up:
        driver.pick_up(2)
    driver.send_event(TranscriptEvent((text,), typed=True, is_confirmed_name=True))
    assert driver.prompt_ids == (expected_id,)
    assert [record.text for record in driver.rounds] == [text] * (expected_id == "teach_kept")


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        ("this is a fire truck", "fire truck"),
        ("it is um a banana", "banana"),
        ("pick up the stapler", "stapler"),
        ("um this is my can opener", "can opener"),
        ("here is a pick axe", "pick axe"),
        ("can opener", "can opener"),
    ],
)
def test_the_device_and_the_trainer_find_the_same_name(bundle, text, expected_name):
    pack = bundle.generation_pack
    assert split_name(pack, text.split())[1] == expected_name
    assert parse_owner_lesson(pack, bundle.lexicon, text, is_pentomino=False).name == expected_name


def test_a_lesson_stores_no_lead_in_and_ignores_a_bystanders_sentence(bundle):
    driver = start_lesson(bundle)
    driver.pick_up(2)
    driver.send_speech("i think this is a stapler")
    assert not driver.send_speech("i think we should take the bus")
    driver.send_event(ButtonPress(GREEN))
    assert driver.rounds[0].text == "this is a stapler"


@pytest.mark.slow
def test_the_page_keeps_the_outcome_until_the_next_input_and_drops_the_put_back_request(tmp_path):
    with LoopHarness(tmp_path) as harness:
        harness.type_text("the purple one")
        harness.pick_up(harness.game.guess)
        harness.run_until(lambda: harness.last_prompt_ids == ("put_back",))
        state = create_snapshot(harness.loop)
        assert (state["outcome"], state["transcript"][-1]["prompt_ids"]) == ("won", ("find_found",))
        assert state["put_back_request"] == harness.get_last_line("device")
        harness.show_pieces(PIECES)
        state = create_snapshot(harness.loop)
        assert (state["outcome"], state["put_back_request"], state["is_in_round"]) == ("won", "", False)
        harness.press_button(GREEN)
        state = create_snapshot(harness.loop)
        assert (state["outcome"], state["is_in_round"]) == (None, True)

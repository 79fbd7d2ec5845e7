"""A static hand in view neither interrupts the rules nor prevents a round's image from being stored."""

from dataclasses import replace

import pytest
from harness import GREEN, PIECES, RED, SCENE, STAGE, TABLE_IMAGE, LoopHarness, remove_object
from test_games import DialogueDriver, start_lesson
from test_loop import read_rounds
from test_study import create_study_driver, press_after_delay

from appliance.core.events import ButtonLongPress, ButtonPress, TeachRequest, TickEvent
from appliance.dialogue.actions import RoundFinished
from appliance.vision.tracking import TableChange
from regctl.simulation.hands import Hand
from regctl.simulation.renderer import render_table

HAND_IN_VIEW = TableChange(SCENE, has_hand=True)


def show_hand(harness, piece):
    harness.devices.camera.frame = render_table(STAGE, PIECES, [Hand(piece.x, piece.y - 70, 1.57, 100, 5)])[0]
    harness.run_for(0.8)
    assert harness.loop.dialogue.table.image is None


def has_spoken_rules(driver):
    return bool({"find_intro", "guide_intro"} & set(driver.prompt_ids))


@pytest.mark.slow
@pytest.mark.parametrize("game", ["find", "guide", "teach"])
def test_the_image_is_stored_when_a_hand_pauses_before_the_pick_up(tmp_path, game):
    with LoopHarness(tmp_path) as harness:
        pieces_by_id = {harness.get_object_id(piece): piece for piece in PIECES}
        show_hand(harness, PIECES[6])
        if game == "teach":
            harness.loop.post_event(TeachRequest())
        else:
            harness.start_game(GREEN if game == "find" else RED)
        harness.type_text("the red cross on the right" if game == "find" else "snail")
        target = pieces_by_id[harness.game.record.target] if game == "guide" else PIECES[6]
        harness.show_pieces([piece for piece in PIECES if piece is not target])
        if game == "teach":
            harness.press_button(GREEN)
    ((entry, image),) = read_rounds(tmp_path)
    assert pieces_by_id[entry.target] is target
    assert image.startswith(b"\xff\xd8")


@pytest.mark.parametrize(("displacement", "has_image"), [(3, True), (80, False)])
def test_a_round_stores_no_image_of_another_layout(bundle, displacement, has_image):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_event(TableChange(SCENE, frame=TABLE_IMAGE))
    scene = replace(SCENE, objects=(replace(SCENE.objects[0], x=SCENE.objects[0].x + displacement), *SCENE.objects[1:]))
    driver.send_event(TableChange(scene, has_hand=True))
    driver.send_change(TableChange(remove_object(scene, 4), picked_up=(4,), has_hand=True))
    (finished,) = (action for action in driver.actions if isinstance(action, RoundFinished))
    assert (finished.image is TABLE_IMAGE) == has_image


def test_a_lesson_asks_to_see_an_object_that_came_with_the_hand(bundle):
    driver = start_lesson(bundle)
    driver.send_event(TableChange(remove_object(SCENE, 2), frame=TABLE_IMAGE))
    driver.send_event(replace(HAND_IN_VIEW, appeared=(2,)))
    driver.pick_up(2)
    assert "teach_unseen" in driver.prompt_ids
    driver.send_event(TableChange(SCENE, put_back=(2,), frame=TABLE_IMAGE))
    driver.pick_up(2)
    assert "teach_ask" in driver.prompt_ids


@pytest.mark.parametrize("button", [GREEN, RED])
@pytest.mark.parametrize("change", [HAND_IN_VIEW, TableChange(SCENE, moved=(2,)), TableChange(remove_object(SCENE, 2))])
def test_a_table_change_does_not_interrupt_the_rules(bundle, button, change):
    driver = DialogueDriver(bundle)
    rules = driver.send_event(ButtonPress(button))
    driver.send_change(change)
    assert driver.actions == []
    assert not driver.send_event(TickEvent(is_device_speaking=True))
    assert driver.send_event(TickEvent())
    game = driver.dialogue.game
    assert (game.record.utterances[0].text, game.table.scene) == (rules, change.scene)
    driver.send_event(ButtonLongPress(RED))
    assert driver.send_event(ButtonPress(button))
    assert not has_spoken_rules(driver)


def test_guide_chooses_another_target_if_its_own_goes_during_the_rules(bundle):
    driver = create_study_driver(bundle)
    driver.send_event(ButtonPress(RED))
    press_after_delay(driver, GREEN)
    assert has_spoken_rules(driver)
    record = driver.dialogue.game.record.model_copy()
    assert not driver.send_event(TableChange(remove_object(SCENE, record.target), removed=(record.target,)))
    assert driver.dialogue.game.record.target != record.target
    assert driver.dialogue.game.record.study == record.study


@pytest.mark.parametrize("button", [GREEN, RED])
@pytest.mark.parametrize(
    "interrupt",
    [
        lambda driver: driver.pick_up(3),
        lambda driver: driver.send_event(ButtonPress(GREEN)),
        lambda driver: driver.send_event(ButtonLongPress(RED)),
        lambda driver: driver.send_text("the purple one"),
    ],
    ids=["pick-up", "press", "hold", "text"],
)
def test_interrupted_rules_are_repeated(bundle, button, interrupt):
    driver = DialogueDriver(bundle)
    driver.send_event(ButtonPress(button))
    interrupt(driver)
    driver.send_event(TickEvent())
    driver.send_event(ButtonLongPress(RED))
    driver.send_event(ButtonPress(button))
    assert has_spoken_rules(driver)

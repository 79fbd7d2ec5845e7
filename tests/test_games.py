from dataclasses import replace

import numpy as np
import pytest
from harness import GREEN, OWNER, RED, SCENE, remove_object
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.events import (
    AsrAlternative,
    ButtonLongPress,
    ButtonPress,
    SpeakAction,
    TeachRequest,
    TickEvent,
    TranscriptEvent,
)
from appliance.core.scene import SceneObject
from appliance.core.strategy import Strategy
from appliance.dialogue.actions import RoundFinished
from appliance.dialogue.find_rules import POLICY_TABLE, Phase
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.manager import DialogueManager
from appliance.dialogue.questions import choose_question, compute_information_gain
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.language.typed_turns import parse_typed_turn
from appliance.language.words import tokenise
from appliance.resolve.dialogue_acts import DialogueAct
from appliance.vision.tracking import TableChange


class DialogueDriver:
    """Drives the dialogue manager. Each method returns the text that was spoken, and sets `prompt_ids` to its ids."""

    def __init__(self, bundle, button=None, strategy=Strategy.INSTALLMENT, scene=SCENE, **options):
        self.bundle, self.dialogue = bundle, DialogueManager(bundle, strategy, seed=3, **options)
        self.now, self.utterances, self.rounds = 100.0, [], []
        self.prompt_ids, self.all_prompt_ids = (), []
        self.send_change(TableChange(scene))
        if button:
            self.send_event(ButtonPress(button))
            self.send_event(TickEvent())
        self.game = self.dialogue.game

    def send_event(self, event):
        if isinstance(event, TableChange):
            return self.send_change(event)
        return self._collect_actions(self.dialogue.handle_event(event, self.now))

    def send_change(self, change, has_pending_embeddings=False):
        table = GroundedTable(self.bundle, change.scene, change.frame, has_pending_embeddings)
        return self._collect_actions(self.dialogue.handle_table_change(change, table, self.now))

    def send_embeddings(self, scene):
        return self._collect_actions(self.dialogue.handle_regrounding(GroundedTable(self.bundle, scene), self.now))

    def _collect_actions(self, actions):
        self.actions = actions
        self.rounds += [action.record for action in actions if isinstance(action, RoundFinished)]
        utterances = [action for action in actions if isinstance(action, SpeakAction)]
        self.utterances += [utterance.text for utterance in utterances]
        self.prompt_ids = tuple(prompt_id for utterance in utterances for prompt_id in utterance.prompt_ids)
        self.all_prompt_ids += self.prompt_ids
        return " ".join(utterance.text for utterance in utterances)

    def send_speech(self, text):
        return self.send_event(TranscriptEvent(tuple(tokenise(text))))

    def send_text(self, text):
        return self.send_event(parse_typed_turn(text, DEVICE_LANGUAGE))

    def advance_time(self, seconds):
        texts, prompt_count = [], len(self.all_prompt_ids)
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            texts.append(self.send_event(TickEvent()))
        self.prompt_ids = tuple(self.all_prompt_ids[prompt_count:])
        return " ".join(filter(None, texts))

    def pick_up(self, object_id):
        return self.send_event(TableChange(remove_object(SCENE, object_id), picked_up=(object_id,)))


def test_find_guesses_immediately_when_confident(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_speech("the purple one")
    assert (driver.prompt_ids, driver.game.guess) == (("find_guess",), 4)
    driver.send_event(ButtonPress(GREEN))
    assert (driver.rounds[0].outcome, driver.rounds[0].target, driver.rounds[0].confirmation) == ("won", 4, "press")


def test_find_delays_its_guess_while_an_asr_alternative_is_close(bundle):
    driver, words = DialogueDriver(bundle, GREEN), ("the", "grey", "one")
    alternative = AsrAlternative(words, ("the", "pink", "one"), 0)
    assert not driver.send_event(TranscriptEvent(words, alternatives=(alternative,))) + driver.advance_time(1)
    driver.send_event(TranscriptEvent(words))
    assert (driver.prompt_ids, driver.game.guess) == (("find_guess",), 10)


def test_find_extends_the_turn_timeout_when_uncertain_or_incomplete(bundle):
    driver = DialogueDriver(bundle, GREEN)
    assert not driver.send_speech("the red cross") + driver.advance_time(1)
    assert not driver.send_speech("above the") + driver.advance_time(2.5)
    assert driver.send_speech("purple one")
    assert driver.game.guess == 0


def test_the_belief_follows_revoked_words(bundle):
    driver = DialogueDriver(bundle, GREEN)
    top_indices = []
    for words in (("the", "pink"), ("the", "grey")):
        driver.send_event(TranscriptEvent(words, final=False))
        top_indices.append(driver.game.posterior.argmax())
    assert top_indices == [9, 10]


def test_find_asks_an_informative_question_and_recovers_from_a_wrong_answer(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_speech("it is at the bottom")
    driver.advance_time(2)
    assert driver.all_prompt_ids[-1] in ("ask_colour", "ask_shape")
    driver.send_speech("pink")
    driver.advance_time(1)
    assert driver.game.guess == 9
    driver.send_speech("no")
    driver.advance_time(1)
    driver.send_speech("sorry it is the grey one")
    driver.advance_time(2)
    assert driver.game.guess == 10


def test_three_wrong_guesses_lead_to_a_pick_up_request(bundle):
    driver, guesses = DialogueDriver(bundle, GREEN), []
    driver.send_speech("the purple one")
    while driver.game.state.phase is not Phase.AWAITING_PICK_UP:
        guesses += [driver.game.guess] * (driver.game.guess is not None)
        driver.send_event(ButtonPress(RED))
    assert len(set(guesses)) == len(guesses) == 3
    driver.pick_up(7)
    assert (driver.rounds[0].text, driver.rounds[0].target, driver.rounds[0].confirmation) == (
        "the purple one",
        7,
        "pick-up",
    )
    driver.advance_time(8)
    assert driver.prompt_ids == ("put_back",)


def test_no_with_a_better_description_guesses_again(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_speech("the purple one")
    driver.send_speech("no the pink one")
    driver.advance_time(2)
    assert driver.game.guess == 9


@pytest.mark.parametrize(
    ("turns", "expected_id"),
    [
        (["the red cross", "the pink one"], 9),
        (["the purple one", "the grey one"], 10),
        (["the green one on the left", "sorry, yellow", "at the top"], 2),
        (["the one below the", "orange L"], 9),
        (["a red one", "there is a yellow U above it"], 6),
    ],
)
def test_a_later_turn_extends_repairs_or_replaces_the_description(bundle, turns, expected_id):
    driver = DialogueDriver(bundle, GREEN)
    for turn in turns:
        driver.send_text(turn)
    assert driver.game.guess == expected_id


@given(
    st.lists(st.sampled_from(["blah", "yes", "no", "ok", "help", "red", "top", "the"]), min_size=1, max_size=8),
    st.booleans(),
)
def test_typed_words_always_get_a_reply(bundle, turns, is_find):
    driver = DialogueDriver(bundle, GREEN if is_find else RED)
    assert all(driver.send_text(turn) for turn in turns)


def test_the_other_one_rejects_the_guess(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_text("the red cross on the left")
    driver.send_text("the other cross")
    assert (driver.game.posterior[0], driver.game.posterior.argmax()) == (0, 6)


def test_teaching_in_mid_round_records_the_round_and_the_verbatim_name(bundle):
    driver = DialogueDriver(bundle, RED)
    driver.send_event(TeachRequest())
    driver.pick_up(2)
    driver.send_text("this is a cup")
    driver.send_event(ButtonPress(GREEN))
    assert [(record.game, record.text) for record in driver.rounds] == [("guide", ""), ("teach", "this is a cup")]


@pytest.mark.parametrize("button", [GREEN, RED])
def test_a_new_table_ends_the_round(bundle, button):
    driver = DialogueDriver(bundle, button)
    driver.send_event(TableChange(SCENE, moved=tuple(range(9))))
    assert driver.rounds[0].outcome == "table_changed"


def test_find_reports_no_match_and_ignores_chatter(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_speech("the black cross")
    driver.advance_time(2)
    assert driver.all_prompt_ids == ["find_intro", "find_start", "find_nothing"]
    driver.send_speech("shall we get some lunch")
    driver.advance_time(2)
    assert driver.game.guess is None


@pytest.mark.parametrize("target", range(len(SCENE)))
def test_find_works_by_buttons_alone(bundle, target):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_event(ButtonPress(GREEN))
    while not driver.rounds and driver.game.state.phase is not Phase.AWAITING_PICK_UP:
        question = driver.game.state.question
        is_yes = question.likelihoods[0, target] > 0.5 if question else driver.game.guess == target
        driver.send_event(ButtonPress(GREEN if is_yes else RED))
    assert driver.rounds[0].target == target


def test_guide_repairs_from_a_wrong_pick_up(bundle):
    driver = DialogueDriver(bundle, RED)
    target = driver.game.record.target
    neighbour = int(SCENE.distance_matrix[target].argmin())
    driver.pick_up(neighbour)
    assert driver.prompt_ids[0] == "guide_repair"
    assert not driver.send_event(TableChange(SCENE, put_back=(neighbour,)))
    driver.pick_up(target)
    assert (driver.rounds[0].outcome, driver.rounds[0].answers[0].outcome) == ("won", "wrong")


def test_guide_answers_questions(bundle):
    driver = DialogueDriver(bundle, RED)
    step = driver.utterances[-1]
    colour = next(word for word in step.split() if word in bundle.pack.naming.colours)
    assert driver.send_speech("again") == step
    for text in ("which one", f"the {colour} one?", "the pink one?" if colour != "pink" else "the grey one?"):
        driver.send_speech(text)
    assert driver.all_prompt_ids[-3:] == ["guide_which", "guide_yes", "guide_no"]
    assert not driver.send_speech("yes well we should go and find your mum")


def test_guide_replans_when_the_target_moves(bundle):
    driver = DialogueDriver(bundle, RED)
    target = driver.game.record.target
    objects = tuple(replace(obj, x=20, y=460) if obj.id == target else obj for obj in SCENE.objects)
    driver.send_event(TableChange(replace(SCENE, objects=objects), moved=(target,)))
    assert driver.prompt_ids[0] == "moved"
    assert driver.game.table.scene.objects[target].x == 20


def test_invitations_are_rate_limited_and_a_press_skips_the_introduction(bundle):
    driver = DialogueDriver(bundle)
    for event in (TableChange(SCENE, has_hand=True), TableChange(SCENE, has_hand=True), ButtonPress(RED)):
        driver.send_event(event)
    assert driver.all_prompt_ids == ["invite", "guide_intro"]
    assert driver.send_event(ButtonPress(RED))  # skips the introduction, and is no reject
    assert driver.dialogue.game.record.turns == 1


def test_an_empty_table_and_a_pile_are_reported(bundle):
    assert DialogueDriver(bundle, GREEN, scene=replace(SCENE, objects=())).all_prompt_ids == ["empty"]
    pile = SceneObject(99, 320, 460, (90, 90, 90), {}, {"area": 9000})
    driver = DialogueDriver(bundle, RED, scene=replace(SCENE, objects=(*SCENE.objects, pile)))
    assert driver.all_prompt_ids[:2] == ["spread", "guide_intro"]


PHRASES = ["the red one", "no", "yes", "left of the", "hello", "again", "the pink one", "[unk]", "i dont know"]
EVENTS = st.one_of(
    st.sampled_from(
        [
            ButtonPress(GREEN),
            ButtonPress(RED),
            ButtonPress(GREEN),
            ButtonPress(RED),
            ButtonPress(OWNER),
            ButtonLongPress(RED),
            TickEvent(),
        ]
    ),
    st.builds(
        TranscriptEvent, st.sampled_from([tuple(text.split()) for text in PHRASES]), st.booleans(), st.booleans()
    ),
    st.builds(
        lambda object_id: TableChange(remove_object(SCENE, object_id), picked_up=(object_id,)), st.integers(0, 11)
    ),
    st.sampled_from(
        [TableChange(SCENE, put_back=(1,)), TableChange(SCENE, moved=(2,)), TableChange(replace(SCENE, objects=()))]
    ),
)


@given(st.lists(EVENTS, max_size=40), st.sampled_from(list(Strategy)))
def test_any_event_sequence_returns_to_idle(bundle, events, strategy):
    driver = DialogueDriver(bundle, strategy=strategy)
    for event in events:
        driver.send_event(event)
    driver.advance_time(70)
    assert driver.dialogue.is_idle


def test_every_phase_has_an_action_for_both_buttons_and_for_quit():
    assert all({GREEN, RED, DialogueAct.QUIT} <= set(POLICY_TABLE[phase]) for phase in Phase)


@pytest.mark.parametrize(
    ("word", "outcomes", "rejected_ids"),
    [("y", ["won"], set()), ("Green", ["won"], set()), ("n", [], {4}), ("red", [], {4})],
)
def test_a_letter_or_a_buttons_name_answers_a_guess(bundle, word, outcomes, rejected_ids):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_text("the purple one")
    driver.send_text(word)
    assert [record.outcome for record in driver.rounds] == outcomes
    assert driver.game.state.belief_state.rejected_ids == rejected_ids


@pytest.mark.parametrize(("button", "game"), [(GREEN, "find"), (RED, "guide")])
@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        ("hello can you hear me", "greeting"),
        ("what is an N?", "definition"),
        ("wait", "take_your_time"),
        ("start over", "{game}_restart"),
    ],
)
def test_a_turn_that_describes_nothing_gets_its_own_reply(bundle, button, game, text, expected_id):
    driver = DialogueDriver(bundle, button)
    driver.send_speech(text)
    assert driver.prompt_ids[0] == expected_id.format(game=game)
    driver.send_speech("i want to stop")
    assert driver.rounds[0].outcome == "left"


def test_typing_for_help_when_idle_starts_no_game(bundle):
    driver = DialogueDriver(bundle)
    driver.send_text("help")
    assert driver.prompt_ids == ("invite",)
    assert driver.dialogue.is_idle


def test_no_question_uses_a_likely_target_as_its_landmark(bundle):
    questions = GroundedTable(bundle, SCENE).questions
    candidates = [question for question in questions if question.landmark is not None]
    assert len(candidates) > 5
    for question in candidates:
        # Two equally likely objects, which the question tells apart. The landmark is the second in one case only.
        order = np.argsort(-question.likelihoods[0]).tolist()
        nearest, farthest = order[0], next(index for index in reversed(order) if index != question.landmark)
        for other, expected in ((farthest, question), (question.landmark, None)):
            posterior = np.bincount([nearest, other], minlength=len(SCENE)) / 2
            assert compute_information_gain(question, posterior) > 0.1
            assert choose_question([question], posterior, (), allow_open=True) is expected


def test_an_unknown_word_is_retained_across_the_next_prompt(bundle):
    driver = DialogueDriver(bundle, GREEN)
    driver.send_text("the zonky one")
    driver.send_text("pink")
    driver.send_event(ButtonPress(GREEN))
    assert driver.rounds[0].text == "the zonky one . pink"


def test_a_pick_up_during_finds_introduction_ends_the_round_with_that_target(bundle):
    driver = DialogueDriver(bundle)
    driver.send_event(ButtonPress(GREEN))
    driver.pick_up(7)
    assert (driver.prompt_ids, driver.rounds[0].outcome, driver.rounds[0].target) == (("find_thanks",), "left", 7)


@pytest.mark.parametrize(("offset", "expected_id", "wrong_picks"), [(0, "guide_won", 0), (5, "guide_repair", 1)])
def test_a_pick_up_during_guides_introduction_is_judged_but_trains_nothing(bundle, offset, expected_id, wrong_picks):
    driver = DialogueDriver(bundle)
    driver.send_event(ButtonPress(RED))
    record = driver.dialogue.game.record
    driver.pick_up((record.target + offset) % len(SCENE))
    assert (driver.prompt_ids[0], record.wrong_pick_count, record.answers) == (expected_id, wrong_picks, [])


def test_a_wrong_and_a_correct_pick_up_in_one_change_win_with_no_training_data(bundle):
    driver = DialogueDriver(bundle, RED)
    target = driver.game.record.target
    wrong = (target + 5) % 12
    driver.send_event(TableChange(remove_object(remove_object(SCENE, target), wrong), picked_up=(target, wrong)))
    assert (driver.rounds[0].outcome, driver.rounds[0].answers) == ("won", [])


def start_lesson(bundle):
    driver = DialogueDriver(bundle)
    driver.send_event(TeachRequest())
    return driver


def test_the_latest_pick_up_is_the_target_of_a_lesson(bundle):
    driver = start_lesson(bundle)
    driver.pick_up(2)
    driver.send_event(TableChange(SCENE, put_back=(2,)))
    driver.pick_up(7)
    driver.send_text("snail")
    driver.send_event(ButtonPress(GREEN))
    assert (driver.rounds[0].target, len(driver.rounds[0].scene.objects)) == (7, 12)


@pytest.mark.parametrize("text", ["this is a brick", "this is a fire truck", "this is pink", "my mascot"])
def test_a_name_can_precede_the_pick_up(bundle, text):
    driver = start_lesson(bundle)
    driver.send_text(text)
    driver.pick_up(2)
    assert driver.all_prompt_ids == ["teach_intro", "teach_pick_up", "teach_confirm"]
    driver.send_event(ButtonPress(GREEN))
    assert driver.rounds[0].text == text


@pytest.mark.parametrize("text", ["this is a cross", "this is a fruit"])
def test_a_lesson_refuses_a_name_that_training_would_not_learn(bundle, text):
    driver = start_lesson(bundle)
    driver.pick_up(2)
    driver.send_text(text)
    assert driver.prompt_ids == ("teach_unlearnable",)
    assert driver.dialogue.button_mode == "teach"


def test_a_lesson_rejects_commands_as_names_and_typing_resets_its_timeout(bundle):
    driver = start_lesson(bundle)
    driver.pick_up(2)
    assert all(driver.send_text(text) and driver.dialogue.button_mode == "teach" for text in ("", "help", "this is"))
    for _ in range(3):
        driver.send_event(TranscriptEvent(("sna",), final=False, typed=True))
        driver.advance_time(20)
    driver.send_text("snail")
    driver.send_text("cancel")
    assert (driver.rounds[0].outcome, "snail" in driver.rounds[0].model_dump_json()) == ("left", False)


def test_typed_thanks_starts_no_round(bundle):
    driver = DialogueDriver(bundle)
    driver.send_text("thanks!")
    assert driver.dialogue.is_idle
    driver.send_text("yes")
    assert not driver.dialogue.is_idle


def test_picking_the_target_off_another_object_wins(bundle):
    driver = DialogueDriver(bundle, RED)
    target = driver.game.record.target
    uncovered = tuple(replace(obj, id=99) if obj.id == target else obj for obj in SCENE.objects)
    driver.send_event(TableChange(replace(SCENE, objects=uncovered), removed=(target,)))
    assert driver.rounds[0].outcome == "won"


def test_a_row_of_pens_is_not_classified_as_pentominoes():
    pens = tuple(replace(obj, shape={"I" if obj.id else "L": 0.9}) for obj in SCENE.objects[:4])
    assert (SCENE.has_pentominoes, replace(SCENE, objects=pens).has_pentominoes) == (True, False)

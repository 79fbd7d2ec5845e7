"""Only a clear yes, green or the pick-up confirms a guess."""

import os
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from harness import GREEN, OWNER, RED, SCENE, LoopHarness
from hypothesis import given, settings
from hypothesis import strategies as st
from test_games import DialogueDriver, start_lesson
from test_study import create_study_driver
from test_zero_shot_words import OBJECTS, everyday_scene  # noqa: F401

from appliance.core.events import ButtonPress, TickEvent
from appliance.language.typed_turns import parse_typed_turn
from appliance.language.words import tokenise
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.dialogue_acts import DialogueAct, ExpectedInput, classify_dialogue_act
from appliance.resolve.rescoring import rescore_nbest
from appliance.resolve.resolver import Resolver
from appliance.speech.barge_in import PromptEchoFilter
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.speech.recogniser import Hypothesis
from appliance.vision.tracking import TableChange
from regctl.simulation.voices import FLITE_VOICES, synthesise_speech

BANANA_ID = 4
# "Green" is the name of the yes button.
NOUNS = [
    word.text
    for word in load_zero_shot_classifier("en").vocabulary.words
    if word.kind == PartOfSpeech.NOUN and word.text != "green"
]
QUESTION_OPENERS = [
    "why did you think", "how did you know", "did you say", "is", "is that", "is it", "was that", "are you", "have you",
    "do you mean", "should i say", "can you tell me", "what do you mean", "who said", "okay why is", "so is this",
]  # fmt: skip
QUESTION_ENDINGS = ["that", "it", "yes", "correct", "right", "sure", "got it", "the banana", "the one", "exactly"]
QUESTIONS = st.builds("{} {}".format, st.sampled_from(QUESTION_OPENERS), st.sampled_from(QUESTION_ENDINGS))
UNCLEAR_ANSWERS = [
    "yes, no, wait", "yes, wait", "yes and no", "yes or no", "yeah, not really", "yes, maybe", "yes, but the other one",
    "not exactly", "yes, the hammer", "yes, pear", "okay", "wow", "right", "that's right next to the hammer",
    "sure about that", "perfect pitch", "yeah dunno", "yes, partly", "yes, kinda", "yes, mostly", "yes I think",
    "yeah right", "yeah, sure", "oh sure", "yes, you wish", "yeah, whatever",
]  # fmt: skip
CLEAR_ANSWERS = [
    "yes", "Yes!", "yep", "correct", "exactly", "yes that's it", "that's the one", "yes it is", "you got it",
    "yeah the banana", "yes, banana", "the banana, yes", "that's right, the banana", "yes, the yellow one",
    "um, yes, thank you", "wait, yes", "right, that's it", "no way, that's it", "yes! how did you know?",
    "yeah right, that's it", "yeah, right first time", "is right, yes", "that's the piece",
    "yes, that's what I was after", "I can't believe you got it",
]  # fmt: skip


@pytest.fixture(scope="module")
def start_guess(bundle, everyday_scene):  # noqa: F811
    """Return a function that starts a round in which the device has just guessed the banana."""

    def start():
        driver = DialogueDriver(bundle, GREEN, scene=everyday_scene)
        driver.send_text("the banana")
        assert driver.game.guess == BANANA_ID
        return driver

    return start


def transcribe_text(transcriber, driver, text, voice):
    return transcriber.transcribe_clip(driver.game.table.resolver, np.pad(synthesise_speech(text, voice), 4000))


def get_outcomes(driver):
    driver.advance_time(2)
    return [record.outcome for record in driver.rounds]


@pytest.mark.slow
def test_no_noun_of_the_vocabulary_is_a_yes(bundle, everyday_scene):  # noqa: F811
    assert len(NOUNS) > 1000
    for scene, expected_input in ((everyday_scene, ExpectedInput.ANSWER), (SCENE, ExpectedInput.SEARCH)):
        resolver = Resolver(bundle, scene)
        assert [
            noun
            for noun in NOUNS
            if classify_dialogue_act(resolver, tokenise(noun), expected_input).act is DialogueAct.YES
        ] == []


@pytest.mark.slow
@settings(max_examples=100)
@given(st.one_of(QUESTIONS, st.sampled_from(NOUNS), st.sampled_from(NOUNS).map("the {}".format)), st.booleans())
def test_no_noun_or_question_confirms_a_guess(start_guess, text, is_typed):
    driver = start_guess()
    driver.send_text(text) if is_typed else driver.send_speech(text)
    assert get_outcomes(driver) == []


@pytest.mark.parametrize(("text", "expected_outcomes"), [("game", []), ("stop", ["left"]), ("leave", ["left"])])
def test_one_word_ends_a_round_only_if_it_is_a_clear_command(start_guess, text, expected_outcomes):
    driver = start_guess()
    driver.send_speech(text)
    assert get_outcomes(driver) == expected_outcomes


@pytest.mark.parametrize("text", [*UNCLEAR_ANSWERS, "yes?", "that's it?", "correct?", "yes, the banana?"])
def test_an_unclear_answer_does_not_confirm_and_gets_a_reply(start_guess, text):
    driver = start_guess()
    assert driver.send_text(text)
    assert get_outcomes(driver) == []


@pytest.mark.parametrize(
    ("text", "expected_outcomes"), [("yes 👎", []), ("yes ❌", []), ("yes 🤔", []), ("yes 👍🏽", ["won"])]
)
def test_an_emoji_can_cast_doubt_on_a_typed_yes(start_guess, text, expected_outcomes):
    driver = start_guess()
    driver.send_text(text)
    assert get_outcomes(driver) == expected_outcomes


@pytest.mark.parametrize("text", CLEAR_ANSWERS)
@pytest.mark.parametrize("send_turn", [DialogueDriver.send_text, DialogueDriver.send_speech])
def test_a_clear_yes_confirms(start_guess, send_turn, text):
    driver = start_guess()
    send_turn(driver, text)
    assert (get_outcomes(driver), driver.rounds[0].target) == (["won"], BANANA_ID)


@pytest.mark.parametrize("template", ["{}", "the {}", "a {}", "um {}", "yes, the {}", "yes, but the {}"])
@pytest.mark.parametrize("noun", ["scissors", "banana", "mug", "hammer", "car"])
def test_a_noun_that_is_on_the_table_leads_to_a_guess_at_it(start_guess, template, noun):
    driver = start_guess()
    driver.send_text(template.format(noun))
    assert OBJECTS[driver.game.guess][0] == noun
    assert bool(driver.rounds) == ((template, noun) == ("yes, the {}", "banana"))


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        (["yes", "no", "wait"], []),
        (["yes", "wait"], []),
        (["yeah", "right"], []),
        (["yes", "the hammer"], []),
        (["yes", "pear"], []),
        (["the pen", "yes"], []),
        (["yes", "the banana"], ["won"]),
        (["yes", "yes"], ["won"]),
        (["yes", "come and look at this"], ["won"]),
    ],
)
def test_a_spoken_answer_is_classified_across_its_pauses(start_guess, segments, expected):
    driver = start_guess()
    for text in segments:
        driver.send_speech(text)
        driver.now += 0.25
        driver.send_event(TickEvent(is_visitor_speaking=True))
    assert get_outcomes(driver) == expected


@pytest.mark.parametrize("text", ["no, hammer", "sure, hammer"])
def test_a_noun_after_an_answer_leads_to_a_guess_at_it(start_guess, text):
    driver = start_guess()
    driver.send_text(text)
    assert OBJECTS[driver.game.guess][0] == "hammer"


@pytest.mark.parametrize("send_turn", [DialogueDriver.send_text, DialogueDriver.send_speech])
@pytest.mark.parametrize(
    "remark", ["I don't like Mondays", "it's cold in here", "who made this", "it has a camera", "cool table", "pear"]
)
def test_an_unrelated_remark_keeps_the_guess(start_guess, send_turn, remark):
    driver = start_guess()
    send_turn(driver, remark)
    driver.advance_time(4)
    driver.send_text("yes")
    assert [(record.outcome, record.target, record.text) for record in driver.rounds] == [
        ("won", BANANA_ID, "the banana")
    ]


@pytest.mark.parametrize("text", ["okay", "are you sure", "are you certain?", "yeah right"])
def test_an_unclear_answer_gets_a_request_for_yes_or_no(start_guess, text):
    driver = start_guess()
    driver.send_speech(text)
    assert driver.prompt_ids == ("find_guess", "find_yes_or_no")


@pytest.mark.parametrize(
    ("segments", "buttons"),
    [(["yes"], [GREEN]), (["yes", "no problem"], [GREEN]), (["yes", "no"], [RED]), (["yes", "wait"], [])],
)
def test_guide_classifies_a_spoken_answer_across_its_pauses(bundle, segments, buttons):
    driver, expected = DialogueDriver(bundle, RED), DialogueDriver(bundle, RED)
    for text in segments:
        driver.send_speech(text)
        driver.now += 0.25
        driver.send_event(TickEvent(is_visitor_speaking=True))
    driver.advance_time(1)
    for button in buttons:
        expected.send_event(ButtonPress(button))
    assert (driver.game.prompt_key, driver.game.record.answers) == (
        expected.game.prompt_key,
        expected.game.record.answers,
    )


def test_a_spoken_yes_becomes_final_in_a_room_that_is_never_silent(start_guess):
    driver = start_guess()
    driver.send_speech("yes")
    driver.now += 4
    driver.send_event(TickEvent(is_visitor_speaking=True))
    assert [record.outcome for record in driver.rounds] == ["won"]


def test_a_yes_that_waited_for_the_encoder_confirms_no_later_guess(bundle, everyday_scene):  # noqa: F811
    driver = DialogueDriver(bundle, GREEN, scene=everyday_scene)
    objects = (replace(obj, embedding=None, traits={"area": 3000}) for obj in everyday_scene.objects)
    driver.send_change(TableChange(replace(everyday_scene, objects=tuple(objects))), has_pending_embeddings=True)
    driver.send_text("the banana")
    assert driver.prompt_ids == ("find_looking",)
    driver.send_text("yes")
    driver.send_embeddings(everyday_scene)
    assert (driver.game.guess, driver.game.is_over) == (BANANA_ID, False)


@pytest.mark.parametrize("text", ["lemon", "how did you know that?", "yes, no, wait", "got it?", "is that it"])
def test_guide_takes_no_step_on_an_unclear_answer(bundle, text):
    driver = DialogueDriver(bundle, RED)
    prompt_key = driver.game.prompt_key
    driver.send_text(text)
    assert driver.game.prompt_key == prompt_key
    driver.send_text("okay, got it")
    assert driver.game.prompt_key != prompt_key


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        (["yes"], ["snail"]),
        (["yes it is"], ["snail"]),
        (["yes that's right"], ["snail"]),
        (["yes, it's a snail"], ["snail"]),
        (["yes, no, wait"], []),
        (["yes", "no"], []),
        (["yes, a rocket"], []),
        (["is that right"], []),
    ],
)
def test_a_lesson_is_kept_only_on_a_clear_yes(bundle, segments, expected):
    driver = start_lesson(bundle)
    driver.pick_up(2)
    driver.send_text("snail")
    for text in segments:
        driver.send_speech(text)
    driver.advance_time(1)
    assert [record.text for record in driver.rounds] == expected


@pytest.mark.parametrize("button", [RED, OWNER])
def test_no_word_answers_the_consent_question_or_the_menu(bundle, button):
    driver = create_study_driver(bundle)
    driver.send_event(ButtonPress(button))
    driver.advance_time(4)
    context = driver.dialogue.button_context
    for text in ("yes", "lemon", "green"):
        driver.send_text(text)
        driver.send_speech(text)
    assert driver.dialogue.button_context == context


@pytest.mark.parametrize(
    ("hypotheses", "is_uncertain"),
    [
        ([(0, "yes"), (-0.4, "guess")], True),
        ([(0, "yes"), (-0.4, "yeah"), (-3, "guess")], False),
        ([(0, "you got it"), (-0.4, "have you got it")], True),
        ([(0, "y")], True),
        ([(0, "the y is correct")], True),
        ([(0, "yep"), (-0.4, "yet")], False),
        ([(0, "yet"), (-0.4, "jet")], True),
        ([(0, "yeah go")], True),
    ],
)
def test_a_yes_that_may_be_misrecognised_is_uncertain(bundle, hypotheses, is_uncertain):
    transcript = rescore_nbest(Resolver(bundle, SCENE), [(score, text.split()) for score, text in hypotheses])
    assert transcript.is_uncertain == is_uncertain


def test_removing_the_echo_makes_no_yes_of_a_question():
    prompt, words = PromptEchoFilter("The green one?", "en"), ["have", "you", "got", "it"]
    prompt.end_seconds = 1.0
    assert prompt.remove_echo(Hypothesis(0, words, [0.5, 0.9, 1.2, 1.4]), is_loud=True) == words


@pytest.mark.slow
def test_no_spoken_noun_or_question_confirms_a_guess(bundle, recogniser):
    transcriber, rng = ClipTranscriber(recogniser), np.random.default_rng(7)
    short_nouns = rng.choice([noun for noun in NOUNS if len(noun) <= 5], 24, replace=False).tolist()
    near_misses = [
        "chess",
        "hip",
        "shore",
        "beret",
        "gecko",
        "drain",
        "why?",
        "are you sure?",
        "how did you know that?",
    ]
    confirming = []
    for index, text in enumerate([*short_nouns, *near_misses, "yes", "correct", "yes that's it"]):
        for voice in FLITE_VOICES[index % 3 :][:1] if text in short_nouns else FLITE_VOICES[:2]:
            driver = DialogueDriver(bundle, GREEN)
            driver.send_text("the purple one")
            driver.send_event(transcribe_text(transcriber, driver, text, voice))
            confirming += [text] * len(get_outcomes(driver))
    assert confirming == ["yes"] * 2 + ["correct"] * 2 + ["yes that's it"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("voice", FLITE_VOICES[:2])
def test_a_spoken_yep_confirms(start_guess, recogniser, voice):
    driver = start_guess()
    driver.send_event(transcribe_text(ClipTranscriber(recogniser), driver, "Yep", voice))
    assert get_outcomes(driver) == ["won"]


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("modality", ["typed", "spoken"])
def test_sweep_of_nouns_and_questions_confirms_nothing(start_guess, recogniser, capsys, modality):
    """Prints its counts. SWEEP_SIZE limits the nouns and the questions to a seeded sample of that many each."""
    transcriber, rng = ClipTranscriber(recogniser), np.random.default_rng(22)
    questions = [f"{opener} {ending}" for opener in QUESTION_OPENERS for ending in QUESTION_ENDINGS]
    size = int(os.environ.get("SWEEP_SIZE", len(NOUNS)))
    nouns, questions = (rng.permutation(texts)[:size].tolist() for texts in (NOUNS, questions))
    confirming = []
    for text, voice in zip([*nouns, *questions], cycle(FLITE_VOICES)):
        driver = start_guess()
        if modality == "typed":
            event = parse_typed_turn(text, "en")
        else:
            event = transcribe_text(transcriber, driver, text, voice)
        driver.send_event(event)
        confirming += [(text, voice, " ".join(event.words))] * get_outcomes(driver).count("won")
    with capsys.disabled():
        print(f"\n{modality}: {len(confirming)} of {len(nouns)} nouns and {len(questions)} questions confirm")
    assert confirming == []


@pytest.mark.slow
def test_a_spoken_yes_can_be_retracted_through_the_loop(tmp_path, recogniser):
    with LoopHarness(tmp_path, recogniser) as harness:
        harness.type_text("the purple one")
        harness.speak_text("yes, no, wait", "rms")
        harness.run_for(1)
        assert harness.get_last_line("round") is None
        harness.type_text("the pink one")
        harness.speak_text("yes", "rms")
        harness.run_for(1)
        assert harness.get_last_line("round") == "find won"


@pytest.mark.slow
def test_a_spoken_noun_that_is_on_the_table_leads_to_a_guess_at_it(start_guess, recogniser):
    transcriber, nouns, guessed_nouns = ClipTranscriber(recogniser), ["hammer", "scissors", "mug"], []
    for noun in nouns:
        driver = start_guess()
        driver.send_event(transcribe_text(transcriber, driver, noun, "rms"))
        assert get_outcomes(driver) == []
        guessed_nouns.append(OBJECTS[driver.game.guess][0])
    assert guessed_nouns == nouns

"""A prompt that quotes a visitor is private, is never prefetched, and is redacted in the round's record."""

import pytest
from harness import GREEN, RED
from hypothesis import given
from hypothesis import strategies as st
from test_games import DialogueDriver
from test_zero_shot_words import everyday_scene  # noqa: F401

from appliance.core.events import ButtonPress, SpeakAction, TeachRequest, TickEvent
from appliance.dialogue.game import ECHO_PROMPT_IDS, REDACTED
from appliance.language.typed_turns import parse_typed_turn

ABSENT_NOUNS = ["baby", "umbrella", "wheelchair", "passport", "horseshoe"]
TEMPLATES = [
    "the {}",
    "{}",
    "yes the {}",
    "no the {}",
    "is it the {}",
    "what is a {}",
    "this is a {}",
    "the pen by the {}",
]
TURNS = st.builds(str.format, st.sampled_from(TEMPLATES), st.sampled_from(ABSENT_NOUNS)).map(
    lambda text: parse_typed_turn(text, "en")
)
OTHER_EVENTS = st.sampled_from([ButtonPress(GREEN), ButtonPress(RED), TickEvent(), parse_typed_turn("again", "en")])


@pytest.mark.slow
@given(
    st.sampled_from([ButtonPress(GREEN), ButtonPress(RED), TeachRequest()]), st.lists(TURNS | OTHER_EVENTS, max_size=6)
)
def test_a_visitors_noun_is_only_ever_spoken_in_private(bundle, everyday_scene, start_event, events):  # noqa: F811
    driver, public_texts = DialogueDriver(bundle, scene=everyday_scene), []
    driver.send_event(start_event)
    game = driver.dialogue.game
    driver.pick_up(2) if start_event == TeachRequest() else driver.send_event(TickEvent())
    for event in events:
        actions = driver.dialogue.handle_event(event, driver.now)
        public_texts += [action.text for action in actions if isinstance(action, SpeakAction) and not action.private]
        public_texts += game.predict_prompts() if not game.is_over else []
    public_texts += [line.text for line in game.record.utterances if line.speaker == "device"]
    assert public_texts
    assert [text for text in public_texts if any(noun in text for noun in ABSENT_NOUNS)] == []


def test_an_absent_object_is_named_aloud_but_not_in_the_record(bundle, everyday_scene):  # noqa: F811
    driver = DialogueDriver(bundle, GREEN, scene=everyday_scene)
    assert "baby" in driver.send_text("the baby")
    (action,) = (action for action in driver.actions if isinstance(action, SpeakAction))
    assert (action.prompt_ids, action.private) == (("find_absent",), True)
    assert driver.game.record.utterances[-1].text == bundle.pack.render_prompt("find_absent", phrase=REDACTED)


@pytest.mark.parametrize("prompt_id", ECHO_PROMPT_IDS)
def test_an_echo_prompt_cannot_be_rendered_as_a_public_one(bundle, prompt_id):
    with pytest.raises(ValueError, match="echo_words"):
        DialogueDriver(bundle, GREEN).game.render_prompt(prompt_id, phrase="a baby", word="baby")

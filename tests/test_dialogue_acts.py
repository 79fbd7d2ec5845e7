"""Dialogue act classification of typed and spoken turns."""

import numpy as np
import pytest
from harness import GREEN, RED, ROOT, SCENE, LoopHarness, run_cli_expecting_error, run_cli_json
from hypothesis import given
from hypothesis import strategies as st
from test_privacy import CHATTER, SECRETS

from appliance.language.resources import load_language_tables
from appliance.language.words import UNK_TOKEN, tokenise
from appliance.resolve.act_model import load_act_model
from appliance.resolve.asr_grammar import load_common_words
from appliance.resolve.dialogue_acts import RECORDED_ACTS, DialogueAct, ExpectedInput, classify_dialogue_act
from appliance.resolve.resolver import Resolver

DESCRIPTION, ANSWER, SEARCH = ExpectedInput


@pytest.fixture(scope="module")
def resolver(bundle):
    return Resolver(bundle, SCENE)


@pytest.mark.parametrize(
    ("expected_input", "text", "act"),
    [
        (SEARCH, "yes I can see it", DialogueAct.YES),
        (SEARCH, "I think I see it", DialogueAct.YES),
        (SEARCH, "could you say that again please", DialogueAct.REPEAT),
        (SEARCH, "wait, which one do you mean, there are two", DialogueAct.WHICH),
        (SEARCH, "is it this one", DialogueAct.CHECK),
        (SEARCH, "what is an N?", DialogueAct.DEFINE),
        (DESCRIPTION, "hello, can you hear me", DialogueAct.GREET),
        (DESCRIPTION, "what am I supposed to do", DialogueAct.HELP),
        (DESCRIPTION, "I want to stop", DialogueAct.QUIT),
        (DESCRIPTION, "start over", DialogueAct.RESTART),
        (DESCRIPTION, "never mind", DialogueAct.RESTART),
        (DESCRIPTION, "green", DialogueAct.DESCRIBE),
        (DESCRIPTION, "yelow", DialogueAct.DESCRIBE),
        (DESCRIPTION, "a purple piece that reminds me of a hammer", DialogueAct.DESCRIBE),
        (DESCRIPTION, "the zonky one", DialogueAct.DESCRIBE),
        (DESCRIPTION, "the one next to the", DialogueAct.DESCRIBE),
        (ANSWER, "y", DialogueAct.YES),
        (ANSWER, "n", DialogueAct.NO),
        (ANSWER, "green", DialogueAct.YES),
        (ANSWER, "right", DialogueAct.REPEAT),
        (ANSWER, "what is an N?", DialogueAct.DEFINE),
        (ANSWER, "um", DialogueAct.CHATTER),
        (ANSWER, UNK_TOKEN, DialogueAct.CHATTER),
    ],
)
def test_common_turns_are_classified(resolver, expected_input, text, act):
    assert classify_dialogue_act(resolver, tokenise(text), expected_input).act is act


@pytest.mark.parametrize(
    ("text", "act", "description"),
    [
        ("no, the pink one", DialogueAct.NO, "the pink one"),
        ("yes that's right", DialogueAct.YES, ""),
        ("you got it right", DialogueAct.YES, ""),
    ],
)
def test_an_answer_may_include_a_description(resolver, text, act, description):
    assert classify_dialogue_act(resolver, tokenise(text), ANSWER) == (act, tuple(description.split()))


def test_chatter_neither_answers_nor_describes(resolver):
    utterances = [frame.format(secret) for frame in CHATTER for secret in SECRETS]
    misclassified = [
        (text, state)
        for text in utterances
        for state in ExpectedInput
        if classify_dialogue_act(resolver, tokenise(text), state).act in RECORDED_ACTS
    ]
    assert misclassified == []


@given(st.lists(st.sampled_from([*load_common_words("en")[:400], "red", "cross", ".", UNK_TOKEN]), max_size=60))
def test_a_description_is_a_suffix_of_the_turn(resolver, words):
    for expected_input in ExpectedInput:
        act, description = classify_dialogue_act(resolver, words, expected_input)
        utterance, described = ([word for word in part if word != "."] for part in (words, description))
        assert utterance[len(utterance) - len(described) :] == described
        assert not description or act in (*RECORDED_ACTS, DialogueAct.CHECK)


@pytest.mark.slow
def test_unseen_wording_is_handled():
    typed = run_cli_json("eval", "--turns", ROOT / "tests/data/turns-unseen.jsonl")["typed"]
    assert typed["handled"] >= 0.89
    assert typed["chatter_obeyed"] == 0


@pytest.mark.slow
def test_an_invalid_turn_file_is_rejected_with_its_line_number(tmp_path):
    (tmp_path / "turns.jsonl").write_text('\n{"situation": "guide", "act": "sing", "text": "la"}\n')
    assert "turns.jsonl, line 2" in run_cli_expecting_error("eval", "--turns", tmp_path / "turns.jsonl")


def test_the_shipped_model_knows_every_act_of_the_examples():
    model = load_act_model("en")
    assert set(model.acts) == set(load_language_tables("en", "turns.toml")["acts"]) == set(DialogueAct)
    assert np.isfinite(model.weights).all()


@pytest.mark.parametrize(
    ("button", "text", "act"),
    [
        (GREEN, "hello, can you hear me", DialogueAct.GREET),
        (GREEN, "what am I supposed to do", DialogueAct.HELP),
        (RED, "wait which one do you mean there are two", DialogueAct.WHICH),
    ],
)
def test_a_spoken_turn_gets_its_reply_within_two_seconds(tmp_path, recogniser, button, text, act):
    with LoopHarness(tmp_path, recogniser) as harness:
        harness.start_game(button)
        harness.speak_text(text, "rms")
        harness.run_for(1.5)
        *_, move, reply = harness.game.record.utterances
        assert (move.text, reply.speaker) == (act, "device")

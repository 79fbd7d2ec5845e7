"""Classify the dialogue act of a visitor's turn: a description, an answer, a question, a command or chatter."""

from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import softmax
from appliance.core.events import TranscriptEvent
from appliance.language.pack import LanguagePack
from appliance.language.words import STOP, UNK_TOKEN
from appliance.resolve.act_model import (
    OBJECT_CATEGORY,
    OOV_CATEGORY,
    categorise_words,
    extract_turn_features,
    load_act_model,
)
from appliance.resolve.resolver import Resolver

MAX_CLASSIFIED_WORDS = 40  # of a longer turn, only the start is classified
MAX_CHATTER_PROBABILITY = 0.25  # above this, a turn cannot have one of the RECORDED_ACTS
MIN_ACT_PROBABILITY = 0.3  # the minimum for any of the RECORDED_ACTS
MAX_ANSWER_WORDS = 4  # of an answer that precedes a description
MIN_CLEAR_DESCRIPTION_PROBABILITY = 0.8
MIN_IMPLICIT_ANSWER_PROBABILITY = 0.7  # for an answer that opens with none of the pack's phrases
MIN_IMPLICIT_COMMAND_PROBABILITY = 0.5  # likewise for quitting or restarting while an answer is awaited
MIN_ONE_WORD_COMMAND_PROBABILITY = 0.8  # one word is easily misrecognised, as "beam" is for "game"
MIN_IMPLICIT_ACKNOWLEDGEMENT_WORDS = 4  # shorter turns include compound nouns


class DialogueAct(StrEnum):
    """The function of a visitor's turn. The values are stored in round records."""

    DESCRIBE = "describe"
    YES = "yes"
    NO = "no"
    UNSURE = "unsure"
    REPEAT = "repeat"
    WHICH = "which"  # asks which of several is meant
    CHECK = "check"  # asks whether the object that they point at is the target
    DEFINE = "define"
    HELP = "help"
    GREET = "greet"
    WAIT = "wait"
    RESTART = "restart"
    QUIT = "quit"
    CHATTER = "chatter"


class ExpectedInput(Enum):
    """The kind of turn that the current prompt asks for."""

    DESCRIPTION = auto()
    ANSWER = auto()  # to a guess or a question of Find's
    SEARCH = auto()  # Guide has given a step


class ClassifiedTurn(NamedTuple):
    """A turn's dialogue act, and any description in it."""

    act: DialogueAct
    description: tuple[str, ...] = ()  # the referring expression, as after the "no" in "no, the pink one"


# The prior that each dialogue state adds to an act's log-odds.
CONTEXT_LOG_ODDS = {
    ExpectedInput.DESCRIPTION: {
        DialogueAct.DESCRIBE: 1.0,
        DialogueAct.YES: -0.5,
        DialogueAct.NO: -0.5,
        DialogueAct.WHICH: -1.5,
        DialogueAct.CHECK: -1.5,
    },
    ExpectedInput.ANSWER: {DialogueAct.YES: 0.7, DialogueAct.NO: 0.7, DialogueAct.WHICH: -0.7, DialogueAct.CHECK: -1.5},
    ExpectedInput.SEARCH: {
        DialogueAct.YES: 0.5,
        DialogueAct.NO: 0.5,
        DialogueAct.WHICH: 0.5,
        DialogueAct.CHECK: 0.5,
        DialogueAct.DESCRIBE: -1.0,
    },
}
ANSWER_ACTS = (DialogueAct.YES, DialogueAct.NO)
RECORDED_ACTS = (DialogueAct.DESCRIBE, *ANSWER_ACTS)
CANCELLING_ACTS = (DialogueAct.NO, DialogueAct.QUIT, DialogueAct.RESTART)


def classify_transcript(
    resolver: Resolver, transcript: TranscriptEvent, expected_input: ExpectedInput
) -> ClassifiedTurn:
    """Like `classify_dialogue_act`, but an uncertain yes in `transcript` is a request to repeat."""
    turn = classify_dialogue_act(resolver, transcript.words, expected_input)
    if turn.act is DialogueAct.YES and transcript.is_uncertain and expected_input is not ExpectedInput.DESCRIPTION:
        return ClassifiedTurn(DialogueAct.DESCRIBE if turn.description else DialogueAct.REPEAT, turn.description)
    return turn


def classify_dialogue_act(resolver: Resolver, words: Sequence[str], expected_input: ExpectedInput) -> ClassifiedTurn:
    """Return the act of `words` at the scene of `resolver`. A yes to a guess needs an explicit affirmation."""
    utterance = [word for word in words if word != STOP]
    if act := _match_fixed_phrase(resolver.bundle.generation_pack, utterance, expected_input):
        return ClassifiedTurn(act)
    turn = _run_classifier(resolver, words, expected_input)
    expects_answer = expected_input is not ExpectedInput.DESCRIPTION
    if expects_answer and (confirmation := _parse_yes(resolver, utterance, expected_input, turn.act)):
        return confirmation
    if _is_object_name(resolver, utterance) and (turn.act in RECORDED_ACTS or resolver.resolve(utterance).has_match):
        return ClassifiedTurn(DialogueAct.DESCRIBE, tuple(words))
    return _verify_answer(resolver, words, expected_input, turn) if expects_answer else turn


def compute_act_probabilities(
    resolver: Resolver, words: Sequence[str], expected_input: ExpectedInput | None = None
) -> dict[DialogueAct, float]:
    """Return the classifier's probability of each act for `words`, with the prior of `expected_input` if given."""
    model, words = load_act_model(resolver.bundle.generation_pack.language), words[:MAX_CLASSIFIED_WORDS]
    categories = categorise_words(resolver, model.conversational_words, words)
    logits = model.compute_logits(extract_turn_features(words, categories, resolver.resolve(words).is_description))
    acts = [DialogueAct(name) for name in model.acts]
    prior_log_odds = CONTEXT_LOG_ODDS[expected_input] if expected_input else {}
    probabilities = softmax(logits + np.array([prior_log_odds.get(act, 0) for act in acts]))
    return dict(zip(acts, probabilities.tolist(), strict=True))


def is_clear_description(resolver: Resolver, words: Sequence[str]) -> bool:
    """Return whether `words` have the form of a description, which misrecognised speech seldom has."""
    if not resolver.resolve(words).is_description:
        return False
    return compute_act_probabilities(resolver, words)[DialogueAct.DESCRIBE] >= MIN_CLEAR_DESCRIPTION_PROBABILITY


def is_correction(resolver: Resolver, words: Sequence[str]) -> bool:
    """Return whether `words` describe an object clearly enough to replace a guess."""
    candidates = filter(None, (words, classify_dialogue_act(resolver, words, ExpectedInput.ANSWER).description))
    return any(_is_object_name(resolver, part) or is_clear_description(resolver, part) for part in candidates)


def _match_fixed_phrase(pack: LanguagePack, words: Sequence[str], expected_input: ExpectedInput) -> DialogueAct | None:
    """Return the act of a turn that needs no classifier: a filler, a standalone answer or an ambiguous word."""
    if all(word == UNK_TOKEN or pack.replies.get(word) == "hesitation" for word in words):
        return DialogueAct.CHATTER
    if expected_input is ExpectedInput.DESCRIPTION:
        return None
    for act in ANSWER_ACTS:
        if " ".join(words) in pack.get_answer_phrases(f"{act}_alone"):
            return act
    is_ambiguous = expected_input is ExpectedInput.ANSWER and pack.affirmations.is_ambiguous(words)
    return DialogueAct.REPEAT if is_ambiguous else None


def _run_classifier(resolver: Resolver, words: Sequence[str], expected_input: ExpectedInput) -> ClassifiedTurn:
    utterance = [word for word in words if word != STOP]
    act = _select_act(compute_act_probabilities(resolver, utterance, expected_input))
    reply, trailing_words = resolver.bundle.generation_pack.split_reply(utterance)
    if act is DialogueAct.DESCRIBE and expected_input is not ExpectedInput.DESCRIPTION and reply in ANSWER_ACTS:
        # In the classifier, a long description outweighs the answer before it.
        description = tuple(trailing_words) if resolver.resolve(trailing_words).is_description else ()
        return ClassifiedTurn(DialogueAct(reply), description)
    may_be_description = act is DialogueAct.CHATTER and expected_input is ExpectedInput.DESCRIPTION
    if act is DialogueAct.DESCRIBE or (may_be_description and _is_known_description(resolver, utterance)):
        return ClassifiedTurn(DialogueAct.DESCRIBE, tuple(words))
    if act in (*ANSWER_ACTS, DialogueAct.CHECK):
        return ClassifiedTurn(act, _find_trailing_description(resolver, utterance))
    return ClassifiedTurn(act)


def _select_act(probabilities: Mapping[DialogueAct, float]) -> DialogueAct:
    act = max(probabilities, key=probabilities.__getitem__)
    is_weak = probabilities[DialogueAct.CHATTER] >= MAX_CHATTER_PROBABILITY or probabilities[act] < MIN_ACT_PROBABILITY
    return DialogueAct.CHATTER if act in RECORDED_ACTS and is_weak else act


def _parse_yes(
    resolver: Resolver, words: Sequence[str], expected_input: ExpectedInput, classified_act: DialogueAct
) -> ClassifiedTurn | None:
    """Return a yes if `words` affirm and their remainder is empty, a description, or conversational filler."""
    pack, is_search = resolver.bundle.generation_pack, expected_input is ExpectedInput.SEARCH
    if (affirmation := pack.affirmations.parse(words, accepts_acknowledgement=is_search)) is None:
        return None
    remainder, is_classified_yes = affirmation.remainder, classified_act is DialogueAct.YES
    if not remainder:
        return ClassifiedTurn(DialogueAct.YES)
    if is_search:  # the pick-up verifies a step later, so any remainder is accepted
        description = _find_trailing_description(resolver, words)
        return ClassifiedTurn(DialogueAct.YES, description) if is_classified_yes else None
    if not resolver.resolve(remainder).is_description:
        # Without a particle, the remainder continues the affirming word: "sure about that", "perfect pitch".
        is_standalone = affirmation.has_particle and affirmation.precedes_remainder
        is_filler = _categorise_words(resolver, remainder) == remainder
        return ClassifiedTurn(DialogueAct.YES) if is_filler and is_standalone and is_classified_yes else None
    is_name = _is_object_name(resolver, remainder)
    may_follow = affirmation.has_particle or is_name or any(item.kind == "det" for item in pack.to_items(remainder[:1]))
    if may_follow and (is_name or is_classified_yes or is_clear_description(resolver, remainder)):
        return ClassifiedTurn(DialogueAct.YES, tuple(words[affirmation.remainder_start :]))
    return None


def _verify_answer(
    resolver: Resolver, words: Sequence[str], expected_input: ExpectedInput, turn: ClassifiedTurn
) -> ClassifiedTurn:
    """Correct the classifier's `turn` for `words`, which reply to a question and are no explicit yes."""
    pack, utterance = resolver.bundle.generation_pack, [word for word in words if word != STOP]
    reply, trailing_words = pack.split_reply(utterance)
    if reply == DialogueAct.NO and _is_object_name(resolver, trailing_words):  # "no, lemon"
        return ClassifiedTurn(DialogueAct.NO, tuple(trailing_words))
    may_be_contrast = turn.act is DialogueAct.CHATTER and reply == DialogueAct.YES
    if may_be_contrast and (name := _find_contrasted_name(resolver, trailing_words)):
        return ClassifiedTurn(DialogueAct.DESCRIBE, name)
    if expected_input is ExpectedInput.ANSWER and _is_weak_cancellation(resolver, utterance, turn):
        return ClassifiedTurn(DialogueAct.REPEAT)
    if turn.act is not DialogueAct.YES:
        return turn
    if expected_input is ExpectedInput.SEARCH and _is_implicit_acknowledgement(resolver, utterance):
        return turn
    is_description = resolver.resolve(utterance).is_description and not pack.affirmations.has_retraction(utterance)
    if turn.description or is_description:
        return ClassifiedTurn(DialogueAct.DESCRIBE, turn.description or tuple(words))
    return ClassifiedTurn(DialogueAct.REPEAT)


def _is_weak_cancellation(resolver: Resolver, words: Sequence[str], turn: ClassifiedTurn) -> bool:
    """Return whether `turn` would discard a guess on weak evidence, as the "no" found in "I don't like Mondays"."""
    pack = resolver.bundle.generation_pack
    if turn.act not in CANCELLING_ACTS or turn.description or pack.split_reply(words)[0] == turn.act:
        return False
    probability = compute_act_probabilities(resolver, words, ExpectedInput.ANSWER)[turn.act]
    if turn.act is not DialogueAct.NO:
        return probability < (MIN_ONE_WORD_COMMAND_PROBABILITY if len(words) == 1 else MIN_IMPLICIT_COMMAND_PROBABILITY)
    categories = _categorise_words(resolver, pack.affirmations.get_content_words(words))
    is_on_topic = {OOV_CATEGORY, OBJECT_CATEGORY}.isdisjoint(categories)
    is_objection = is_on_topic and pack.affirmations.has_retraction(words)
    return probability < MIN_IMPLICIT_ANSWER_PROBABILITY and not is_objection


def _is_implicit_acknowledgement(resolver: Resolver, words: Sequence[str]) -> bool:
    """Return whether `words` accept a step of Guide in unlisted wording. Only the pick-up wins, so this is safe."""
    affirmations = resolver.bundle.generation_pack.affirmations
    if len(words) < MIN_IMPLICIT_ACKNOWLEDGEMENT_WORDS or not affirmations.is_declarative(words):
        return False
    probability = compute_act_probabilities(resolver, words, ExpectedInput.SEARCH)[DialogueAct.YES]
    return probability >= MIN_IMPLICIT_ANSWER_PROBABILITY


def _categorise_words(resolver: Resolver, words: Sequence[str]) -> list[str]:
    model = load_act_model(resolver.bundle.generation_pack.language)
    return categorise_words(resolver, model.conversational_words, words)


def _find_contrasted_name(resolver: Resolver, words: Sequence[str]) -> tuple[str, ...]:
    """Return the "the lemon" of "but the lemon", or () if `words` have another form."""
    has_conjunction = [item.kind for item in resolver.bundle.generation_pack.to_items(words[:1])] == ["and"]
    return tuple(words[1:]) if has_conjunction and _is_object_name(resolver, words[1:]) else ()


def _is_object_name(resolver: Resolver, words: Sequence[str]) -> bool:
    """Return whether `words` are one noun, colour or shape, with or without a determiner."""
    pack = resolver.bundle.generation_pack
    words = [word for word in words if pack.replies.get(word) != "hesitation"]
    name = " ".join(words[1:] if [item.kind for item in pack.to_items(words[:1])] == ["det"] else words)
    belief = resolver.resolve(words)
    is_name = name == belief.phrase.name or (name in pack.word_classes and len(name) > 1)
    return is_name and belief.is_description and not pack.split_reply(words)[0]


def _is_known_description(resolver: Resolver, words: Sequence[str]) -> bool:
    """Accept descriptions that the classifier has no examples of: a custom bundle's words, or another language."""
    if not resolver.resolve(words).is_description:
        return False
    categories = categorise_words(resolver, (), words)
    oov_words = [word for word, category in zip(words, categories, strict=True) if category == OOV_CATEGORY]
    # An out-of-vocabulary word that is a description by itself is a typo.
    are_typos = all(resolver.resolve([word]).is_description for word in oov_words)
    return (OBJECT_CATEGORY not in categories and are_typos) or resolver.bundle.pack is None


def _find_trailing_description(resolver: Resolver, words: Sequence[str]) -> tuple[str, ...]:
    """Return the "pink one" of "no, pink one", but not the "right" of "that's right"."""
    for start in range(1, min(MAX_ANSWER_WORDS + 1, len(words))):
        trailing_words = words[start:]
        is_long_enough = len(trailing_words) > 1 or trailing_words[0] in resolver.bundle.generation_pack.word_classes
        if is_long_enough and is_clear_description(resolver, trailing_words):
            return tuple(trailing_words)
    return ()

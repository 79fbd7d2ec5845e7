"""The privacy rule for words: the outcome of a round decides which of them its record keeps."""

from collections.abc import Callable, Iterable, Sequence

from appliance.core.rounds import Utterance
from appliance.language.pack import LanguagePack
from appliance.language.words import STOP, UNK_TOKEN, tokenise
from appliance.resolve.dialogue_acts import DialogueAct
from appliance.resolve.new_words import find_new_words, redact_utterance
from appliance.resolve.resolver import Resolver
from appliance.resolve.target_words import FinalTurnFilter, TargetWordFilter
from appliance.storage.journal import Entry

ACT_NAMES = frozenset(DialogueAct)

Words = Sequence[str]
Redecoder = Callable[[Words], Words | None]  # decodes a turn's audio again, with no grammar


def redact_round(
    entry: Entry, resolver: Resolver, turns: Sequence[Words], redecode: Redecoder | None = None, has_noun: bool = False
) -> Entry:
    """Return `entry` with only the words that its outcome justifies.

    `turns` are its descriptions as transcribed. `has_noun` means that the last one's noun is known to name the target.
    """
    if entry.game_spec.provides_lessons:
        return entry if entry.outcome == "taught" else remove_words(entry)
    target_index = None if entry.target is None else resolver.scene.find_index(entry.target)
    if not entry.game_spec.provides_descriptions or target_index is None:
        return remove_words(entry)
    was_requested = was_pick_up_requested(entry, resolver.bundle.generation_pack)
    word_filter = TargetWordFilter(resolver, target_index)
    # A turn that a later one replaced is among the utterances, but not in `turns`.
    descriptions = {
        index: tokenise(utterance.text) for index, utterance in enumerate(entry.utterances) if is_description(utterance)
    }
    redacted_utterances = {index: word_filter.select_grounded(words) for index, words in descriptions.items()}
    redacted_turns = [word_filter.select_grounded(turn) for turn in turns]
    final_index = _find_final_utterance(entry, resolver, turns[-1], was_requested) if turns else None
    # After a true description, the confirmation is no evidence for any later turn.
    earlier = [*turns[:-1], *(words for index, words in descriptions.items() if index != final_index)]
    if turns and (final_index is not None or not descriptions) and not any(map(word_filter.is_grounded, earlier)):
        final_filter = FinalTurnFilter(resolver, target_index, accepts_new_noun=was_requested or has_noun)
        redacted_turns[-1] = final_filter.select_final(_choose_decoding(final_filter, turns[-1], redecode))
        if final_index is not None:
            redacted_utterances[final_index] = redacted_turns[-1]
    utterances = [
        replace_words(utterance, redacted_utterances[index]) if index in redacted_utterances else utterance
        for index, utterance in enumerate(entry.utterances)
    ]
    text = join_turns(redacted_turns) or join_turns(redacted_utterances.values())
    unknown = list(dict.fromkeys(find_new_words(resolver, tokenise(text))))
    return entry.model_copy(update={"text": text, "unknown_words": unknown, "utterances": utterances})


def remove_words(entry: Entry) -> Entry:
    """Return `entry` with the dialogue act of each turn, and none of the visitor's words."""
    utterances = [
        replace_words(utterance, []) if is_description(utterance) else utterance for utterance in entry.utterances
    ]
    return entry.model_copy(update={"text": "", "unknown_words": [], "utterances": utterances})


def was_pick_up_requested(entry: Entry, pack: LanguagePack) -> bool:
    """Return whether the device gave up and asked for the pick-up that confirmed the target."""
    requests = pack.say.get("find_show_me", ())
    prompts = [utterance.text for utterance in entry.utterances if utterance.speaker == "device"]
    return entry.confirmation != "press" and any(request in prompt for request in requests for prompt in prompts)


def normalise_text(text: str) -> str:
    """Return the tokens of `text` joined by spaces, without STOP and UNK_TOKEN."""
    return " ".join(word for word in tokenise(text) if word not in (STOP, UNK_TOKEN))


def is_description(utterance: Utterance) -> bool:
    """Return whether `utterance` is a visitor's description. Other turns are stored as a dialogue act's name."""
    return utterance.speaker == "visitor" and (
        utterance.text == DialogueAct.DESCRIBE or utterance.text not in ACT_NAMES
    )


def replace_words(utterance: Utterance, words: Words) -> Utterance:
    """Return `utterance` with `words` as its text, or with the name of its dialogue act if there are none."""
    return utterance.model_copy(update={"text": " ".join(words) or DialogueAct.DESCRIBE.value})


def join_turns(turns: Iterable[Words]) -> str:
    """Return the non-empty `turns` as one text, separated by STOP."""
    return f" {STOP} ".join(" ".join(words) for words in turns if words)


def _find_final_utterance(entry: Entry, resolver: Resolver, last_turn: Words, was_requested: bool) -> int | None:
    """Return the index of the utterance of `last_turn`, if it led straight to the confirmation.

    Only the confirmation may follow it, or else, if the pick-up `was_requested`, the answers that made Find give up.
    """
    inputs = [index for index, utterance in enumerate(entry.utterances) if utterance.speaker != "device"]
    candidates = inputs if was_requested else inputs[-2:]
    index = next((index for index in reversed(candidates) if is_description(entry.utterances[index])), None)
    if index is None or entry.utterances[index].text == DialogueAct.DESCRIBE:
        return index
    expected_end = normalise_text(" ".join(redact_utterance(resolver, last_turn)))
    return index if normalise_text(entry.utterances[index].text).endswith(expected_end) else None


def _choose_decoding(word_filter: FinalTurnFilter, turn: Words, redecode: Redecoder | None) -> Words:
    second = redecode(turn) if redecode and not word_filter.is_grounded(turn) else None
    return second if second and word_filter.is_better_decoding(turn, second) else turn

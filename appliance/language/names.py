"""Extract an object's name from a teaching utterance."""

from collections.abc import Sequence

from appliance.language.pack import LanguagePack
from appliance.language.words import STOP, UNK_TOKEN

MAX_NAME_WORDS = 3
MAX_LEAD_IN_WORDS = 3  # before the naming phrase; a longer sentence is probably a bystander's
NAMING_KINDS = frozenset({"word", "head", "letter", "number"})
CARRIER_KINDS = frozenset({"det", "is", "it", "pick", "stop"})  # of the items that may precede a naming phrase


def split_carrier_phrase(pack: LanguagePack, utterance: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `utterance` into its longest carrier phrase, such as "pick up the" or "this is a", and the remainder.

    A carrier phrase ends in one of the pack's naming phrases or in a determiner. So a filler word that follows it
    belongs to the name, as in "this is my can opener".
    """
    words = [word for word in utterance if word not in (STOP, UNK_TOKEN)]
    endings = [phrase.split() for phrase in pack.get_answer_phrases("naming") if phrase]
    length = 0
    for start, word in enumerate(words):
        if not {item.kind for item in pack.to_items(words[:start])} <= CARRIER_KINDS:
            continue
        is_determiner = [item.kind for item in pack.to_items([word])] == ["det"]
        matches = [ending for ending in endings if words[start : start + len(ending)] == ending]
        length = max([length, *(start + len(match) for match in matches + [[word]] * is_determiner)])
    return words[:length], words[length:]


def is_valid_name(words: Sequence[str]) -> bool:
    """Return whether `words` are 1 to MAX_NAME_WORDS alphabetic words."""
    return 0 < len(words) <= MAX_NAME_WORDS and all(word.isalpha() for word in words)


def split_name(pack: LanguagePack, utterance: Sequence[str]) -> tuple[str, str]:
    """Return the naming phrase and the name in `utterance`, or two empty strings if it is no lesson.

    The owner confirms only the name, so any lead-in before the naming phrase is dropped and never stored.
    """
    carrier, name = split_carrier_phrase(pack, utterance)
    phrases = pack.get_answer_phrases("naming")
    last_index = max(len(carrier) - 1, 0)
    start = next((index for index in range(len(carrier)) if " ".join(carrier[index:]) in phrases), last_index)
    has_content_word = any(item.kind in NAMING_KINDS for item in pack.to_items(name))
    if start > MAX_LEAD_IN_WORDS or not (is_valid_name(name) and has_content_word):
        return "", ""
    return " ".join(carrier[start:]), " ".join(name)

"""Extract the description from a turn, and find any out-of-vocabulary word in its noun phrase.

This uses syntax alone. target_words.py then selects what is true of a confirmed target, and only that is stored.
"""

from collections.abc import Sequence

from appliance.language.pack import LanguagePack
from appliance.language.supports import expand_markers
from appliance.language.words import STOP, UNK_TOKEN
from appliance.resolve.resolver import Resolver

MAX_WORD_LETTERS = 24
# The item kinds that may precede and follow a new word: "the flamingo one", "looks like a flamingo".
PRECEDING_KINDS = frozenset({"det", "place", "rank", "nth", "number", "like"})
DESCRIPTIVE_KINDS = frozenset(
    {"word", "than", "letter", "place", "to", "from", "rank", "nth", "extreme", "rel", "number"}
)
FOLLOWING_KINDS = frozenset({"head", "stop", "rel", "to", "place", "rank", "extreme", "with", "and", "repair"})


def _is_known(resolver: Resolver, word: str) -> bool:
    pack = resolver.bundle.generation_pack
    return word in pack.words or word in pack.replies or resolver.is_known_word(word)


def find_unknown_indices(resolver: Resolver, words: Sequence[str]) -> list[int]:
    """Return the indices of the `words` that neither the pack nor a classifier of `resolver` knows."""
    return [index for index, word in enumerate(words) if word != STOP and not _is_known(resolver, word)]


def _is_in_noun_phrase(resolver: Resolver, words: Sequence[str], index: int) -> bool:
    """Return whether `words[index]` lies inside a noun phrase, between known words."""
    if not (words[index] == UNK_TOKEN or (words[index].isalpha() and len(words[index]) <= MAX_WORD_LETTERS)):
        return False
    pack = resolver.bundle.generation_pack
    before, after = pack.to_items(words[:index])[-1:], pack.to_items([*words[index + 1 :], STOP])[0]

    def is_known_modifier(kind: str, value: str) -> bool:
        return kind == "word" and resolver.is_known_word(value)

    has_valid_start = (
        (before[0].kind in PRECEDING_KINDS or is_known_modifier(*before[0])) if before else after.kind == "head"
    )
    return has_valid_start and (after.kind in FOLLOWING_KINDS or is_known_modifier(*after))


def find_new_word_indices(resolver: Resolver, words: Sequence[str]) -> list[int]:
    """Return the indices of the unknown `words` that lie inside a noun phrase."""
    return [index for index in find_unknown_indices(resolver, words) if _is_in_noun_phrase(resolver, words, index)]


def redact_utterance(resolver: Resolver, words: Sequence[str]) -> list[str]:
    """Return the first contiguous description in `words`, without fillers.

    An unknown word outside a noun phrase ends it. So does a personal word, which also catches a remark that the
    recogniser has forced into its vocabulary.
    """
    words = resolver.mark_supports(words)  # otherwise "on" is a filler
    pack, new_indices = resolver.bundle.generation_pack, find_new_word_indices(resolver, words)
    stray_indices = set(find_unknown_indices(resolver, words)) - set(new_indices)
    selected_words: list[str] = []
    has_description = in_remark = False
    for start, end, items in pack.match_spans(words):
        kinds = {item.kind for item in items}
        if _is_personal(pack, words[start:end], kinds, bool(selected_words)) or not stray_indices.isdisjoint(
            range(start, end)
        ):
            if has_description:
                break
            selected_words, in_remark = [], True
        elif in_remark and "det" not in kinds:
            if kinds & DESCRIPTIVE_KINDS:  # as in "my lighter is at home"
                break
        elif items:
            selected_words += words[start:end]
            has_description, in_remark = has_description or bool(kinds & DESCRIPTIVE_KINDS), False
    if not has_description or _has_only_unk_content(pack, selected_words):
        return []
    return [word for word in expand_markers(selected_words) if word != UNK_TOKEN]


def has_personal_word(pack: LanguagePack, words: Sequence[str]) -> bool:
    """Return whether `words` contain a personal word of `pack`, such as "my"."""
    return any(
        _is_personal(pack, words[start:end], {item.kind for item in items}, start > 0)
        for start, end, items in pack.match_spans(words)
    )


def _is_personal(pack: LanguagePack, span: Sequence[str], kinds: set[str], follows_words: bool) -> bool:
    """Return whether `span` is a single word such as "my". The "I" of "the blue I" is a letter."""
    is_letter = "letter" in kinds and follows_words
    return len(span) == 1 and span[0] in pack.get_answer_phrases("personal") and not is_letter


def _has_only_unk_content(pack: LanguagePack, words: list[str]) -> bool:
    return not any(item.kind in DESCRIPTIVE_KINDS and item.value != UNK_TOKEN for item in pack.to_items(words))


def find_new_words(resolver: Resolver, words: Sequence[str]) -> list[str]:
    """Return the unknown `words` that lie inside a noun phrase, except for UNK_TOKEN."""
    words = resolver.mark_supports(words)
    return [words[index] for index in find_new_word_indices(resolver, words) if words[index] != UNK_TOKEN]


def join_descriptions(resolver: Resolver, turns: Sequence[Sequence[str]]) -> str:
    """Return the descriptions in `turns` as one text, before the outcome decides what the journal keeps of it."""
    return f" {STOP} ".join(" ".join(words) for turn in turns if (words := redact_utterance(resolver, turn)))

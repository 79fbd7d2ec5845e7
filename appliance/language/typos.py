"""Typos of descriptive words: a deleted, doubled or transposed letter, or a substituted vowel."""

from collections.abc import Callable, Iterator

from appliance.language.pack import LanguagePack
from appliance.language.resources import load_language_tables

MIN_WORD_LETTERS = 4  # the typos of a shorter word are mostly other words
MIN_VOWEL_SUBSTITUTION_LETTERS = 5
CONTENT_KINDS = frozenset({"word", "place", "rank", "rel", "extreme", "than"})


def build_typo_corrections(pack: LanguagePack, is_known: Callable[[str], bool]) -> dict[str, str]:
    """Map each typo to its word in `pack`, and each word that fails `is_known` to its substitute, if any."""
    content_words = [word for word, items in pack.phrases.items() if items and items[0].kind in CONTENT_KINDS]
    substitutes: dict[str, str] = load_language_tables(pack.language, "grammar.toml")["stand_ins"]
    corrections = {
        word: substitute for word, substitute in substitutes.items() if word not in pack.words and not is_known(word)
    }
    for word in (*pack.word_classes, *content_words):
        if len(word) >= MIN_WORD_LETTERS and word.isalpha():
            for typo in _generate_typos(word, pack.naming.vowel_letters):
                if typo not in pack.words and typo not in pack.replies and not is_known(typo):
                    corrections.setdefault(typo, word)
    return corrections


def _generate_typos(word: str, vowels: str) -> Iterator[str]:
    # The first letter is seldom mistyped, and "fellow" is no typo of "yellow".
    for index in range(1, len(word)):
        prefix, letter, suffix = word[:index], word[index], word[index + 1 :]
        yield prefix + suffix
        yield prefix + letter + letter + suffix
        yield prefix + suffix[:1] + letter + suffix[1:]
        if letter in vowels and len(word) >= MIN_VOWEL_SUBSTITUTION_LETTERS:
            yield from (prefix + vowel + suffix for vowel in vowels)

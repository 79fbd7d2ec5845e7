"""The phrases that may say that one object lies on or in another, such as "on top of", and their marked form.

Most of them have another sense, and a bundle's grammar lists only that one. So the resolver replaces a phrase by a
marker, a single token, where the scene supports it. The phrases belong to the release and apply to every bundle.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from appliance.language.resources import load_language_tables
from appliance.language.words import expand_pattern

MARKER_PREFIX = "<"  # `tokenise` never yields it


class SupportPhrase(NamedTuple):
    """One sense of a phrase in the `supports` table of grammar.toml."""

    words: tuple[str, ...]
    meaning: str  # parser items, as in the `grammar` table

    @property
    def marker(self) -> str:
        """The token that replaces `words`."""
        return f"{MARKER_PREFIX}{'_'.join(self.words)}={self.meaning.replace(' ', '+')}>"


@cache
def load_support_phrases(language: str) -> dict[str, list[SupportPhrase]]:
    """Return the phrases of `language` by their first word, the longest first and then in the table's order."""
    phrases = [
        SupportPhrase(tuple(text.split()), meaning)
        for meaning, patterns in load_language_tables(language, "grammar.toml")["supports"]["phrases"].items()
        for pattern in patterns
        for text in expand_pattern(pattern)
    ]
    by_first_word: dict[str, list[SupportPhrase]] = {}
    for phrase in sorted(phrases, key=lambda phrase: -len(phrase.words)):
        by_first_word.setdefault(phrase.words[0], []).append(phrase)
    return by_first_word


def list_marker_meanings(language: str) -> Iterator[tuple[str, str]]:
    """Yield each marker of `language` with its meaning."""
    return ((phrase.marker, phrase.meaning) for group in load_support_phrases(language).values() for phrase in group)


def expand_markers(words: Sequence[str]) -> list[str]:
    """Return `words` with each marker replaced by the words that it stands for."""
    return [
        part
        for word in words
        for part in (word[1:].partition("=")[0].split("_") if word.startswith(MARKER_PREFIX) else (word,))
    ]

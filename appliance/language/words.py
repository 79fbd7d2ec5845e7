"""Tokenise text, and expand phrase patterns."""

import re
import unicodedata
from collections.abc import Iterator

STOP = "."  # ends a sentence or a turn
UNK_TOKEN = "[unk]"
NOUN_SUFFIX = ":noun"  # marks a taught noun, which separates the fruit "orange" from the colour
RANK_PREFIX = "most:"  # marks a classifier that orders objects, such as "most:left"
PLAIN_PREFIX = "plain "  # "plain blue" is what "blue" adds when no shade goes with it
_TOKEN = re.compile(r"\[unk\]|[^\W_]+|[.!?;]")
_CHOICE = re.compile(r"\(([^()]*)\)")
_NGRAM_SIZES = (4, 5)


def tokenise(text: str) -> list[str]:
    """Return the lower-case words of `text`, without apostrophes, and STOP for each sentence-final mark."""
    normalised = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", text).lower())
    return [STOP if token in "!?;" else token for token in _TOKEN.findall(normalised)]


def get_character_ngrams(word: str) -> list[str]:
    """Return the character n-grams of `word`, through which its inflections share weights."""
    marked = f"<{word}>"
    if " " in word or ":" in word:
        return []
    return sorted(
        {f"#{marked[index : index + size]}" for size in _NGRAM_SIZES for index in range(len(marked) - size + 1)}
    )


def expand_pattern(pattern: str) -> Iterator[str]:
    """Yield every phrase that `pattern`, such as `(at|on) the (far|) left`, matches."""
    choice = _CHOICE.search(pattern)
    if not choice:
        yield " ".join(pattern.split())
        return
    for option in choice[1].split("|"):
        yield from expand_pattern(pattern[: choice.start()] + option + pattern[choice.end() :])

"""Parse a turn as an explicit yes, with the phrase lists of affirmations.toml.

The turn classifier only ranks dialogue acts, and ranks "yes" first for many nouns and questions. A yes is acted on
and stored, so it also needs this explicit evidence.
"""

from collections.abc import Sequence
from enum import StrEnum, auto
from functools import cache
from typing import NamedTuple

from appliance.language.resources import load_language_tables
from appliance.language.words import STOP, expand_pattern

PHRASE_FILE = "affirmations.toml"
MAX_PHRASE_WORDS = 10


class PhraseClass(StrEnum):
    """A phrase list of affirmations.toml."""

    PARTICLE = auto()
    ASSERTION = auto()
    ACKNOWLEDGEMENT = auto()
    NEUTRAL = auto()
    RHETORICAL = auto()
    DELAY = auto()
    OBJECTION = auto()
    AUXILIARY = auto()


class Span(NamedTuple):
    """One phrase of a turn."""

    start: int  # a word index
    phrase_class: PhraseClass | None  # None for a single word that is in no list


class Affirmation(NamedTuple):
    """The parse of an explicit yes."""

    remainder: list[str]  # the words that are in no phrase, as "the apple" in "yes, the apple, thanks"
    remainder_start: int  # the index of the first of them, or the word count
    has_particle: bool
    precedes_remainder: bool


AFFIRMING_CLASSES = (PhraseClass.PARTICLE, PhraseClass.ASSERTION, PhraseClass.ACKNOWLEDGEMENT)


class AffirmationParser:
    """The affirmation phrases of one language. `accepts_acknowledgement` adds those that only accept a Guide step."""

    def __init__(self, language: str) -> None:
        self._tables = load_language_tables(language, PHRASE_FILE)
        self._phrase_classes = {flag: self._expand_phrase_classes(flag) for flag in (False, True)}

    @property
    def decoy_nouns(self) -> list[str]:
        """The nouns that the recogniser must expect because they sound like a yes."""
        return list(self._tables["decoys"].split())

    def parse(self, words: Sequence[str], accepts_acknowledgement: bool = False) -> Affirmation | None:
        """Return None unless `words` hold an affirming phrase and nothing that questions or retracts it."""
        words = [word for word in words if word != STOP]
        spans = self._split_phrases(words, accepts_acknowledgement)
        classes = [span.phrase_class for span in spans]
        first = next((index for index, phrase_class in enumerate(classes) if phrase_class in AFFIRMING_CLASSES), None)
        if first is None or PhraseClass.OBJECTION in classes or classes[0] is PhraseClass.AUXILIARY:
            return None
        if PhraseClass.DELAY in classes[first:] or PhraseClass.RHETORICAL in classes[:first]:
            return None
        indices = [span.start for span in spans if span.phrase_class in (None, PhraseClass.AUXILIARY)]
        start = min(indices, default=len(words))
        remainder = [words[index] for index in indices]
        return Affirmation(remainder, start, PhraseClass.PARTICLE in classes, spans[first].start < start)

    def has_retraction(self, words: Sequence[str], accepts_acknowledgement: bool = False) -> bool:
        """Return whether `words` would retract a yes that came just before them."""
        spans = self._split_phrases(words, accepts_acknowledgement)
        return any(span.phrase_class in (PhraseClass.OBJECTION, PhraseClass.DELAY) for span in spans)

    def has_rhetorical_question(self, words: Sequence[str]) -> bool:
        """Return whether `words` hold a question that does not retract a yes, such as "how did you know"."""
        return any(span.phrase_class is PhraseClass.RHETORICAL for span in self._split_phrases(words))

    def is_declarative(self, words: Sequence[str]) -> bool:
        """Return whether `words` hold no question, objection or delay."""
        opens_as_question = any(span.phrase_class is PhraseClass.AUXILIARY for span in self._split_phrases(words)[:1])
        return not (opens_as_question or self.has_retraction(words) or self.has_rhetorical_question(words))

    def is_homophone(self, words: Sequence[str]) -> bool:
        """Return whether a recogniser cannot tell a yes in `words` from a noun or a question, as "y" from "why"."""
        has_question_homophone = not set(words).isdisjoint(self._tables["question_homophones"])
        return has_question_homophone or " ".join(words) in self._tables["homophones"]

    def is_ambiguous(self, words: Sequence[str]) -> bool:
        """Return whether `words`, as a whole turn, may be either a yes or something else."""
        return " ".join(words) in self._tables["ambiguous"]

    def get_content_words(self, words: Sequence[str]) -> list[str]:
        """Return those of `words` that are in no phrase of any class."""
        return [words[span.start] for span in self._split_phrases(words) if span.phrase_class is None]

    def correct_misrecognition(self, words: Sequence[str]) -> Sequence[str]:
        """Return the yes of which `words` are a known misrecognition, as "yet" is of "yep", or else `words`."""
        correction = self._tables["misrecognitions"].get(" ".join(words))
        return correction.split() if correction else words

    def _split_phrases(self, words: Sequence[str], accepts_acknowledgement: bool = False) -> list[Span]:
        """Return the longest phrases of `words` from left to right, without the neutral ones."""
        classes, spans, start = self._phrase_classes[accepts_acknowledgement], [], 0
        while start < len(words):
            ends = range(min(len(words), start + MAX_PHRASE_WORDS), start, -1)
            end = next((end for end in ends if " ".join(words[start:end]) in classes), start + 1)
            spans.append(Span(start, classes.get(" ".join(words[start:end]))))
            start = end
        return [span for span in spans if span.phrase_class is not PhraseClass.NEUTRAL]

    def _expand_phrase_classes(self, accepts_acknowledgement: bool) -> dict[str, PhraseClass]:
        """Map each phrase to its class. A phrase in two lists gets the class that PhraseClass defines first."""
        return {
            phrase: phrase_class
            for phrase_class in reversed(PhraseClass)
            if accepts_acknowledgement or phrase_class is not PhraseClass.ACKNOWLEDGEMENT
            for pattern in self._tables[phrase_class]
            for phrase in expand_pattern(pattern)
        }


@cache
def load_affirmation_parser(language: str) -> AffirmationParser:
    """Return the shared parser for `language`."""
    return AffirmationParser(language)

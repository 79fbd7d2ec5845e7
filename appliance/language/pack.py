"""A language pack: a language's closed word classes and the device's prompts, as data.

The grammar is stored in the bundle, because its classifiers were trained on that grammar's parses.
The prompts belong to the release, so that an old bundle gains new dialogue.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, field_validator

from appliance.language.affirmations import AffirmationParser, load_affirmation_parser
from appliance.language.naming import Naming
from appliance.language.resources import load_language_tables
from appliance.language.supports import list_marker_meanings
from appliance.language.validation import validate_grammar, validate_prompts
from appliance.language.words import NOUN_SUFFIX, STOP, expand_pattern

RELEASE_FILES = ("answers.toml", "naming.toml", "dialogue.toml")
BUNDLE_TABLES = ("language", "grammar", "classes", "opposites")  # the tables that go with a bundle's classifiers


class Item(NamedTuple):
    """A terminal symbol of the parser. docs/language.md lists the kinds."""

    kind: str
    value: str = ""


def _parse_meaning(meaning: str) -> tuple[Item, ...]:
    return tuple(Item(*part.split(":")) for part in meaning.split())


class LanguagePack(BaseModel):
    """The grammar, answer phrases, naming vocabulary and prompts of one language."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    language: str
    grammar: dict[str, list[str]]  # from a meaning to the phrases that have it
    classes: dict[str, list[str]]
    opposites: dict[str, str]
    answers: dict[str, list[str]]
    naming: Naming
    say: dict[str, list[str]]
    definitions: dict[str, str]

    @field_validator("grammar")
    @classmethod
    def _validate_grammar(cls, grammar: dict[str, list[str]]) -> dict[str, list[str]]:
        validate_grammar(grammar)
        return grammar

    @field_validator("say")
    @classmethod
    def _validate_prompts(cls, prompts: dict[str, list[str]]) -> dict[str, list[str]]:
        validate_prompts(prompts)
        return prompts

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "LanguagePack":
        """Combine the tables `stored` in a bundle with this release's prompts."""
        language = str(stored.get("language"))
        tables = {name: table for file in RELEASE_FILES for name, table in load_language_tables(language, file).items()}
        naming = Naming.model_validate(tables["naming"]).with_taught(stored.get("taught", []))
        return cls.model_validate({**tables, **{name: stored.get(name) for name in BUNDLE_TABLES}, "naming": naming})

    @classmethod
    def load_shipped(cls, language: str) -> "LanguagePack":
        """Return the pack of `language` with this release's grammar."""
        return cls.from_stored(load_language_tables(language, "grammar.toml"))

    def to_stored(self) -> dict[str, Any]:
        """Return the tables that a bundle stores."""
        return {name: getattr(self, name) for name in BUNDLE_TABLES} | {"taught": self.naming.taught}

    @property
    def affirmations(self) -> AffirmationParser:
        """The parser of explicit yes answers in this language."""
        return load_affirmation_parser(self.language)

    @cached_property
    def phrases(self) -> dict[str, tuple[Item, ...]]:
        """The items of each phrase. A taught noun overrides a grammar phrase, such as "cup" for the U."""
        endings = "", self.naming.plural_ending
        nouns = {word.removesuffix(NOUN_SUFFIX) + ending for word in self.naming.taught for ending in endings}
        compounds = {
            name + ending: (Item("word", name),)
            for name in (word.removesuffix(NOUN_SUFFIX) for word in self.naming.taught if " " in word)
            for ending in endings
        }
        grammar_phrases = {
            phrase: _parse_meaning(meaning)
            for meaning, patterns in self.grammar.items()
            for pattern in patterns
            for phrase in dict.fromkeys(expand_pattern(pattern))
            if phrase not in nouns
        }
        markers = {marker: _parse_meaning(meaning) for marker, meaning in list_marker_meanings(self.language)}
        return grammar_phrases | compounds | markers

    @cached_property
    def words(self) -> frozenset[str]:
        """Every word that occurs in a phrase."""
        return frozenset(word for phrase in self.phrases for word in phrase.split())

    @cached_property
    def phrase_prefixes(self) -> frozenset[str]:
        """Every proper prefix of a phrase, in whole words."""
        return frozenset(
            phrase[:index] for phrase in self.phrases for index, character in enumerate(phrase) if character == " "
        )

    @cached_property
    def word_classes(self) -> dict[str, str]:
        """The class, such as "hue", of each word that has one."""
        return {word: name for name, lines in self.classes.items() for line in lines for word in line.split()}

    @cached_property
    def replies(self) -> dict[str, str]:
        """The name of the answer list, such as "yes" or "repeat", of each short reply."""
        names = [name for name in self.answers if name not in ("yes_alone", "no_alone", "naming", "personal")]
        return {phrase: name for name in names for phrase in self.get_answer_phrases(name)}

    @cached_property
    def standalone_answers(self) -> frozenset[str]:
        """The phrases that mean yes or no only as a whole turn."""
        return frozenset([*self.get_answer_phrases("yes_alone"), *self.get_answer_phrases("no_alone")])

    def get_answer_phrases(self, name: str) -> list[str]:
        """Return the expanded phrases of the answer list `name`."""
        return [phrase for pattern in self.answers[name] for phrase in expand_pattern(pattern)]

    def to_items(self, words: Sequence[str]) -> list[Item]:
        """Return the parser items of `words`."""
        return [item for _, _, meaning in self.match_spans(words) for item in meaning]

    def match_spans(self, words: Sequence[str]) -> list[tuple[int, int, tuple[Item, ...]]]:
        """Return the start index, end index and items of each longest phrase in `words`, from left to right."""
        spans, name_starts = [], self._find_compound_starts(words)
        start = 0
        while start < len(words):
            phrase, end, stop = words[start], start + 1, start + 1
            meaning = self.phrases.get(phrase, (Item("word", phrase),))
            while (
                stop < len(words)
                and phrase in self.phrase_prefixes
                and (start in name_starts or stop not in name_starts)
            ):
                phrase, stop = f"{phrase} {words[stop]}", stop + 1
                if phrase in self.phrases:
                    meaning, end = self.phrases[phrase], stop
            spans.append((start, end, meaning))
            start = end
        return spans

    def _find_compound_starts(self, words: Sequence[str]) -> set[int]:
        """Return the index of each taught multi-word name, so that "the box" cannot consume "box of matches"."""
        names = [word.removesuffix(NOUN_SUFFIX) for word in self.naming.taught if " " in word]
        return {
            index
            for name in names
            for index in range(len(words))
            if " ".join(words[index : index + name.count(" ") + 1]) in (name, name + self.naming.plural_ending)
        }

    def find_teachable_words(self, words: Sequence[str]) -> list[str]:
        """Return those of `words` that could be taught as an object's name."""
        kinds = {word: [item.kind for item in self.to_items([word])] for word in words}
        return [word for word in words if kinds[word] == ["word"] or word in self.naming.also_nouns]

    def split_reply(self, words: Sequence[str]) -> tuple[str, list[str]]:
        """Return the name of the short reply that `words` begin with, or "", and the remaining words."""
        start = next((index for index, word in enumerate(words) if self.replies.get(word) != "hesitation"), len(words))
        for end in range(min(len(words), start + 6), start, -1):
            name = self.replies.get(" ".join(word for word in words[start:end] if word != STOP))
            if name:
                return name, list(words[end:])
        return "", list(words)

    def get_definition(self, words: Sequence[str]) -> str:
        """Return the definition of the last defined word in `words`, or ""."""
        candidates = [*words, *(item.value for item in self.to_items(words))]
        return next((self.definitions[word] for word in reversed(candidates) if word in self.definitions), "")

    def render_prompt(self, prompt_id: str, variant_index: int = 0, /, **slots: str) -> str:
        """Fill a template of `prompt_id` with `slots`. `variant_index` cycles through the templates."""
        templates = self.say[prompt_id]
        return templates[variant_index % len(templates)].format(**slots)

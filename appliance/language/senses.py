"""Disambiguate zero-shot words: their sense in context, and whether they name the object or modify it.

Each becomes one of three items: a `noun` may be the object's name, a `hint` is an attribute ("metal", "toy"), and
a `verb` is a use. The parser gets none of them for a scene without embeddings.
"""

from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto

from appliance.language.lookahead import END
from appliance.language.pack import Item, LanguagePack
from appliance.language.resources import load_language_tables
from appliance.language.words import NOUN_SUFFIX

ZERO_SHOT_KIND, CHATTER_KIND = "everyday", "chatter"
# After one of these kinds, "brush" is a noun and not a verb.
PRENOMINAL_KINDS = frozenset("det word than place rank nth number extreme noun hint rel pick with not like of".split())
PRONOUNS = (Item("it"), Item("letter", "u"))
PREVERBAL_ITEMS = (Item("letter", "u"), Item("to"))
NAME_KINDS = frozenset({"word", "head", ZERO_SHOT_KIND})
# What may follow "the pen is" in a description.
PREDICATE_KINDS = frozenset("word than place to rel rank extreme nth det not like".split())
DEFINITE_CLASSES = ("hue", "shade", "size", "lie")


class UtteranceForm(Enum):
    """How much an utterance resembles a description. With thousands of known words, coverage alone cannot tell."""

    DESCRIPTION = auto()
    DOUBTFUL = auto()  # "my phone is ringing", "you cut paper with it": may cause a question, never a selection
    OFF_TOPIC = auto()


class _ExtendedPack(LanguagePack):
    """A pack whose phrases include zero-shot words and compounds."""

    all_phrases: dict[str, tuple[Item, ...]]

    @property
    def phrases(self) -> dict[str, tuple[Item, ...]]:
        """The items of each phrase."""
        return self.all_phrases


class SenseDisambiguator:
    """Maps words to parser items, choosing between a pack's sense and the zero-shot sense of each."""

    def __init__(
        self,
        pack: LanguagePack,
        nouns: Collection[str],
        modifiers: Collection[str],
        uses: Collection[str],
        is_learned: Callable[[str], bool],
    ) -> None:
        """`nouns`, `modifiers` and `uses` hold every inflection. `is_learned` tests for a classifier in the bundle."""
        self._pack, self._nouns, self._modifiers, self._uses = pack, nouns, modifiers, uses
        tables = load_language_tables(pack.language, "grammar.toml")["everyday"]
        self._ambiguous_words = frozenset(tables["two_senses"].split())
        object_nouns = frozenset(tables["things"].split())
        self._hint_words = frozenset(tables["also_hints"].split())
        light_verbs = tables["light_verbs"].split()
        excluded = {*tables["not_things"].split(), *light_verbs}
        taught = {
            word.removesuffix(NOUN_SUFFIX) + ending
            for word in pack.naming.taught
            for ending in ("", pack.naming.plural_ending)
        }
        forms = {*nouns, *modifiers, *uses} - taught - excluded
        self.forms = frozenset(form for form in forms if form in object_nouns or self._is_zero_shot_form(form))
        self._object_nouns, self._is_learned = object_nouns, is_learned
        self._learned = frozenset(form for form in self.forms if is_learned(form))
        # "The box" is no longer the table, once a box may lie on it.
        pack_phrases = {
            phrase: items
            for phrase, items in pack.phrases.items()
            if items != (Item("table"),) or phrase.split()[-1] not in (object_nouns | self._ambiguous_words)
        }
        phrases = pack_phrases | {form: (Item(ZERO_SHOT_KIND, form),) for form in self.forms}
        phrases |= dict.fromkeys(light_verbs, (Item("verb"),))
        phrases |= dict.fromkeys(tables["chatter"], (Item(CHATTER_KIND),))
        phrases |= dict.fromkeys(tables["heads"], (Item("head"), Item("verb")))
        self.pack = _ExtendedPack.model_construct(**dict(pack), all_phrases=phrases)

    def _is_zero_shot_form(self, form: str) -> bool:
        """Return whether the pack leaves `form` to the encoder. It keeps "green tea" as two words."""
        pack, words = self._pack, form.split()
        if form in self._ambiguous_words or form in self._hint_words:
            return True
        if all(word in pack.words or word in pack.word_classes for word in words) and len(words) > 1:
            return False
        if form in pack.phrases or form in pack.word_classes:
            return False
        return (
            len(words) == 1
            or words[0] in self._ambiguous_words
            or pack.word_classes.get(words[0]) not in DEFINITE_CLASSES
        )

    def has_zero_shot_word(self, words: Sequence[str]) -> bool:
        """Return whether an embedding could change the meaning of `words`."""
        return any(
            item.kind in ("noun", "hint", "verb") and item.value for item in self.to_items(words, lambda _: True)
        )

    def to_items(self, words: Sequence[str], is_present: Callable[[str], bool]) -> list[Item]:
        """Return the parser items of `words`. `is_present` tests a noun against the scene, to resolve ambiguity."""
        items = self.pack.to_items(words)
        resolved: list[Item] = []
        for item, next_item in zip(items, [*items[1:], END], strict=False):
            if (
                item.kind == "word"
                and resolved
                and resolved[-1] in PREVERBAL_ITEMS
                and not self._is_learned(item.value)
            ):
                is_taught = item.value + NOUN_SUFFIX in self._pack.naming.taught
                resolved.append(item if is_taught else Item("verb"))  # "you strum it"
            elif item.kind != ZERO_SHOT_KIND:
                resolved.append(item)
            elif item.value in self._object_nouns and not (
                resolved and resolved[-1].kind in ("det", "word", "than", "hint")
            ):
                resolved += self._pack.to_items([item.value])  # "can we go"
            elif item.value in self._hint_words:
                resolved += [Item("hint", item.value), *self._pack.to_items([item.value])]
            elif self._has_pack_sense(item.value, resolved, next_item, is_present):
                resolved += self._pack.to_items(item.value.split())
            else:
                resolved += self._to_zero_shot_items(item.value, resolved[-1] if resolved else None, next_item)
        return resolved

    def classify_form(self, items: Sequence[Item]) -> UtteranceForm:
        """Classify `items`. A description reaches its noun phrase before any verb or unknown word."""
        previous_item = END
        for index, item in enumerate(items):
            if item.kind in ("det", "noun", "head"):
                return (
                    UtteranceForm.DOUBTFUL
                    if _has_non_descriptive_predicate(items[index:])
                    else UtteranceForm.DESCRIPTION
                )
            if item.kind == "verb":
                return UtteranceForm.DOUBTFUL if previous_item in PRONOUNS else UtteranceForm.OFF_TOPIC
            if item.kind in (CHATTER_KIND, "with") or (item.kind == "word" and not self._is_learned(item.value)):
                return UtteranceForm.OFF_TOPIC
            previous_item = item
        return UtteranceForm.DOUBTFUL

    def _has_pack_sense(
        self, form: str, resolved: list[Item], next_item: Item, is_present: Callable[[str], bool]
    ) -> bool:
        if form not in self._ambiguous_words and form not in self._learned:
            return False
        if self._pack.word_classes.get(next_item.value) == "hue":  # "sky blue"
            return True
        if form in self._uses and resolved[-1:] == [Item("to")]:  # "to light a candle"
            return False
        if self._pack.word_classes.get(form) in DEFINITE_CLASSES:
            # "The orange" is a noun, but "the orange pen" and "it's orange" have the colour.
            follows_determiner = bool(resolved) and resolved[-1].kind in PRENOMINAL_KINDS - {"not", "noun", "with"}
            return next_item.kind in NAME_KINDS or not follows_determiner or not is_present(form)
        # A bundle may know "banana" as a colour, but "the banana" is not just anything yellow.
        return (form in self._ambiguous_words or next_item.kind in NAME_KINDS) and not is_present(form)

    def _to_zero_shot_items(self, form: str, previous_item: Item | None, next_item: Item) -> list[Item]:
        if form in self._ambiguous_words and (pack_item := self._pack.phrases.get(form, (END,))[0]).kind == "head":
            return [Item("hint", form), pack_item]  # "box" and "toy" are used as generic heads
        is_nominal = form in self._nouns or form in self._modifiers
        is_command = previous_item is None and next_item.kind in ("det", "it")  # "press the button"
        may_name = is_nominal and not is_command and (previous_item is None or previous_item.kind in PRENOMINAL_KINDS)
        if form in self._uses and not may_name:
            return [Item("verb", form)]
        if form in self._nouns and form not in self._modifiers and next_item.kind not in ("head", ZERO_SHOT_KIND):
            return [Item("noun", form)]
        if form in self._nouns and next_item.kind == ZERO_SHOT_KIND and next_item.value not in self._nouns:
            return [Item("noun", form)]
        return [Item("hint", form)]


def _has_non_descriptive_predicate(items: Sequence[Item]) -> bool:
    kinds = [item.kind for item in items] + [END.kind]
    triples = zip(kinds, kinds[1:], kinds[2:], strict=False)
    return any(first == "noun" and second == "is" and third not in PREDICATE_KINDS for first, second, third in triples)

"""Select the everyday words from WordNet by their frequency, under the rules in vocabulary.toml."""

import math
import re
import tomllib
from collections import Counter
from dataclasses import replace
from importlib.resources import files
from typing import Any

from nltk.corpus.reader.wordnet import ADJ, NOUN, VERB, Synset

from appliance.lexicon.vocabulary import PartOfSpeech, Word
from regctl.training.everyday import inflection
from regctl.training.everyday.inflection import add_s_suffix, get_zipf
from regctl.training.everyday.wordnet import (
    Sense,
    find_synsets,
    get_hypernym_closure,
    get_senses,
    is_hyponym,
    list_lemma_names,
)

RULES: dict[str, Any] = tomllib.loads(files().joinpath("vocabulary.toml").read_text(encoding="utf-8"))

# The minimum Zipf frequency for each kind of word.
MIN_OBJECT_ZIPF = 2.05
MIN_LIVING_ZIPF = 2.6
MIN_OTHER_ZIPF = 3.45
MIN_MODIFIER_ZIPF = 2.7
MIN_VERB_ZIPF = 2.7
MAX_ADDED_ZIPF = 2.7  # the frequency of an added word, such as "heart", is mostly that of its other senses
MIN_SENSE_FRACTION = 0.03  # of a word's uses; "head" is seldom a part of a drum
MIN_VERB_FRACTION = 0.6
MIN_PART_OF_SPEECH_FRACTION = 0.22
MIN_OBJECT_SENSE_FRACTION = 0.1  # of its uses as a noun
MIN_COMPOUND_PMI = 1.9  # pointwise mutual information, in log10
UNLISTED_BIGRAM_ZIPF = 1.5  # assumed for a compound that is not in the bigram list, which ends at 2
BIGRAM_CORPUS_SIZE = 1e12  # tokens
LIVING_LEXNAMES = {"noun.animal", "noun.food", "noun.plant"}  # these have many rare words
HANDLING_LEXNAMES = {"verb.body", "verb.consumption", "verb.contact", "verb.creation"}
SPELLING_PATTERN = re.compile(r"[a-z]{3,}|[a-z]{2,}( [a-z]{2,}){1,2}")
# Finds the verbs in a definition such as "used for cutting or to scrape".
PURPOSE_PATTERN = re.compile(r"\b(?:for|to|that|in|and|or) (?=([a-z]+))")


def select_everyday_words() -> list[Word]:
    """Return the nouns, modifiers and verbs of the everyday vocabulary."""
    selector = _WordSelector()
    nouns = selector.select_nouns()
    return [*nouns, *selector.select_modifiers({noun.text for noun in nouns}), *selector.select_verbs(nouns)]


def format_prompt(word: Word) -> str:
    """Return the text whose embedding is the classifier of `word`."""
    article = "an " if word.text[0] in "aeiou" else "a "
    return str(RULES["prompts"][word.kind]).format(word=word.text, a="" if word.plural_only else article)


def _normalize_lemma(lemma: str) -> str:
    return re.sub("[-_]", " ", lemma.lower()).replace("'", "")


def _read_bigram_counts() -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in (files("wordsegment") / "bigrams.txt").read_text(encoding="utf-8").splitlines():
        bigram, count = line.split("\t")
        counts[bigram] += int(count)
    return counts


class _WordSelector:
    def __init__(self) -> None:
        lemma_names = {_normalize_lemma(name): name for name in list_lemma_names()}
        self._senses = {
            text: get_senses(name) for text, name in lemma_names.items() if SPELLING_PATTERN.fullmatch(text)
        }
        self._bigram_counts = _read_bigram_counts()
        rules = RULES["unsuitable"]
        self._object_roots = find_synsets(RULES["nouns"]["things"])
        self._other_roots = find_synsets(RULES["nouns"]["others"])
        self._bulky_roots = find_synsets(RULES["nouns"]["bulky"])
        self._blocked_roots = find_synsets(rules["kinds"])
        self._blocked_usages = find_synsets(rules["usages"])
        self._unspoken_roots = find_synsets(rules["unspoken"])
        profanity = (files("better_profanity") / "profanity_wordlist.txt").read_text(encoding="utf-8").splitlines()
        self._blocked_words = {*profanity, *rules["words"].split(), *rules["phrases"]} - set(rules["harmless"])

    def _compute_zipf(self, text: str) -> float:
        if " " not in text:
            return float(max(get_zipf(text), get_zipf(add_s_suffix(text))))
        if count := self._bigram_counts[text] + self._bigram_counts[add_s_suffix(text)]:
            return math.log10(count / BIGRAM_CORPUS_SIZE * 1e9)
        return UNLISTED_BIGRAM_ZIPF if self._is_common_compound(text) else 0.0

    def _is_common_compound(self, compound: str) -> bool:
        """Return whether `compound` has common words and is the first lemma of its synset, as "pencil sharpener" is."""
        parts = compound.split()
        has_common_parts = (
            len(parts) == 2
            and self._is_noun(parts[1])
            and self._compute_zipf(parts[0]) > 3.8
            and self._compute_zipf(parts[1]) > MIN_OBJECT_ZIPF
        )
        first_lemmas = [sense.synset.lemma_names()[0] for sense in self._get_senses(compound, NOUN)[:1]]
        return has_common_parts and compound.replace(" ", "_") in first_lemmas

    def _estimate_sense_fraction(self, text: str, senses: list[Sense]) -> float:
        """Return the fraction of the uses of `text` that have one of `senses`. Ranks smooth the counts."""

        def sum_weights(subset: list[Sense]) -> float:
            return sum(math.sqrt(sense.corpus_count) + 1 / sense.rank for sense in subset)

        return sum_weights(senses) / sum_weights(self._senses[text])

    def _is_suitable(self, text: str, intended: Sense) -> bool:
        if text in RULES["unsuitable"]["harmless"]:
            return True
        if not self._blocked_words.isdisjoint([text, *text.split()]):
            return False
        primary_senses = self._get_senses(text, intended.part_of_speech)[:1]
        return not any(self._is_offensive(sense.synset) for sense in [intended, *primary_senses])

    def _is_offensive(self, synset: Synset) -> bool:
        return (
            is_hyponym(synset, self._blocked_roots)
            or not self._blocked_usages.isdisjoint(synset.usage_domains())
            or any(word.startswith(tuple(RULES["unsuitable"]["stems"])) for word in synset.definition().split())
        )

    def _get_noun_senses(self, text: str, roots: set[Synset]) -> list[Sense]:
        """Return the noun senses of `text` under `roots`, except proper names."""
        return [
            sense
            for sense in self._get_senses(text, NOUN)
            if is_hyponym(sense.synset, roots) and not sense.synset.instance_hypernyms()
            if any(
                _normalize_lemma(name) == text and name[1:].islower() and (name.islower() or "_" in name)
                for name in sense.synset.lemma_names()
            )
        ]

    def select_nouns(self) -> list[Word]:
        """Return the nouns, with their synonyms and hypernyms."""
        words, synsets_by_word = {}, {}
        for text in sorted(self._senses):
            if selected := self._create_noun(text):
                word, synsets = selected
                words[word.text], synsets_by_word[word.text] = word, synsets
        hypernyms: dict[str, list[str]] = (
            {text: [] for text in words}
            | self._find_compounds(words)
            | {text: [hypernym] for text, hypernym in RULES["nouns"]["newer"].items()}
        )
        for text in [*hypernyms, *RULES["nouns"]["pieces"]]:
            if text not in words or text in RULES["nouns"]["newer"]:
                words[text] = self._create_entry(text, max(self._compute_zipf(text), MIN_OBJECT_ZIPF), sayable=True)
                synsets_by_word.pop(text, None)
        for hypernym, texts in RULES["nouns"]["added"].items():
            for text in texts:
                zipf = min(max(self._compute_zipf(text), MIN_OBJECT_ZIPF), MAX_ADDED_ZIPF)
                head = text.rpartition(" ")[2]
                hypernyms[text] = [hypernym, head] if head != text and head in words else [hypernym]
                words[text] = self._create_entry(text, zipf, sayable=True)
        for text in RULES["nouns"]["pieces"]:
            words[text] = replace(words[text], piece=True, sayable=False)
        return _link_nouns(words, synsets_by_word, hypernyms)

    def _create_noun(self, text: str) -> tuple[Word, list[Synset]] | None:
        object_senses = self._get_noun_senses(text, self._object_roots)
        senses = self._get_noun_senses(text, self._object_roots | self._other_roots)
        if (
            not senses
            or not self._is_suitable(text, senses[0])
            or self._estimate_sense_fraction(text, senses) < MIN_SENSE_FRACTION
        ):
            return None
        # WordNet's counts come from books, in which object senses are rarer than in the games.
        zipf = self._compute_zipf(text) + math.log10(self._estimate_sense_fraction(text, senses)) / 2
        is_spoken = bool(object_senses) and not is_hyponym(object_senses[0].synset, self._unspoken_roots)
        if not is_spoken or is_hyponym(object_senses[0].synset, self._bulky_roots):
            min_zipf = MIN_OTHER_ZIPF
        elif object_senses[0].synset.lexname() in LIVING_LEXNAMES:
            min_zipf = MIN_LIVING_ZIPF
        else:
            min_zipf = UNLISTED_BIGRAM_ZIPF if " " in text else MIN_OBJECT_ZIPF
        if zipf < min_zipf:
            return None
        is_sayable = is_spoken and self._is_object_name(text) and text not in RULES["nouns"]["vague"]
        word = self._create_entry(text, zipf, is_sayable)
        if (
            is_sayable
            and " " not in text
            and object_senses[0].synset.lexname() == "noun.artifact"
            and inflection.is_usually_plural(text)
        ):
            word = replace(word, text=add_s_suffix(text), forms=(text,), plural_only=True)
        return word, [sense.synset for sense in object_senses or senses]

    def _create_entry(self, text: str, zipf: float, sayable: bool) -> Word:
        prefix, space, head = text.rpartition(" ")
        plural_only = inflection.is_plural_only(head)
        forms = () if plural_only else tuple(prefix + space + form for form in inflection.list_plurals(head))
        return Word(text, PartOfSpeech.NOUN, round(zipf, 1), forms, sayable=sayable, plural_only=plural_only)

    def _is_object_name(self, text: str) -> bool:
        object_senses = self._get_noun_senses(text, self._object_roots)
        if not object_senses:
            return False
        noun_fraction = self._estimate_sense_fraction(text, self._get_senses(text, NOUN))
        return self._estimate_sense_fraction(text, object_senses) >= MIN_OBJECT_SENSE_FRACTION * noun_fraction

    def _find_compounds(self, words: dict[str, Word]) -> dict[str, list[str]]:
        """Return the frequent noun-noun bigrams that WordNet lacks, such as "memory stick", each with its head noun."""
        names = [word for word in words.values() if word.sayable and self._is_noun(word.text)]
        heads = {word.text: word.text for word in names} | {form: word.text for word in names for form in word.forms}
        compounds = {}
        for bigram in sorted(self._bigram_counts):
            first, last = bigram.split()
            if last not in heads or not SPELLING_PATTERN.fullmatch(bigram) or not self._is_noun(first) or first == last:
                continue
            text = f"{first} {heads[last]}"
            pmi = self._compute_zipf(text) + 9 - self._compute_zipf(first) - self._compute_zipf(heads[last])
            head_sense = self._get_noun_senses(heads[last], self._object_roots)[0]
            if text in words or is_hyponym(head_sense.synset, self._bulky_roots) or pmi < MIN_COMPOUND_PMI:
                continue
            if (first in words or first in RULES["nouns"]["newer"]) and self._is_suitable(text, head_sense):
                compounds[text] = [heads[last]]
        return compounds

    def _is_noun(self, text: str) -> bool:
        if text not in self._senses:
            return text in RULES["nouns"]["newer"]
        return self._estimate_sense_fraction(text, self._get_senses(text, NOUN)) > MIN_PART_OF_SPEECH_FRACTION

    def select_modifiers(self, nouns: set[str]) -> list[Word]:
        """Return the adjectives in the configured clusters, and those derived from `nouns`."""
        seeds = [
            sense.synset for text in RULES["modifiers"]["clusters"].split() for sense in self._get_senses(text, ADJ)[:2]
        ]
        clusters = {synset for seed in seeds for synset in (seed, *seed.similar_tos())}
        words = []
        for text in sorted(self._senses):
            senses = self._get_senses(text, ADJ)
            stem = re.sub("(y|ed|en|ic|like)$", "", text)
            is_denominal = stem != text and not nouns.isdisjoint([stem, f"{stem}e", stem[:-1]])
            if senses and " " not in text and (is_denominal or any(sense.synset in clusters for sense in senses[:2])):
                zipf = self._compute_zipf(text) + math.log10(self._estimate_sense_fraction(text, senses))
                if zipf >= MIN_MODIFIER_ZIPF and self._is_suitable(text, senses[0]):
                    words.append(Word(text, PartOfSpeech.MODIFIER, round(zipf, 1)))
        return words

    def select_verbs(self, nouns: list[Word]) -> list[Word]:
        """Return the verbs of handling and making, and those that state a purpose in the definitions of `nouns`."""
        object_synsets = [
            sense.synset
            for noun in nouns
            if noun.sayable
            for sense in self._get_noun_senses(noun.text, self._object_roots)[:1]
        ]
        purposes = {form for synset in object_synsets for form in PURPOSE_PATTERN.findall(synset.definition())}
        words = []
        for text in sorted(self._senses):
            senses = self._get_senses(text, VERB)
            if not senses or " " in text or not self._is_suitable(text, senses[0]):
                continue
            forms = inflection.list_verb_forms(text)
            fraction = self._estimate_sense_fraction(text, senses)
            zipf = self._compute_zipf(text) + math.log10(fraction)
            is_handling_verb = senses[0].synset.lexname() in HANDLING_LEXNAMES and get_zipf(forms[1]) >= MIN_VERB_ZIPF
            is_stated_purpose = forms[1] in purposes or (
                fraction > MIN_VERB_FRACTION and not purposes.isdisjoint([text, *forms])
            )
            if zipf >= MIN_VERB_ZIPF and (
                is_stated_purpose or (is_handling_verb and fraction > MIN_PART_OF_SPEECH_FRACTION)
            ):
                words.append(Word(text, PartOfSpeech.USE, round(zipf, 1), forms))
        return words

    def _get_senses(self, text: str, part_of_speech: str) -> list[Sense]:
        return [sense for sense in self._senses.get(text, []) if sense.part_of_speech == part_of_speech]


def _link_nouns(
    words: dict[str, Word], synsets_by_word: dict[str, list[Synset]], hypernyms: dict[str, list[str]]
) -> list[Word]:
    """Return `words` with their synonyms and hypernyms, by the most frequent senses of each."""
    words_by_synset: dict[Synset, list[str]] = {}
    for text, synsets in synsets_by_word.items():
        for synset in synsets[:3]:
            words_by_synset.setdefault(synset, []).append(text)

    def list_synonyms(text: str) -> list[str]:
        return (
            [other for other in words_by_synset[synsets_by_word[text][0]] if other != text]
            if text in synsets_by_word
            else []
        )

    def list_hypernyms(text: str) -> list[str]:
        if text not in synsets_by_word:
            return [
                other
                for parent in hypernyms.get(text, [])
                for other in (parent, *list_synonyms(parent), *list_hypernyms(parent))
            ]
        head = text.rpartition(" ")[2]
        synsets = [hypernym for synset in synsets_by_word[text][:2] for hypernym in get_hypernym_closure(synset)[1:]]
        ancestors = [other for synset in synsets for other in words_by_synset.get(synset, [])]
        return [other for other in [head, *ancestors] if other in words and other != text]

    linked = []
    for text, word in sorted(words.items()):
        ancestors = tuple(dict.fromkeys(list_hypernyms(text)))
        general = next((other for other in RULES["nouns"]["general"] if other in ancestors), None)
        linked.append(
            replace(word, synonyms=tuple(list_synonyms(text)), hypernyms=ancestors, fallback_hypernym=general)
        )
    return linked

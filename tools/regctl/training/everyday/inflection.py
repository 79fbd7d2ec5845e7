"""Inflect English nouns and verbs."""

import re
from functools import partial

import inflect
from wordfreq import zipf_frequency

from regctl.training.everyday.wordnet import read_irregular_forms

MIN_VARIANT_ZIPF = 2.0  # for a plural other than the most frequent one
MIN_PLURAL_ZIPF_MARGIN = 0.55  # of the plural over the singular
get_zipf = partial(zipf_frequency, lang="en")
_INFLECTOR = inflect.engine()


def add_s_suffix(word: str) -> str:
    """Return the regular plural or third-person form of `word`."""
    if re.search("(s|x|z|ch|sh|[ta]to)$", word):
        return f"{word}es"
    return re.sub("(?<=[^aeiou])y$", "ie", word) + "s"


def list_plurals(noun: str) -> list[str]:
    """Return the plurals of `noun` that are in use, the most frequent first.

    No source is reliable alone: inflect gives "flamingoes", "kriss" and "ours" (for "mine"), and WordNet "camerae".
    """
    candidates = {add_s_suffix(noun), *read_irregular_forms("noun.exc").get(noun, [])}
    plural = _INFLECTOR.plural_noun(noun)
    if plural != noun and plural[0] == noun[0] and not plural.endswith("ss") and get_zipf(plural) > 0:
        candidates.add(plural)
    most_frequent, *variants = sorted(candidates, key=lambda form: (-get_zipf(form), form))
    return [most_frequent, *(form for form in variants if get_zipf(form) > MIN_VARIANT_ZIPF)]


def list_verb_forms(verb: str) -> tuple[str, ...]:
    """Return the third-person form of `verb`, and then its gerunds."""
    gerunds = [form for form in read_irregular_forms("verb.exc").get(verb, []) if form.endswith("ing")]
    return add_s_suffix(verb), *(gerunds or [re.sub("(?<=[^e])e$", "", verb) + "ing"])


def is_plural_only(noun: str) -> bool:
    """Return whether `noun` is already a plural, as "scissors" is."""
    return bool(re.search("[^sui]s$", noun)) and get_zipf(f"{noun}es") < MIN_VARIANT_ZIPF


def is_usually_plural(noun: str) -> bool:
    """Return whether the plural of `noun` is far more frequent. WordNet lists "tweezer" and "headphone"."""
    if noun.endswith(("se", "che")):  # "lenses" does not come from "lense"
        return False
    return bool(get_zipf(add_s_suffix(noun)) - get_zipf(noun) >= MIN_PLURAL_ZIPF_MARGIN)

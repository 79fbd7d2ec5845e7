"""Query WordNet 3.0 through NLTK."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from nltk.corpus import wordnet
from nltk.corpus.reader.wordnet import ADJ, ADV, NOUN, VERB, Lemma, Synset

from appliance.core.errors import InputError

PARTS_OF_SPEECH = (NOUN, VERB, ADJ, ADV)


@dataclass(frozen=True)
class Sense:
    """One meaning of a word."""

    lemma: Lemma
    part_of_speech: str  # one of PARTS_OF_SPEECH; a satellite adjective counts as ADJ
    rank: int  # 1 for the word's most frequent sense in this part of speech

    @property
    def synset(self) -> Synset:
        """The set of lemmas that share this meaning."""
        return self.lemma.synset()

    @cached_property
    def corpus_count(self) -> int:
        """The number of occurrences in WordNet's sense-tagged corpus."""
        return int(self.lemma.count())


def list_lemma_names() -> list[str]:
    """Return every lower-case lemma name, sorted. Raise InputError if NLTK's copy of WordNet is not installed."""
    try:
        return sorted(set(wordnet.all_lemma_names()))
    except LookupError:
        raise InputError("WordNet is not installed; run `python -m nltk.downloader wordnet omw-1.4`") from None


@cache
def get_senses(lemma_name: str) -> list[Sense]:
    """Return the senses of `lemma_name` in all parts of speech, by rank."""
    senses = []
    for part_of_speech in PARTS_OF_SPEECH:
        # Lemmas compare by name alone, and a synset can list one name in two capitalisations.
        lemmas = {lemma.synset(): lemma for lemma in wordnet.lemmas(lemma_name, part_of_speech)}
        senses += [Sense(lemma, part_of_speech, rank) for rank, lemma in enumerate(lemmas.values(), 1)]
    return sorted(senses, key=lambda sense: sense.rank)


def find_synsets(names: Iterable[str]) -> set[Synset]:
    """Return the synsets with `names` of the form "clock.n.1": word, part of speech and rank."""
    return {wordnet.synset(name.replace(" ", "_")) for name in names}


def is_hyponym(synset: Synset, roots: set[Synset]) -> bool:
    """Return whether `synset` is one of `roots`, or a kind of one."""
    return not roots.isdisjoint(get_hypernym_closure(synset))


@cache
def get_hypernym_closure(synset: Synset) -> tuple[Synset, ...]:
    """Return `synset` and all its hypernyms, in depth-first order."""
    parents = sorted(synset.hypernyms(), key=Synset.offset)
    ancestors = [ancestor for parent in parents for ancestor in get_hypernym_closure(parent)]
    return tuple(dict.fromkeys([synset, *ancestors]))


@cache
def read_irregular_forms(file_name: str) -> dict[str, list[str]]:
    """Return the inflections of each base form in an exception list. NLTK maps only in the other direction."""
    forms = defaultdict(list)
    with wordnet.open(file_name) as file:
        for form, *base_forms in map(str.split, file):
            for base_form in base_forms:
                forms[base_form].append(form)
    return dict(forms)

"""Build the recogniser's grammar for one scene.

The recogniser estimates a bigram model from these phrases, so a phrase's repeat count is its weight. The grammar
also holds other turns and common words, because an unlisted "hello" would be decoded as "yellow".
"""

from functools import cache
from itertools import zip_longest

import numpy as np

from appliance.core.arrays import Array
from appliance.core.files import read_text
from appliance.core.scene import Scene
from appliance.language.resources import get_language_path, load_speech_config
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.vocabulary import PartOfSpeech, Word
from appliance.lexicon.zero_shot import ZeroShotClassifier
from appliance.resolve.act_model import load_act_model
from appliance.resolve.vocabulary_extensions import get_zero_shot_classifier

COMMON_WORDS_FILE = "common-words.txt"
MAX_COMMON_WORD_REPEATS = 400  # by Zipf's law, the word of rank n gets 1/n of this
MAX_WORDS_PER_OBJECT = {PartOfSpeech.NOUN: 40, PartOfSpeech.MODIFIER: 12, PartOfSpeech.USE: 8}  # by word kind
FREQUENCY_WEIGHT = 0.7  # per unit of Zipf frequency, added to a word's log-probability
TOP_NOUN_COUNT, TOP_NOUN_REPEATS = 10, 3
SUPPORT_NOUN_COUNT, MAX_SUPPORT_PAIRS = 6, 20
MIN_DECOY_ZIPF = 2.3


def build_grammar_phrases(bundle: Bundle, scene: Scene | None = None) -> list[str]:
    """Return the phrases for `bundle`, repeated by weight. Zero-shot words need embedded objects in `scene`."""
    pack = bundle.generation_pack
    phrases = [*bundle.list_grammar_phrases(), *load_act_model(pack.language).phrases]
    phrases += _repeat_common_words(pack.language) + pack.affirmations.decoy_nouns
    objects = scene.objects if scene else ()
    embeddings = {index: obj.embedding for index, obj in enumerate(objects) if obj.embedding is not None}
    nouns: dict[int, list[str]] = {}
    if embeddings and (classifier := get_zero_shot_classifier(bundle)):
        phrases += _list_decoy_nouns(classifier)
        for index, truths in zip(embeddings, classifier.compute_truths(np.array([*embeddings.values()])), strict=True):
            selected = _select_object_words(classifier, truths)
            phrases += _build_object_phrases(selected, pack.language)
            nouns[index] = [word.text for word in selected[PartOfSpeech.NOUN][:SUPPORT_NOUN_COUNT]]
    for upper, lower in scene.support_pairs[:MAX_SUPPORT_PAIRS] if scene else ():
        phrases += _build_support_phrases(nouns.get(upper, []), nouns.get(lower, []), pack.language)
    return phrases


@cache
def load_common_words(language: str) -> list[str]:
    """Return the common words of `language`, most frequent first."""
    lines = read_text(get_language_path(language, COMMON_WORDS_FILE)).splitlines()
    return [word for line in lines if not line.startswith("#") for word in line.split()]


def _repeat_common_words(language: str) -> list[str]:
    return [
        word
        for rank, word in enumerate(load_common_words(language), 1)
        for _ in range(max(1, MAX_COMMON_WORD_REPEATS // rank))
    ]


@cache
def _list_decoy_nouns(classifier: ZeroShotClassifier) -> list[str]:
    """Return nouns that let an absent object be recognised as itself, and not as a present near-homophone."""
    return [
        word.text
        for word in classifier.vocabulary.words
        if word.kind == PartOfSpeech.NOUN and word.zipf >= MIN_DECOY_ZIPF
    ]


def _select_object_words(classifier: ZeroShotClassifier, probabilities: Array) -> dict[PartOfSpeech, list[Word]]:
    words = classifier.vocabulary.words
    scores = np.log(probabilities + np.finfo(np.float32).tiny) + FREQUENCY_WEIGHT * _get_zipf_frequencies(classifier)
    selected: dict[PartOfSpeech, list[Word]] = {kind: [] for kind in PartOfSpeech}
    for row in np.argsort(-scores, kind="stable").tolist():
        if len(selected[words[row].kind]) < MAX_WORDS_PER_OBJECT[words[row].kind]:
            selected[words[row].kind].append(words[row])
    return selected


def _build_support_phrases(upper_nouns: list[str], lower_nouns: list[str], language: str) -> list[str]:
    """The recogniser counts only adjacent words, so each noun is paired once."""
    config = load_speech_config(language)
    pairs = zip_longest([*upper_nouns, config.support_noun], lower_nouns, fillvalue=config.support_noun)
    return [frame.format(upper=upper, lower=lower) for upper, lower in pairs for frame in config.support_frames]


def _build_object_phrases(selected: dict[PartOfSpeech, list[Word]], language: str) -> list[str]:
    top_nouns = selected[PartOfSpeech.NOUN][:TOP_NOUN_COUNT] * TOP_NOUN_REPEATS
    weighted_words = [*top_nouns, *(word for kind in PartOfSpeech for word in selected[kind])]
    templates = load_speech_config(language).everyday_frames
    phrases = [template.format(word.text) for word in weighted_words for template in templates[word.kind]]
    return phrases + [form for word in weighted_words for form in word.forms]


@cache
def _get_zipf_frequencies(classifier: ZeroShotClassifier) -> Array:
    return np.array([word.zipf for word in classifier.vocabulary.words])

"""Train the dialogue act classifier on utterances sampled from the language's templates."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from appliance.core.scene import Scene, SceneObject
from appliance.language.resources import DEVICE_LANGUAGE, load_language_tables
from appliance.language.words import UNK_TOKEN, tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.act_model import (
    MODEL_FILE,
    OBJECT_CATEGORY,
    OOV_CATEGORY,
    ActModel,
    categorise_words,
    compute_feature_value,
    extract_turn_features,
    write_act_model,
)
from appliance.resolve.asr_grammar import load_common_words
from appliance.resolve.dialogue_acts import DialogueAct
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import load_bundle

SAMPLES_PER_TEMPLATE = 50  # utterances for the classifier
ASR_SAMPLES_PER_TEMPLATE = 10
DESCRIPTION_COUNT = 1500  # from the bundle's ASR phrases; a third of them also give a prefix
OPENER_PROBABILITY, CLOSER_PROBABILITY = 0.15, 0.06  # for each utterance
ASR_ERROR_PROBABILITY = 0.15  # of one deletion or substitution, in an utterance of 4 or more words
UNK_PROBABILITY = 0.35  # of masking an unfamiliar word or an object's name as unknown
MIN_FAMILIAR_TEMPLATES = 2  # in which a word must occur to be familiar
FUNCTION_WORD_COUNT = 300  # the most frequent words, which do not fill the <word> slot
MIN_FEATURE_COUNT = 3  # rarer features are dropped
L2_PENALTY = 1 / 30
_CHOICE_PATTERN, _SLOT_PATTERN = re.compile(r"\(([^()]*)\)"), re.compile(r"<(\w+)>")

Example = tuple[DialogueAct, list[str]]


def rebuild_act_model(output_directory: Path, seed: int) -> Path:
    """Train the classifier, write it under `output_directory`, and return its path."""
    path = output_directory / "languages" / DEVICE_LANGUAGE / MODEL_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    write_act_model(path, train_act_model(load_bundle(None), seed))
    return path


def train_act_model(bundle: Bundle, seed: int) -> ActModel:
    """Return the classifier, trained on sampled templates and on descriptions from `bundle`."""
    rng, resolvers = np.random.default_rng(seed), _create_resolvers(bundle)
    templates = [
        (DialogueAct(act), template)
        for act, text in _read_templates("acts").items()
        for template in text.strip().splitlines()
    ]
    examples = [
        (act, _sample_utterance(rng, template)) for act, template in templates for _ in range(SAMPLES_PER_TEMPLATE)
    ]
    examples += _sample_descriptions(rng, resolvers[0])
    # A word that is a dialogue act by itself is familiar, or any single unknown word would be classified like "bingo".
    single_word_acts = {
        words[0]
        for act, words in examples
        if len(words) == 1 and act not in (DialogueAct.CHATTER, DialogueAct.DESCRIBE)
    }
    familiar = _find_familiar_words(templates) | single_word_acts
    corpus_words = [word for _, words in examples for word in words]
    rows = [
        _extract_features(
            rng, resolvers[index % len(resolvers)], familiar, _simulate_asr_error(rng, words, corpus_words)
        )
        for index, (_, words) in enumerate(examples)
    ]
    feature_counts = Counter(feature for row in rows for feature in row)
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(
        [
            {feature: compute_feature_value(row) for feature in row if feature_counts[feature] >= MIN_FEATURE_COUNT}
            for row in rows
        ]
    )
    classifier = LogisticRegression(alpha=L2_PENALTY, fit_intercept=False, max_iter=300)
    classifier.fit(matrix, [str(act) for act, _ in examples])
    asr_templates = [template for _, template in templates if "<word>" not in template]
    phrases = [_sample_template(rng, template) for template in asr_templates for _ in range(ASR_SAMPLES_PER_TEMPLATE)]
    return ActModel(classifier.classes_.tolist(), vectorizer.feature_names_, classifier.coef_.T, familiar, phrases)


def _read_templates(section: str) -> dict[str, str]:
    return dict(load_language_tables(DEVICE_LANGUAGE, "turns.toml")[section])


@cache
def _load_slot_values() -> dict[str, list[str]]:
    everyday = load_zero_shot_classifier(DEVICE_LANGUAGE).vocabulary.words
    by_kind = {str(kind): [word.text for word in everyday if word.kind == kind] for kind in PartOfSpeech}
    listed_values = {name: text.strip().splitlines() for name, text in _read_templates("slots").items()}
    return listed_values | by_kind | {"word": load_common_words(DEVICE_LANGUAGE)[FUNCTION_WORD_COUNT:]}


def _create_resolvers(bundle: Bundle) -> list[Resolver]:
    """Return resolvers without and with everyday words. Only their vocabularies matter, so the object is arbitrary."""
    obj = SceneObject(0, 320, 240, (200, 40, 40), {}, {})
    embedded = replace(obj, embedding=load_zero_shot_classifier(DEVICE_LANGUAGE).vocabulary.vectors[0])
    return [Resolver(bundle, Scene(640, 480, (scene_object,))) for scene_object in (obj, embedded)]


def _sample_template(rng: Generator, template: str) -> str:
    def choose_option(options: list[str]) -> str:
        return options[rng.integers(len(options))]

    while _CHOICE_PATTERN.search(template) or _SLOT_PATTERN.search(template):
        template = _CHOICE_PATTERN.sub(lambda choice: choose_option(choice[1].split("|")), template)
        template = _SLOT_PATTERN.sub(lambda slot: choose_option(_load_slot_values()[slot[1]]), template)
    return " ".join(template.split())


def _sample_utterance(rng: Generator, template: str) -> list[str]:
    sections = load_language_tables(DEVICE_LANGUAGE, "turns.toml")
    opener = sections["openers"] if rng.random() < OPENER_PROBABILITY else ""
    closer = sections["closers"] if rng.random() < CLOSER_PROBABILITY else ""
    return _sample_template(rng, f"{opener} {template} {closer}").split()


def _sample_descriptions(rng: Generator, resolver: Resolver) -> Iterator[Example]:
    """Yield descriptions and some of their prefixes, since a pause can end a speech segment at any word."""
    bundle = resolver.bundle
    for index in rng.permutation(len(bundle.phrases))[:DESCRIPTION_COUNT]:
        words = [word for word in tokenise(bundle.phrases[index]) if word.isalpha()]
        if (
            len(words) > 1
            and not bundle.generation_pack.split_reply(words)[0]
            and resolver.resolve(words).is_description
        ):
            yield DialogueAct.DESCRIBE, words
            if rng.random() < 1 / 3:
                yield DialogueAct.DESCRIBE, words[: rng.integers(1, len(words))]


def _find_familiar_words(templates: list[tuple[DialogueAct, str]]) -> frozenset[str]:
    """Return the words of several templates. The others stay unknown, so that training includes unknown words."""
    act_templates = [
        _SLOT_PATTERN.sub("", template)
        for act, template in templates
        if act not in (DialogueAct.CHATTER, DialogueAct.DESCRIBE)
    ]
    template_counts = Counter(word for template in act_templates for word in set(tokenise(template)))
    return frozenset(word for word, count in template_counts.items() if count >= MIN_FAMILIAR_TEMPLATES)


def _simulate_asr_error(rng: Generator, words: list[str], corpus_words: list[str]) -> list[str]:
    if len(words) < 4 or rng.random() >= ASR_ERROR_PROBABILITY:
        return words
    index = int(rng.integers(len(words)))
    replacement = [corpus_words[rng.integers(len(corpus_words))]] if rng.random() < 0.7 else []
    return [*words[:index], *replacement, *words[index + 1 :]]


def _extract_features(rng: Generator, resolver: Resolver, familiar: frozenset[str], words: list[str]) -> list[str]:
    kinds = categorise_words(resolver, familiar, words)
    masked_words = [
        UNK_TOKEN
        if kind in (OOV_CATEGORY, OBJECT_CATEGORY) and len(words) > 1 and rng.random() < UNK_PROBABILITY
        else word
        for word, kind in zip(words, kinds, strict=True)
    ]
    features = extract_turn_features(masked_words, kinds, resolver.resolve(words).is_description)
    return [feature for feature in features if UNK_TOKEN[:4] not in feature]

"""Migrate bundles of earlier formats for training: remove their utterances and images, and supply what they lack."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from appliance.core.files import write_atomically
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.classifiers import Grounding
from appliance.storage.bundles import BundleFile, read_bundle
from appliance.storage.migrations.bundles import may_hold_images, may_hold_sentences
from regctl.data.episodes import Episode
from regctl.data.rounds import Dataset
from regctl.training.bundle import checks
from regctl.training.bundle.asr_phrases import add_asr_phrases
from regctl.training.bundle.history import HISTORY_PART, History, compute_round_key, has_history, replace_history
from regctl.training.bundle.weight_rows import get_word_rows, replace_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon import admission
from regctl.training.retraining.privacy import HOLDS_SENTENCES, remove_word_order
from regctl.training.teaching.crop_embeddings import ROTATION_COUNT, Embeddings
from regctl.training.teaching.lessons import (
    Lesson,
    embed_lesson,
    exclude_lessons_from,
    get_stored_lessons,
    store_lessons,
)

MIN_TRUTH_GAIN = 0.05  # for a word to count as trained by a round
FORMAT_1_PHRASE_COPIES = 2  # of each utterance
FORMAT_1_SHIPPED_SHA256 = "00e8c55c0895771d7ec42179ac4af99d6428ad523fbc30dc97a95fe046f5232a"
# Every bundle that descends from the shipped bundle of release 0.1.0 has its checks.
FORMAT_1_CHECKS_SHA256 = "073fb366eaaa612ed699dce6506bd069230279db48b0a7a69f12737c49434e44"
# The words of that shipped bundle which the current one lacks.
REMOVED_WORDS = frozenset(
    """
    azure bland bluegreen blurple british bubble camouflage carmine clear cotta custard darkgreen dried earth fawn
    fluorescent greenblue gum hazel heliotrope highlighter indian mocha mushroom ocher ocre parchment peachy petrol
    pig prussian puce putty rosa ruby russet saffron scarlet shell squash stone strawberry topaz vermillion viridian
    watermelon wheat wisteria
    """.split()
)


def read_history(file: BundleFile) -> History:
    """Return the history of `file`, which may be empty. History format 1 is a list of unhashed round ids."""
    stored = json.loads(file.parts.get(HISTORY_PART, b"{}"))
    if stored.get("format") == 1:
        stored |= {"format": 2, "rounds": {compute_round_key(round_id): {} for round_id in stored["rounds"]}}
    return History.model_validate(stored)


def scrub_bundle(path: Path) -> bool:
    """Rewrite the bundle at `path` without utterances or images. Return False, and leave it, if it can contain none."""
    file = read_bundle(path)
    if not (may_hold_sentences(file.manifest) or may_hold_images(file.manifest)):
        return False
    content = migrate_weights(file).serialize(file.manifest.provenance | {HOLDS_SENTENCES: False})
    write_atomically(path.resolve(), content)  # through a link, or the sentences would stay in its target
    return True


def migrate_weights(file: BundleFile) -> Weights:
    """Return the weights of `file` in the current format, without any utterance or image."""
    weights = Weights.from_file(file)
    if has_history(file):
        weights = replace_history(weights, read_history(file))
    if may_hold_images(file.manifest):
        weights = _replace_crops_with_embeddings(weights)
    if not may_hold_sentences(file.manifest):
        return weights
    weights = remove_word_order(weights, {*weights.vocabulary.words, *weights.vocabulary.relations})
    if not weights.phrases:
        return checks.replace_checks_with_keywords(weights, checks.get_checks(weights))
    # A bundle with phrases descends from a simulated speaker's, and has that one's checks.
    shipped = read_bundle(None).bundle
    weights = _remove_bystander_words(weights, {*shipped.lexicon.words, *REMOVED_WORDS})
    added_words = set(weights.vocabulary.words) - set(shipped.lexicon.words)
    return add_asr_phrases(replace(weights, phrases=shipped.phrases), added_words)


def _remove_bystander_words(weights: Weights, shipped_words: set[str]) -> Weights:
    """Remove the added words that occur only in a few utterances, and only together with other added words.

    Release 0.1.0 learned every word of a round, and stored the utterances that had a new word as ASR phrases.
    """
    rows = get_word_rows(weights)
    added_words = {word for word in rows if word.isalpha()} - shipped_words
    word_sets = [added_words.intersection(phrase.split()) for phrase in weights.phrases]
    counts = Counter(word for word_set in word_sets for word in word_set)
    rare_words = {word for word, count in counts.items() if count < FORMAT_1_PHRASE_COPIES * admission.MIN_USES}
    removed_words = rare_words.difference(*(word_set for word_set in word_sets if len(word_set) == 1))
    return replace_word_rows(
        weights, {word: row for word, row in rows.items() if removed_words.isdisjoint(word.split())}
    )


def _replace_crops_with_embeddings(weights: Weights) -> Weights:
    """Migrate lessons of bundle format 2. Its vocabulary has the embeddings of each word's newest crops, in order."""
    vocabulary, migrated = weights.vocabulary, []
    remaining = {word: list(vectors) for word, vectors in vocabulary.examples.items()}
    for lesson in reversed(get_stored_lessons(weights)):
        if lesson.example.crop and (vectors := remaining.get(lesson.name + NOUN_SUFFIX)):
            migrated.append(
                replace(lesson, embeddings=Embeddings(encoder=vocabulary.encoder, vectors=vectors[-ROTATION_COUNT:]))
            )
            del vectors[-ROTATION_COUNT:]
        else:
            migrated.append(embed_lesson(lesson))
    return store_lessons(weights, migrated[::-1])


def infer_trained_words(base: Weights, shipped: Weights, episode: Episode) -> set[str]:
    """Return the words whose truth value for the target has risen. A history of format 1 records no words."""
    if episode.target is None:
        return set()
    shipped_grounding, base_grounding = (Grounding(weights.lexicon, episode.scene) for weights in (shipped, base))

    def get_truth(grounding: Grounding, word: str) -> float:
        if word not in grounding.lexicon.words:
            return 0.5
        return float(grounding.compute_joint_truth([word])[episode.target])

    return {
        word
        for word in base.vocabulary.words
        if get_truth(base_grounding, word) - get_truth(shipped_grounding, word) > MIN_TRUTH_GAIN
    }


def has_all_inputs(base: BundleFile, lessons: list[Lesson], dataset: Dataset, shipped: BundleFile) -> bool:
    """Return whether `base` is of release 0.1.0, and `dataset` with `lessons` has all that it was trained on."""
    provenance = base.manifest.provenance
    if has_history(base) or base.manifest.checksums.get(checks.CHECKS_PART) != FORMAT_1_CHECKS_SHA256:
        return False
    if "learning_curves" in provenance:  # it has a policy of its own
        return False
    missing_lessons = exclude_lessons_from(lessons, [*dataset.episodes, *dataset.dropped])
    file_episode_count = sum(episode.round_id is None for episode in dataset.episodes)
    if provenance.get("episodes", 0) > len(dataset.round_ids) + file_episode_count + len(missing_lessons):
        return False
    known_words = {*shipped.bundle.lexicon.words, *REMOVED_WORDS}
    own_words = {word for word in base.bundle.lexicon.words if word.isalpha() and word not in known_words}
    used_words = own_words.intersection(word for episode in dataset.episodes for word in episode.words)
    # `provenance` counts only the last training run, so the count proves nothing about an earlier one.
    is_only_run = provenance.get("base") == FORMAT_1_SHIPPED_SHA256
    is_same_journal = bool(used_words) or len(missing_lessons) < len(lessons)
    return used_words == own_words or (is_only_run and is_same_journal)

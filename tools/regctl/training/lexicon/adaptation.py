"""Fine-tune the word classifiers of a base bundle on new episodes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from appliance.core.arrays import sigmoid
from appliance.core.scene import SceneObject
from appliance.language import grammar
from appliance.language.words import NOUN_SUFFIX, PLAIN_PREFIX
from appliance.lexicon.features import compute_object_features, get_feature_matrix
from appliance.lexicon.teaching import find_basic_colour, is_colour_contradiction
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.resolver import parse_description
from regctl.data.episodes import Episode
from regctl.training.bundle.asr_phrases import add_asr_phrases
from regctl.training.bundle.checks import get_checks
from regctl.training.bundle.weight_rows import get_word_rows, replace_word_rows
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.admission import MAX_USES, have_similar_targets, select_admitted_words
from regctl.training.lexicon.fitting import TrainingConfig, train_words
from regctl.training.lexicon.holdout import compute_posteriors

# People use relations imprecisely and Guide must use them exactly, so they have a far larger ridge than words.
FINE_TUNING_CONFIG = TrainingConfig(
    ridge=0.05, relation_ridge=100, sparsity=0.5, ngram_weight=0, requires_admission=True
)
MIN_EPISODE_WEIGHT = 0.3  # for an episode that is improbable under the base: a prank, or a local usage
MAX_OUTLIER_LIFT = 0.2  # the target's posterior divided by the uniform probability
MAX_FALSE_TRUTH = 0.25  # a word with a lower truth value is false of the object
DISTILLATION_WEIGHT, DISTILLATION_WEIGHT_PER_USE = 200.0, 1.0  # in episodes
MAX_REFERENCE_SCENES = 250
MAX_LAMP_SHIFT = 40.0  # in Lab


def adapt_incrementally(
    base: Weights, new_episodes: Sequence[Episode], learned_episodes: Sequence[Episode], reset_words: Collection[str]
) -> Weights:
    """Fine-tune on `new_episodes`. `learned_episodes` count only for `reset_words` and words that `base` lacks."""
    weights = adapt_weights(base, new_episodes)
    if not learned_episodes or not (new_episodes or reset_words):
        return weights
    known_words = set(base.vocabulary.words).difference(reset_words)
    rows = {
        word: row
        for word, row in get_word_rows(adapt_weights(base, [*learned_episodes, *new_episodes])).items()
        if word not in known_words
    }
    added_words = rows.keys() - set(weights.vocabulary.words)
    return add_asr_phrases(replace_word_rows(weights, get_word_rows(weights) | rows), added_words)


def adapt_weights(base: Weights, episodes: Sequence[Episode]) -> Weights:
    """Return `base` fine-tuned on `episodes`, with their new words added."""
    reweighted = _reweight_episodes(base, episodes)
    if not reweighted:
        return base
    uses = _group_by_known_word(base, reweighted)
    weights = train_words(reweighted, base, _choose_config(base, uses))
    # Play never changes a taught name.
    object_names = _find_object_names(base, uses)
    frozen_rows = {
        word: row for word, row in get_word_rows(base).items() if word.endswith(NOUN_SUFFIX) or word in object_names
    }
    weights = replace_word_rows(weights, get_word_rows(weights) | frozen_rows)
    return add_asr_phrases(weights, set(weights.vocabulary.words) - set(base.vocabulary.words))


def _choose_config(base: Weights, uses: Mapping[str, Sequence[Episode]]) -> TrainingConfig:
    """Return a config that distils each word from `base` on its checks, so that imprecise use cannot erase it.

    A word that visitors consistently give another meaning is exempt: the gate decides whether that is acceptable.
    A bundle without a pack has no exemptions, since its words come from a few speakers and a new one often differs.
    """
    redefined = {word for word, episodes in uses.items() if base.pack and _is_redefined(base, word, episodes)}

    def get_distillation_weight(word: str) -> float:
        if word.removeprefix(PLAIN_PREFIX) in redefined:
            return 0.0
        return DISTILLATION_WEIGHT + DISTILLATION_WEIGHT_PER_USE * len(uses.get(word, ()))

    has_ngrams = any(word.startswith("#") for word in base.vocabulary.words)
    config = (
        TrainingConfig(requires_admission=True)
        if has_ngrams
        else replace(FINE_TUNING_CONFIG, families=partial(_get_feature_families, base))
    )
    scenes = [check.scene for check in get_checks(base)[:MAX_REFERENCE_SCENES]]
    return replace(config, distillation_weight=get_distillation_weight, reference_scenes=scenes)


def find_contradicted_words(base: Weights, episodes: Sequence[Episode]) -> list[str]:
    """Return the colour words that `episodes` consistently use for a colour further away than MAX_LAMP_SHIFT."""
    uses = _group_by_known_word(base, episodes) if base.pack else {}
    return [
        word
        for word in sorted(uses.keys() - _find_object_names(base, uses))
        if word.isalpha() and _is_colour_word(base, word)
        if _is_redefined(base, word, uses[word]) and _is_mostly_contradicted(base, word, uses[word])
    ]


def find_misused_new_colours(base: Weights, trained: Weights, episodes: Sequence[Episode]) -> list[str]:
    """Return the colour names that `trained` adds to `base` although `episodes` use them for a distant colour."""
    new_words = trained.lexicon.words.keys() - base.lexicon.words.keys() if base.phrases else set()
    bundle = base.to_bundle()
    colours = {word: colour for word in sorted(new_words) if (colour := find_basic_colour(bundle, word))}
    uses = _group_by_known_word(trained, episodes) if colours else {}
    return [word for word, colour in colours.items() if _is_mostly_contradicted(base, colour, uses.get(word, []))]


def _is_mostly_contradicted(base: Weights, colour: str, uses: Sequence[Episode]) -> bool:
    targets = _get_targets(uses[-MAX_USES:])
    return 2 * sum(is_colour_contradiction(base.lexicon, colour, obj, MAX_LAMP_SHIFT) for obj in targets) > len(targets)


def _is_colour_word(base: Weights, word: str) -> bool:
    return _get_feature_families(base, word) <= {"bias", "colour"}


def _get_targets(episodes: Sequence[Episode]) -> list[SceneObject]:
    return [episode.scene.objects[episode.target] for episode in episodes if episode.target is not None]


def _group_by_known_word(base: Weights, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """Return, for each word of `base`, the episodes that use it for their target."""
    bundle, uses = base.to_bundle(), defaultdict(list)
    for episode in episodes:
        for word in bundle.lexicon.words.keys() & parse_description(bundle, episode.words)[0].phrase.words:
            uses[word].append(episode)
    return uses


def _is_redefined(base: Weights, word: str, uses: Sequence[Episode]) -> bool:
    """Return whether most `uses` of `word` are for targets that it does not fit, and those targets are similar."""
    row, misuses = base.words[base.lexicon.words[word]], []
    for episode in uses:
        logits = get_feature_matrix(episode.scene, compute_object_features, base.vocabulary.object_features) @ row
        # The logits are constant where the scene lacks the word's features.
        if np.ptp(logits) > 1e-3 and sigmoid(logits)[episode.target] < MAX_FALSE_TRUTH:
            misuses.append(episode)
    return 2 * len(misuses) > len(uses) and have_similar_targets(misuses, _get_feature_families(base, word))


def _find_object_names(base: Weights, uses: Mapping[str, Sequence[Episode]]) -> set[str]:
    """Return the colour words, such as "apple", that were used as everyday nouns, which the encoder grounds."""
    if base.pack is None:
        return set()
    names = set()
    for word, episodes in uses.items():
        if word in base.pack.word_classes or not _is_colour_word(base, word):
            continue
        targets = _get_targets(episodes)
        is_for_objects = 2 * sum(obj.shape is not None and not obj.is_pentomino for obj in targets) > len(targets)
        if is_for_objects and any(
            entry.kind == PartOfSpeech.NOUN
            for entry in load_zero_shot_classifier(base.pack.language).vocabulary.find_words(word)
        ):
            names.add(word)
    return names


def _reweight_episodes(base: Weights, episodes: Sequence[Episode]) -> list[Episode]:
    """Down-weight the episodes whose target is improbable under `base`, and remove isolated outliers."""
    posteriors = compute_posteriors(base.to_bundle(), episodes)
    lifts = {
        episode: float(posterior[episode.target] * len(posterior))
        for episode, posterior in zip(episodes, posteriors, strict=True)
    }
    outliers = _find_isolated_outliers(base, [episode for episode in episodes if lifts[episode] < MAX_OUTLIER_LIFT])
    return [
        replace(episode, weight=episode.weight * float(np.clip(lifts[episode], MIN_EPISODE_WEIGHT, 1)))
        for episode in episodes
        if episode not in outliers
    ]


def _find_isolated_outliers(base: Weights, outliers: Sequence[Episode]) -> set[Episode]:
    """Return the `outliers` with no word that passes admission. A new meaning needs the evidence of a new word."""
    if base.pack is None:
        return set()
    phrases = [grammar.parse_words(base.pack, episode.words)[0].phrase for episode in outliers]
    supported_words = select_admitted_words(outliers, phrases, known_words=())
    return {
        episode for episode, phrase in zip(outliers, phrases, strict=True) if supported_words.isdisjoint(phrase.words)
    }


def _get_feature_families(base: Weights, word: str) -> set[str]:
    """Return the feature families with a non-zero weight for `word`, or all families if `base` lacks the word."""
    names = base.vocabulary.object_features
    row = base.words[base.vocabulary.words.index(word)] if word in base.vocabulary.words else np.ones(len(names))
    return {name.partition(".")[0] for name, weight in zip(names, row, strict=True) if weight}

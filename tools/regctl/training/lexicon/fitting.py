"""Fit a lexicon to episodes: parse each text, select the vocabulary, and optimise the classifiers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from appliance.core.arrays import Array, sigmoid
from appliance.core.errors import InputError
from appliance.core.scene import Scene
from appliance.language.pack import LanguagePack
from appliance.language.parse import Phrase
from appliance.language.tagger import Tagger, build_tagged_phrase
from appliance.language.words import PLAIN_PREFIX, get_character_ngrams
from appliance.lexicon.classifiers import Vocabulary
from appliance.lexicon.features import (
    COMPARISONS,
    compute_object_features,
    compute_pair_features,
    get_feature_matrix,
    stack_features,
)
from appliance.resolve.paper import ANY_RELATION
from appliance.storage.bundles import SELF_TEST_SCENE
from regctl.data.episodes import Episode
from regctl.progress import track_progress
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon import admission, roles
from regctl.training.lexicon.joint import (
    Distillation,
    Example,
    Prior,
    create_batches,
    create_incidence_matrix,
    list_trainable_relations,
    optimize_weights,
)
from regctl.training.lexicon.supports import parse_trainable_phrase

NEUTRAL_LOGIT = 1.0  # the initial bias of a new word: mostly true of every object, and so uninformative

# A superlative depends on one or two features; a weight on any other would add noise to its order.
SUPERLATIVE_FEATURES = ("across.linear", "down.linear", "across.square", "place.radius", "size.in_scene", "form.length")


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of `train_words`."""

    ridge: float = 0.15
    sparsity: float = 2.0
    max_iterations: int = 120
    min_uses: int = 2
    min_bigram_uses: int = 8
    relation_ridge: float | None = None  # if it differs from `ridge`
    requires_admission: bool = False  # a new word must pass `admission` instead of reaching `min_uses`
    ngram_weight: float = 0.7  # 0 disables weight sharing through character n-grams
    # Returns the feature families that a word may use. Requires an `ngram_weight` of 0.
    families: Callable[[str], Collection[str]] | None = None
    # The weight, in episodes, with which a known word keeps its truth values on `reference_scenes`.
    distillation_weight: Callable[[str], float] = lambda _: 0.0
    reference_scenes: Sequence[Scene] = ()


def select_usable_episodes(episodes: Sequence[Episode]) -> list[Episode]:
    """Return the `episodes` with words and a target. Raise InputError if none has both, or if languages are mixed."""
    languages = sorted({episode.language for episode in episodes})
    if len(languages) > 1:
        raise InputError(f"the episodes mix languages ({', '.join(languages)}); a bundle holds one")
    usable = [episode for episode in episodes if episode.target is not None and episode.words]
    if not usable:
        raise InputError("no episode has both words and a detected target")
    return usable


def create_empty_weights(language: str, pack: LanguagePack | None) -> Weights:
    """Return weights for `language` with all the features and no classifiers."""
    object_names = list(compute_object_features(SELF_TEST_SCENE))
    pair_names = list(compute_pair_features(SELF_TEST_SCENE))
    vocabulary = Vocabulary(
        method="joint",
        language=language,
        words=[],
        relations=[],
        object_features=object_names,
        pair_features=pair_names,
    )
    return Weights(vocabulary, np.zeros((0, len(object_names))), np.zeros((0, len(pair_names))), pack)


def train_words(episodes: Sequence[Episode], base: Weights, config: TrainingConfig) -> Weights:
    """Fit the classifiers to `episodes`, with those of `base` as the prior mean, and add the new words."""
    episodes = select_usable_episodes(episodes)
    if base.pack:
        phrases = [parse_trainable_phrase(base.pack, episode) for episode in episodes]
        return _fit_classifiers(episodes, phrases, base, config)
    sentences = _tag_sentences(episodes, base, config)
    tagger = base.tagger if base.tagger.weights else roles.train_tagger(sentences)
    return _fit_classifiers(
        episodes, [build_tagged_phrase(*sentence) for sentence in sentences], replace(base, tagger=tagger), config
    )


def _tag_sentences(episodes: Sequence[Episode], base: Weights, config: TrainingConfig) -> list[roles.TaggedSentence]:
    words = [roles.get_words_without_stops(episode) for episode in episodes]
    labels = [roles.get_labelled_tags(episode) for episode in episodes]
    tagger = base.tagger
    if not tagger.weights and None in labels:
        labelled = [(sentence, tags) for sentence, tags in zip(words, labels, strict=True) if tags is not None]
        tagger = roles.train_tagger(labelled) if labelled else Tagger()
        if not labelled and any(len(episode.scene) > 4 for episode in episodes):
            flat_weights = _fit_classifiers(
                episodes, [Phrase(list(dict.fromkeys(sentence))) for sentence in words], base, config
            )
            return list(
                zip(words, roles.infer_tags_from_grounding(episodes, flat_weights.to_bundle().lexicon), strict=True)
            )
    return [
        (sentence, tags or list(tagger.decode_taggings(sentence)[0][1]))
        for sentence, tags in zip(words, labels, strict=True)
    ]


def _fit_classifiers(
    episodes: Sequence[Episode], phrases: Sequence[Phrase], base: Weights, config: TrainingConfig
) -> Weights:
    base_vocabulary = base.vocabulary
    examples = list(_create_examples(episodes, phrases, base_vocabulary))
    word_counts = Counter(word for phrase in phrases for part in _list_trainable_phrases(phrase) for word in part.words)
    words = _select_vocabulary(word_counts, set(base_vocabulary.words), episodes, phrases, config)
    unit_counts = Counter(
        unit for phrase in phrases for relation, _ in list_trainable_relations(phrase) for unit in relation.relation
    )
    relations = [unit for unit, count in unit_counts.items() if " " not in unit or count >= admission.MIN_USES]
    relations = relations or [ANY_RELATION]
    ngrams, sharing = _create_ngram_sharing(words, config.ngram_weight)
    word_rows = dict(zip(base_vocabulary.words, base.words, strict=True))
    relation_rows = dict(zip(base_vocabulary.relations, base.relations, strict=True))
    priors = (
        _create_prior(words, word_rows, base_vocabulary.object_features, sharing, config, NEUTRAL_LOGIT),
        _create_prior(
            relations,
            relation_rows,
            base_vocabulary.pair_features,
            sparse.identity(len(relations), np.float32, "csr"),
            replace(config, ridge=config.relation_ridge or config.ridge, sparsity=0.1, families=_get_relation_families),
            0,
        ),
    )
    progress_iterator = iter(track_progress(range(config.max_iterations + 1), "Learning words"))
    batches = list(create_batches(examples, _index_names(words), _index_names(relations)))
    distillation = _create_distillation(words, priors[0].mean, base_vocabulary, config)
    free_words, free_relations = optimize_weights(
        batches, priors, config.max_iterations, lambda: next(progress_iterator, None), distillation
    )
    list(progress_iterator)
    word_rows |= dict(zip(words, priors[0].mean + sharing @ free_words, strict=True))
    for ngram, row in zip(ngrams, config.ngram_weight * free_words[len(words) :], strict=True):
        word_rows[ngram] = word_rows.get(ngram, 0) + row
    word_rows = {
        **_fit_superlatives(examples, word_rows, np.isin(base_vocabulary.object_features, SUPERLATIVE_FEATURES)),
        **word_rows,
    }
    relation_rows |= dict(zip(relations, priors[1].mean + free_relations, strict=True))
    if not word_rows:
        raise InputError("no descriptive word occurs often enough in the episodes to be learned")
    ordered = sorted(word_rows, key=lambda word: -word_counts[word])
    return replace(
        base,
        vocabulary=base_vocabulary.model_copy(update={"words": ordered, "relations": list(relation_rows)}),
        words=np.array([word_rows[word] for word in ordered]),
        relations=np.array(list(relation_rows.values())),
    )


def _create_distillation(
    words: list[str], rows: Array, base: Vocabulary, config: TrainingConfig
) -> Distillation | None:
    if not (config.reference_scenes and words):
        return None
    features = np.vstack(
        [get_feature_matrix(scene, compute_object_features, base.object_features) for scene in config.reference_scenes]
    )
    known_words = set(base.words)
    weights = np.array([config.distillation_weight(word) * (word in known_words) for word in words], np.float32)
    return Distillation(features, sigmoid(rows @ features.T), weights / len(features))


def _select_vocabulary(
    word_counts: Counter[str],
    known_words: set[str],
    episodes: Sequence[Episode],
    phrases: Sequence[Phrase],
    config: TrainingConfig,
) -> list[str]:
    """Return the unigrams and bigrams to train, by descending frequency."""
    if config.requires_admission:
        unigrams = known_words | admission.select_admitted_words(episodes, phrases, known_words)
    else:
        unigrams = known_words | {
            word for word, count in word_counts.items() if count >= config.min_uses and " " not in word
        }
    bigrams = {
        word
        for word, count in word_counts.items()
        if " " in word and count >= config.min_bigram_uses and set(word.removeprefix(PLAIN_PREFIX).split()) <= unigrams
    }
    return [word for word, _ in word_counts.most_common() if word in unigrams or word in bigrams]


def _get_relation_families(unit: str) -> tuple[str, ...]:
    """Return the feature families of `unit`. A comparison is added to a direction, so it has one, and no bias."""
    return (unit,) if unit in COMPARISONS else ("bias", "reach", "way")


def _index_names(names: Sequence[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


def _list_trainable_phrases(phrase: Phrase) -> list[Phrase]:
    return [phrase, *phrase.negated, *(landmark for _, landmark in list_trainable_relations(phrase))]


def _create_examples(
    episodes: Sequence[Episode], phrases: Sequence[Phrase], vocabulary: Vocabulary
) -> Iterator[Example]:
    get_pair_features = cache(lambda scene: stack_features(compute_pair_features(scene), vocabulary.pair_features))
    for episode, phrase in zip(episodes, phrases, strict=True):
        assert episode.target is not None
        pair_matrix = get_pair_features(episode.scene) if phrase.links else None
        object_matrix = get_feature_matrix(episode.scene, compute_object_features, vocabulary.object_features)
        yield Example(phrase, object_matrix, pair_matrix, episode.target, episode.landmark, episode.weight)


def _create_ngram_sharing(words: list[str], ngram_weight: float) -> tuple[list[str], sparse.csr_matrix]:
    """Return the character n-grams that several `words` share, and the matrix [word, word + n-gram] that sums them."""
    ngram_counts = Counter(ngram for word in words for ngram in get_character_ngrams(word))
    ngram_indices = _index_names([ngram for ngram, count in ngram_counts.items() if count > 1 and ngram_weight])
    shared = create_incidence_matrix(
        [[ngram_indices[ngram] for ngram in get_character_ngrams(word) if ngram in ngram_indices] for word in words],
        len(ngram_indices),
    )
    return list(ngram_indices), sparse.hstack([sparse.identity(len(words)), ngram_weight * shared], "csr", np.float32)


def _create_prior(
    names: list[str],
    known_rows: dict[str, Array],
    features: list[str],
    sharing: sparse.csr_matrix,
    config: TrainingConfig,
    bias: float,
) -> Prior:
    initial_row = np.array([bias * (feature == "bias") for feature in features])
    mean = np.array([known_rows.get(name, initial_row) for name in names], np.float32).reshape(
        len(names), len(features)
    )
    feature_families = [feature.partition(".")[0] for feature in features]
    families = np.array(
        [
            [feature_family == name for name in dict.fromkeys(feature_families) if name != "bias"]
            for feature_family in feature_families
        ],
        np.float32,
    )
    trainable_mask = np.ones((1, 1), bool)
    if config.families:
        fixed_families = ["bias"] if bias else []  # a word always has a bias; a relation lists it among its families
        trainable_mask = np.array(
            [np.isin(feature_families, [*fixed_families, *config.families(name)]) for name in names]
        ).reshape(mean.shape)
    return Prior(mean, sharing, families, config.ridge, config.sparsity, trainable_mask)


def _fit_superlatives(examples: Sequence[Example], rows: dict[str, Array], feature_mask: Array) -> dict[str, Array]:
    """Fit each superlative by pairwise ranking: the target precedes every other object that matches the phrase."""
    pairs: dict[str, list[tuple[Array, Array]]] = defaultdict(list)
    for example in examples:
        phrase = example.phrase
        if (
            len(phrase.ranks) == 1
            and phrase.ranks[0].nth == 1
            and not phrase.links
            and len(example.object_features) > 1
        ):
            logits = np.array([example.object_features @ rows[word] for word in phrase.words if word in rows])
            likelihoods = sigmoid(logits.reshape(-1, len(example.object_features))).prod(axis=0)
            is_distractor = np.arange(len(likelihoods)) != example.target
            differences = example.object_features[example.target] - example.object_features[is_distractor]
            pairs[phrase.ranks[0].word].append(
                (differences, np.minimum(likelihoods / (likelihoods[example.target] + 1e-9), 1)[is_distractor] ** 2)
            )
    superlative_rows = {}
    for word, word_pairs in pairs.items():
        differences, weights = (np.concatenate(part) for part in zip(*word_pairs, strict=True))
        differences, confidence = differences * feature_mask, np.ones(len(differences))
        # A strongly misordered pair indicates that the distractor did not match, so it is down-weighted iteratively.
        for _ in range(4):
            model = LogisticRegression(alpha=0.1, fit_intercept=False, max_iter=300)
            model.fit(
                np.vstack([differences, -differences]),
                np.repeat([1, 0], len(differences)),
                np.tile(weights * confidence, 2),
            )
            confidence = sigmoid(2 * differences @ model.coef_[0] + 2)
        superlative_rows[word] = model.coef_[0]
    return superlative_rows

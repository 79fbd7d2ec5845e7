"""Train the model of Kennington et al.: one independent logistic regression for each word and each relation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from appliance.core.arrays import Array, sigmoid
from appliance.core.errors import InputError
from appliance.language.pack import LanguagePack
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.language.tagger import LANDMARK, TARGET
from appliance.lexicon.classifiers import Vocabulary
from appliance.lexicon.features import get_feature_matrix, stack_features
from appliance.lexicon.paper_features import compute_paper_object_features, compute_paper_pair_features
from appliance.resolve.paper import ANY_RELATION, get_relation_name, select_words_by_role
from appliance.storage.bundles import SELF_TEST_SCENE
from regctl.data.episodes import Episode
from regctl.progress import track_progress
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon import roles
from regctl.training.lexicon.fitting import select_usable_episodes

MIN_USES = 4
L1_PENALTY = 1 / 0.3  # restricts a word to its few relevant features
# For each word, feature matrices [object, feature] and the target's row.
Uses = dict[str, list[tuple[Array, int]]]


def train_paper_model(episodes: Sequence[Episode]) -> Weights:
    """Return the paper's model for `episodes`. Roles and landmarks are inferred where they are not labelled."""
    episodes, pack = select_usable_episodes(episodes), LanguagePack.load_shipped(DEVICE_LANGUAGE)
    object_names = list(compute_paper_object_features(SELF_TEST_SCENE))
    pair_names = list(compute_paper_pair_features(SELF_TEST_SCENE))
    sentences = [_tag_sentence(episode, pack) for episode in episodes]
    feature_tables = [
        get_feature_matrix(episode.scene, compute_paper_object_features, object_names) for episode in episodes
    ]
    word_uses: Uses = defaultdict(list)
    for episode, sentence, candidates in zip(episodes, sentences, feature_tables, strict=True):
        assert episode.target is not None
        for word in select_words_by_role(*sentence, TARGET):
            word_uses[word].append((candidates, episode.target))

    relational_indices = [
        index for index, (_, tags) in enumerate(sentences) if LANDMARK in tags and len(episodes[index].scene) > 1
    ]
    unlabelled_indices = [index for index in relational_indices if episodes[index].landmark is None]
    landmark_vocabulary = {
        word for index in unlabelled_indices for word in select_words_by_role(*sentences[index], LANDMARK)
    }
    initial_rows = _fit_classifiers({word: uses for word, uses in word_uses.items() if word in landmark_vocabulary})
    relation_uses: Uses = defaultdict(list)
    for episode, sentence, candidates in (
        (episodes[index], sentences[index], feature_tables[index]) for index in relational_indices
    ):
        assert episode.target is not None
        landmark_words, landmark = select_words_by_role(*sentence, LANDMARK), episode.landmark
        if landmark is None:
            landmark = _infer_landmark(
                episode, [candidates @ initial_rows[word] for word in landmark_words if word in initial_rows]
            )
        for word in landmark_words:
            word_uses[word].append((candidates, landmark))
        offsets = stack_features(compute_paper_pair_features(episode.scene), pair_names)[:, landmark]
        for name in (ANY_RELATION, get_relation_name(*sentence)):
            relation_uses[name].append((offsets, episode.target))

    word_rows = _fit_classifiers(word_uses)
    relation_rows = _fit_classifiers(relation_uses) or {ANY_RELATION: np.zeros(len(pair_names))}
    if not word_rows:
        raise InputError(f"the paper's method needs a word that is used {MIN_USES} times among several objects")
    vocabulary = Vocabulary(
        method="paper",
        language=episodes[0].language,
        words=list(word_rows),
        relations=list(relation_rows),
        object_features=object_names,
        pair_features=pair_names,
        combine="average",
    )
    word_weights, relation_weights = np.array(list(word_rows.values())), np.array(list(relation_rows.values()))
    return Weights(vocabulary, word_weights, relation_weights, tagger=roles.train_tagger(sentences))


def _tag_sentence(episode: Episode, pack: LanguagePack) -> roles.TaggedSentence:
    words = roles.get_words_without_stops(episode)
    if labelled := roles.get_labelled_tags(episode):
        return words, labelled
    if episode.language != pack.language:
        return words, [TARGET] * len(words)
    return words, roles.infer_tags_from_pack(pack, words)


def _infer_landmark(episode: Episode, logits: list[Array]) -> int:
    """Return the index of the object that best matches `logits` [word][object] and is near the target."""
    likelihood = np.prod([sigmoid(row) for row in logits], axis=0)
    return int((likelihood / (1 + episode.scene.distance_matrix[episode.target]) ** 2).argmax())


def _fit_classifiers(uses: Uses) -> dict[str, Array]:
    frequent_words = [
        word
        for word, word_uses in uses.items()
        if len(word_uses) >= MIN_USES and any(len(candidates) > 1 for candidates, _ in word_uses)
    ]
    return {word: _fit_regression(uses[word]) for word in track_progress(frequent_words, "Learning the paper's words")}


def _fit_regression(uses: list[tuple[Array, int]]) -> Array:
    """Return the weights for unscaled features, of which the first is the bias."""
    rows = np.concatenate([candidates[:, 1:] for candidates, _ in uses]).astype(float)
    labels = np.concatenate([np.arange(len(candidates)) == target for candidates, target in uses])
    scaler = StandardScaler().fit(rows)
    model = LogisticRegression(alpha=L1_PENALTY, l1_ratio=1, solver="newton-cd-gram", tol=1e-3).fit(
        scaler.transform(rows), labels
    )
    weights = model.coef_[0] / scaler.scale_
    return np.array([model.intercept_[0] - weights @ scaler.mean_, *weights])

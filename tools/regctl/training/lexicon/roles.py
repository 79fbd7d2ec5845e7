"""Train the role tagger from labelled roles, or from inferred roles if a corpus has none."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from appliance.language.pack import LanguagePack
from appliance.language.tagger import (
    LANDMARK,
    RELATION,
    ROLES,
    TARGET,
    Tagger,
    extract_history_features,
    extract_word_features,
)
from appliance.language.words import STOP
from appliance.lexicon.classifiers import Grounding, Lexicon
from regctl.data.episodes import Episode

TaggedSentence = tuple[list[str], list[int]]
LANDMARK_WORD_COUNT = 3  # words after an inferred relation that are tagged as its landmark


def get_words_without_stops(episode: Episode) -> list[str]:
    """Return the tokens of `episode` without the punctuation token."""
    return [word for word in episode.words if word != STOP]


def get_labelled_tags(episode: Episode) -> list[int] | None:
    """Return the index into ROLES of each word, or None if `episode` has no role labels."""
    if episode.roles is None:
        return None
    return [ROLES.index(role) for word, role in zip(episode.words, episode.roles, strict=True) if word != STOP]


def infer_tags_from_pack(pack: LanguagePack, words: list[str]) -> list[int]:
    """Tag the first relation phrase of `pack` in `words`, and all the words after it as the landmark."""
    for start in range(1, len(words)):
        for end in range(len(words) - 1, start, -1):
            items = pack.phrases.get(" ".join(words[start:end]))
            if items and items[0].kind == "rel" and any(item.kind == "word" for item in pack.to_items(words[end:])):
                return [TARGET] * start + [RELATION] * (end - start) + [LANDMARK] * (len(words) - end)
    return [TARGET] * len(words)


def train_tagger(sentences: Sequence[TaggedSentence]) -> Tagger:
    """Fit the tagger to `sentences`. Return an empty tagger if some role never occurs."""
    labels = [tag for _, tags in sentences for tag in tags]
    if len(set(labels)) < len(ROLES):
        return Tagger()
    features = [
        dict.fromkeys([*extract_word_features(words, index), *extract_history_features(word, tags[:index])], 1)
        for words, tags in sentences
        for index, word in enumerate(words)
    ]
    vectorizer = DictVectorizer()
    model = LogisticRegression(alpha=0.5, fit_intercept=False, max_iter=200)
    model.fit(vectorizer.fit_transform(features), labels)
    rows = zip(vectorizer.feature_names_, model.coef_.T.round(3).tolist(), strict=True)
    return Tagger(weights={feature: row for feature, row in rows if max(map(abs, row)) > 0.02})


def infer_tags_from_grounding(episodes: Sequence[Episode], flat_lexicon: Lexicon) -> list[list[int]]:
    """Tag a word as a relation if the words after it describe a neighbour of the target better than the target.

    `flat_lexicon` is trained with every word tagged as describing the target.
    """
    log_ratios: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        words, scene, target = get_words_without_stops(episode), episode.scene, episode.target
        if len(scene) < 5 or target is None:
            continue
        grounding, neighbours = Grounding(flat_lexicon, scene), np.argsort(scene.distance_matrix[target])[:4]
        for index, word in enumerate(words[:-1]):
            likelihoods = grounding.compute_joint_truth(words[index + 1 : index + 1 + LANDMARK_WORD_COUNT])
            likelihoods = likelihoods / (likelihoods.mean() + 1e-30) + 0.1
            log_ratios[word].append(float(np.log(np.sort(likelihoods[neighbours])[-2:].mean() / likelihoods[target])))
    relations = {
        word
        for word, word_ratios in log_ratios.items()
        if len(word_ratios) >= 4 and np.mean(word_ratios) - 1.5 * np.std(word_ratios) / np.sqrt(len(word_ratios)) > 0.35
    }
    return [_tag_relations(relations, get_words_without_stops(episode)) for episode in episodes]


def _tag_relations(relations: set[str], words: list[str]) -> list[int]:
    tags = [TARGET] * len(words)
    for index, word in enumerate(words[:-1]):
        if word in relations and tags[index] == TARGET:
            start = max(0, index - 1)
            tags[start : index + 1] = [RELATION] * (index + 1 - start)
            landmark_length = len(words[index + 1 : index + 1 + LANDMARK_WORD_COUNT])
            tags[index + 1 : index + 1 + landmark_length] = [LANDMARK] * landmark_length
    return tags

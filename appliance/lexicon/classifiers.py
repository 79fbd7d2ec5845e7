"""The word and relation classifiers, and their scores on one scene."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import Array, sigmoid
from appliance.core.runtime import create_inference_session
from appliance.core.scene import Scene
from appliance.language.parse import SUPPORT_RELATIONS
from appliance.language.words import NOUN_SUFFIX, get_character_ngrams
from appliance.lexicon import features, paper_features
from appliance.lexicon.colour import compute_colour_features, convert_rgb_to_lab
from appliance.lexicon.examples import ExemplarClassifier
from appliance.lexicon.supports import (
    PLANAR_RELATIONS,
    STACKED_PLANAR_FACTOR,
    compute_support_truth,
    find_stacked_pairs,
)
from appliance.lexicon.zero_shot_grounding import ZeroShotGrounding
from appliance.vision.encoder import ENCODER_NAME

WORD_ERROR_FLOOR = 0.002  # the likelihood of an object of which a word is false, since speakers make errors
SECONDARY_COLOUR_WEIGHT = 0.6  # for a secondary colour as large as the main one; less for a smaller patch
MAX_CACHED_RELATIONS = 40
FEATURE_EXTRACTORS = {
    "joint": (features.compute_object_features, features.compute_pair_features),
    "paper": (paper_features.compute_paper_object_features, paper_features.compute_paper_pair_features),
}


class Vocabulary(BaseModel):
    """The names of the input and output columns of the word graph and the relation graph."""

    method: Literal["joint", "paper"]
    language: str
    words: list[str]
    relations: list[str]
    object_features: list[str]
    pair_features: list[str]
    combine: Literal["product", "average"] = "product"
    sharpness: float = 1.0  # the exponent that calibrates the posterior
    encoder: str = ""  # the feature extractor whose embeddings `examples` holds
    examples: dict[str, list[list[float]]] = {}  # embeddings of each noun that was taught from images


class Lexicon:
    """The ONNX classifiers `word_graph` and `relation_graph`, with the `vocabulary` that names their columns."""

    def __init__(self, vocabulary: Vocabulary, word_graph: bytes, relation_graph: bytes) -> None:
        self.vocabulary = vocabulary
        self.words = {word: column for column, word in enumerate(vocabulary.words)}
        self._has_ngrams = any(word.startswith("#") for word in self.words)
        self.relations = {name: column for column, name in enumerate(vocabulary.relations)}
        self._word_graph = create_inference_session(word_graph)
        self._relation_graph = create_inference_session(relation_graph)
        self._extract_object_features, self._extract_pair_features = FEATURE_EXTRACTORS[vocabulary.method]
        # Another encoder's embeddings are incompatible. Training embeds the rounds' images again.
        self._examples = ExemplarClassifier(vocabulary.examples if vocabulary.encoder == ENCODER_NAME else {})

    @cached_property
    def word_weights(self) -> Array:
        """[word, feature]. The word graph is linear, so its output for the identity matrix is its weight matrix."""
        identity = np.eye(len(self.vocabulary.object_features), dtype=np.float32)
        return np.asarray(self._word_graph.run(None, {"features": identity})[0].T)

    def compute_word_logits(self, scene: Scene) -> Array:
        """Return the logits [word, object] of every word on `scene`."""
        matrix = features.get_feature_matrix(scene, self._extract_object_features, self.vocabulary.object_features)
        logits = np.ascontiguousarray(self._word_graph.run(None, {"features": matrix})[0].T)
        self._examples.overwrite_logits(logits, self.words, scene)
        return logits

    def compute_secondary_colour_logits(self, scene: Scene) -> tuple[Array, Array, Array]:
        """Return logits [word, patch] of the secondary colours, each patch's object index, and its relative size."""
        patches = [
            (index, rgb, fraction / obj.colours[0][1])
            for index, obj in enumerate(scene.objects)
            for rgb, fraction in obj.colours[1:]
        ]
        object_indices, colours, sizes = (np.array(column) for column in zip(*patches, strict=True))
        names, patch_features = self.vocabulary.object_features, compute_colour_features(convert_rgb_to_lab(colours))
        matrix = features.get_feature_matrix(scene, self._extract_object_features, names)[object_indices]
        for column, name in enumerate(names):
            if name.startswith("colour."):
                matrix[:, column] = patch_features[name]
        return self._word_graph.run(None, {"features": matrix})[0].T, object_indices, sizes

    def compute_relation_logits(self, scene: Scene) -> Array:
        """Return the logits [relation, object, landmark] of every relation on `scene`."""
        matrix = features.stack_features(self._extract_pair_features(scene), self.vocabulary.pair_features)
        logits = self._relation_graph.run(None, {"features": matrix.reshape(len(scene) ** 2, -1)})[0]
        return np.ascontiguousarray(logits.T).reshape(-1, len(scene), len(scene))

    def has_word(self, word: str) -> bool:
        """Return whether `word` has a classifier, as itself or as a taught noun."""
        return word in self.words or word + NOUN_SUFFIX in self.words

    def get_columns(self, word: str) -> list[int]:
        """Return the column of `word`, or for an unknown word those of its n-grams if at least two are known."""
        if word in self.words:
            return [self.words[word]]
        ngrams = get_character_ngrams(word) if self._has_ngrams else ()
        ngram_columns = [self.words[ngram] for ngram in ngrams if ngram in self.words]
        return ngram_columns if len(ngram_columns) > 1 else []


class Grounding:
    """The scores of every word of `lexicon` on every object of `scene`, computed once."""

    def __init__(self, lexicon: Lexicon, scene: Scene, zero_shot: ZeroShotGrounding | None = None) -> None:
        self.lexicon, self.scene, self.zero_shot = lexicon, scene, zero_shot
        self._word_logits = lexicon.compute_word_logits(scene) if len(scene) else np.zeros((len(lexicon.words), 0))
        self._truths = sigmoid(self._word_logits.astype(float))
        self._likelihoods = WORD_ERROR_FLOOR + (1 - WORD_ERROR_FLOOR) * self._truths
        if lexicon.vocabulary.method == "joint" and any(len(obj.colours) > 1 for obj in scene.objects):
            logits, object_indices, sizes = lexicon.compute_secondary_colour_logits(scene)
            patch_likelihoods = sigmoid(logits) * SECONDARY_COLOUR_WEIGHT * np.sqrt(sizes)
            for object_index, likelihoods in zip(object_indices, patch_likelihoods.T, strict=True):
                self._likelihoods[:, object_index] = np.maximum(self._likelihoods[:, object_index], likelihoods)
        self._uniform_likelihood = np.ones(len(scene))
        self._relation_cache: dict[tuple[str, ...], Array] = {}

    @cached_property
    def _relation_logits(self) -> Array:
        return self.lexicon.compute_relation_logits(self.scene)

    def get_logits(self, word: str) -> Array | None:
        """Return the logit of `word` for each object, or None if it has no classifier."""
        columns = self.lexicon.get_columns(word)
        return self._word_logits[columns].sum(axis=0, dtype=float) if columns else None

    def get_truth(self, word: str) -> Array | None:
        """Return the truth value (0 to 1) of `word` for each object, or None if it has no classifier."""
        if word in self.lexicon.words:
            return np.asarray(self._truths[self.lexicon.words[word]])
        logits = self.get_logits(word)
        return None if logits is None else sigmoid(logits)

    def compute_joint_truth(self, words: Sequence[str]) -> Array:
        """Return the product of the truth values of `words` for each object. Unknown words are skipped."""
        joint_truth = np.ones(len(self.scene))
        for word in words:
            truth = self.get_truth(word)
            if truth is not None:
                joint_truth = joint_truth * truth
        return joint_truth

    def compute_likelihood(self, words: Sequence[str]) -> Array:
        """Return the joint truth of `words` for each object, allowing for speaker errors and secondary colours."""
        likelihood = self._uniform_likelihood
        for word in words:
            if (column := self.lexicon.words.get(word)) is not None:
                likelihood = likelihood * self._likelihoods[column]
            elif (truth := self.get_truth(word)) is not None:
                likelihood = likelihood * (WORD_ERROR_FLOOR + (1 - WORD_ERROR_FLOOR) * truth)
        return likelihood

    def compute_relation_truth(self, units: Sequence[str]) -> Array:
        """Return the truth values [object, landmark] of the relation made of `units`. The diagonal is 0."""
        truth = self._relation_cache.get(tuple(units))
        if truth is None:
            truth = self._evaluate_relation(units)
            if len(self._relation_cache) < MAX_CACHED_RELATIONS:
                self._relation_cache[tuple(units)] = truth
        return truth

    def _evaluate_relation(self, units: Sequence[str]) -> Array:
        if units and units[0] in SUPPORT_RELATIONS:
            return compute_support_truth(self.scene, units[0])
        columns = [self.lexicon.relations[unit] for unit in units if unit in self.lexicon.relations]
        truth = sigmoid(self._relation_logits[columns].sum(axis=0, dtype=float))
        np.fill_diagonal(truth, 0)
        if self.scene.support_pairs and not PLANAR_RELATIONS.isdisjoint(units):
            truth[find_stacked_pairs(self.scene)] *= STACKED_PLANAR_FACTOR
        return truth

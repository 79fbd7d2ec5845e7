"""The zero-shot scores of the everyday words on one scene."""

from functools import cache, lru_cache

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.lexicon.vocabulary import get_vocabulary_directory, read_vocabulary
from appliance.lexicon.zero_shot import PRESENCE_THRESHOLD, ZeroShotClassifier
from appliance.vision.embedding import select_objects_to_embed

MAX_CACHED_OBJECTS = 128
PENDING_TRUTH = 0.15  # of every word for an object whose embedding is pending
# The constants below were tuned on half of the sources of the everyday photos.
NAME_FLOOR, NAME_POWER = 0.001, 1.8
NAME_SATURATION_TRUTH = 0.1  # from this truth value on, a noun's best object has likelihood 1
MIN_PIECE_TRUTH = 0.55  # of a word for a plain game piece
HINT_FLOOR, HINT_POWER = 0.003, 1.2
MENTION_CEILING = 0.1  # caps the truth value of a mentioned noun


@cache
def load_zero_shot_classifier(language: str) -> ZeroShotClassifier:
    """Return the classifier for the shipped vocabulary of `language`, loaded once for each process."""
    return ZeroShotClassifier(read_vocabulary(get_vocabulary_directory(language)))


@lru_cache(maxsize=MAX_CACHED_OBJECTS)
def _compute_cached_truths(classifier: ZeroShotClassifier, embedding: bytes) -> Array:
    """Return the truth value of each word for `embedding` (float32), which an object keeps across scenes."""
    return np.asarray(classifier.compute_truths(np.frombuffer(embedding, np.float32)[None])[0])


@cache
def _find_piece_rows(classifier: ZeroShotClassifier) -> Array:
    return np.flatnonzero([word.piece for word in classifier.vocabulary.words])


def find_pending_embeddings(scene: Scene) -> list[int]:
    """Return the indices of the objects of `scene` that need an embedding and have none yet."""
    embeddable_ids = {obj.id for obj in select_objects_to_embed(scene)}
    return [index for index, obj in enumerate(scene.objects) if obj.embedding is None and obj.id in embeddable_ids]


class ZeroShotGrounding:
    """The truth value of every word of `classifier` for every object of `scene`."""

    def __init__(self, classifier: ZeroShotClassifier, scene: Scene) -> None:
        self._classifier = classifier
        self._truths = np.zeros((len(scene), len(classifier.vocabulary.words)), np.float32)
        self._truths[find_pending_embeddings(scene)] = PENDING_TRUTH
        for index, obj in enumerate(scene.objects):
            if obj.embedding is not None:
                self._truths[index] = _compute_cached_truths(classifier, obj.embedding.astype(np.float32).tobytes())
        self._is_piece = self._truths[:, _find_piece_rows(classifier)].max(axis=1) > MIN_PIECE_TRUTH
        self._truth_cache: dict[str, Array] = {}

    def get_truth(self, form: str) -> Array:
        """Return the truth value (0 to 1) of `form` for each object."""
        if form not in self._truth_cache:
            self._truth_cache[form] = self._classifier.get_truth(self._truths, form).astype(float)
        return self._truth_cache[form]

    def is_present(self, form: str) -> bool:
        """Return whether the truth value of `form` exceeds PRESENCE_THRESHOLD for any object."""
        return bool(self.get_truth(form).max() > PRESENCE_THRESHOLD)

    def is_present_as_non_piece(self, form: str) -> bool:
        """Return whether `form` is true of an object that is no game piece. A piece scores high as "magnet", too."""
        return bool(self.get_truth(form)[~self._is_piece].max(initial=0) > PRESENCE_THRESHOLD)

    def compute_name_likelihood(self, form: str) -> Array:
        """Return each object's likelihood given the head noun `form`. All are low if no such object is present."""
        truth = self.get_truth(form) + NAME_FLOOR
        return np.asarray((truth / max(truth.max(), NAME_SATURATION_TRUTH)) ** NAME_POWER)

    def compute_hint_likelihood(self, form: str) -> Array:
        """Return each object's likelihood given a material, part, likeness or use `form`. The maximum is always 1."""
        truth = self._get_pooled_truth(form) + HINT_FLOOR
        return np.asarray((truth / truth.max()) ** HINT_POWER)

    def compute_mention_likelihood(self, form: str) -> Array:
        """Return each object's likelihood given an associated noun, as "phone" in "you charge your phone with it"."""
        truth = np.minimum(self._get_pooled_truth(form), MENTION_CEILING) + HINT_FLOOR
        return np.asarray(truth / truth.max())

    def _get_pooled_truth(self, form: str) -> Array:
        """Return the truth values of `form`, averaged over game pieces, which the encoder cannot discriminate."""
        truth = self.get_truth(form).copy()
        if self._is_piece.any():
            truth[self._is_piece] = truth[self._is_piece].mean()
        return truth

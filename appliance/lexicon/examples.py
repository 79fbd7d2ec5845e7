"""Nearest-neighbour classifiers for taught nouns, over the embeddings of their examples."""

from collections.abc import Mapping, Sequence

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene, SceneObject

COSINE_THRESHOLD = 0.87  # at which the truth value is 0.5
SLOPE = 50.0  # logits for each unit of cosine


class ExemplarClassifier:
    """Scores each taught noun by the highest cosine to its example embeddings in `vectors`."""

    def __init__(self, vectors: Mapping[str, Sequence[Sequence[float]]]) -> None:
        self._vectors = {word: np.array(rows, np.float32) for word, rows in vectors.items()}

    def overwrite_logits(self, logits: Array, columns: Mapping[str, int], scene: Scene) -> None:
        """Overwrite `logits` [word, object] for the embedded objects of `scene`. `columns` gives the rows."""
        embedded_indices = [index for index, obj in enumerate(scene.objects) if obj.embedding is not None]
        if not (embedded_indices and self._vectors):
            return
        embeddings = np.array([_get_embeddings(scene.objects[index]) for index in embedded_indices], np.float32)
        cosines = np.array([(embeddings @ rows.T).max(axis=(1, 2)) for rows in self._vectors.values()])
        # Penalise a word by its distance from the closest one, so that similar taught objects stay distinct.
        margin = cosines - COSINE_THRESHOLD + 2 * (cosines - cosines.max(axis=0))
        logits[np.ix_([columns[word] for word in self._vectors], embedded_indices)] = SLOPE * margin


def _get_embeddings(obj: SceneObject) -> list[Array | None]:
    return [obj.embedding, obj.embedding if obj.frame_embedding is None else obj.frame_embedding]

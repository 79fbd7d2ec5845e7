"""Score "the NAME" on labelled photos, for each object whose type is unique in its photo."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.resolver import Resolver
from regctl.data.episodes import detect_scene
from regctl.evaluation.photos import get_outlines, match_boxes, read_labels


@dataclass(frozen=True)
class NameQuery:
    """The `name` of one labelled object, and the `scene` that vision found in its photo."""

    name: str
    scene: Scene
    target: int | None  # the index of the object whose box matches the label's; None if it was not detected

    def is_hit(self, scores: Array) -> bool:
        """Return whether the target alone has the highest of `scores` [object]."""
        return self.target is not None and np.flatnonzero(np.isclose(scores, scores.max())).tolist() == [self.target]

    def is_resolved(self, bundle: Bundle) -> bool:
        """Return whether `bundle` ranks the target first for "the NAME"."""
        words = tokenise(f"the {self.name}")
        return self.target is not None and self.is_hit(Resolver(bundle, self.scene).resolve(words).posterior)

    def compute_cosines(self, text_embedding: Array) -> Array:
        """Return each object's cosine with `text_embedding`, or -1 if it has no embedding."""
        return np.array([-1 if obj.embedding is None else obj.embedding @ text_embedding for obj in self.scene.objects])


def create_name_queries(photo: Path) -> list[NameQuery]:
    """Return a query for each label of `photo` that has a box, and a type that no other has."""
    labels, scene = read_labels(photo), detect_scene(photo)
    type_counts, boxed = Counter(label.type for label in labels), [label for label in labels if label.box]
    matches = match_boxes(get_outlines(scene), np.array([label.box for label in boxed]).reshape(-1, 4))
    return [
        NameQuery(label.type, scene, matches.get(index))
        for index, label in enumerate(boxed)
        if label.type and type_counts[label.type] == 1
    ]


def score_name_queries(queries: Sequence[NameQuery], bundle: Bundle) -> dict[str, float]:
    """Return the number of `queries`, and the fractions detected, found by `bundle` and found by the baseline.

    The baseline ranks the same objects by their cosine with the name's word vectors.
    """
    detected = [query for query in queries if query.target is not None]
    counts = {
        "detected": len(detected),
        "by_name": sum(query.is_resolved(bundle) for query in detected),
        "baseline_by_name": sum(query.is_hit(query.compute_cosines(_embed_name(query.name))) for query in detected),
    }
    return {"queries": len(queries)} | {key: round(count / max(len(queries), 1), 3) for key, count in counts.items()}


def _embed_name(name: str) -> Array:
    """Return the shipped vector of `name`, else the sum of those of its words, which is zero if none is known."""
    vocabulary = load_zero_shot_classifier(DEVICE_LANGUAGE).vocabulary
    forms = [name] if name in vocabulary.rows else [word for word in name.split() if word in vocabulary.rows]
    return np.asarray(vocabulary.vectors[[vocabulary.rows[form][0] for form in forms]].sum(axis=0))

"""Fit noun classifiers to a few lessons each, such as "this is a banana"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression

from appliance.core.arrays import Array
from appliance.core.scene import Scene, SceneObject
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.features import compute_object_features, stack_features
from regctl.data.episodes import Episode

AUGMENTATION_COUNT = 24  # noisy copies of each example
FEATURE_PREFIXES = ("colour.", "form.", "shape.", "surface.")  # a noun does not depend on position


def fit_noun_rows(
    feature_names: list[str], lessons: Sequence[Episode], background: Sequence[Scene], rng: Generator
) -> dict[str, Array]:
    """Return a weight vector over `feature_names` for each distinct text of `lessons`.

    The objects of the `background` scenes are additional negatives, so that a yellow U is not classified as a banana.
    """
    feature_mask = np.array([name.startswith(FEATURE_PREFIXES) for name in feature_names])

    def compute_features(objects: Sequence[SceneObject]) -> Array:
        chunks = [objects[start : start + 40] for start in range(0, len(objects), 40)]
        return np.concatenate(
            [
                stack_features(compute_object_features(Scene(640, 480, tuple(chunk))), feature_names)[:, feature_mask]
                for chunk in chunks
            ]
        )

    examples = [lesson.scene.objects[lesson.target] for lesson in lessons if lesson.target is not None]
    taught_features = compute_features(
        [augment_object(rng, obj) for obj in examples for _ in range(AUGMENTATION_COUNT)]
    )
    labels = np.repeat([lesson.text for lesson in lessons], AUGMENTATION_COUNT)
    distractors = {id(obj): obj for lesson in lessons for obj in lesson.scene.objects if obj not in examples}
    negatives = compute_features([*distractors.values(), *(obj for scene in background for obj in scene.objects)])
    noun_rows = {}
    for word in dict.fromkeys(labels.tolist()):
        positives = taught_features[labels == word]
        # An unlabelled object near the positives may be another instance, so it is down-weighted.
        distances = np.sqrt(
            np.maximum(0, (negatives**2).sum(1)[:, None] - 2 * negatives @ positives.T + (positives**2).sum(1))
        ).min(axis=1)
        sample_weights = np.concatenate(
            [
                np.where(labels == word, 200 / len(positives), 200 / len(taught_features) * 2),
                0.5 * np.clip(distances / 4, 0, 1) ** 4,
            ]
        )
        model = LogisticRegression(alpha=1 / 0.15, max_iter=500)
        model.fit(
            np.vstack([taught_features, negatives]),
            np.concatenate([labels == word, np.zeros(len(negatives), bool)]),
            sample_weights,
        )
        row = np.zeros(len(feature_names))
        row[feature_mask], row[feature_names.index("bias")] = model.coef_[0], model.intercept_[0]
        noun_rows[word + NOUN_SUFFIX] = row
    return noun_rows


def augment_object(rng: Generator, obj: SceneObject) -> SceneObject:
    """Return `obj` with random noise on its brightness, colour balance and traits."""
    red, green, blue = np.clip(np.array(obj.rgb) * rng.lognormal(0, 0.1) * rng.lognormal(0, 0.04, 3), 0, 255).tolist()
    traits = {name: value + rng.normal(0, 0.025) for name, value in obj.traits.items()}
    return replace(obj, rgb=(red, green, blue), traits=traits)

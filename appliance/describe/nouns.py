"""The noun for each object of a scene, or a generic word such as "piece" where no noun is confident."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.language.pack import LanguagePack
from appliance.lexicon.zero_shot_grounding import ZeroShotGrounding, load_zero_shot_classifier

# A name's confidence understates its accuracy, since near synonyms take probability mass. These calibrate it.
RAW_CONFIDENCE_RANGE, CALIBRATED_CONFIDENCE_RANGE = (0.25, 0.7), (0.7, 0.95)
MIN_PIECE_SCORE = 0.5
MIN_PIECE_FRACTION = 0.75  # of the objects; below it, a plain yellow object may be a rubber duck


@dataclass(frozen=True)
class Nouns:
    """The output of an object recogniser for one scene."""

    labels: Sequence[str]  # by object index; "" for no noun
    scores: Mapping[str, Array] = field(default_factory=dict)  # for each label, its [object] scores
    plural_only: frozenset[str] = frozenset()


def recognise_nouns(pack: LanguagePack, scene: Scene) -> Nouns:
    """Classify the embeddings of `scene`. A noun also scores on similar objects, whether labelled or not."""
    if not _is_embedded(scene):
        return Nouns([""] * len(scene))
    classifier = load_zero_shot_classifier(pack.language)
    names = [
        None if obj.embedding is None or obj.is_uncertain else classifier.predict_name(obj.embedding)
        for obj in scene.objects
    ]
    labels = np.array([name.word.text if name else "" for name in names])
    probabilities = np.interp(
        [name.confidence if name else 0 for name in names], RAW_CONFIDENCE_RANGE, CALIBRATED_CONFIDENCE_RANGE
    )
    grounding, scores = ZeroShotGrounding(classifier, scene), {}
    for noun in {name.word.text for name in names if name}:
        truth, has_label = grounding.get_truth(noun), labels == noun
        similarity = np.minimum(truth / truth[has_label].max(), 1)
        scores[noun] = np.where(has_label, probabilities, similarity * probabilities[has_label].max())
    return Nouns(labels.tolist(), scores, frozenset(name.word.text for name in names if name and name.word.plural_only))


def get_piece_words(pack: LanguagePack, scene: Scene) -> list[str]:
    """Return the generic word, such as "piece" or "brick", for each game piece, and "" for any other object."""
    if scene.has_pentominoes:
        return [pack.render_prompt("piece") if obj.is_pentomino else "" for obj in scene.objects]
    if _is_embedded(scene):
        grounding = ZeroShotGrounding(load_zero_shot_classifier(pack.language), scene)
        matches = np.array([grounding.get_truth(noun) > MIN_PIECE_SCORE for noun in pack.naming.pieces])
        for word, fraction in zip(pack.naming.pieces.values(), matches.mean(axis=1), strict=True):
            if fraction >= MIN_PIECE_FRACTION:
                return [word if is_piece else "" for is_piece in np.max(matches, axis=0)]
    return [""] * len(scene)


def _is_embedded(scene: Scene) -> bool:
    return any(obj.embedding is not None for obj in scene.objects)

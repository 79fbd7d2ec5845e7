"""Choose the best word for each object's colour and type."""

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX, PLAIN_PREFIX
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier

DEFAULT_TYPE_NAME = "thing"
MIN_SHAPE_TRUTH = 0.25


def compute_isolated_truths(grounding: Grounding, words: list[str]) -> Array:
    """Return the truth values [word, object] of each of `words` used alone. An unknown word gets 0."""
    zeros = np.zeros(len(grounding.scene))
    known = grounding.lexicon.words
    return np.array(
        [grounding.compute_joint_truth([word, PLAIN_PREFIX + word]) if word in known else zeros for word in words]
    )


def choose_colour_names(pack: LanguagePack, grounding: Grounding) -> list[str]:
    """Return the best basic colour word of `pack` for each object of `grounding`."""
    words = list(pack.naming.colours)
    scores = compute_isolated_truths(grounding, words) * np.array(list(pack.naming.colours.values()))[:, None]
    return [words[best_index] for best_index in scores.argmax(axis=0)]


def choose_shape_names(pack: LanguagePack, grounding: Grounding, min_truth: float) -> list[str]:
    """Return a shape word such as "round" for each object, or "" if no truth value exceeds `min_truth`."""
    shapes = pack.naming.shapes
    return [
        shapes[int(truths.argmax())] if obj.traits and truths.max() > min_truth else ""
        for obj, truths in zip(grounding.scene.objects, compute_isolated_truths(grounding, shapes).T, strict=True)
    ]


def choose_type_names(pack: LanguagePack, grounding: Grounding) -> list[str]:
    """Return for each object a true taught noun, or else its pentomino letter, or else a shape word."""
    taught = dict(zip(pack.naming.taught, compute_isolated_truths(grounding, pack.naming.taught), strict=True))
    shapes, names = choose_shape_names(pack, grounding, MIN_SHAPE_TRUTH), []
    for index, obj in enumerate(grounding.scene.objects):
        letters = obj.shape or {}
        true_nouns = {word: truths[index] for word, truths in taught.items() if truths[index] > 0.5}
        if true_nouns:
            names.append(max(true_nouns, key=true_nouns.__getitem__))
        elif obj.is_pentomino:
            names.append(max(letters, key=letters.__getitem__).lower())
        else:
            names.append(shapes[index] or DEFAULT_TYPE_NAME)
    return names


def choose_display_names(bundle: Bundle, scene: Scene) -> list[tuple[str, str]]:
    """Return the colour and the type of each object of `scene`, with pentomino letters in upper case."""
    grounding = Grounding(bundle.generation_bundle.lexicon, scene)
    display_types = [
        name.upper() if len(name) == 1 else name.removesuffix(NOUN_SUFFIX)
        for name in choose_type_names(bundle.generation_pack, grounding)
    ]
    return list(zip(choose_colour_names(bundle.generation_pack, grounding), display_types, strict=True))


def choose_nouns(bundle: Bundle, scene: Scene) -> list[str | None]:
    """Return for each object of `scene` a taught noun, or else a confident zero-shot one, or else None."""
    pack = bundle.generation_pack
    types = choose_type_names(pack, Grounding(bundle.generation_bundle.lexicon, scene))
    nouns: list[str | None] = []
    for obj, type_name in zip(scene.objects, types, strict=True):
        if type_name in pack.naming.taught:
            nouns.append(type_name.removesuffix(NOUN_SUFFIX))
        elif obj.embedding is None or obj.is_uncertain:
            nouns.append(None)
        else:
            name = load_zero_shot_classifier(pack.language).predict_name(obj.embedding)
            nouns.append(name.word.text if name else None)
    return nouns

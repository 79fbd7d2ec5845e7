"""The wording for an object that lies on, in or under another: the relation, and the landmark's descriptors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.describe.descriptors import COLOUR, TYPE
from appliance.language.naming import Naming
from appliance.language.parse import HOLDING, IN, ON, UNDER
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.supports import compute_support_truth

MAX_DISTRACTOR_RATIO = 0.4  # of another landmark's score to the intended one's


class SupportModifier(NamedTuple):
    """A modifier such as "on the book", which locates `node` in one step."""

    node: int
    relation: str
    landmark: int
    choice: int  # the landmark's descriptors
    scores: Array  # [object]


def choose_support_relation(naming: Naming, scene: Scene, types: Sequence[str], node: int, landmark: int) -> str:
    """Return the relation of the object `node` to `landmark` in its stack. `types` has each object's type word."""
    is_upper = scene.support_matrix[node, landmark] > 0
    lower_type = types[landmark if is_upper else node]
    if lower_type.endswith(NOUN_SUFFIX) and lower_type.removesuffix(NOUN_SUFFIX).split()[-1] in naming.containers:
        return IN if is_upper else HOLDING
    return ON if is_upper else UNDER


def find_support_modifiers(
    naming: Naming, scene: Scene, words: Sequence[Sequence[str]], score_choices: Callable[[int], Array]
) -> list[SupportModifier]:
    """Return the best modifier of each object that has one, by its support if possible and else by what it bears.

    `words` is [node][descriptor], and `score_choices(node)` gives the [choice, other node] scores of its words.
    """
    types, candidates = [node_words[TYPE] for node_words in words], []
    for node, landmark in [*scene.support_pairs, *(pair[::-1] for pair in scene.support_pairs)]:
        if not scene.objects[landmark].is_uncertain and (choices := _list_choices(naming, words[landmark])):
            relation = choose_support_relation(naming, scene, types, node, landmark)
            choice_scores = score_choices(landmark)[:, : len(scene)]
            choice, scores = _choose_descriptors(
                compute_support_truth(scene, relation), landmark, choices, choice_scores
            )
            candidates.append(SupportModifier(node, relation, landmark, choice, scores))
    candidates.sort(key=lambda modifier: (modifier.relation in (ON, IN), modifier.scores[modifier.node]))
    return list({modifier.node: modifier for modifier in candidates}.values())


def _list_choices(naming: Naming, words: Sequence[str]) -> list[int]:
    """Return the choices that may name a landmark, the shortest first: "the book", "the red cross"."""
    type_choice = 2**TYPE if words[TYPE] and words[TYPE] not in naming.shapes else 0
    noun_choices = [type_choice] if words[TYPE].endswith(NOUN_SUFFIX) else []
    return [choice for choice in (*noun_choices, type_choice + 2**COLOUR * bool(words[COLOUR])) if choice]


def _choose_descriptors(truth: Array, landmark: int, choices: list[int], choice_scores: Array) -> tuple[int, Array]:
    """Return the first of `choices` that fits no other landmark of `truth`, or the last, with its [object] scores."""
    ratios = choice_scores / np.maximum(choice_scores[:, landmark, None], 1e-6)
    is_distractor = truth.any(axis=0) & (np.arange(len(truth)) != landmark)
    is_distinguishing = ratios[:, is_distractor].max(axis=1, initial=0) < MAX_DISTRACTOR_RATIO
    choice = next((choice for choice in choices if is_distinguishing[choice]), choices[-1])
    confidence = np.sqrt(choice_scores[choice, landmark])
    return choice, confidence * (truth * np.minimum(ratios[choice], 1)).max(axis=1)

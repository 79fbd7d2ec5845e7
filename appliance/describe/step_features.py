"""The named input features of the listener model. Each broadcasts to [arc, choice]."""

from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import Array
from appliance.describe.descriptors import COLOUR, DESCRIPTORS, LOCATION, TYPE
from appliance.describe.graph import (
    AROUND,
    BETWEEN,
    CHOICE_COUNT,
    DIRECT,
    EXTREME,
    ROOT,
    USES_DESCRIPTOR,
    WITHIN,
    DescriptionGraph,
    Step,
)
from appliance.lexicon.features import normalise_positions


def compute_step_features(graph: DescriptionGraph) -> dict[str, Array]:
    """Return the features that depend only on `graph`, by name. The names are stored in bundles."""
    arcs, referent_scores = graph.arcs, graph.referent_scores + 1e-4
    crowding = np.log1p(graph.distractor_sums / referent_scores)
    features = {
        "bias": np.ones((1, 1)),
        "rivals": np.log(graph.distractor_sums / referent_scores + 0.02),
        "worst": np.minimum(graph.distractor_maxima / referent_scores, 1.5),
        "crowded": crowding,
        "crowded_bare": crowding[:, :1],
        "relation_doubt": np.log(graph.arc_confidence + 0.02)[:, None],
        "near": np.array([word == "near" for word in arcs.words])[:, None],
        "group": graph.is_group[arcs.nodes, None],
        "from_group": (graph.is_group[arcs.sources] & (arcs.kinds == BETWEEN))[:, None],
    }
    for index, name in enumerate(DESCRIPTORS):
        features[name] = USES_DESCRIPTOR[None, :, index]
        features[f"{name}_sure"] = graph.confidence[arcs.nodes, index, None]
        features[f"{name}_doubt"] = (1 - features[f"{name}_sure"]) * USES_DESCRIPTOR[:, index]
    for name, kind in (("extreme", EXTREME), ("between", BETWEEN), ("within", WITHIN), ("around", AROUND)):
        features[name] = (arcs.kinds == kind)[:, None]
    distance = np.hypot(*(graph.points[arcs.nodes] - graph.points[arcs.sources]).T) / graph.scene.spacing
    features["reach"] = (np.minimum(distance, 5) * (arcs.kinds == BETWEEN))[:, None]
    # A distractor's type or colour may be misclassified, so those that match the other descriptors count too.
    for index in (TYPE, COLOUR, LOCATION):
        reduced_choices = np.arange(CHOICE_COUNT) & ~(2**index)
        features[f"crowded_but_for_{DESCRIPTORS[index]}"] = crowding[:, reduced_choices] * USES_DESCRIPTOR[:, index]
        features[f"crowded_by_{DESCRIPTORS[index]}_alone"] = crowding[:, [2**index]]
    # Undetected objects may match too, with a probability that falls as the step gets more specific.
    region = np.where(arcs.kinds == DIRECT, 1, 0.25)[:, None] * np.where(USES_DESCRIPTOR[:, LOCATION], 0.3, 1)
    features["unseen"] = np.sqrt(
        region * np.where(USES_DESCRIPTOR[:, TYPE], 0.15, 1) * np.where(USES_DESCRIPTOR[:, COLOUR], 0.2, 1)
    )
    return features | _compute_detection_features(graph)


def _compute_detection_features(graph: DescriptionGraph) -> dict[str, Array]:
    """Return the features of detection quality. An outlier in size with no clear letter may be missegmented."""
    arcs, scene, median_radius = graph.arcs, graph.scene, np.median(graph.scene.radii)
    letter_confidence = np.array([max((obj.shape or {}).values(), default=0) for obj in scene.objects])
    has_letters = float(np.median(letter_confidence) > 0.3)
    size = np.log(scene.radii / median_radius).clip(-0.5, 0.5) * 2 * has_letters
    object_features = {
        "over_size": size.clip(0, None),
        "under_size": (-size).clip(0, None),
        "unclear": (1 - letter_confidence) * has_letters,
        "room": np.log(np.clip(scene.distance_matrix.min(axis=1) / (2 * median_radius), 0.3, 3)),
        "rim": np.abs(normalise_positions(scene)).max(axis=1),
    }
    features = {
        "haze": np.full((1, 1), 3 * object_features["unclear"].mean()),
        "things": np.full((1, 1), np.log(np.clip(len(scene), 6, 40) / 13)),
    }
    for name, values in object_features.items():
        node_values = np.pad(values, (0, len(graph.groups)))
        features[name] = node_values[arcs.nodes, None]
        features[f"{name}_landmark"] = (node_values[arcs.sources] * (arcs.sources != ROOT))[:, None]
    return features


def compute_rejection_features(graph: DescriptionGraph, rejected: Sequence[Step]) -> dict[str, Array]:
    """Return the features of the `rejected` steps to the same node: descriptors that are repeated or dropped."""
    arcs, choices = np.array(rejected, int).reshape(-1, 2).T
    same_node = graph.arcs.nodes[:, None] == graph.arcs.nodes[arcs]
    same_arc = np.arange(len(same_node))[:, None] == arcs
    features = {
        "failed": np.log1p(same_node.sum(axis=1, keepdims=True)),
        "failed_arc": same_arc.any(axis=1, keepdims=True),
    }
    failed_descriptors = same_node @ USES_DESCRIPTOR[choices]
    for index, name in enumerate(DESCRIPTORS):
        features[f"failed_{name}_again"] = failed_descriptors[:, index, None] & USES_DESCRIPTOR[:, index]
        features[f"failed_{name}_dropped"] = failed_descriptors[:, index, None] & ~USES_DESCRIPTOR[:, index]
    # A superset of a rejected step's words fails for the same reason, and a subset is only vaguer.
    shared_descriptors = choices[:, None] & np.arange(CHOICE_COUNT)
    features["failed_with_fewer"] = same_arc @ (shared_descriptors == choices[:, None])
    features["failed_with_more"] = same_arc @ (shared_descriptors == np.arange(CHOICE_COUNT))
    return features

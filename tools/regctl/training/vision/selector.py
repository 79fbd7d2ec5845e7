"""Fit the slow pass's selector, two regression forests over mask statistics, and export it to ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper
from sklearn.ensemble import ExtraTreesRegressor

from appliance.core.arrays import Array
from appliance.vision.mask_candidates import Features
from appliance.vision.mask_features import FAST_PREFIX
from regctl.training.vision.graph_builder import IR_VERSION

TREE_COUNT = 40
MAX_LEAF_COUNT = 900


@dataclass(frozen=True)
class Examples:
    """The K candidates of one image: their features, and their targets from 0 to 1 and weights, each (K,)."""

    features: Features
    targets: Array
    weights: Array


def fit_selector(examples: Sequence[Examples], seed: int) -> bytes:
    """Return the ONNX model that `MaskSelector` runs, fitted to `examples`."""
    names = list(examples[0].features)
    matrix = np.vstack([np.array([example.features[name] for name in names], np.float32).T for example in examples])
    targets = np.concatenate([example.targets for example in examples])
    weights = np.concatenate([example.weights for example in examples])
    # No tree splits on a constant column, so the second forest cannot read the fast pass.
    matrices = matrix, matrix * [not name.startswith(FAST_PREFIX) for name in names]
    forests = [
        ExtraTreesRegressor(
            TREE_COUNT, min_samples_leaf=3, max_features=0.3, max_leaf_nodes=MAX_LEAF_COUNT, random_state=seed
        ).fit(inputs, targets, weights)
        for inputs in matrices
    ]
    return _export_forests(forests, names)


def _export_forests(forests: list[ExtraTreesRegressor], feature_names: list[str]) -> bytes:
    """Each forest's mean is one column of the output."""
    trees = [estimator.tree_ for forest in forests for estimator in forest.estimators_]
    tree_ids = np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees])
    node_ids = np.concatenate([np.arange(tree.node_count) for tree in trees])
    left, right, features, thresholds, values = (
        np.concatenate([getattr(tree, name).ravel() for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold", "value")
    )
    is_leaf = left < 0
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["probabilities"],
        domain="ai.onnx.ml",
        n_targets=len(forests),
        aggregate_function="SUM",
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=(features * ~is_leaf).tolist(),
        nodes_values=thresholds.tolist(),
        nodes_truenodeids=(left * ~is_leaf).tolist(),
        nodes_falsenodeids=(right * ~is_leaf).tolist(),
        target_treeids=tree_ids[is_leaf].tolist(),
        target_nodeids=node_ids[is_leaf].tolist(),
        target_ids=(tree_ids[is_leaf] // TREE_COUNT).tolist(),
        target_weights=(values[is_leaf] / TREE_COUNT).tolist(),
    )
    graph = helper.make_graph(
        [node],
        "mask selector",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, len(feature_names)])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, len(forests)])],
        doc_string=" ".join(feature_names),
    )
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("ai.onnx.ml", 3)])
    return bytes(model.SerializeToString())

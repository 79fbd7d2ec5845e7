"""ONNX nodes that reduce a vision transformer's tokens, since its time is proportional to their number.

Patches of bare table are thinned out before the first layer. Later, similar tokens are merged, and attention weights
each by the number of patches in it, as in Token Merging (Bolya et al. 2023).
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from appliance.core.arrays import Array
from regctl.training.vision.graph_builder import GraphBuilder

MIN_PATCH_CONTRAST = 25  # of 255; a patch with less is bare table
TEXTURE_WEIGHT = 2  # of a patch's standard deviation in its contrast
MAX_COSINE_DISTANCE = 2


class Tokens(NamedTuple):
    """The names of the tokens (1, N, D), and of the number of patches in each (1, 1, N), or "" if that is 1."""

    values: str
    sizes: str = ""


def add_foreground_test(builder: GraphBuilder, patches: str, border_indices: Array) -> str:
    """Return whether each of `patches` (N, 3, pixels) is textured, or differs from the table's colour.

    That colour is the median of the mean colours of the patches at `border_indices`.
    """
    add = builder.add_node
    means = add("ReduceMean", patches, axes=[2])
    median_rank = np.array([len(border_indices) // 2])
    upper_half = builder.add_node_with_outputs("TopK", 2, add("Gather", means, border_indices), median_rank, axis=0)[0]
    differences = add("Abs", add("Sub", patches, add("ReduceMin", upper_half, axes=[0])))
    difference = add("ReduceMean", add("ReduceMax", differences, axes=[1]), axes=[1, 2], keepdims=0)
    deviations = add("Sub", patches, means)
    variances = add("ReduceMean", add("Mul", deviations, deviations), axes=[2])
    texture = add("ReduceMean", add("Sqrt", variances), axes=[1, 2], keepdims=0)
    contrast = add("Add", difference, add("Mul", texture, np.array(TEXTURE_WEIGHT, np.float32)))
    return add("GreaterOrEqual", contrast, np.array(MIN_PATCH_CONTRAST, np.float32))


def add_token_merging(
    builder: GraphBuilder, tokens: Tokens, features: str, importances: str, max_count: int, fixed_count: int
) -> Tokens:
    """Merge `tokens` into at most `max_count`. The first `fixed_count` stay as they are.

    `features` (1, N, F) gives their similarity, and `importances` (1, 1, N) is positive.
    """
    add = builder.add_node

    def split_fixed(value: str, axis: int) -> list[str]:
        ranges = (0, fixed_count), (fixed_count, np.iinfo(np.int64).max)
        return [add("Slice", value, np.array([start]), np.array([end]), np.array([axis])) for start, end in ranges]

    sizes = tokens.sizes or add("Expand", np.array(1, np.float32), add("Shape", importances))
    (fixed_values, values), (fixed_sizes, sizes) = split_fixed(tokens.values, 1), split_fixed(sizes, 2)
    is_member = _add_clustering(
        builder, split_fixed(features, 1)[1], split_fixed(importances, 2)[1], max_count - fixed_count
    )
    weights = add("Mul", add("Cast", is_member, to=TensorProto.FLOAT), sizes)
    totals = add("ReduceSum", weights, np.array([2]))
    return Tokens(
        add("Concat", fixed_values, add("MatMul", add("Div", weights, totals), values), axis=1),
        add("Concat", fixed_sizes, add("Transpose", totals, perm=[0, 2, 1]), axis=2),
    )


def _add_clustering(builder: GraphBuilder, features: str, importances: str, max_count: int) -> str:
    """Return the membership (1, cluster, token) in density-peak clusters, none of which is empty.

    The centres are the tokens with the largest product of importance and distance to any more important token.
    """
    add = builder.add_node
    unit = add("LpNormalization", features)
    distances = add("Sub", np.array(1, np.float32), add("MatMul", unit, add("Transpose", unit, perm=[0, 2, 1])))
    is_more_important = add("Greater", add("Transpose", importances, perm=[0, 2, 1]), importances)
    candidates = add("Where", is_more_important, distances, np.array(MAX_COSINE_DISTANCE, np.float32))
    scores = builder.add_reshape(add("Mul", add("ReduceMin", candidates, axes=[1]), importances), -1)
    count = add("Min", add("Shape", scores), np.array([max_count]))
    centres = builder.add_node_with_outputs("TopK", 2, scores, count)[1]
    # A centre belongs to its own cluster, even if another centre is identical.
    identity = add("EyeLike", add("Squeeze", distances, np.array([0])))
    nearest = add("ArgMin", add("Gather", add("Sub", distances, identity), centres, axis=1), axis=1)
    clusters = add("Slice", np.arange(max_count)[:, None], np.array([0]), count)
    return add("Equal", nearest, clusters)

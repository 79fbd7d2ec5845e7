"""The 8-bit products and the token merging of the converted transformers."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from appliance.core.runtime import create_inference_session
from regctl.training.vision.graph_builder import GraphBuilder
from regctl.training.vision.token_reduction import Tokens, add_token_merging


def run_graph(builder, outputs, **inputs):
    def declare_value(name, shape=None):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    declarations = [declare_value(name, value.shape) for name, value in inputs.items()]
    session = create_inference_session(builder.serialise_model("test", declarations, list(map(declare_value, outputs))))
    return session.run(None, {name: value.astype(np.float32) for name, value in inputs.items()})


def test_the_largest_weights_and_activations_do_not_saturate():
    weight = np.random.default_rng(0).uniform(0.9, 1, (16, 64)).astype(np.float32)
    builder = GraphBuilder({"layer.weight": weight, "layer.bias": np.ones(16, np.float32)}, quantised=True)
    tokens = np.array([[1], [1000]]) * np.ones(64)
    (result,) = run_graph(builder, builder.add_linears("tokens", ["layer"]), tokens=tokens)
    assert np.allclose(result, tokens @ weight.T + 1, rtol=0.01)


@pytest.mark.parametrize("max_count", [5, 7, 40])
def test_merging_joins_only_similar_tokens_and_keeps_their_sum(max_count):
    rng = np.random.default_rng(0)
    values = np.eye(3)[None, rng.integers(0, 3, 20)]
    builder = GraphBuilder({}, quantised=False)
    outputs = add_token_merging(builder, Tokens("values"), "values", "importances", max_count, fixed_count=2)
    merged, sizes = run_graph(builder, outputs, values=values, importances=rng.uniform(0.1, 1, (1, 1, 20)))
    assert merged.shape == (1, min(max_count, 20), 3)
    assert sizes[0, 0, :2].tolist() == [1, 1]
    assert np.allclose(merged, merged.round(), atol=1e-6)
    assert np.allclose((sizes @ merged)[0], values.sum(axis=1))

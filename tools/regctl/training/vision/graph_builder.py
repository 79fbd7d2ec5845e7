"""Build the ONNX graph of a transformer directly from its weights, in float32 or with 8-bit matrix products.

The quantised products have one weight scale per output channel. Standard dynamic quantisation uses one activation
scale per layer, which fails where a few tokens are hundreds of times larger than the others.
Each token is therefore divided by its own maximum before the product and multiplied by it afterwards.
This needs no calibration images.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from appliance.core.arrays import Array

LAYER_NORM_EPSILON = 1e-6
SCALE_OFFSET = 0.5  # keeps a token's scale above the magnitude of GELU's minimum, -0.17
# Old enough for every onnxruntime that runs on a Pi.
IR_VERSION = 8
OPSETS = {"": 17, "com.microsoft": 1}
CONTRIB_OPERATORS = {"DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention"}  # onnxruntime's own operators


class GraphBuilder:
    """Each `add_` method adds nodes, and takes and returns the names of values in the graph.

    `weights` holds the tensors by their PyTorch names. Without `quantised`, all products are float32.
    """

    def __init__(self, weights: Mapping[str, Array], quantised: bool) -> None:
        self.weights = weights
        self._quantised = quantised
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def serialise_model(self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> bytes:
        """Return the ONNX model `name` of the nodes added so far, from `inputs` to `outputs`."""
        graph = helper.make_graph(self._nodes, name, inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        return bytes(helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString())

    def add_node(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        """Append an `op_type` node, and return its output's name. Array `inputs` become constants."""
        return self.add_node_with_outputs(op_type, 1, *inputs, **attributes)[0]

    def add_node_with_outputs(self, op_type: str, count: int, *inputs: str | Array, **attributes: Any) -> list[str]:
        """Append an `op_type` node with `count` outputs, and return their names."""
        outputs = [f"{op_type}{len(self._nodes)}_{index}" for index in range(count)]
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        domain = "com.microsoft" if op_type in CONTRIB_OPERATORS else ""
        self._nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attributes))
        return outputs

    def add_constant(self, value: Array) -> str:
        """Store `value` in the graph once, for any number of nodes."""
        self._constants.append(numpy_helper.from_array(value, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def get_weight_and_bias(self, name: str) -> tuple[Array, Array]:
        """Return the two tensors of the layer `name`."""
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def add_reshape(self, value: str, *shape: int) -> str:
        """Give `value` the `shape`, in which one size may be -1."""
        return self.add_node("Reshape", value, np.array(shape, np.int64))

    def add_layer_norm(self, value: str, name: str, epsilon: float = LAYER_NORM_EPSILON) -> str:
        """Apply the layer normalization `name` to the last axis of `value`."""
        return self.add_node("LayerNormalization", value, *self.get_weight_and_bias(name), epsilon=epsilon)

    def add_float_linear(self, value: str, name: str) -> str:
        """Apply the linear layer `name` to the last axis of `value`, in float32."""
        weight, bias = self.get_weight_and_bias(name)
        return self.add_node("Add", self.add_node("MatMul", value, weight.T), bias)

    def add_linears(self, tokens: str, names: list[str], after_gelu: bool = False) -> list[str]:
        """Apply each of the linear layers `names` to `tokens`, and return their outputs.

        With `after_gelu`, `tokens` has no large negative values.
        """
        if not self._quantised:
            return [self.add_float_linear(tokens, name) for name in names]
        magnitudes = tokens if after_gelu else self.add_node("Abs", tokens)
        scale = self.add_node(
            "Add", self.add_node("ReduceMax", magnitudes, axes=[-1]), np.array(SCALE_OFFSET, np.float32)
        )
        normalized, outputs = self.add_node("Div", tokens, scale), []
        for weight, bias in map(self.get_weight_and_bias, names):
            weight_scales = compute_weight_scales(weight)
            product = self.add_node(
                "DynamicQuantizeMatMul", normalized, np.round(weight.T / weight_scales).astype(np.int8), weight_scales
            )
            outputs.append(self.add_node("Add", self.add_node("Mul", product, scale), bias))
        return outputs


def compute_weight_scales(weight: Array) -> Array:
    """Return the int8 step of each row of `weight` [output, input], such that no kernel saturates.

    Without VNNI, x86 kernels add the products of two adjacent inputs, each up to 255, in int16. So the sum of two
    adjacent weights, after rounding, must not exceed 128 in magnitude. This costs less than half a bit.
    """
    pair_sums = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
    return np.asarray(np.maximum(np.abs(weight).max(axis=1), np.abs(pair_sums).max(axis=1)) / 127)

"""Build SAM 2.1's prompt encoder and mask decoder as an ONNX graph from their weights.

A prompt has about 8 tokens and an image over 1,000. In cross-attention the published network projects the image's
tokens for every prompt. Here those projections are applied, transposed, to the prompt's tokens, which gives the
same result with half the arithmetic.
"""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper

from appliance.core.arrays import Array
from appliance.vision.mask_model import OUTPUT_COUNT
from regctl.training.vision.graph_builder import GraphBuilder

HIDDEN_SIZE = 256
HEAD_COUNT = 8
CROSS_HEAD_SIZE = 16
LAYER_COUNT = 2
EPSILON = 1e-5
TRANSFORMER = "mask_decoder.transformer"
QUALITY_TOKEN, FIRST_MASK_TOKEN = 1, 2  # indices in a prompt's tokens
# N is the number of image tokens, B of prompts, and P of points in each. Coordinates are (x, y) from 0 to 1.
INPUT_SHAPES: dict[str, list[int | str]] = {
    "coarse": [1, "N", HIDDEN_SIZE],
    "medium": ["N", 4, 64],  # each token's 2 by 2 block
    "fine": ["N", 4, 128],  # each medium pixel's 2 by 2 block of 32 channels
    "grid": [1, "N", 2],
    "points": ["B", "P", 2],
    "kinds": ["B", "P"],  # each point's PointKind
}


def build_decoder_graph(weights: Mapping[str, Array]) -> bytes:
    """Return an ONNX model from INPUT_SHAPES to mask logits (B, OUTPUT_COUNT, 16 N) and predicted IoUs."""
    builder = _DecoderBuilder(_convert_upscaling_layers(weights), quantised=True)
    tokens, image = builder.add_transformer()
    outputs = builder.add_mask_logits(tokens, image), builder.add_quality(tokens)
    return builder.serialise_model(
        "mask decoder",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64 if name == "kinds" else TensorProto.FLOAT, shape)
            for name, shape in INPUT_SHAPES.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )


def _convert_upscaling_layers(weights: Mapping[str, Array]) -> dict[str, Array]:
    """A transposed convolution whose stride is its size is a linear layer from each pixel to a block of pixels."""
    converted = dict(weights)
    for name in ("mask_decoder.upscale_conv1", "mask_decoder.upscale_conv2"):
        kernel = weights[f"{name}.weight"]
        converted[f"{name}.weight"] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        converted[f"{name}.bias"] = np.tile(weights[f"{name}.bias"], 4)
    return converted


class _DecoderBuilder(GraphBuilder):
    """`tokens` are a batch of prompts (B, T, HIDDEN_SIZE), and `image` is (B or 1, N, HIDDEN_SIZE)."""

    def add_transformer(self) -> tuple[str, str]:
        """Return the prompts' tokens and the image's, after they have attended to each other."""
        prompts, positions = self._add_prompt_tokens(), self._add_position_encoding("grid")
        tokens, image = prompts, "coarse"
        for layer in range(LAYER_COUNT):
            name, keys = f"{TRANSFORMER}.layers.{layer}", self.add_node("Add", image, positions)
            if layer:
                update = self._add_self_attention(tokens, self.add_node("Add", tokens, prompts), name)
                tokens = self._add_residual(tokens, update, f"{name}.layer_norm1")
            else:
                tokens = self.add_layer_norm(
                    self._add_self_attention(tokens, tokens, name), f"{name}.layer_norm1", EPSILON
                )
            update = self._add_attention_to_image(tokens, prompts, image, keys, f"{name}.cross_attn_token_to_image")
            tokens = self._add_residual(tokens, update, f"{name}.layer_norm2")
            tokens = self._add_residual(tokens, self._add_perceptron(tokens, f"{name}.mlp"), f"{name}.layer_norm3")
            update = self._add_attention_to_tokens(tokens, prompts, keys, f"{name}.cross_attn_image_to_token")
            image = self._add_residual(image, update, f"{name}.layer_norm4")
        keys = self.add_node("Add", image, positions)
        update = self._add_attention_to_image(tokens, prompts, image, keys, f"{TRANSFORMER}.final_attn_token_to_image")
        return self._add_residual(tokens, update, f"{TRANSFORMER}.layer_norm_final_attn"), image

    def add_mask_logits(self, tokens: str, image: str) -> str:
        """Upscale `image` four times along each side, and apply the classifier that each mask token predicts."""
        pixels = self.add_reshape(self.add_float_linear(image, "mask_decoder.upscale_conv1"), 0, 0, 4, -1)
        pixels = self.add_layer_norm(self.add_node("Add", pixels, "medium"), "mask_decoder.upscale_layer_norm")
        pixels = self.add_float_linear(self.add_node("FastGelu", pixels), "mask_decoder.upscale_conv2")
        pixels = self.add_reshape(self.add_node("FastGelu", self.add_node("Add", pixels, "fine")), 0, -1, 32)
        classifiers = [
            self._add_perceptron(
                self.add_node("Gather", tokens, np.int64([FIRST_MASK_TOKEN + index]), axis=1),
                f"mask_decoder.output_hypernetworks_mlps.{index}",
            )
            for index in range(OUTPUT_COUNT)
        ]
        return self.add_node("MatMul", self.add_node("Concat", *classifiers, axis=1), self._add_transpose(pixels))

    def add_quality(self, tokens: str) -> str:
        """Return each mask's predicted IoU with its object, shape (B, OUTPUT_COUNT)."""
        token = self.add_node("Gather", tokens, np.array(QUALITY_TOKEN, np.int64), axis=1)
        return self.add_node("Sigmoid", self._add_perceptron(token, "mask_decoder.iou_prediction_head"))

    def _add_position_encoding(self, coordinates: str) -> str:
        frequencies = self.weights["shared_image_embedding.positional_embedding"] * np.float32(4 * np.pi)
        phases = self.add_node("MatMul", self.add_node("Sub", coordinates, np.array(0.5, np.float32)), frequencies)
        return self.add_node("Concat", self.add_node("Sin", phases), self.add_node("Cos", phases), axis=-1)

    def _add_prompt_tokens(self) -> str:
        kind_embeddings = self.add_node("Gather", self.weights["prompt_encoder.point_embed.weight"], "kinds")
        points = self.add_node("Add", self._add_position_encoding("points"), kind_embeddings)
        outputs = np.vstack(
            [self.weights[f"mask_decoder.{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")]
        )
        batch_shape = self.add_node("Concat", self.add_node("Shape", points, end=1), np.int64([1, 1]), axis=0)
        before, after = (
            self.add_node("Expand", constant[None], batch_shape)
            for constant in (outputs, self.weights["prompt_encoder.not_a_point_embed.weight"])
        )
        return self.add_node("Concat", before, points, after, axis=1)

    def _add_residual(self, value: str, update: str, norm_name: str) -> str:
        return self.add_layer_norm(self.add_node("Add", value, update), norm_name, EPSILON)

    def _add_perceptron(self, value: str, name: str) -> str:
        for layer in (f"{name}.proj_in", f"{name}.layers.0"):
            if f"{layer}.weight" in self.weights:
                value = self.add_node("Relu", self.add_float_linear(value, layer))
        return self.add_float_linear(value, f"{name}.proj_out")

    def _add_transpose(self, matrices: str) -> str:
        return self.add_node("Transpose", matrices, perm=[0, 2, 1])

    def _add_self_attention(self, tokens: str, located_tokens: str, name: str) -> str:
        inputs = {"q": located_tokens, "k": located_tokens, "v": tokens}
        projections = (self.add_float_linear(value, f"{name}.self_attn.{role}_proj") for role, value in inputs.items())
        attended = self.add_node("MultiHeadAttention", *projections, num_heads=HEAD_COUNT)
        return self.add_float_linear(attended, f"{name}.self_attn.o_proj")

    def _add_heads(self, tokens: str, name: str, matrix: Array) -> str:
        """Apply the layer `name`, then each head's rows of `matrix` (128, M). Return shape (B, HEAD_COUNT * T, M)."""
        heads = self.add_reshape(self.add_float_linear(tokens, name), 0, 0, HEAD_COUNT, CROSS_HEAD_SIZE)
        heads = self.add_node("Transpose", heads, perm=[0, 2, 1, 3])
        products = self.add_node("MatMul", heads, matrix.reshape(HEAD_COUNT, CROSS_HEAD_SIZE, -1))
        return self.add_reshape(products, 0, -1, matrix.shape[1])

    def _add_attention_to_image(self, tokens: str, prompts: str, image: str, keys: str, name: str) -> str:
        # The key's bias adds the same to every score, so the softmax cancels it.
        to_key = self.weights[f"{name}.k_proj.weight"] / np.float32(CROSS_HEAD_SIZE**0.5)
        queries = self._add_heads(self.add_node("Add", tokens, prompts), f"{name}.q_proj", to_key)
        attention = self.add_node("Softmax", self.add_node("MatMul", queries, self._add_transpose(keys)))
        means = self.add_reshape(self.add_node("MatMul", attention, image), 0, HEAD_COUNT, -1, HIDDEN_SIZE)
        to_value, bias = self.get_weight_and_bias(f"{name}.v_proj")
        values = self.add_node("MatMul", means, to_value.reshape(HEAD_COUNT, -1, HIDDEN_SIZE).transpose(0, 2, 1))
        values = self.add_reshape(self.add_node("Transpose", values, perm=[0, 2, 1, 3]), 0, 0, -1)
        return self.add_float_linear(self.add_node("Add", values, bias), f"{name}.o_proj")

    def _add_attention_to_tokens(self, tokens: str, prompts: str, queries: str, name: str) -> str:
        to_query, query_bias = (
            part / np.float32(CROSS_HEAD_SIZE**0.5) for part in self.get_weight_and_bias(f"{name}.q_proj")
        )
        keys = self._add_heads(self.add_node("Add", tokens, prompts), f"{name}.k_proj", np.c_[to_query, query_bias])
        keys, offsets = self.add_node_with_outputs("Split", 2, keys, np.int64([HIDDEN_SIZE, 1]), axis=2)
        scores = self.add_node("Add", self.add_node("MatMul", keys, self._add_transpose(queries)), offsets)
        attention = self._add_softmax_over_tokens(scores)
        to_output, bias = self.get_weight_and_bias(f"{name}.o_proj")
        # Each head's attention sums to 1, so a fraction of the bias can be added to its values.
        values = self.add_node(
            "Add", self._add_heads(tokens, f"{name}.v_proj", to_output.T), bias / np.float32(HEAD_COUNT)
        )
        return self.add_node("MatMul", self._add_transpose(attention), values)

    def _add_softmax_over_tokens(self, scores: str) -> str:
        """Normalise `scores` (B, HEAD_COUNT * T, N) over T. The Softmax operator is slow on so short an axis."""
        shape = self.add_node("Concat", np.int64([0, HEAD_COUNT, -1]), self.add_node("Shape", scores, start=2), axis=0)
        heads = self.add_node("Reshape", scores, shape)
        weights = self.add_node("Exp", self.add_node("Sub", heads, self.add_node("ReduceMax", heads, axes=[2])))
        attention = self.add_node("Div", weights, self.add_node("ReduceSum", weights, np.int64([2])))
        return self.add_node("Reshape", attention, self.add_node("Shape", scores))

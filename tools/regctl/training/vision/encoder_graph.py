"""Build SigLIP's image tower as an ONNX graph, directly from its weights."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper

from appliance.core.arrays import Array
from appliance.vision.encoder import INPUT_SIZE
from regctl.training.vision.graph_builder import GraphBuilder
from regctl.training.vision.token_reduction import Tokens, add_foreground_test, add_token_merging

HIDDEN_SIZE = 768
LAYER_COUNT = 12
HEAD_COUNT = 12
PATCH_SIZE = 16
HEAD_SIZE = HIDDEN_SIZE // HEAD_COUNT
GRID_SIDE = INPUT_SIZE // PATCH_SIZE
# The network uses the tokens at these positions as registers or attention sinks, whatever the image shows there.
# They are those with an outlying norm in some layer. Without them, the embedding is unusable.
SINK_PATCHES = (0, 1, 11, 13, 28, 41, 55, 153)
MAX_TOKEN_COUNT_BY_LAYER = {4: 105, 7: 80}  # of 196, from that layer's MLP on; merging earlier loses far more


def build_image_graph(weights: Mapping[str, Array], is_fast: bool) -> bytes:
    """Return an ONNX model from the input `picture`, RGB uint8 (H, W, 3), to a unit embedding (1, HIDDEN_SIZE).

    With `is_fast` it has 8-bit products and fewer tokens. Otherwise it is the published network in float32.
    """
    builder = _ImageTowerBuilder(weights, quantised=is_fast)
    tokens = builder.add_patch_embedding("picture", should_thin_table=is_fast)
    for layer in range(LAYER_COUNT):
        max_count = MAX_TOKEN_COUNT_BY_LAYER.get(layer) if is_fast else None
        tokens = builder.add_encoder_layer(tokens, f"encoder.layers.{layer}", max_count)
    normalized = tokens._replace(values=builder.add_layer_norm(tokens.values, "post_layernorm"))
    embedding = builder.add_node("LpNormalization", builder.add_attention_pooling(normalized))
    return builder.serialise_model(
        "image encoder",
        [helper.make_tensor_value_info("picture", TensorProto.UINT8, [INPUT_SIZE, INPUT_SIZE, 3])],
        [helper.make_tensor_value_info(embedding, TensorProto.FLOAT, [1, HIDDEN_SIZE])],
    )


class _ImageTowerBuilder(GraphBuilder):
    def add_patch_embedding(self, image: str, should_thin_table: bool) -> Tokens:
        """Return the tokens of the patches of `image`, with position embeddings, and those of SINK_PATCHES first.

        With `should_thin_table`, only every fourth patch of bare table gets one.
        """
        kernel, bias = self.get_weight_and_bias("embeddings.patch_embedding")
        tiles = self.add_reshape(image, GRID_SIDE, PATCH_SIZE, GRID_SIDE, PATCH_SIZE, 3)
        pixels = self.add_node("Cast", self.add_node("Transpose", tiles, perm=[0, 2, 4, 1, 3]), to=TensorProto.FLOAT)
        patches = self.add_reshape(pixels, GRID_SIDE**2, 3, PATCH_SIZE**2)
        indices = self._add_patch_selection(patches) if should_thin_table else np.arange(GRID_SIDE**2)
        rows = self.add_reshape(self.add_node("Gather", patches, indices), 1, -1, 3 * PATCH_SIZE**2)
        # The network takes a byte b as b / 127.5 - 1, which is folded into the kernel and the bias.
        matrix = kernel.reshape(HIDDEN_SIZE, -1).T
        offsets = bias - matrix.sum(axis=0) + self.weights["embeddings.position_embedding.weight"]
        products = self.add_node("MatMul", rows, matrix / 127.5)
        return Tokens(self.add_node("Add", products, self.add_node("Gather", offsets, indices)))

    def _add_patch_selection(self, patches: str) -> str:
        positions = np.indices((GRID_SIDE, GRID_SIDE)).reshape(2, -1)
        is_sink = np.isin(np.arange(GRID_SIDE**2), SINK_PATCHES)
        border_indices = np.flatnonzero(np.isin(positions, (0, GRID_SIDE - 1)).any(axis=0))
        is_foreground = add_foreground_test(self, patches, border_indices)
        is_kept = self.add_node("Or", is_foreground, is_sink | (positions % 2).all(axis=0))
        order = np.argsort(~is_sink, kind="stable")
        return self.add_node("Compress", order, self.add_node("Gather", is_kept, order), axis=0)

    def add_encoder_layer(self, tokens: Tokens, name: str, max_count: int | None) -> Tokens:
        """Apply the transformer layer `name` to `tokens`, and merge them into `max_count` before its MLP."""
        projections = [f"{name}.self_attn.{role}_proj" for role in "qkv"]
        query, key, value = self.add_linears(self.add_layer_norm(tokens.values, f"{name}.layer_norm1"), projections)
        if max_count:
            attended, importances = self._add_unfused_attention(query, key, value, tokens.sizes)
        else:
            attended = self._add_fused_attention(query, key, value, tokens.sizes)
        tokens = self._add_residual(tokens, *self.add_linears(attended, [f"{name}.self_attn.out_proj"]))
        if max_count:
            tokens = add_token_merging(self, tokens, value, importances, max_count, len(SINK_PATCHES))
        normalized = self.add_layer_norm(tokens.values, f"{name}.layer_norm2")
        hidden = self.add_node("FastGelu", *self.add_linears(normalized, [f"{name}.mlp.fc1"]))
        return self._add_residual(tokens, *self.add_linears(hidden, [f"{name}.mlp.fc2"], after_gelu=True))

    def _add_residual(self, tokens: Tokens, update: str) -> Tokens:
        return tokens._replace(values=self.add_node("Add", tokens.values, update))

    def _add_fused_attention(self, query: str, key: str, value: str, sizes: str) -> str:
        if not sizes:
            return self.add_node("MultiHeadAttention", query, key, value, num_heads=HEAD_COUNT)
        log_sizes = self.add_node("Log", sizes)
        bias = self.add_node("Expand", log_sizes, self.add_node("Shape", self.add_reshape(log_sizes, 1, 1, -1, 1)))
        return self.add_node("MultiHeadAttention", query, key, value, "", "", bias, num_heads=HEAD_COUNT)

    def _add_unfused_attention(self, query: str, key: str, value: str, sizes: str) -> tuple[str, str]:
        """Return the attended values (1, N, HIDDEN_SIZE), and the attention that each token receives (1, 1, N)."""
        queries, keys, values = (
            self.add_node("Transpose", self.add_reshape(projection, -1, HEAD_COUNT, HEAD_SIZE), perm=axes)
            for projection, axes in ((query, [1, 0, 2]), (key, [1, 2, 0]), (value, [1, 0, 2]))
        )
        scores = self.add_node("Mul", self.add_node("MatMul", queries, keys), np.array(HEAD_SIZE**-0.5, np.float32))
        attention = self._add_weighted_softmax(scores, sizes)
        attended = self.add_node("Transpose", self.add_node("MatMul", attention, values), perm=[1, 0, 2])
        mean = self.add_node("ReduceMean", attention, axes=[0])
        received = self.add_node("MatMul", sizes, mean) if sizes else self.add_node("ReduceMean", mean, axes=[1])
        return self.add_reshape(attended, 1, -1, HIDDEN_SIZE), received

    def _add_weighted_softmax(self, scores: str, sizes: str) -> str:
        return self.add_node("Softmax", self.add_node("Add", scores, self.add_node("Log", sizes)) if sizes else scores)

    def add_attention_pooling(self, tokens: Tokens) -> str:
        """Pool `tokens` by attention. The query is constant, so the key and value projections are folded."""
        to_query, to_key, to_value = np.split(self.weights["head.attention.in_proj_weight"], 3)
        query_bias, _, value_bias = np.split(self.weights["head.attention.in_proj_bias"], 3)
        query = (to_query @ self.weights["head.probe"].ravel() + query_bias).reshape(HEAD_COUNT, -1)
        to_score = np.einsum("hd,hdw->wh", query, to_key.reshape(HEAD_COUNT, -1, HIDDEN_SIZE)) / query.shape[1] ** 0.5
        scores = self.add_node("Transpose", self.add_node("MatMul", tokens.values, to_score), perm=[0, 2, 1])
        attention = self._add_weighted_softmax(scores, tokens.sizes)
        means = self.add_reshape(self.add_node("MatMul", attention, tokens.values), HEAD_COUNT, 1, HIDDEN_SIZE)
        values = self.add_node("MatMul", means, to_value.reshape(HEAD_COUNT, -1, HIDDEN_SIZE).transpose(0, 2, 1))
        pooled = self.add_float_linear(
            self.add_node("Add", self.add_reshape(values, 1, HIDDEN_SIZE), value_bias), "head.attention.out_proj"
        )
        hidden = self.add_node(
            "FastGelu", self.add_float_linear(self.add_layer_norm(pooled, "head.layernorm"), "head.mlp.fc1")
        )
        return self.add_node("Add", pooled, self.add_float_linear(hidden, "head.mlp.fc2"))

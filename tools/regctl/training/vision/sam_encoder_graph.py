"""Build SAM 2.1 tiny's image encoder (Ravi et al. 2024), a Hiera transformer, as an ONNX graph from its weights.

The image's sides are multiples of TILE_SIZE, which every attention window divides, so no feature map is padded.
"""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper

from appliance.core.arrays import Array
from regctl.training.vision.graph_builder import GraphBuilder

BACKBONE = "vision_encoder.backbone"
PIXEL_MEAN, PIXEL_DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
HEAD_SIZE = 96
MIN_QUANTISED_CHANNEL_COUNT = 384
# Each block's window side in tokens; 0 is global attention.
WINDOW_SIZES = (8, 8, 4, 4, 14, 0, 14, 0, 14, 0, 14, 7)
STAGE_ENDS = (0, 2, 9, 11)  # the indices of the blocks whose outputs have strides of 4, 8, 16 and 32 pixels


def build_encoder_graph(weights: Mapping[str, Array]) -> bytes:
    """Return an ONNX model from `image`, RGB uint8 (H, W, 3), to the mask decoder's three feature maps.

    Their shapes are (H / 16, W / 16, 256), (H / 8, W / 8, 64) and (H / 4, W / 4, 32).
    """
    builder = _HieraBuilder(_fold_output_layers(weights), quantised=True)
    tokens, block_outputs = builder.add_patch_embedding("image"), []
    for index, window_size in enumerate(WINDOW_SIZES):
        tokens = builder.add_block(tokens, f"{BACKBONE}.blocks.{index}", window_size)
        block_outputs.append(tokens)
    fine, medium, coarse, top = (
        builder.add_linears(block_outputs[end], [f"output{stage}"])[0] for stage, end in enumerate(STAGE_ENDS)
    )
    outputs = builder.add_node("Add", coarse, builder.add_upsampling(top)), medium, fine
    return builder.serialise_model(
        "mask encoder",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None, None]) for name in outputs],
    )


def _fold_output_layers(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Add one linear layer for each stage: the neck's, composed with what the decoder then does for every prompt."""
    folded = dict(weights)
    for stage in range(len(STAGE_ENDS)):
        name = f"vision_encoder.neck.convs.{len(STAGE_ENDS) - 1 - stage}"
        weight, bias = weights[f"{name}.weight"][..., 0, 0], weights[f"{name}.bias"]
        if (projection := weights.get(f"mask_decoder.conv_s{stage}.weight")) is not None:
            projection = projection[..., 0, 0]
            weight, bias = projection @ weight, projection @ bias + weights[f"mask_decoder.conv_s{stage}.bias"]
        folded[f"output{stage}.weight"], folded[f"output{stage}.bias"] = weight, bias
    constant_inputs = weights["no_memory_embedding"] + weights["prompt_encoder.no_mask_embed.weight"]
    folded["output3.bias"] = folded["output3.bias"] + constant_inputs.ravel()
    return folded


class _HieraBuilder(GraphBuilder):
    """Tokens have the shape (rows, columns, channels)."""

    def add_linears(self, tokens: str, names: list[str], after_gelu: bool = False) -> list[str]:
        """Apply each of the linear layers `names` to `tokens`. Scaling narrow tokens costs more than 8 bits save."""
        if self.weights[f"{names[0]}.weight"].shape[1] < MIN_QUANTISED_CHANNEL_COUNT:
            return [self.add_float_linear(tokens, name) for name in names]
        return super().add_linears(tokens, names, after_gelu)

    def add_patch_embedding(self, image: str) -> str:
        """Return the tokens of `image`, with their position embeddings."""
        pixels = self.add_node("Cast", image, to=TensorProto.FLOAT)
        pixels = self.add_node("Div", self.add_node("Sub", pixels, PIXEL_MEAN), PIXEL_DEVIATION)
        planes = self.add_node("Unsqueeze", self.add_node("Transpose", pixels, perm=[2, 0, 1]), np.int64([0]))
        kernel, bias = self.get_weight_and_bias(f"{BACKBONE}.patch_embed.projection")
        planes = self.add_node("Conv", planes, kernel, bias, strides=[4, 4], pads=[3] * 4)
        shape, tile = self.add_node("Shape", planes), self.weights[f"{BACKBONE}.pos_embed_window"]
        gradient = self._add_bicubic_resize(self.weights[f"{BACKBONE}.pos_embed"], shape)
        tiles = self.add_node("Tile", tile, self.add_node("Div", shape, np.int64(tile.shape)))
        planes = self.add_node("Squeeze", self.add_node("Sum", planes, gradient, tiles), np.int64([0]))
        return self.add_node("Transpose", planes, perm=[1, 2, 0])

    def add_block(self, tokens: str, name: str, window_size: int) -> str:
        """Apply the transformer block `name`. One with a projection doubles the channels and halves the grid."""
        is_pooled = f"{name}.proj.weight" in self.weights
        channel_count = len(self.weights[f"{name}.layer_norm2.bias"])
        layers = self._split_projections(f"{name}.attn.qkv") + [f"{name}.proj"] * is_pooled
        query, key, value, *skip = self.add_linears(self.add_layer_norm(tokens, f"{name}.layer_norm1"), layers)
        if is_pooled:
            query, tokens = self._add_pooling(query, channel_count), self._add_pooling(skip[0], channel_count)
        attended = self._add_attention(query, key, value, channel_count, window_size, 1 + is_pooled)
        tokens = self.add_node("Add", tokens, *self.add_linears(attended, [f"{name}.attn.proj"]))
        hidden = self.add_linears(self.add_layer_norm(tokens, f"{name}.layer_norm2"), [f"{name}.mlp.proj_in"])
        output = self.add_linears(self.add_node("FastGelu", *hidden), [f"{name}.mlp.proj_out"], after_gelu=True)
        return self.add_node("Add", tokens, *output)

    def add_upsampling(self, tokens: str) -> str:
        """Repeat each token twice along each side of the grid."""
        return self.add_node("Resize", tokens, "", np.float32([2, 2, 1]), mode="nearest")

    def _add_bicubic_resize(self, planes: Array, shape: str) -> str:
        """Resizing the identity gives an axis's interpolation matrix, which is 50 times faster on many `planes`."""
        identity, side = np.eye(planes.shape[-1], dtype=np.float32), np.int64(planes.shape[-1:])
        height, width = (self.add_node("Gather", shape, np.int64([axis])) for axis in (2, 3))
        rows, columns = (
            self.add_node("Resize", identity, "", "", self.add_node("Concat", *size, axis=0), mode="cubic")
            for size in ((height, side), (side, width))
        )
        return self.add_node("MatMul", self.add_node("MatMul", rows, planes), columns)

    def _split_projections(self, name: str) -> list[str]:
        names = [f"{name}.{role}" for role in ("query", "key", "value")]
        for tensor in ("weight", "bias"):
            parts = np.split(self.weights[f"{name}.{tensor}"], len(names))
            self.weights = {**self.weights, **{f"{new}.{tensor}": part for new, part in zip(names, parts, strict=True)}}
        return names

    def _add_pooling(self, tokens: str, channel_count: int) -> str:
        for _ in ("columns", "rows"):
            pairs = self.add_node_with_outputs("Split", 2, self.add_reshape(tokens, 0, -1, 2 * channel_count), axis=2)
            tokens = self.add_node("Transpose", self.add_node("Max", *pairs), perm=[1, 0, 2])
        return tokens

    def _add_attention(self, query: str, key: str, value: str, channel_count: int, side: int, stride: int) -> str:
        """Attend within windows of `side` tokens, or globally if that is 0. `query` is pooled by `stride`."""
        head_count = channel_count // HEAD_SIZE
        if not side:
            sequences = (self.add_reshape(tokens, 1, -1, channel_count) for tokens in (query, key, value))
            attended = self.add_node("MultiHeadAttention", *sequences, num_heads=head_count)
            return self.add_node("Reshape", attended, self.add_node("Shape", query))
        sides = side // stride, side, side
        # A strip is one column of windows, so its consecutive rows are the windows.
        strips = [
            self.add_node("Transpose", self.add_reshape(tokens, 0, -1, size * channel_count), perm=[1, 0, 2])
            for tokens, size in zip((query, key, value), sides, strict=True)
        ]
        windows = (
            self.add_reshape(strip, -1, size**2, channel_count) for strip, size in zip(strips, sides, strict=True)
        )
        attended = self.add_node("MultiHeadAttention", *windows, num_heads=head_count)
        attended = self.add_node("Reshape", attended, self.add_node("Shape", strips[0]))
        return self.add_reshape(self.add_node("Transpose", attended, perm=[1, 0, 2]), 0, -1, channel_count)

"""Predict the masks that point and box prompts select in an image, with SAM 2.1 tiny under onnxruntime."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.core.runtime import create_inference_session

ENCODER_FILE, DECODER_FILE = "encoder.onnx", "decoder.onnx"
TILE_SIZE = 224  # pixels; each side of the encoder's input is a multiple of this
MASK_STRIDE = 4  # input pixels for each pixel of a predicted mask
TOKEN_SIZE = 4  # pixels of a predicted mask along each side of a token
OUTPUT_COUNT = 4  # masks for each prompt
BATCH_SIZE = 4  # prompts; a larger batch overflows the processor's cache


class PointKind(IntEnum):
    """The meaning of one point in a prompt."""

    OUTSIDE = 0
    INSIDE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3


POINT_PROMPT, BOX_PROMPT = (PointKind.INSIDE,), (PointKind.TOP_LEFT, PointKind.BOTTOM_RIGHT)


@dataclass(frozen=True)
class EncodedImage:
    """An image's features, as the decoder takes them."""

    inputs: dict[str, Array]
    features: Array  # (rows, columns, 256), one token for each 16 by 16 pixels of the encoder's input


class MaskModel:
    """The converted encoder and decoder in a directory. Both release the GIL."""

    def __init__(self, directory: Path, thread_count: int = 1) -> None:
        # The model runs seldom, so its intermediate tensors are freed after each run.
        self._encoder, self._decoder = (
            create_inference_session(directory / name, use_memory_arena=name == DECODER_FILE, thread_count=thread_count)
            for name in (ENCODER_FILE, DECODER_FILE)
        )

    def encode_image(self, image: RgbImage, tile_counts: tuple[int, int]) -> EncodedImage:
        """Return the features of `image`, stretched to `tile_counts` (rows, columns) tiles."""
        height, width = (count * TILE_SIZE for count in tile_counts)
        interpolation = cv2.INTER_AREA if image.size > 3 * width * height else cv2.INTER_CUBIC
        resized = cv2.resize(image, (width, height), interpolation=interpolation)
        coarse, medium, fine = self._encoder.run(None, {"image": resized})
        rows, columns, _ = coarse.shape
        grid = (np.indices((rows, columns))[::-1].transpose(1, 2, 0) + 0.5) / (columns, rows)
        inputs = {
            "coarse": coarse.reshape(1, rows * columns, -1),
            "medium": medium.reshape(rows, 2, columns, 2, -1).swapaxes(1, 2).reshape(rows * columns, 4, -1),
            "fine": fine.reshape(rows, 2, 2, columns, 2, 2, -1)
            .transpose(0, 3, 1, 4, 2, 5, 6)
            .reshape(rows * columns, 4, -1),
            "grid": grid.reshape(1, -1, 2).astype(np.float32),
        }
        return EncodedImage(inputs, coarse)

    def predict_masks(self, image: EncodedImage, points: Array, kinds: tuple[PointKind, ...]) -> tuple[Array, Array]:
        """Return four masks for each of B prompts, as logits (B, 4, H, W), and their predicted IoUs (B, 4).

        `points` (B, P, 2) are (x, y) from 0 to 1, and `kinds` are their P meanings. The first mask is the model's
        answer to an unambiguous prompt. The other three are alternatives, such as a part, an object and a group.
        """
        rows, columns, _ = image.features.shape
        logits, qualities = [], []
        for start in range(0, len(points), BATCH_SIZE):
            batch = np.asarray(points[start : start + BATCH_SIZE], np.float32)
            prompts = {"points": batch, "kinds": np.tile(np.array(kinds, np.int64), (len(batch), 1))}
            blocks, quality = self._decoder.run(None, image.inputs | prompts)
            planes = blocks.reshape(-1, rows, columns, 2, 2, 2, 2).transpose(0, 1, 3, 5, 2, 4, 6)
            logits.append(planes.reshape(len(batch), -1, rows * 4, columns * 4))
            qualities.append(quality)
        return np.concatenate(logits), np.concatenate(qualities)

"""Classify a silhouette as one of the twelve pentominoes or none, and compute its shape descriptors."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.core.arrays import Array, CoverageMask, softmax
from appliance.core.runtime import create_inference_session
from appliance.core.scene import PENTOMINO_LETTERS

INPUT_SIZE = 32


def compute_orientation(mask: CoverageMask) -> float:
    """Return the angle of the major axis of `mask`, in degrees clockwise from horizontal."""
    moments = cv2.moments(mask, binaryImage=True)
    return float(np.degrees(0.5 * np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])))


def normalize_silhouette(mask: CoverageMask) -> CoverageMask:
    """Return `mask` as float32 (1, INPUT_SIZE, INPUT_SIZE): centred, at a fixed area, its major axis horizontal."""
    moments = cv2.moments(mask, binaryImage=True)
    area = max(moments["m00"], 1)
    x, y = moments["m10"] / area, moments["m01"] / area
    warp = cv2.getRotationMatrix2D((x, y), compute_orientation(mask), INPUT_SIZE * 0.42 / np.sqrt(area))
    warp = warp + np.array([[0, 0, INPUT_SIZE / 2 - x], [0, 0, INPUT_SIZE / 2 - y]])
    return cv2.warpAffine(mask.astype(np.float32), warp, (INPUT_SIZE, INPUT_SIZE))[None]


class PentominoClassifier:
    """Runs the silhouette classification network."""

    def __init__(self, onnx_model: bytes) -> None:
        self._session = create_inference_session(onnx_model)

    def classify_masks(self, masks: Sequence[CoverageMask]) -> list[dict[str, float]]:
        """Return each mask's letter probabilities. The remainder to 1 is the probability of no pentomino."""
        if not masks:
            return []
        probabilities = softmax(
            self._session.run(None, {"input": np.stack([normalize_silhouette(mask) for mask in masks])})[0]
        )
        return [
            {
                letter: round(probability, 3)
                for letter, probability in zip(PENTOMINO_LETTERS, row, strict=False)
                if probability >= 0.005
            }
            for row in probabilities.tolist()
        ]


def compute_shape_descriptors(contour: Array) -> dict[str, float]:
    """Return scale- and rotation-invariant descriptors of `contour`, each from about 0 to 1."""
    area = max(cv2.contourArea(contour), 1)
    hull = cv2.convexHull(contour)
    sides = np.maximum(cv2.minAreaRect(contour)[1], 1).tolist()
    return {
        "roundness": area / max(np.pi * cv2.minEnclosingCircle(contour)[1] ** 2, 1),
        "boxiness": area / (sides[0] * sides[1]),
        "length": 1 - min(sides) / max(sides),
        "solidity": area / max(cv2.contourArea(hull), 1),
        "triangle": area / max(cv2.minEnclosingTriangle(hull.astype(np.float32))[0], 1) if len(hull) > 2 else 0,
    }

"""Array types and the few functions on them that every stage needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Shape (N,): mono PCM from -32768 to 32767. The sample rate is 16 kHz for input and 22.05 kHz for synthesis.
type AudioSamples = NDArray[np.int16]
# Shape (N,): the same audio as floats on the int16 scale, between the denoiser and the gain control.
type FloatSamples = NDArray[np.floating[Any]]
# Shape (height, width, 3): red, green and blue from 0 to 255, with the origin at the top left.
type RgbImage = NDArray[np.uint8]
# Returns an image that is costly to decode and seldom needed.
type LazyImage = Callable[[], RgbImage]
# Shape (height, width): one intensity for each pixel, as uint8 from 0 to 255 or as floats on a stated scale.
type GreyImage = NDArray[np.uint8 | np.floating[Any]]
# Shape (height, width): True for each pixel that belongs to the region.
type Mask = NDArray[np.bool_]
# Shape (height, width): the label of each pixel's region, from 1; 0 is the background.
type LabelMap = NDArray[np.integer[Any]]

# The next three leave the dtype open, because OpenCV's type stubs do not preserve it.
# Shape (height, width) or (height, width, channels): floats, in the colour space and on the scale that each use states.
type FloatImage = Array
# Shape (height, width, 4): red, green, blue and alpha.
type RgbaImage = Array
# Shape (height, width): a numeric mask, 0 outside the region. Values under its maximum mean partial coverage.
type CoverageMask = Array


def normalize_vectors(vectors: Array) -> Array:
    """Return `vectors` with unit length along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def sigmoid(logits: Array) -> Array:
    """Return the logistic function of `logits`, elementwise and without overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def softmax(scores: Array, axis: int = -1) -> Array:
    """Return the probabilities proportional to exp(`scores`) along `axis`."""
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis=axis, keepdims=True))


def compute_pairwise_distances(points: Array) -> Array:
    """Return the (N, N) Euclidean distances between the rows of `points`, shape (N, D)."""
    return np.asarray(np.sqrt(np.square(points[:, None] - points[None]).sum(axis=-1)))

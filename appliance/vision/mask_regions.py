"""Average the fast pass's probabilities, the colours and the encoder's tokens over regions of each candidate mask."""

from functools import cached_property

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, Mask, normalize_vectors
from appliance.vision.mask_candidates import CandidateSet, Features
from appliance.vision.mask_model import TOKEN_SIZE
from appliance.vision.mask_window import Window
from appliance.vision.masks import count_pixels, dilate_mask, erode_mask
from appliance.vision.segmentation import EDGE, SEAM, TABLE

RING_RADIUS = 3  # pixels of a predicted mask
CONTACT_THRESHOLD = 0.6  # of the foreground probability
GRADIENT_OFFSET = 3  # in Lab units; keeps a ratio of faint gradients near 1

_KERNEL = np.ones((3, 3), np.uint8)


class CandidateRegions:
    """Five regions of each candidate, as rows (K, H * W) of weights that sum to 1, or to 0 where it is empty.

    They are the mask, its core, its boundary, a ring round it, and the contact: the boundary with other foreground.
    """

    def __init__(self, candidates: CandidateSet, window: Window) -> None:
        self._window, self._masks = window, candidates.masks
        cores = np.array([erode_mask(mask, 1) for mask in self._masks])
        outers = np.array([dilate_mask(mask, 1) for mask in self._masks])
        rings = np.array([dilate_mask(mask, RING_RADIUS) for mask in self._masks]) & ~outers
        neighbours = rings & (window.foreground > CONTACT_THRESHOLD)
        contacts = np.array([dilate_mask(mask, 2) for mask in neighbours]) & outers & ~cores
        self.inside, self._core, self._boundary, self._ring, self._contact = map(
            _convert_to_weights, (self._masks, cores, self._masks & ~cores, rings, contacts)
        )
        self._tokens = window.tokens.reshape(-1, window.tokens.shape[-1])

    @cached_property
    def ring_overlaps(self) -> Array:
        """The fraction of candidate i's ring that lies within candidate j, shape (K, K)."""
        return np.asarray(self._ring @ self._masks.reshape(len(self._masks), -1).T.astype(np.float32))

    @cached_property
    def embeddings(self) -> Array:
        """The direction of each candidate's mean token, shape (K, 256)."""
        return normalize_vectors(self._mean_tokens)

    @cached_property
    def _mean_tokens(self) -> Array:
        weights = self._pool_weights(self.inside) ** 2  # favours the tokens that lie wholly inside
        return np.asarray(weights @ self._tokens / weights.sum(axis=1, keepdims=True))

    def measure_fast_pass(self) -> Features:
        """Return the fast pass's mean class probabilities."""
        window, probabilities = self._window, self._window.segmentation.probabilities
        seam, edge, separation = (
            window.resample_values(cv2.dilate(probabilities[classes].sum(axis=0), _KERNEL)).ravel()
            for classes in ([SEAM], [SEAM, EDGE], [SEAM, EDGE, TABLE])
        )
        foreground = window.foreground.ravel()
        inside, ring = self.inside @ foreground, self._ring @ foreground
        return {
            "foreground": inside,
            "ring_foreground": ring,
            "foreground_contrast": inside - ring,
            "labelled_fraction": self.inside @ (window.labels > 0).ravel().astype(np.float32),
            "contact_fraction": self._ring @ (foreground > CONTACT_THRESHOLD).astype(np.float32),
            "core_seam": self._core @ seam,
            "boundary_seam": self._boundary @ seam,
            "contact_seam": self._contact @ seam,
            "contact_separation": self._contact @ separation,
            "core_edge": self._core @ edge,
            "boundary_edge": self._boundary @ edge,
        }

    def measure_surface(self, surface: FloatImage) -> Features:
        """Return the overlaps with `surface`, the mask model's estimate of the table."""
        weights = surface.ravel().astype(np.float32)
        return {"surface": self.inside @ weights, "ring_surface": self._ring @ weights}

    def measure_colours(self) -> Features:
        """Return the contrasts in Lab between each candidate and its surroundings."""
        lab = cv2.cvtColor(self._window.segmentation.image, cv2.COLOR_RGB2LAB)
        gradient, crease, colours = (
            self._window.resample_values(values.astype(np.float32)).reshape(self._window.labels.size, -1).squeeze()
            for values in (
                np.linalg.norm(cv2.morphologyEx(lab, cv2.MORPH_GRADIENT, _KERNEL).astype(np.float32), axis=2),
                cv2.morphologyEx(lab[..., 0], cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8)),  # thin shadows
                lab,
            )
        )
        means, sharpness = self.inside @ colours, self._boundary @ gradient + GRADIENT_OFFSET
        differences = means - self._ring @ colours
        variances = self.inside @ (colours**2).sum(axis=1) - (means**2).sum(axis=1)
        return {
            "boundary_gradient": sharpness,
            "gradient_over_ring": sharpness / (self._ring @ gradient + GRADIENT_OFFSET),
            "gradient_over_core": sharpness / (self._core @ gradient + GRADIENT_OFFSET),
            "contact_crease": self._contact @ crease,
            "colour_contrast": np.linalg.norm(differences, axis=1),
            "chroma_contrast": np.linalg.norm(differences[:, 1:], axis=1),
            "lightness_contrast": differences[:, 0],
            "colour_deviation": np.sqrt(np.maximum(variances, 0)),
        }

    def measure_embeddings(self, surface: FloatImage, object_weights: Array) -> Features:
        """Return cosines with the ring, the table and the mean of the candidates under `object_weights`."""
        rings = normalize_vectors(self._pool_weights(self._ring) @ self._tokens)
        table_weights = ((1 - self._window.foreground) * (surface + 0.1)).reshape(1, -1)
        table = normalize_vectors(self._pool_weights(table_weights) @ self._tokens)[0]
        return {
            "coherence": np.linalg.norm(self._mean_tokens, axis=1),
            "ring_cosine": (self.embeddings * rings).sum(axis=1),
            "table_cosine": self.embeddings @ table,
            "ring_table_cosine": rings @ table,
            "object_cosine": self.embeddings @ normalize_vectors(object_weights @ self.embeddings),
        }

    def _pool_weights(self, weights: Array) -> Array:
        """Return `weights` (K, H * W) averaged over each token's pixels."""
        planes = weights.astype(np.float32, copy=False).reshape(-1, self._window.mask_size[0])
        pooled = cv2.resize(planes, None, fx=1 / TOKEN_SIZE, fy=1 / TOKEN_SIZE, interpolation=cv2.INTER_AREA)
        return pooled.reshape(len(weights), -1)


def _convert_to_weights(masks: Mask) -> Array:
    scales = np.array([1 / max(count_pixels(mask), 1) for mask in masks], np.float32)
    return np.asarray(masks.reshape(len(masks), -1) * scales[:, None])

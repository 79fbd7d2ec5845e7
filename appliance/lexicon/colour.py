"""Colour features: a colour's position in Lab space, and its contrast with the other colours of the scene."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances


def convert_rgb_to_lab(rgb: Array) -> Array:
    """Return the CIE Lab values (N, 3) of `rgb` (N, 3), whose channels run from 0 to 255."""
    return np.asarray(cv2.cvtColor((rgb / 255).astype(np.float32)[None], cv2.COLOR_RGB2Lab)[0].astype(float))


# Centres of radial basis functions in Lab. Names change fastest near grey, so they are denser there.
_CUBE = list(product((20, 95, 170, 240), repeat=3))
_NEAR_GREY = list(product((25, 45, 65, 85), (-13, 0, 13), (-14, 0, 14)))
_RBF_CENTRES = np.vstack([convert_rgb_to_lab(np.array(_CUBE)), _NEAR_GREY])
_RBF_WIDTHS = np.array([19.0] * len(_CUBE) + [11.0] * len(_NEAR_GREY))
_RBF_NAMES = [f"colour.near_rgb_{r}_{g}_{b}" for r, g, b in _CUBE]
_RBF_NAMES += [f"colour.near_lab_{light}_{a}_{b}" for light, a, b in _NEAR_GREY]


def compute_colour_similarity(colours: Array, width: float) -> Array:
    """Return the (N, N) similarity, 0 to 1, of the Lab `colours` (N, 3) under a Gaussian kernel of `width`."""
    chroma = np.hypot(colours[:, 1], colours[:, 2])[:, None]
    tone = np.column_stack([colours[:, 0] * 0.4, colours[:, 1:] * 65 / (chroma + 18)])
    return np.asarray(np.exp(-((compute_pairwise_distances(tone) / width) ** 2)))


def subtract_peer_mean(values: Array, peers: Array) -> Array:
    """Return `values` (N,) less their mean weighted by `peers` (N, N). It tends to 0 for an object with no peers."""
    return np.asarray((peers.sum(axis=1) * values - peers @ values) / (peers.sum(axis=1) + 0.15))


def compute_range_features(values: Array, min_difference: float) -> dict[str, Array]:
    """Return features of each value's position in the range of `values`, damped if that is under `min_difference`."""
    low, high = values.min(), values.max()
    position = (2 * values - low - high) / (high - low + min_difference)
    return {
        "in_range": 2 * position,
        "off_middle": 3 * position**2,
        "near_least": np.exp((low - values) / min_difference),
        "near_most": np.exp((values - high) / min_difference),
    }


def compute_colour_features(colours: Array) -> dict[str, Array]:
    """Return each `colour.*` and `contrast.*` feature (N,) of the Lab `colours` (N, 3) of one scene."""
    lightness, a, b = (colours[:, 0] - 55) / 25, colours[:, 1] / 40, colours[:, 2] / 40
    chroma, hue = np.hypot(a, b), np.arctan2(b, a)
    centred_chroma, tinted = chroma - 1, np.tanh(2 * chroma)
    channels = {"light": lightness, "a": a, "b": b, "chroma": centred_chroma}
    features = {f"colour.{name}": values for name, values in channels.items()}
    features |= {
        "colour.light2": lightness**2 / 2,
        "colour.chroma2": centred_chroma**2 / 2,
        "colour.tinted": 2 * tinted - 1,
    }
    for order in (1, 2, 3, 4):
        for name, harmonic in (("cos", np.cos(order * hue) * tinted), ("sin", np.sin(order * hue) * tinted)):
            features[f"colour.{name}{order}"] = harmonic
            if order < 3:
                features[f"colour.{name}{order}_light"] = harmonic * lightness * 0.7
    squared_distances = (
        np.square(colours).sum(axis=1)[:, None] - 2 * colours @ _RBF_CENTRES.T + np.square(_RBF_CENTRES).sum(axis=1)
    )
    rbf_values = 1.5 * np.exp(-squared_distances / (2 * _RBF_WIDTHS**2))
    features |= dict(zip(_RBF_NAMES, rbf_values.T, strict=True))

    off_diagonal = 1 - np.eye(len(colours))
    peers = compute_colour_similarity(colours, 32) * off_diagonal
    for name, values in channels.items():
        features[f"contrast.{name}_in_scene"] = values - values.mean()
        features[f"contrast.{name}_among_peers"] = np.tanh(2.5 * subtract_peer_mean(values, peers))
        features[f"contrast.{name}_least"] = np.exp(4 * (values.min() - values))
        features[f"contrast.{name}_most"] = np.exp(4 * (values - values.max()))
    features |= {f"contrast.light_{name}": values for name, values in compute_range_features(lightness, 0.25).items()}
    features["contrast.has_peer"] = peers.max(axis=1)
    return features


def create_colour_feature_matrix(names: Sequence[str], colours: Array) -> Array:
    """Return [colour, feature] for Lab `colours`. A feature of `names` that needs more than the colour is 0."""
    features = {name: values for name, values in compute_colour_features(colours).items() if name.startswith("colour.")}
    features["bias"] = np.ones(len(colours))
    return np.column_stack([features.get(name, np.zeros(len(colours))) for name in names])

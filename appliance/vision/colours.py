"""Dominant colours of an object, from its pixels."""

import cv2
import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import MAX_COLOURS

SAMPLE_COUNT = 128  # pixels per object that are compared pairwise
CLUSTER_RADIUS = 27.0  # the spread that shading causes in one colour, in `_convert_to_cluster_space`
MIN_COLOUR_FRACTION = 0.12  # smaller clusters are highlights, side faces and small print
MIN_UNIFORM_FRACTION = 0.85


def estimate_diffuse_colour(pixels: Array) -> Array:
    """Return the trimmed mean RGB of `pixels` (N, 3), which excludes shadows, side faces and highlights."""
    order = np.argsort(pixels @ np.ones(3, np.float32))
    return np.asarray(pixels[order[int(len(order) * 0.3) : int(len(order) * 0.75) + 1]].mean(axis=0))


def find_dominant_colours(pixels: Array, diffuse_colour: Array) -> tuple[Array, list[float]]:
    """Return RGB rows, the most frequent first, and the fraction of `pixels` (N, 3) that each one covers.

    `diffuse_colour` is `estimate_diffuse_colour(pixels)`, which is the only colour of a uniform object.
    """
    samples = pixels[np.arange(SAMPLE_COUNT) * len(pixels) // SAMPLE_COUNT]
    features = _convert_to_cluster_space(np.vstack([samples, diffuse_colour]))
    features, offsets = features[:-1], features[:-1] - features[-1]
    if np.count_nonzero(np.square(offsets).sum(axis=1) < CLUSTER_RADIUS**2) > MIN_UNIFORM_FRACTION * SAMPLE_COUNT:
        return diffuse_colour[None], [1.0]
    squared_norms = np.square(features).sum(axis=1)
    distances = squared_norms[:, None] + squared_norms - 2 * features @ features.T  # squared
    # Each cluster is centred on the density peak of the pixels that are still unassigned.
    affinity = np.maximum(1 - distances / CLUSTER_RADIUS**2, 0)
    is_unassigned = np.ones(len(samples), bool)
    clusters: list[Array] = []
    while is_unassigned.mean() >= MIN_COLOUR_FRACTION and len(clusters) < MAX_COLOURS:
        cluster = is_unassigned & (affinity[(affinity @ is_unassigned * is_unassigned).argmax()] > 0)
        if clusters and cluster.mean() < MIN_COLOUR_FRACTION:
            break
        clusters.append(cluster)
        is_unassigned &= ~cluster
    clusters.sort(key=np.count_nonzero, reverse=True)
    fractions = [round(float(cluster.sum() / (~is_unassigned).sum()), 2) for cluster in clusters]
    return np.array([estimate_diffuse_colour(samples[cluster]) for cluster in clusters]), fractions


def _convert_to_cluster_space(pixels: Array) -> Array:
    """Return Lab with lightness and chroma weighted below hue, since shading changes those two."""
    lab = cv2.cvtColor(pixels[None] / np.float32(255), cv2.COLOR_RGB2Lab)[0]
    chroma = np.hypot(lab[:, 1], lab[:, 2])[:, None]
    return np.column_stack([lab[:, 0] * 0.75, lab[:, 1:] * 85 / (chroma + 30)])

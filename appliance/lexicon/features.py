"""The named features that the classifiers read. A released name keeps its meaning.

The part of a name before the dot is its family. A feature whose trait the scene lacks is 0 for every object, so
it contributes no evidence.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances
from appliance.core.scene import PENTOMINO_LETTERS, Scene
from appliance.lexicon.colour import (
    compute_colour_features,
    compute_colour_similarity,
    compute_range_features,
    convert_rgb_to_lab,
    subtract_peer_mean,
)
from appliance.vision.groups import find_groups

# The mean and the scale by which each trait from vision is standardised.
TRAIT_DISTRIBUTIONS = {
    "roundness": (0.55, 0.15),
    "boxiness": (0.7, 0.12),
    "length": (0.3, 0.22),
    "solidity": (0.85, 0.12),
    "triangle": (0.55, 0.15),
    "texture": (0.15, 0.15),
    "patchiness": (0.12, 0.12),
}
COMPARISONS = ("bigger", "smaller", "lighter", "darker", "same_size", "same_colour")  # families of pair features
SIZE_JND = 0.1  # just-noticeable difference, in the logarithm of the radius
LIGHTNESS_JND = 5.0  # just-noticeable difference, in Lab lightness
_MATRIX_CACHE: WeakKeyDictionary[Scene, dict[str, Array]] = WeakKeyDictionary()


def stack_features(features: dict[str, Array], names: Sequence[str]) -> Array:
    """Return the arrays in `features` stacked along a new last axis in the order of `names`, as float32."""
    return np.ascontiguousarray(np.moveaxis(np.array([features[name] for name in names], np.float32), 0, -1))


def get_feature_matrix(
    scene: Scene, extract_features: Callable[[Scene], dict[str, Array]], names: Sequence[str]
) -> Array:
    """Return [object, feature] for `names`, cached for the lifetime of `scene`, which training visits repeatedly."""
    matrices = _MATRIX_CACHE.setdefault(scene, {})
    if (key := "\n".join(names)) not in matrices:
        matrices[sys.intern(key)] = stack_features(extract_features(scene), names)
    return matrices[key]


def compute_object_features(scene: Scene) -> dict[str, Array]:
    """Return each named feature of the objects of `scene`, shape (N,)."""
    colours = convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))
    peers = compute_colour_similarity(colours, 20) * (1 - np.eye(len(scene)))
    return {
        "bias": np.ones(len(scene)),
        **compute_colour_features(colours),
        **_compute_position_features(scene, peers),
        **_compute_shape_features(scene),
        **_compute_orientation_features(scene),
        **_compute_size_features(scene, peers),
        **_compute_cluster_features(scene, peers),
    }


def normalise_positions(scene: Scene) -> Array:
    """Return the objects' positions (N, 2), scaled to about -1 to 1 over the occupied part of `scene`."""
    low, high = scene.centres.min(axis=0), scene.centres.max(axis=0)
    size = np.array([scene.width, scene.height])
    # With few objects, the bounding box is shrunk towards a default around the frame's centre.
    weight = min(1.0, (len(scene) - 1) / 5)
    centre = weight * (low + high) / 2 + (1 - weight) * size / 2
    half_extent = weight * (high - low) / 2 + (1 - weight) * size * 0.3
    return np.asarray(np.clip((scene.centres - centre) / np.maximum(half_extent, size * 0.15), -1.2, 1.2))


def _compute_position_features(scene: Scene, peers: Array) -> dict[str, Array]:
    u, v = normalise_positions(scene).T
    features = {"place.uv": 2 * u * v, "place.rim": 2 * np.maximum(abs(u), abs(v)) - 1.3}
    features |= {"place.radius": 2 * np.hypot(u, v) - 1.5, "place.corner": 3 * abs(u * v) - 0.7}
    for axis, (name, values) in enumerate((("across", u), ("down", v))):
        features[f"{name}.frame"] = 3 * (scene.centres[:, axis] / (scene.width, scene.height)[axis] - 0.5)
        features[f"{name}.linear"] = 1.5 * values
        features[f"{name}.square"] = 2 * values**2 - 0.7
        features[f"{name}.cube"] = 1.5 * values**3
        features[f"{name}.side"] = np.tanh(4 * values)
        features[f"{name}.middle"] = np.exp(-((values / 0.35) ** 2))
        features[f"{name}.among_peers"] = np.tanh(2 * subtract_peer_mean(values, peers))
    features["place.radius_among_peers"] = np.tanh(3 * subtract_peer_mean(np.hypot(u, v), peers))
    return features


def _compute_shape_features(scene: Scene) -> dict[str, Array]:
    letter_probabilities = np.array(
        [[(obj.shape or {}).get(letter, 0) for letter in PENTOMINO_LETTERS] for obj in scene.objects]
    )
    features = {
        f"shape.{letter}": 2.0 * letter_probabilities[:, index] for index, letter in enumerate(PENTOMINO_LETTERS)
    }
    is_classified = np.array([obj.shape is not None for obj in scene.objects])
    features["shape.other"] = 2.0 * is_classified * np.clip(1 - letter_probabilities.sum(axis=1), 0, 1)
    features["shape.unknown"] = 2.0 * ~is_classified
    angle = np.radians(scene.get_trait_values("orientation"))
    measures = {
        "edges": (scene.get_trait_values("edges") - 8) / 3,
        "turn_cos": np.cos(2 * angle),
        "turn_sin": np.sin(2 * angle),
    }
    for name, (mean, scale) in TRAIT_DISTRIBUTIONS.items():
        measures[name] = np.clip((scene.get_trait_values(name) - mean) / scale, -3, 3)
        measures[f"{name}2"] = measures[name] ** 2 / 3
    for name, values in zip(measures, np.nan_to_num(list(measures.values())), strict=True):
        family = "surface" if name.startswith(("texture", "patchiness")) else "form"
        features[f"{family}.{name}"] = values
    return features


def _compute_orientation_features(scene: Scene) -> dict[str, Array]:
    """Return harmonics of each object's slant, weighted by its elongation."""
    slant, length = np.radians(scene.get_trait_values("slant")), np.minimum(scene.get_trait_values("length"), 0.6)
    harmonics = np.nan_to_num(np.array([np.ones(len(scene)), np.cos(2 * slant), np.cos(4 * slant)]) * 4 * length)
    return dict(zip(("lie.length", "lie.level", "lie.square"), harmonics, strict=True))


def _compute_size_features(scene: Scene, peers: Array) -> dict[str, Array]:
    size = np.log(scene.radii + 1e-6)
    return {
        "size.in_scene": np.clip(4 * (size - np.median(size)), -4, 4),
        "size.from_mean": np.tanh(5 * (size - size.mean())),
        "size.among_peers": np.tanh(5 * subtract_peer_mean(size, peers)),
        **{f"size.{name}": values for name, values in compute_range_features(size, SIZE_JND).items()},
    }


def compute_cluster_matrix(scene: Scene, peers: Array, max_distance_ratio: float = 1.8) -> Array:
    """Return an (N, N) mask of the objects in one cluster: near and similar by `peers`, or in one group."""
    base_distance = np.sort(scene.distance_matrix.min(axis=1))[len(scene) // 4]
    same_cluster = ((peers > 0.5) & (scene.distance_matrix < max_distance_ratio * base_distance)) | np.eye(
        len(scene), dtype=bool
    )
    for _ in range(3):
        same_cluster = same_cluster.astype(np.float32) @ same_cluster > 0
    for group in find_groups(scene):
        unclustered = [member for member in group.members if same_cluster[member].sum() == 1]
        same_cluster[np.ix_(unclustered, group.members)] = True
    return np.asarray(same_cluster)


def _compute_cluster_features(scene: Scene, peers: Array) -> dict[str, Array]:
    same_cluster = compute_cluster_matrix(scene, peers)
    cluster_sizes = same_cluster.sum(axis=1)
    centres = same_cluster @ scene.centres / cluster_sizes[:, None]
    off_centre = np.hypot(*(scene.centres - centres).T)
    off_centre /= same_cluster @ off_centre / cluster_sizes + 1e-6
    features = {f"company.of_{size}": 2.0 * (np.minimum(cluster_sizes, 5) == size) for size in range(1, 6)}
    same_colour_counts = np.minimum((peers > 0.5).sum(axis=1) + 1, 5)
    features |= {f"company.{size}_of_its_colour": 1.0 * (same_colour_counts == size) for size in range(1, 6)}
    features["company.amid"] = 3 * (cluster_sizes > 2) * np.exp(-((off_centre / 0.7) ** 2))
    mean_distances = np.where(same_cluster & np.isfinite(scene.distance_matrix), scene.distance_matrix, 0).sum(
        axis=1
    ) / np.maximum(cluster_sizes - 1, 1)
    features["company.tight"] = 3 * (cluster_sizes > 1) * np.clip(1.5 - mean_distances / scene.spacing, -0.5, 1)
    features["company.room"] = 2 * np.log(np.clip(scene.distance_matrix.min(axis=1) / scene.spacing, 0.4, 4))
    features["company.crowd"] = np.exp(-((scene.distance_matrix / scene.spacing / 1.8) ** 2)).sum(axis=1) - 1.5
    return features


def compute_pair_features(scene: Scene) -> dict[str, Array]:
    """Return each named feature of the pairs of `scene`, shape (N, N), indexed by [target, landmark]."""
    dx, dy = (scene.centres[:, None] - scene.centres).transpose(2, 0, 1) / scene.spacing
    distance, angle = np.clip(np.hypot(dx, dy), 0.3, 30), np.arctan2(dy, dx)
    proximity = np.exp(-((distance / 2) ** 2))
    gap = (np.minimum(scene.distance_matrix, 1e6) / (scene.radii[:, None] + scene.radii + 1e-6)).clip(0.6, 6)
    relative_distance = (
        scene.distance_matrix / (scene.distance_matrix.min(axis=0) + 1e-6) if len(scene) > 1 else np.ones((1, 1))
    )
    features = {
        "bias": np.ones_like(distance),
        "reach.log": np.log(distance) - 0.7,
        "reach.linear": np.minimum(distance, 8) / 3 - 1,
        "reach.close": 2 * proximity,
        "reach.gap": 2 * np.log(gap) - 1.5,
        "reach.nearest": 2 * np.exp(-2.5 * np.abs(relative_distance - 1)),
        "way.off_row": np.minimum(abs(dy), 3) - 1,
        "way.off_column": np.minimum(abs(dx), 3) - 1,
    }
    for order, (name, harmonic) in product((1, 2), (("cos", np.cos), ("sin", np.sin))):
        features[f"way.{name}{order}"] = 1.5 * harmonic(order * angle)
    return features | _compute_comparison_features(scene)


def _compute_comparison_features(scene: Scene) -> dict[str, Array]:
    """Return features that are about 0 where a comparison holds and negative elsewhere, so they only penalise."""
    colours = convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))
    size = np.log(scene.radii + 1e-6)
    bigger = (size[:, None] - size) / SIZE_JND
    lighter = (colours[:, :1] - colours[:, 0]) / LIGHTNESS_JND
    margins = {"bigger": bigger, "smaller": -bigger, "lighter": lighter, "darker": -lighter}
    features = {f"{name}.unmet": np.tanh(2 * margin - 0.5) - 1 for name, margin in margins.items()}
    features["same_size.unmet"] = -np.minimum(abs(bigger), 3)
    features["same_colour.unmet"] = -np.minimum(compute_pairwise_distances(colours) / (2 * LIGHTNESS_JND), 3)
    return features

"""The features that the classifiers of Kennington et al. read. A released name keeps its meaning."""

import colorsys

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import PENTOMINO_LETTERS, Scene

# The paper's vision measured edge count and orientation. These outline traits replace them.
OUTLINE_TRAITS = ("roundness", "boxiness", "length", "solidity", "triangle", "texture")


def compute_paper_object_features(scene: Scene) -> dict[str, Array]:
    """Return each named feature of the objects of `scene`, shape (N,). A missing trait gives 0."""
    features = _compute_colour_features(scene) | _compute_position_features(scene) | _compute_shape_features(scene)
    return {"bias": np.ones(len(scene))} | {f"paper.{name}": np.nan_to_num(row) for name, row in features.items()}


def _compute_colour_features(scene: Scene) -> dict[str, Array]:
    rgb = np.array([obj.rgb for obj in scene.objects], float) / 255
    red, green, blue = rgb.T
    hue, saturation, value = np.array([colorsys.rgb_to_hsv(*colour) for colour in rgb]).T
    # Red lies at both ends of the hue scale, so a linear classifier needs the hue as a point on a circle too.
    circle = {"hue_cos": np.cos(2 * np.pi * hue), "hue_sin": np.sin(2 * np.pi * hue)}
    return {"r": red, "g": green, "b": blue, "h": hue, "s": saturation, "v": value} | circle


def _compute_position_features(scene: Scene) -> dict[str, Array]:
    x, y = (scene.centres / (scene.width, scene.height)).T
    return {"x": x, "y": y, "off_centre": np.hypot(x - 0.5, y - 0.5)}


def _compute_shape_features(scene: Scene) -> dict[str, Array]:
    features = {name: scene.get_trait_values(name) for name in ("edges", "orientation", *OUTLINE_TRAITS)}
    features["size"] = np.log(scene.radii / np.median(scene.radii))
    for letter in PENTOMINO_LETTERS:
        features[f"letter_{letter}"] = np.array([(obj.shape or {}).get(letter, 0.0) for obj in scene.objects])
    return features


def compute_paper_pair_features(scene: Scene) -> dict[str, Array]:
    """Return each named feature of the pairs of `scene`, shape (N, N), indexed by [target, landmark]."""
    dx, dy = (scene.centres[:, None] - scene.centres).transpose(2, 0, 1) / scene.width
    return {
        "bias": np.ones_like(dx),
        "paper.dx": dx,
        "paper.dy": dy,
        "paper.distance": np.hypot(dx, dy),
        "paper.side_x": np.sign(dx),
        "paper.side_y": np.sign(dy),
        "paper.gap_x": np.abs(dx),
        "paper.gap_y": np.abs(dy),
    }

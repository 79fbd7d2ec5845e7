"""The relations between an object and what it lies on or in. They come from vision, and have no classifier."""

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.language.parse import POSSIBLY_ON, UPPER_RELATIONS

MAX_CONTACT_DISTANCE = 1.2  # between two centres, in sums of the two radii
# The relations of two objects that lie side by side, and their truth value's factor for two that do not.
PLANAR_RELATIONS = frozenset({"left", "right", "above", "below", "near", "between"})
STACKED_PLANAR_FACTOR = 0.05


def compute_support_truth(scene: Scene, relation: str) -> Array:
    """Return the truth values [object, landmark] of `relation`, which is one of SUPPORT_RELATIONS."""
    if relation == POSSIBLY_ON:
        is_close = scene.distance_matrix < MAX_CONTACT_DISTANCE * (scene.radii[:, None] + scene.radii)
        return np.asarray(is_close & (scene.radii[:, None] < scene.radii), float)
    return scene.support_matrix if relation in UPPER_RELATIONS else scene.support_matrix.T


def find_stacked_pairs(scene: Scene) -> Array:
    """Return the symmetric [object, object] mask of the pairs of which one lies on or in the other."""
    return np.asarray(scene.support_matrix + scene.support_matrix.T > 0)

"""Choose a target among the objects that vision has segmented reliably."""

import random

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene

MIN_PILE_AREA_RATIO = 1.8  # to the median pentomino's area


def find_piles(scene: Scene) -> Array:
    """Return the [object] mask of the blobs that are too large for one pentomino, on a table of pentominoes."""
    if not scene.has_pentominoes:
        return np.zeros(len(scene), bool)
    is_pentomino = np.array([obj.is_pentomino for obj in scene.objects])
    min_area = MIN_PILE_AREA_RATIO * np.median(scene.radii[is_pentomino]) ** 2
    return np.asarray(~is_pentomino & (scene.radii**2 > min_area))


def choose_target(scene: Scene, rng: random.Random, preferred_id: int | None = None) -> int:
    """Return the index of `preferred_id` if it is reliable, or else of a random object, a reliable one if any.

    An object with another on it is avoided first: lifting it moves both, and clearing it counts as a wrong pick-up.
    """
    is_unreliable = find_piles(scene) | [obj.is_uncertain for obj in scene.objects]
    penalties = 2 * scene.support_matrix.any(axis=0) + is_unreliable
    candidates: list[int] = np.flatnonzero(penalties == penalties.min()).tolist()
    preferred = [index for index in candidates if scene.objects[index].id == preferred_id]
    return preferred[0] if preferred else rng.choice(candidates)

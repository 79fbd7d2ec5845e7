"""Appearance matching between tracked objects and new detections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.core.scene import Scene, SceneObject
from appliance.vision.snapshot import SIMILAR_COLOUR_DISTANCE, Region, compute_palette_distance, sample_palette

MAX_APPEARANCE_DISTANCE = 1.0  # between two detections of one object
MAX_TRANSLATION_FRACTION = 0.08  # of the image width
INLIER_DISTANCE_FRACTION = 0.008  # of the image width
MAX_TRANSLATION_CANDIDATES = 400  # limits the cost of `estimate_global_translation`


@dataclass(frozen=True, eq=False)
class Appearance:
    """An object's position- and rotation-invariant features."""

    obj: SceneObject
    region: Region

    @cached_property
    def palette(self) -> Array:
        """Representative opponent colours of the object, shape (PALETTE_SIZE, 3)."""
        mask = self.region.mask if self.region.is_low_contrast else self.region.foreground_mask
        return sample_palette(self.region.colours[mask])

    @cached_property
    def _colour_quartiles(self) -> Array:
        return np.asarray(np.percentile(self.palette, [25, 50, 75], axis=0))

    @cached_property
    def _log_side_lengths(self) -> Array:
        _, sides, _ = cv2.minAreaRect(np.array(self.obj.outline, np.float32))
        return np.asarray(np.log(np.sort(sides) + 2))

    def match_colours(self, colours: Array) -> Mask:
        """Return whether each of the opponent `colours` (..., 3) is similar to one of the object's."""
        return compute_palette_distance(self.palette, colours) < SIMILAR_COLOUR_DISTANCE

    def compute_appearance_distance(self, other: "Appearance") -> float:
        """Return the weighted distance to `other` in colour, area, side lengths and pentomino letter."""
        colour_distance = np.linalg.norm(self._colour_quartiles - other._colour_quartiles, axis=1).mean()
        area_distance = abs(np.log(self.region.area / other.region.area))
        side_distance = np.abs(self._log_side_lengths - other._log_side_lengths).mean()
        own_shape, other_shape = self.obj.shape or {}, other.obj.shape or {}
        shape_distance = sum(
            abs(own_shape.get(letter, 0) - other_shape.get(letter, 0)) for letter in {*own_shape, *other_shape}
        )
        return float(2.5 * colour_distance + area_distance + side_distance + 0.3 * shape_distance)


def match_greedily(candidates: Iterable[tuple[float, int, int]]) -> dict[int, int]:
    """Return a one-to-one map of track id to detection index from (cost, id, index) `candidates`, lowest cost first."""
    matches: dict[int, int] = {}
    for _, track_id, detection_index in sorted(candidates):
        if track_id not in matches and detection_index not in matches.values():
            matches[track_id] = detection_index
    return matches


def estimate_global_translation(previous_objects: Sequence[SceneObject], scene: Scene) -> Array:
    """Return the (dx, dy) in pixels that most `previous_objects` have moved by in `scene`, or zero."""
    if len(previous_objects) < 2 or len(scene) < 2:
        return np.zeros(2)
    shifts = (scene.centres[:, None] - np.array([(obj.x, obj.y) for obj in previous_objects])).reshape(-1, 2)
    shifts = shifts[np.hypot(*shifts.T) < MAX_TRANSLATION_FRACTION * scene.width]
    # Zero translation comes first, so that it wins a tie.
    candidates = [np.zeros(2), *shifts[:MAX_TRANSLATION_CANDIDATES]]
    max_error = INLIER_DISTANCE_FRACTION * scene.width
    inliers = max((shifts[np.hypot(*(shifts - shift).T) < max_error] for shift in candidates), key=len)
    return np.asarray(np.median(inliers, axis=0)) if len(inliers) > max(1, len(previous_objects) / 2) else np.zeros(2)

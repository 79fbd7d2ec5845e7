"""Read the lessons that earlier releases stored in bundles."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from appliance.core.scene import Scene, SceneObject
from regctl.data.episodes import Episode

MIN_MATCHED_FRACTION = 0.75  # of the objects, for two scenes to be of one photo
MAX_CENTRE_SHIFT_RADII = 0.1  # between two networks' outlines of one object
MAX_PART_OFFSET_RADII = 2.0  # between the centres of an outline and of a part of it


def decode_stored_crop(record: Mapping[str, Any]) -> bytes | None:
    """Return the JPEG in a lesson's `record`, which only bundle format 2 stored."""
    return base64.b64decode(record.get("crop", "")) or None


def has_legacy_measurements(obj: SceneObject) -> bool:
    """Return whether release 0.1.0 measured `obj`. The same photo then gives other objects and positions today."""
    return "whole" not in obj.traits


def is_same_photo(episode: Episode, example: Episode) -> bool:
    """Return whether a lesson's `example` has the objects of `episode`, allowing for objects detected in parts."""
    old, new = example.scene, episode.scene
    if (old.width, old.height) != (new.width, new.height):
        return False
    distances = np.linalg.norm(old.centres[:, None] - new.centres, axis=2) / new.radii
    is_target_matched = distances[example.target, episode.target] < 1
    return bool(is_target_matched and (distances.min(axis=0) < 1).mean() >= MIN_MATCHED_FRACTION)


def has_same_positions(old: Scene, new: Scene) -> bool:
    """Return whether `old` and `new` are of one photo, though the objects that touch may be outlined differently.

    This is for a lesson with no `image_digest`, as up to release 0.2.0.
    Each object of either scene must be within one of the other, and half of the old ones must have kept their centres.
    """
    if (old.width, old.height) != (new.width, new.height) or not len(new):
        return False
    distances = np.linalg.norm(old.centres[:, None] - new.centres, axis=2)
    is_near = distances < MAX_PART_OFFSET_RADII * np.maximum(old.radii[:, None], new.radii)
    is_unmoved = distances.min(axis=1) < MAX_CENTRE_SHIFT_RADII * old.radii
    return bool(is_near.any(axis=0).all() and is_near.any(axis=1).all() and is_unmoved.mean() >= 0.5)

"""Match an object that was stored without its outline to one that the present vision detects in the same image."""

import numpy as np

from appliance.core.scene import Scene, SceneObject
from appliance.vision.detector import compute_signed_distance

MAX_OFFSET_RADII = 0.5  # between the centres of an object that has no outline at the stored centre
POINT_TOLERANCE_FRACTION = 0.012  # of the image's width
MIN_RADIUS_RATIO = 0.5  # a smaller object is a part of the stored one, or lies on it


def find_same_object(detected: Scene, stored: Scene, obj: SceneObject) -> int | None:
    """Return the index in `detected` of `obj`, an object of `stored`, or None. The scenes may differ in scale.

    A key on a book shares the book's centre, so the size decides between the objects that lie there.
    """
    if not len(detected):
        return None
    scale = detected.width / stored.width
    point, radius = (obj.x * scale, obj.y * scale), stored.radii[stored.objects.index(obj)] * scale
    offsets = np.hypot(*(detected.centres - point).T)
    depths = np.array(
        [compute_signed_distance(other, point) if other.outline else -np.inf for other in detected.objects]
    )
    # The centroid of a concave object, such as a U, lies outside its outline.
    is_there = (offsets < MAX_OFFSET_RADII * radius) | (depths > -POINT_TOLERANCE_FRACTION * detected.width)
    is_candidate = is_there & (detected.radii > MIN_RADIUS_RATIO * radius)
    costs = offsets / radius + np.abs(np.log(detected.radii / radius))
    return int(np.where(is_candidate, costs, np.inf).argmin()) if is_candidate.any() else None

"""The last hand-free image of the table, which is used while a hand occludes the camera's view."""

from dataclasses import dataclass, field

import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.scene import Scene

MAX_DISPLACEMENT_RADII = 0.5  # a hand's shadow shifts an outline by less


@dataclass(frozen=True, eq=False)
class Occlusion:
    """`last_scene` and `last_image` are from before the occlusion. With no such frame, the scene is empty."""

    last_scene: Scene = field(default_factory=lambda: Scene(1, 1, ()))
    last_image: RgbImage | None = None

    def has_object(self, object_id: int) -> bool:
        """Return whether `last_image` shows the object with `object_id`."""
        return self.last_image is not None and self.last_scene.find_index(object_id) is not None

    def get_matching_image(self, scene: Scene, target_id: int | None) -> RgbImage | None:
        """Return `last_image` if it shows the target and no object of `scene` has moved since, and else None.

        An object that is only in `scene` does not count, since parts of an arm are often detected as objects.
        """
        if target_id is not None and not self.has_object(target_id):
            return None
        for last_object, radius in zip(self.last_scene.objects, self.last_scene.radii, strict=True):
            index = scene.find_index(last_object.id)
            if (
                index is not None
                and np.hypot(*scene.centres[index] - (last_object.x, last_object.y)) > MAX_DISPLACEMENT_RADII * radius
            ):
                return None
        return self.last_image

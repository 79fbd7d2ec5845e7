"""The stored state of one tracked object."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import SceneObject
from appliance.vision.matching import Appearance
from appliance.vision.snapshot import SIMILAR_COLOUR_DISTANCE, Region, Snapshot, compute_palette_distance

MIN_PART_FRACTION = 0.3  # of an object; enough to identify it when the rest is occluded
MAJORITY_FRACTION = 0.6


class TrackState(Enum):
    """The visibility of a tracked object."""

    VISIBLE = auto()  # in the scene
    UNDETECTED = auto()  # its pixels are visible, but the detector misses it or merges it with another
    COVERED = auto()
    ABSENT = auto()


@dataclass(eq=False)
class Track:
    """The stored state of one object."""

    obj: SceneObject  # its latest detection
    appearance: Appearance  # from its latest complete detection
    region: Region
    partial_region: Region | None = None  # from its latest detection, if that was not complete
    state: TrackState = TrackState.VISIBLE
    is_cover: bool = False  # it was placed over other objects, and hid them
    may_be_arm: bool = False  # it has been detected only while a hand was in view
    parent_id: int | None = None  # the track that it is probably a fragment of
    lower_ids: frozenset[int] = frozenset()  # the tracks that it was put down on, while neither has moved
    last_visible_time: float = 0.0

    @property
    def id(self) -> int:
        """The id of the tracked object."""
        return self.obj.id

    def is_unchanged(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` shows the object in its stored region."""
        if self.state is TrackState.VISIBLE and self.region.is_identical(snapshot):
            return True
        if not self.region.is_unchanged(snapshot) or self.is_vacated(snapshot):
            return False
        # A shadow can keep the correlation of a low-contrast object high; that must not restore an absent track.
        table_fraction = self.region.compute_fraction_in(snapshot.table_mask)
        return self.state is not TrackState.ABSENT or table_fraction < MAJORITY_FRACTION

    def is_vacated(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` shows that the object has gone from where it was last detected."""
        return (self.partial_region or self.region).is_vacated(snapshot)

    def apply_translation(self, shift: Array, snapshot: Snapshot) -> None:
        """Move the track by `shift`, (dx, dy) in the working pixels of `snapshot`."""
        dx, dy = (shift / snapshot.scale).tolist()
        outline = tuple((round(x + dx), round(y + dy)) for x, y in self.obj.outline)
        self.obj = replace(self.obj, x=self.obj.x + dx, y=self.obj.y + dy, outline=outline)
        self.region = self.region.translate_window(shift, snapshot.table_mask.shape)
        if self.partial_region:
            self.partial_region = self.partial_region.translate_window(shift, snapshot.table_mask.shape)

    def is_missing_part_of(self, parent: "Track") -> bool:
        """Return whether it fits the area missing from `parent`, and has its colours or is small and adjacent."""
        full_area, visible_area, area = (obj.traits["area"] for obj in (parent.appearance.obj, parent.obj, self.obj))
        if visible_area + area > full_area / MAJORITY_FRACTION:
            return False
        is_adjacent = np.hypot(parent.obj.x - self.obj.x, parent.obj.y - self.obj.y) < np.sqrt(full_area)
        if is_adjacent and area < MIN_PART_FRACTION * full_area:
            return True
        colour_distances = compute_palette_distance(parent.appearance.palette, self.appearance.palette)
        return bool(np.median(colour_distances) < SIMILAR_COLOUR_DISTANCE)


def add_temporal_supports(objects: Sequence[SceneObject], tracks: Iterable[Track]) -> tuple[SceneObject, ...]:
    """Return `objects`, which have track ids, with each one lying on those that it was put down on, and not under."""
    ids = {obj.id for obj in objects}
    pairs = {(track.id, lower_id) for track in tracks for lower_id in track.lower_ids & ids}

    def get_support_ids(obj: SceneObject) -> tuple[int, ...]:
        support_ids = [*obj.support_ids, *sorted(lower_id for upper_id, lower_id in pairs if upper_id == obj.id)]
        return tuple(lower_id for lower_id in dict.fromkeys(support_ids) if (lower_id, obj.id) not in pairs)

    return tuple(replace(obj, support_ids=get_support_ids(obj)) for obj in objects) if pairs else tuple(objects)

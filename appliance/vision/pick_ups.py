"""Decide which departed objects were picked up, as opposed to fragments, shadows, covers and cleared tables."""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.core.arrays import Mask
from appliance.vision.masks import dilate_mask
from appliance.vision.snapshot import Region, Snapshot
from appliance.vision.track import MAJORITY_FRACTION, MIN_PART_FRACTION, Track, TrackState

MAX_PICK_UPS = 3  # more departures in one frame mean a cleared or replaced table, or a covered lens


@dataclass(frozen=True)
class PickUpSelector:
    """The evidence from one snapshot. The dictionaries are keyed by track id."""

    tracks: dict[int, Track]  # as they were before `snapshot`
    visible_regions: dict[int, Region]  # the part of each track that `snapshot` still shows
    snapshot: Snapshot
    changed_mask: Mask
    vacated_ids: set[int]  # see `Region.is_vacated`
    put_back_regions: list[Region]  # of the objects that are put back in `snapshot`

    def select_pick_ups(self, departed_ids: list[int], moved_ids: list[int], is_unstable: bool) -> list[int]:
        """Return the `departed_ids` that are pick-ups. `is_unstable` means an illumination change or image shift."""
        candidates = self._deduplicate_departures(self._drop_fragments(departed_ids, moved_ids))
        visible_count = sum(track.state is TrackState.VISIBLE for track in self.tracks.values())
        if len(candidates) > MAX_PICK_UPS or len(candidates) + len(moved_ids) > max(MAX_PICK_UPS, visible_count / 2):
            return []
        return [track.id for track in candidates if self._is_selectable(track, is_unstable)]

    def _is_selectable(self, track: Track, is_unstable: bool) -> bool:
        # A shadow or glare that disappears also leaves visible table.
        if is_unstable and not (track.obj.is_pentomino or track.region.is_distinct):
            return False
        if track.is_cover or track.may_be_arm or track.state is TrackState.COVERED:
            return False
        if not track.region.is_distinct and _is_overlaid(track.region, self.put_back_regions):
            return False  # a mark or shadow that was detected in the absent object's position
        return track.id in self.vacated_ids or not track.region.is_illumination_change(self.snapshot)

    def _drop_fragments(self, departed_ids: list[int], moved_ids: list[int]) -> list[Track]:
        """Return the departed tracks that were no fragment or shadow of another departed or moved object."""
        moved_regions = [self.tracks[track_id].region for track_id in moved_ids]
        return [
            track
            for track in (self.tracks[track_id] for track_id in departed_ids)
            if track.parent_id not in (*moved_ids, *departed_ids) and not _is_part_of_any(track.region, moved_regions)
        ]

    def _deduplicate_departures(self, departed: list[Track]) -> list[Track]:
        """Keep the best-ranked track of each connected changed area, which was one over-segmented object."""
        changed_mask = self.changed_mask.copy()
        for track in departed:
            track.region.add_to_mask(changed_mask)
        component_labels = cv2.connectedComponents(dilate_mask(changed_mask, 1).astype(np.uint8))[1]
        # In a pentomino set each piece is complete. Elsewhere a fragment may be misclassified as one.
        pentomino_count = sum(track.obj.is_pentomino for track in self.tracks.values())
        is_pentomino_set = pentomino_count > MAJORITY_FRACTION * len(self.tracks)
        representatives, used_labels = [], set()
        for track in sorted(departed, key=self._get_departure_rank):
            label = int(component_labels[track.region.window][track.region.mask][0])
            if label not in used_labels or (is_pentomino_set and track.obj.is_pentomino and track.parent_id is None):
                representatives.append(track)
                used_labels.add(label)
        return representatives

    def _get_departure_rank(self, track: Track) -> tuple[bool, bool, int]:
        """Sort visible tracks first, then completely departed ones, then by decreasing area."""
        is_partly_visible = self.visible_regions[track.id].area > MIN_PART_FRACTION * track.region.area
        return track.state is not TrackState.VISIBLE, is_partly_visible, -track.region.area


def _is_overlaid(region: Region, others: list[Region]) -> bool:
    return any(region.count_overlap(other) > MIN_PART_FRACTION * min(region.area, other.area) for other in others)


def _is_part_of_any(region: Region, others: list[Region]) -> bool:
    """Return whether `region` lies mostly inside a larger one of `others`, or may be a shadow that touches it."""
    larger_regions = (other for other in others if other.area > region.area)
    if region.is_distinct:
        return any(region.count_overlap(other) > MAJORITY_FRACTION * region.area for other in larger_regions)
    dilated_region = region.replace_mask(dilate_mask(region.mask, 3))
    return any(dilated_region.count_overlap(other) > 0 for other in larger_regions)

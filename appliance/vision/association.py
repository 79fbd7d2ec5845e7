"""Data association: update the tracks from one static frame.

A *detection index* is the index of an object in the new snapshot.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from appliance.core.arrays import Mask
from appliance.vision.masks import dilate_mask
from appliance.vision.matching import MAX_APPEARANCE_DISTANCE, Appearance, match_greedily
from appliance.vision.pick_ups import PickUpSelector
from appliance.vision.snapshot import (
    MIN_IOU,
    SAME_COLOUR_DISTANCE,
    Region,
    Snapshot,
    compute_coverage,
    compute_palette_distance,
    open_mask,
)
from appliance.vision.track import MAJORITY_FRACTION, MIN_PART_FRACTION, Track, TrackState

MIN_SUPPORTED_FRACTION = 0.15  # of an arrival; with less of it over another object, the two lie side by side
MIN_REMNANT_FRACTION = 0.12  # of an object; this much of its colour elsewhere shows that it is still present
MIN_MOVE_FRACTION = 0.01  # of the image width


class Association:
    """Updates the tracks from one snapshot, applying the most reliable evidence first."""

    def __init__(
        self,
        tracks: list[Track],
        snapshot: Snapshot,
        unchanged_ids: set[int],
        changed_mask: Mask,
        occlusion_mask: Mask,
    ) -> None:
        """`unchanged_ids` are the tracks whose pixels have not changed; a hand may hide `occlusion_mask`."""
        self.tracks, self._snapshot, self._unchanged_ids = list(tracks), snapshot, unchanged_ids
        self._changed_mask, self._occlusion_mask = changed_mask, occlusion_mask
        self._appearances = [Appearance(*pair) for pair in zip(snapshot.objects, snapshot.regions, strict=True)]
        self._unmatched_tracks = {track.id: track for track in tracks}
        # A detection that touches a hand may be held in the air, so it is ignored.
        self._unmatched_detections = {
            index for index, region in enumerate(snapshot.regions) if not region.compute_fraction_in(occlusion_mask)
        }
        self._previous_tracks = {track.id: replace(track) for track in tracks}
        self._visible_regions = {
            track.id: self._find_visible_region(track) for track in tracks if track.state is not TrackState.ABSENT
        }
        self._vacated_ids = {
            track.id
            for track in tracks
            if track.state is TrackState.VISIBLE and track.id not in unchanged_ids and track.is_vacated(snapshot)
        }
        self._track_ids: dict[int, int] = {}  # by detection id
        self.picked_up: list[int] = []
        self.put_back: list[int] = []
        self.moved: list[int] = []
        self.appeared: list[int] = []
        self.removed: list[int] = []

    def update_tracks(self, ids: Iterator[int], is_unstable: bool) -> None:
        """Update `tracks` and fill the event lists, taking new ids from `ids`.

        `is_unstable` means that the illumination has changed or the whole image has shifted.
        """
        if is_unstable:  # pixels have then changed for other reasons
            self._vacated_ids.clear()
        self._match_by_position()
        self._defer_occluded_tracks()
        self._match_by_appearance()
        departed = self._find_departures()
        self._match_partial_detections()
        self._update_unmatched_tracks()
        for detection_index in sorted(self._unmatched_detections):
            self._create_track(detection_index, next(ids))
        self._map_support_ids()
        self._update_lower_ids()
        put_back_regions = [track.region for track in self.tracks if track.id in self.put_back]
        selector = PickUpSelector(
            self._previous_tracks,
            self._visible_regions,
            self._snapshot,
            self._changed_mask,
            self._vacated_ids,
            put_back_regions,
        )
        self.picked_up = selector.select_pick_ups([track.id for track in departed], self.moved, is_unstable)
        self.removed = [track.id for track in departed if track.id not in self.picked_up]

    def flag_possible_arms(self, occluder_mask: Mask) -> None:
        """Flag new tracks in `occluder_mask`: a static sleeve is detected as an object, but leaving is no pick-up."""
        for track in self.tracks:
            previous = self._previous_tracks.get(track.id)
            is_new = previous is None or previous.may_be_arm
            if is_new and track.region.compute_fraction_in(occluder_mask) > MIN_PART_FRACTION:
                track.may_be_arm = True

    def _map_support_ids(self) -> None:
        tracks = {track.id: track for track in self.tracks}
        for obj in self._snapshot.objects:
            if obj.support_ids and obj.id in self._track_ids:
                tracks[self._track_ids[obj.id]].obj = obj.map_ids(self._track_ids)

    def _update_lower_ids(self) -> None:
        """What arrives later lies on top."""
        arrived_ids = {*self.moved, *self.put_back, *self.appeared}
        resting = [track for track in self.tracks if track.state is TrackState.VISIBLE and track.id not in arrived_ids]
        for track in self.tracks:
            track.lower_ids -= arrived_ids
            if track.id in arrived_ids:
                is_new = track.region.compute_fraction_in(self._changed_mask) > MAJORITY_FRACTION
                min_overlap = MIN_SUPPORTED_FRACTION * track.region.area
                track.lower_ids = frozenset(
                    lower.id
                    for lower in resting
                    if is_new and track.region.count_overlap(self._previous_tracks[lower.id].region) > min_overlap
                )

    def _find_visible_region(self, track: Track) -> Region:
        if track.id in self._unchanged_ids:
            return track.region
        return track.region.replace_mask(track.region.find_visible_pixels(self._snapshot))

    def _count_overlaps(self, region: Region) -> dict[int, int]:
        """Return the pixel count of `region` in each unmatched detection, by detection index."""
        pixel_counts = np.bincount(self._snapshot.labels[region.window][region.mask])[1:]
        return {
            int(index): int(pixel_counts[index])
            for index in np.flatnonzero(pixel_counts)
            if index in self._unmatched_detections
        }

    def _find_substantial_overlaps(self, region: Region) -> dict[int, int]:
        """Return `_count_overlaps(region)` for the detections of which it covers over MIN_PART_FRACTION."""
        regions, overlaps = self._snapshot.regions, self._count_overlaps(region)
        return {index: area for index, area in overlaps.items() if area > MIN_PART_FRACTION * regions[index].area}

    def _compute_appearance_distance(self, track: Track, detection_index: int) -> float:
        return track.appearance.compute_appearance_distance(self._appearances[detection_index])

    def _is_similar(self, track: Track, detection_index: int, tolerance: float = 1) -> bool:
        """`tolerance` is a fraction of MAX_APPEARANCE_DISTANCE."""
        return self._compute_appearance_distance(track, detection_index) < tolerance * MAX_APPEARANCE_DISTANCE

    def _compute_displacement(self, track: Track, detection_index: int) -> float:
        """Return the distance between the centres, as a fraction of the image width."""
        obj = self._snapshot.objects[detection_index]
        pixels = np.hypot(obj.x - track.obj.x, obj.y - track.obj.y) * self._snapshot.scale
        return float(pixels / self._snapshot.table_mask.shape[1])

    def _match_by_position(self) -> None:
        candidates = []
        for track in self._unmatched_tracks.values():
            for detection_index, overlap_area in self._count_overlaps(track.region).items():
                iou = overlap_area / (track.region.area + self._snapshot.regions[detection_index].area - overlap_area)
                if iou < MIN_IOU:
                    continue
                if track.id in self._unchanged_ids:
                    candidates.append((-iou + 0.2 * (track.state is TrackState.ABSENT), track.id, detection_index))
                elif self._is_present(track) and self._is_similar(track, detection_index):
                    candidates.append((1 - iou, track.id, detection_index))
        for track_id, detection_index in match_greedily(candidates).items():
            track, region = self._unmatched_tracks[track_id], self._snapshot.regions[detection_index]
            has_changed = track_id not in self._unchanged_ids
            if has_changed and self._is_slightly_moved(track, detection_index):
                self.moved.append(track_id)
            # A partly occluded object keeps its stored appearance.
            has_same_area = abs(np.log(region.area / track.region.area)) < 0.1
            is_complete = track_id in self.moved or not has_changed or has_same_area
            self._assign_detection(track, detection_index, bool(is_complete))

    def _is_slightly_moved(self, track: Track, detection_index: int) -> bool:
        if self._compute_displacement(track, detection_index) < MIN_MOVE_FRACTION:
            return False
        # An outline spans what covers it, so the table that a lifted neighbour uncovers is no sign of a move.
        vacated_mask = np.zeros_like(self._changed_mask)
        for track_id in self._vacated_ids - {track.id}:
            self._previous_tracks[track_id].region.add_to_mask(vacated_mask)
        table_mask = track.region.find_table_pixels(self._snapshot) & ~vacated_mask[track.region.window]
        return compute_coverage(table_mask, track.region.foreground_mask) > 0.05

    def _defer_occluded_tracks(self) -> None:
        """An arm may be only partly detected, so while one is in view a departure requires clear evidence."""
        if not self._occlusion_mask.any():
            return
        for track in list(self._unmatched_tracks.values()):
            if track.state is TrackState.ABSENT:
                continue
            table_fraction = compute_coverage(track.region.find_table_pixels(self._snapshot), track.region.mask)
            has_left = table_fraction >= MAJORITY_FRACTION or track.id in self._vacated_ids
            if track.region.compute_fraction_in(self._occlusion_mask) or not has_left:
                del self._unmatched_tracks[track.id]
                self._unmatched_detections -= self._find_substantial_overlaps(track.region).keys()

    def _match_by_appearance(self) -> None:
        arrivals = [index for index in self._unmatched_detections if self._is_new_arrival(index)]
        candidates = []
        for track in self._unmatched_tracks.values():
            if track.id in self._unchanged_ids or not arrivals:
                continue
            is_present = self._is_present(track)
            for detection_index in arrivals:
                distance = self._compute_appearance_distance(track, detection_index)
                # Between similar tracks, prefer the nearer one and the one that has just left its region.
                penalty = (
                    0.4 * self._compute_displacement(track, detection_index)
                    + 0.1 * (track.state is TrackState.ABSENT)
                    + 0.3 * is_present
                )
                if distance + 0.3 * is_present < MAX_APPEARANCE_DISTANCE:
                    candidates.append((distance + penalty, track.id, detection_index))
        for track_id, detection_index in match_greedily(candidates).items():
            track = self._unmatched_tracks[track_id]
            if track.state is not TrackState.ABSENT:
                self.moved.append(track_id)
            self._assign_detection(track, detection_index, is_complete=self._is_similar(track, detection_index, 0.6))
            track.region = self._snapshot.regions[detection_index]
            track.is_cover = self._is_covering(track, MAJORITY_FRACTION)

    def _is_new_arrival(self, detection_index: int) -> bool:
        region = self._snapshot.regions[detection_index]
        return region.compute_fraction_in(self._changed_mask) > (0.05 if region.is_low_contrast else 0.2)

    def _get_arrived_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.id in self.moved or track.id in self.put_back]

    def _is_present(self, track: Track) -> bool:
        return track.state is not TrackState.ABSENT and not self._has_left(track)

    def _has_left(self, track: Track) -> bool:
        """Return whether the track's region is vacated or shows the table, excluding the pixels of other objects."""
        if track.id in self._vacated_ids:
            overlaps = (track.region.count_overlap(arrival.region) for arrival in self._get_arrived_tracks())
            return max(overlaps, default=0) < MAJORITY_FRACTION * track.region.area
        region, visible_mask = track.region, self._visible_regions[track.id].mask
        others_mask = np.zeros_like(self._changed_mask)
        for track_id, other in self._visible_regions.items():
            if track_id != track.id:
                other.add_to_mask(others_mask)
        for arrival in self._get_arrived_tracks():
            arrival.region.add_to_mask(others_mask)
        object_mask = region.mask if region.is_low_contrast else region.foreground_mask
        missing_mask = object_mask & ~visible_mask & ~others_mask[region.window]
        table_mask = region.find_table_pixels(self._snapshot)
        is_table_visible = compute_coverage(table_mask, missing_mask) > MAJORITY_FRACTION
        if track.is_cover:
            is_explained = is_table_visible or compute_coverage(missing_mask, object_mask) < MIN_PART_FRACTION
            return is_explained and compute_coverage(visible_mask, object_mask) < MAJORITY_FRACTION
        # Two objects that were detected as one are picked up separately, so part of the region suffices.
        return is_table_visible and compute_coverage(table_mask & missing_mask, object_mask) > MIN_PART_FRACTION

    def _find_departures(self) -> list[Track]:
        departed = []
        for track in list(self._unmatched_tracks.values()):
            if track.state is TrackState.ABSENT or track.id in self._unchanged_ids or not self._has_left(track):
                continue
            remnant_mask = None if track.is_cover else self._find_remnant(track)
            if remnant_mask is None:
                departed.append(self._unmatched_tracks.pop(track.id))
                track.state = TrackState.ABSENT
            elif self._visible_regions[track.id].area < MIN_PART_FRACTION * track.region.area:
                track.region = self._visible_regions[track.id] = self._snapshot.extract_region(remnant_mask)
                self.moved.append(track.id)
            else:
                track.region = self._snapshot.crop_region(track.region.window, self._visible_regions[track.id].mask)
        return departed

    def _find_remnant(self, track: Track) -> Mask | None:
        """Return a mask of new pixels in the track's colours, as when it lies on another object, or None."""
        snapshot, mask = self._snapshot, self._find_unexplained_changes()
        if track.id in self._vacated_ids:  # what it lay on may have its colours
            mask[track.region.window] &= ~dilate_mask(track.region.mask, 2)
        if not track.region.is_distinct:  # any new shadow would match its colours
            mask &= ~snapshot.table_mask
        if not track.region.is_low_contrast:
            mask[mask] = compute_palette_distance(snapshot.table_palette, snapshot.colours[mask]) > SAME_COLOUR_DISTANCE
        mask[mask] = track.appearance.match_colours(snapshot.colours[mask])
        remnant_mask = open_mask(mask, 3)
        min_area = MIN_REMNANT_FRACTION * np.count_nonzero(track.region.foreground_mask) + 9
        return remnant_mask if np.count_nonzero(remnant_mask) > min_area else None

    def _find_unexplained_changes(self) -> Mask:
        """Return the changed pixels that are not occluded, uncovered table, or part of a known object."""
        snapshot, mask = self._snapshot, self._changed_mask & ~self._occlusion_mask
        for previous in self._previous_tracks.values():
            if previous.state is not TrackState.ABSENT and previous.id not in self._unchanged_ids:
                region = previous.region
                mask[region.window] &= ~(dilate_mask(region.mask, 2) & region.find_table_pixels(snapshot))
        for other in self._get_arrived_tracks():
            colour_match_mask = other.appearance.match_colours(snapshot.colours[other.region.window])
            mask[other.region.window] &= ~(dilate_mask(other.region.mask, 1) & colour_match_mask)
        for visible in self._visible_regions.values():
            mask[visible.window] &= ~visible.mask
        return mask

    def _match_partial_detections(self) -> None:
        """Give a partly covered, merged or split object's id to the detection with most of its visible pixels."""
        candidates = []
        for track in self._unmatched_tracks.values():
            if track.state is TrackState.ABSENT and track.id not in self._unchanged_ids:
                continue
            overlaps = self._find_substantial_overlaps(self._visible_regions.get(track.id, track.region))
            candidates += [(-float(area), track.id, index) for index, area in overlaps.items()]
        for track_id, detection_index in match_greedily(candidates).items():
            track = self._unmatched_tracks[track_id]
            self._assign_detection(track, detection_index, is_complete=self._is_similar(track, detection_index, 0.3))

    def _assign_detection(self, track: Track, detection_index: int, is_complete: bool) -> None:
        del self._unmatched_tracks[track.id]
        self._unmatched_detections.remove(detection_index)
        if track.state is TrackState.ABSENT:
            self.put_back.append(track.id)
        track.obj, track.state = replace(self._snapshot.objects[detection_index], id=track.id), TrackState.VISIBLE
        self._track_ids[self._snapshot.objects[detection_index].id] = track.id
        track.may_be_arm = track.may_be_arm and bool(self._occlusion_mask.any())
        track.partial_region = None if is_complete else self._snapshot.regions[detection_index]
        if is_complete:
            track.appearance, track.region = self._appearances[detection_index], self._snapshot.regions[detection_index]

    def _update_unmatched_tracks(self) -> None:
        detected_mask = self._snapshot.labels > 0
        for track in self._unmatched_tracks.values():
            region = track.region
            if track.state is TrackState.ABSENT:
                has_changed = region.compute_fraction_in(self._changed_mask) > MIN_PART_FRACTION
                if has_changed and track.id in self._unchanged_ids:
                    track.state = TrackState.UNDETECTED
            elif track.parent_id is not None and region.compute_fraction_in(detected_mask) > MAJORITY_FRACTION:
                self.tracks.remove(track)
            elif self._visible_regions[track.id].area > MIN_PART_FRACTION * np.count_nonzero(region.foreground_mask):
                track.state = TrackState.UNDETECTED
            else:
                track.state = TrackState.COVERED

    def _create_track(self, detection_index: int, track_id: int) -> None:
        appearance = self._appearances[detection_index]
        track = Track(replace(appearance.obj, id=track_id), appearance, appearance.region)
        self._track_ids[appearance.obj.id] = track_id
        if self._is_new_arrival(detection_index):
            track.is_cover = self._is_covering(track, MIN_REMNANT_FRACTION)
            parents = [other for other in self._get_arrived_tracks() if track.is_missing_part_of(other)]
        else:
            present = (other for other in self._previous_tracks.values() if other.state is not TrackState.ABSENT)
            min_overlap = MAJORITY_FRACTION * track.region.area
            parents = [other for other in present if track.region.count_overlap(other.region) > min_overlap]
        track.may_be_arm = bool(self._occlusion_mask.any()) and not track.obj.is_pentomino
        track.parent_id = parents[0].id if parents else None
        self.tracks.append(track)
        self.appeared.append(track_id)

    def _is_covering(self, track: Track, min_fraction: float) -> bool:
        """Return whether `track` lies over `min_fraction` of another track, which has no detection."""
        others = (other for other in self._unmatched_tracks.values() if other.state is not TrackState.ABSENT)
        return any(track.region.count_overlap(other.region) > min_fraction * other.region.area for other in others)

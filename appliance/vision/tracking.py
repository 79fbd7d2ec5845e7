"""Track objects across static frames, and report table events.

With no hand in view, the scene is exactly the detection that was passed in. The tracks only assign ids and
events, so a tracking error cannot add an object to a later scene or remove one from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from operator import attrgetter

import numpy as np

from appliance.core.arrays import LazyImage, RgbImage
from appliance.core.scene import Scene
from appliance.vision.association import Association
from appliance.vision.detector import Detection
from appliance.vision.frame_difference import ILLUMINATION_CHANGE_FRACTION
from appliance.vision.matching import estimate_global_translation
from appliance.vision.occlusion import OcclusionDetector
from appliance.vision.reidentification import match_refined_objects, rebuild_tracks
from appliance.vision.snapshot import (
    Snapshot,
    compute_colour_distance,
    compute_coverage,
    find_changed_pixels,
    translate_image,
)
from appliance.vision.track import Track, TrackState, add_temporal_supports

MAX_HIDDEN_TRACKS = 60  # kept in addition to the visible ones


@dataclass(frozen=True)
class TableChange:
    """A scene and the events that led to it, as object ids. One change may hold several events."""

    scene: Scene
    picked_up: tuple[int, ...] = ()  # gone, with the table visible in their regions
    put_back: tuple[int, ...] = ()
    moved: tuple[int, ...] = ()
    has_hand: bool = False
    frame: RgbImage | None = field(default=None, compare=False)  # None if `has_hand`
    appeared: tuple[int, ...] = ()  # new tracks
    covered: tuple[int, ...] = ()  # all that are present but not in the scene: covered, stacked or undetected
    removed: tuple[int, ...] = ()  # gone, but not as a selection: a lifted cover, a cleared table, a shadow
    has_occluder: bool = False  # something has reached in; `has_hand` also holds for skin that has long been still
    decode_original: LazyImage | None = field(default=None, compare=False)  # `frame` at the camera's full resolution

    def get_sharpest_frame(self) -> RgbImage:
        """Return `frame`, which must not be None, at the highest resolution. That takes tens of milliseconds once."""
        assert self.frame is not None
        return self.decode_original() if self.decode_original else self.frame


class Tracker:
    """Associates the detections of successive static frames with tracks."""

    is_continuous = False

    def __init__(self) -> None:
        self._ids = count()
        self._state: _TrackerState | None = None

    @property
    def has_scene(self) -> bool:
        """Whether it has had a detection since the last reset."""
        return self._state is not None

    def reset(self) -> None:
        """Discard all tracks, and restart the ids at 0."""
        self._ids, self._state = count(), None

    def is_detection_due(self, now: float) -> bool:
        """Return whether a static occluder, which causes no motion, has reached its timeout at `now` seconds."""
        return self._state is not None and now >= self._state.occlusion.redetection_time

    def update_tracks(self, frame: RgbImage, detection: Detection | None, now: float) -> TableChange | None:
        """Return the change that `detection` shows in `frame` at `now` seconds, or None without a detection."""
        if detection is None:
            return None
        if self._state is None or self._state.size != (detection.scene.width, detection.scene.height):
            self._state = _TrackerState(detection, self._ids)
        change = self._state.update_tracks(detection, now)
        return change if change.has_hand else replace(change, frame=frame)

    def identify_objects(self, detection: Detection) -> Scene:
        """Return the scene of `detection`, a new segmentation of the last frame, under track ids. No track changes."""
        assert self._state is not None
        return self._state.identify_objects(detection)

    def replace_tracks(self, detection: Detection, scene: Scene) -> None:
        """Track the objects of `scene`, which `identify_objects` returned for `detection`, with no event."""
        assert self._state is not None
        self._state.replace_tracks(detection, scene)


class _TrackerState:
    """The tracks and reference images for one frame size."""

    def __init__(self, first_detection: Detection, ids: Iterator[int]) -> None:
        self.size, self._ids = (first_detection.scene.width, first_detection.scene.height), ids
        self._snapshot = Snapshot(first_detection, None)
        self._reference = self._snapshot.colours  # each pixel's last unoccluded colour
        self._tracks: list[Track] = []
        self.occlusion = OcclusionDetector(self._snapshot)

    def update_tracks(self, detection: Detection, now: float) -> TableChange:
        snapshot = Snapshot(detection, self._snapshot)
        is_translated = self._compensate_translation(detection.scene, snapshot)
        unchanged_ids = {track.id for track in self._tracks if track.is_unchanged(snapshot)}
        known_mask = np.zeros_like(snapshot.table_mask)
        for track in self._tracks:
            if track.id in unchanged_ids:
                track.region.add_to_mask(known_mask)
        self.occlusion.update_masks(snapshot, known_mask, now)
        changed_mask = find_changed_pixels(snapshot.colours, self._reference)
        table_mask = snapshot.table_mask & self._snapshot.table_mask
        is_illumination_change = compute_coverage(changed_mask, table_mask) > ILLUMINATION_CHANGE_FRACTION
        association = Association(self._tracks, snapshot, unchanged_ids, changed_mask, self.occlusion.occlusion_mask)
        association.update_tracks(self._ids, is_unstable=is_translated or is_illumination_change)
        association.flag_possible_arms(self.occlusion.occluder_mask)
        self._snapshot = snapshot
        self._reference = np.where(self.occlusion.occlusion_mask[..., None], self._reference, snapshot.colours)
        self._prune_tracks(association.tracks, now)
        return self._build_change(detection.scene, association)

    def identify_objects(self, detection: Detection) -> Scene:
        matches = match_refined_objects(self._tracks, Snapshot(detection, self._snapshot))
        objects = detection.scene.objects
        ids = {obj.id: matches[index] if index in matches else next(self._ids) for index, obj in enumerate(objects)}
        identified_objects = sorted((obj.map_ids(ids) for obj in objects), key=attrgetter("id"))
        return replace(detection.scene, objects=add_temporal_supports(identified_objects, self._tracks))

    def replace_tracks(self, detection: Detection, scene: Scene) -> None:
        self._snapshot = Snapshot(detection, self._snapshot)
        self._tracks = rebuild_tracks(self._tracks, self._snapshot, scene)

    def _build_change(self, scene: Scene, association: Association) -> TableChange:
        objects = [track.obj for track in self._tracks if track.state is TrackState.VISIBLE]
        hidden_states = TrackState.UNDETECTED, TrackState.COVERED
        return TableChange(
            replace(scene, objects=add_temporal_supports(objects, self._tracks)),
            picked_up=tuple(association.picked_up),
            put_back=tuple(association.put_back),
            moved=tuple(association.moved),
            has_hand=self.occlusion.is_hand_in_view,
            has_occluder=bool(self.occlusion.occluder_mask.any()),
            appeared=tuple(association.appeared),
            covered=tuple(track.id for track in self._tracks if track.state in hidden_states),
            removed=tuple(association.removed),
        )

    def _compensate_translation(self, scene: Scene, snapshot: Snapshot) -> bool:
        visible_objects = [track.obj for track in self._tracks if track.state is TrackState.VISIBLE]
        shift = np.round(estimate_global_translation(visible_objects, scene) * snapshot.scale).astype(int)
        if not shift.any():
            return False
        # A few re-segmented outlines can agree by coincidence, so the pixels must confirm the translation.
        translated_reference = translate_image(self._reference, shift)
        residual = compute_colour_distance(snapshot.colours, translated_reference).mean()
        if residual >= compute_colour_distance(snapshot.colours, self._reference).mean():
            return False
        for track in self._tracks:
            track.apply_translation(shift, snapshot)
        self._tracks = [track for track in self._tracks if track.region.area]
        self._reference = translated_reference
        self.occlusion.translate_references(shift)
        return True

    def _prune_tracks(self, tracks: list[Track], now: float) -> None:
        for track in tracks:
            if track.state is TrackState.VISIBLE:
                track.last_visible_time = now
        visible_count = sum(track.state is TrackState.VISIBLE for track in tracks)
        by_recency = sorted(tracks, key=lambda track: (track.state is not TrackState.VISIBLE, -track.last_visible_time))
        self._tracks = sorted(by_recency[: visible_count + MAX_HIDDEN_TRACKS], key=lambda track: track.id)

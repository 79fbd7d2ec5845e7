"""Carry the tracks over to a new segmentation of the same frame. Nothing has moved, so there are no events."""

from collections.abc import Iterator
from dataclasses import replace

from appliance.core.scene import Scene
from appliance.vision.matching import Appearance, match_greedily
from appliance.vision.snapshot import MIN_IOU, Snapshot
from appliance.vision.track import Track, TrackState

MAX_RETURN_DISTANCE = 0.6  # the appearance distance to an absent track whose return the fast pass has missed


def match_refined_objects(tracks: list[Track], snapshot: Snapshot) -> dict[int, int]:
    """Return the track id of each object of `snapshot` that is the same as before, by index."""
    candidates = [(cost, track.id, index) for track in tracks for index, cost in _iter_match_costs(track, snapshot)]
    return {index: track_id for track_id, index in match_greedily(candidates).items()}


def rebuild_tracks(tracks: list[Track], snapshot: Snapshot, scene: Scene) -> list[Track]:
    """Return a visible track for each object of `scene`, and those of `tracks` that are out of sight.

    `scene` holds the objects of `snapshot` under their track ids.
    """
    regions = {obj.outline: region for obj, region in zip(snapshot.objects, snapshot.regions, strict=True)}
    old_tracks = {track.id: track for track in tracks}
    new_tracks = {track.id: track for track in tracks if track.state in (TrackState.COVERED, TrackState.ABSENT)}
    last_time = max((track.last_visible_time for track in tracks), default=0.0)
    for obj in scene.objects:
        track, region = old_tracks.get(obj.id), regions[obj.outline]
        if track and track.state is TrackState.VISIBLE and track.obj.outline == obj.outline:
            new_tracks[obj.id] = replace(track, obj=obj, parent_id=None)  # it keeps any region that is now covered
        else:
            new_tracks[obj.id] = Track(obj, Appearance(obj, region), region, last_visible_time=last_time)
            if track and track.state is TrackState.VISIBLE:
                new_tracks[obj.id].is_cover, new_tracks[obj.id].lower_ids = track.is_cover, track.lower_ids
    return [new_tracks[track_id] for track_id in sorted(new_tracks)]


def _iter_match_costs(track: Track, snapshot: Snapshot) -> Iterator[tuple[int, float]]:
    """Yield (index, cost) for each possible match. Visible tracks come first, and absent ones last."""
    is_visible = track.state is TrackState.VISIBLE
    old_region = snapshot.extract_outline_region(track.obj.outline) if is_visible else track.region
    for index, (obj, region) in enumerate(zip(snapshot.objects, snapshot.regions, strict=True)):
        if track.state is TrackState.ABSENT:
            distance = track.appearance.compute_appearance_distance(Appearance(obj, region))
            if distance < MAX_RETURN_DISTANCE:
                yield index, 2 + distance
        elif (iou := old_region.compute_iou(region)) >= MIN_IOU:
            yield index, (1 if is_visible else 2) - iou

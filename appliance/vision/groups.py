"""Perceptual grouping: sets of objects that are closer to each other than to any other object."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from appliance.core.arrays import Array
from appliance.core.scene import Scene

MAX_GROUP_SIZE = 7  # larger groups cannot be subitized
MIN_ISOLATION_RATIO = 1.3  # the gap around a group over the largest gap inside it
MAX_INTERNAL_GAP = 2.2  # in object widths


@dataclass(frozen=True)
class Group:
    """A perceptual group of objects."""

    members: tuple[int, ...]  # indices into `Scene.objects`
    kind: str  # pair, row or cluster
    positions: tuple[str, ...]  # for each member: left, right, top, bottom, middle, or "" for none


def find_groups(scene: Scene) -> list[Group]:
    """Return the disjoint perceptual groups in `scene`, ordered by their members."""
    if len(scene) < 3:
        return []
    groups = []
    for members in _find_clusters(scene):
        points = scene.centres[members]
        major_spread, minor_spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        kind = "pair" if len(members) == 2 else "row" if minor_spread < 0.22 * major_spread else "cluster"
        groups.append(Group(tuple(members), kind, _assign_positions(points, float(scene.radii[members].mean()))))
    return sorted(groups, key=lambda group: group.members)


def _find_clusters(scene: Scene) -> Iterator[list[int]]:
    """Run single-linkage clustering, and yield the largest clusters that are isolated."""
    gaps = scene.distance_matrix / (scene.radii[:, None] + scene.radii + 1e-9)
    cluster_ids = list(range(len(scene)))
    members = {index: [index] for index in cluster_ids}
    max_gaps = dict.fromkeys(cluster_ids, 0.0)
    isolated: dict[int, list[int]] = {}
    first, second = np.nonzero(np.triu(gaps < MAX_INTERNAL_GAP * MIN_ISOLATION_RATIO))
    for pair in np.argsort(gaps[first, second], kind="stable"):
        a, b, gap = cluster_ids[first[pair]], cluster_ids[second[pair]], gaps[first[pair], second[pair]]
        if a == b:
            continue
        for cluster_id in (a, b):
            cluster, max_gap = members[cluster_id], max_gaps[cluster_id]
            if gap > MIN_ISOLATION_RATIO * max_gap and _is_valid_group(cluster, max_gap, scene):
                isolated.update(dict.fromkeys(cluster, sorted(cluster)))
        for index in members[b]:
            cluster_ids[index] = a
        members[a], max_gaps[a] = members[a] + members.pop(b), gap
    for cluster_id, cluster in members.items():
        if _is_valid_group(cluster, max_gaps[cluster_id], scene):
            isolated.update(dict.fromkeys(cluster, sorted(cluster)))
    return (group for index, group in isolated.items() if index == group[0])


def _is_valid_group(members: list[int], max_gap: float, scene: Scene) -> bool:
    return 2 <= len(members) <= min(MAX_GROUP_SIZE, len(scene) - 1) and max_gap <= MAX_INTERNAL_GAP


def _assign_positions(points: Array, radius: float) -> tuple[str, ...]:
    x, y = points.T
    # Each member gets the position in which its margin over the others is largest.
    projections = {"left": -x, "right": x, "top": -y, "bottom": y}
    margins = {name: projection - np.sort(projection)[-2] for name, projection in projections.items()}
    positions = [max(margins, key=lambda name: margins[name][index]) for index in range(len(points))]
    positions = [
        position if margins[position][index] > 0.6 * radius else "" for index, position in enumerate(positions)
    ]
    centre_distances = np.hypot(*(points - points.mean(axis=0)).T)
    if len(points) > 2 and centre_distances.min() < 0.5 * np.sort(centre_distances)[1]:
        positions[int(centre_distances.argmin())] = "middle"
    return tuple(positions)

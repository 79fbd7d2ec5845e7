"""Score the final scene of labelled photos, beside each baseline, in sum and by source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import PENTOMINO_LETTERS, Scene
from appliance.vision.image_io import read_image
from regctl.data.perception import perceive_scene
from regctl.evaluation.photos import (
    Label,
    get_outlines,
    get_source,
    iter_augmentations,
    match_boxes,
    match_points_to_outlines,
    read_label_file,
    select_scored_outlines,
)
from regctl.progress import track_progress

OURS = "ours"

type Namer = Callable[[Scene], Sequence[tuple[str, str]]]  # returns each object's colour and type
type OutlineDetector = Callable[[RgbImage], Sequence[Array]]  # returns (N, 2) vertices for each object
type Counts = Counter[tuple[str, str]]  # by method and name
type Metrics = dict[str, float]


class GroundTruth(NamedTuple):
    """The labels of one photo, with their coordinates after an augmentation."""

    labels: list[Label]
    points: Array  # (N, 2)
    boxes: Array  # (M, 4), of the labels that have one
    background_boxes: Array  # (K, 4)


def score_photos(
    photos: Sequence[Path], baselines: Mapping[str, OutlineDetector], get_names: Namer, should_augment: bool
) -> dict[str, Metrics]:
    """Return the metrics over `photos`, in the row "as is" and in one for each augmentation or else for each source.

    `baselines` are scored by the same rules, by name.
    """
    totals: dict[str, Counts] = defaultdict(Counter)
    sources = [get_source(photo) for photo in photos]
    is_by_source = not should_augment and 1 < len(set(sources)) < len(photos)
    for photo, source in track_progress(list(zip(photos, sources, strict=True)), "Detecting objects"):
        for augmentation, image, truth in islice(_iter_labelled_images(photo), None if should_augment else 1):
            counts = _count_scene_matches(perceive_scene(image, should_embed=False), truth, get_names)
            for name, detect_outlines in baselines.items():
                counts.update(_count_matches(name, detect_outlines(image), truth))
            totals[augmentation].update(counts)
            if is_by_source:
                totals[f"source {source}"].update(counts)
    return {row: _compute_metrics(counts, list(baselines)) for row, counts in totals.items()}


def _iter_labelled_images(photo: Path) -> Iterator[tuple[str, RgbImage, GroundTruth]]:
    file = read_label_file(photo)
    points, boxes = [(label.x, label.y) for label in file.objects], [label.box for label in file.objects if label.box]
    background_boxes = [box for box in file.background or [] if box[0] < box[2] and box[1] < box[3]]
    # Box corners are appended to the points, so that each augmentation transforms them too.
    coordinates = np.vstack([np.reshape(points, (-1, 2)), np.reshape(boxes + background_boxes, (-1, 2))])
    for augmentation, image, transformed in iter_augmentations(read_image(photo), coordinates):
        all_boxes = np.sort(transformed[len(points) :].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        truth = GroundTruth(file.objects, transformed[: len(points)], all_boxes[: len(boxes)], all_boxes[len(boxes) :])
        yield augmentation, image, truth


def _count_matches(method: str, outlines: Sequence[Array], truth: GroundTruth) -> Counts:
    scored = [outlines[index] for index in select_scored_outlines(outlines, truth.boxes, truth.background_boxes)]
    counts = {
        "labelled": len(truth.points),
        "detected": len(scored),
        "found": len(match_points_to_outlines(scored, truth.points)),
    }
    if len(truth.boxes) == len(truth.points):
        box_counts = {
            "labelled": len(truth.boxes),
            "detected": len(scored),
            "found": len(match_boxes(scored, truth.boxes)),
        }
        counts |= {f"box_{name}": count for name, count in box_counts.items()}
    return Counter({(method, name): count for name, count in counts.items()})


def _count_scene_matches(scene: Scene, truth: GroundTruth, get_names: Namer) -> Counts:
    outlines, labels, names = get_outlines(scene), truth.labels, get_names(scene)
    counts, matches = _count_matches(OURS, outlines, truth), match_points_to_outlines(outlines, truth.points).items()
    counts[OURS, "doubtful"] = sum(obj.is_uncertain for obj in scene.objects)
    if any(label.type.upper() in set(PENTOMINO_LETTERS) for label in labels):
        counts[OURS, "shapes"] = sum(names[index][1].lower() == labels[label].type for label, index in matches)
    if any(label.colours for label in labels):
        counts[OURS, "colours"] = sum(names[index][0] in labels[label].colours for label, index in matches)
    return counts


def _compute_metrics(counts: Counts, baselines: list[str]) -> Metrics:
    metrics: Metrics = {name: counts[OURS, name] for name in ("labelled", "found")}
    metrics["false"] = counts[OURS, "detected"] - counts[OURS, "found"]
    metrics |= {name: counts[OURS, name] for name in ("doubtful", "shapes", "colours") if (OURS, name) in counts}
    metrics |= _compare_f1_scores(counts, baselines, "")
    if counts[OURS, "box_labelled"]:
        metrics["box_found"] = counts[OURS, "box_found"]
        metrics["box_false"] = counts[OURS, "box_detected"] - counts[OURS, "box_found"]
        metrics |= _compare_f1_scores(counts, baselines, "box_")
    return metrics


def _compare_f1_scores(counts: Counts, baselines: list[str], prefix: str) -> Metrics:
    """Return our F1 score, the strongest baseline's, and each baseline's. `prefix` selects points or boxes."""
    scores = {
        method: compute_f1(*(counts[method, prefix + name] for name in ("found", "labelled", "detected")))
        for method in (OURS, *baselines)
    }
    return {
        f"{prefix}f1": scores[OURS],
        f"baseline_{prefix}f1": max(scores[name] for name in baselines),
        **{f"{name}_{prefix}f1": scores[name] for name in baselines},
    }


def compute_f1(match_count: int, label_count: int, detection_count: int) -> float:
    """Return the F1 score to three decimals. It is 1 where there are no labels and no detections."""
    return round(2 * match_count / (label_count + detection_count), 3) if label_count + detection_count else 1.0

"""Score the tracker on rendered sequences of a hand, and on real photos with one object inpainted away."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import Scene, SceneObject
from appliance.vision.detector import Detector, find_object_at
from appliance.vision.image_io import read_image
from appliance.vision.slow_pass import RefinementStage
from appliance.vision.stages import VisionStages
from appliance.vision.tracking import TableChange
from regctl.evaluation.photos import match_boxes, read_labels
from regctl.progress import track_progress
from regctl.simulation.hands import Hand
from regctl.simulation.inpainting import EditablePhoto, create_editable_photo
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import RenderEnvironment, render_table, sample_environment

FRAME_SHAPE = (480, 640)
FRAME_SECONDS = 0.1
STILL_FRAME_COUNT = 7  # long enough for the motion gate to open
NEGATIVE_SCENARIOS = ("hover", "light", "bump")
MAX_PHOTO_SIDE_PIXELS = 640  # larger photos are downscaled to the camera's resolution


def render_sequence(
    rng: Generator, stage: RenderEnvironment, pieces: list[Piece], target_index: int, scenario: str
) -> Iterator[RgbImage]:
    """Yield RGB frames of the still table, of `scenario` on piece `target_index`, and of the still table again."""
    piece, other_pieces = pieces[target_index], pieces[:target_index] + pieces[target_index + 1 :]
    hand = Hand(
        piece.x,
        piece.y,
        np.pi / 2 + rng.normal(0, 0.4),
        FRAME_SHAPE[1] * rng.uniform(0.1, 0.17),
        int(rng.integers(2**31)),
    )
    direction = np.array([np.cos(hand.angle), np.sin(hand.angle)])

    def position_hand(retraction: float) -> Hand:
        x, y = np.array([piece.x, piece.y]) + direction * (retraction * (FRAME_SHAPE[0] - piece.y) - 0.3 * hand.palm)
        return replace(hand, x=x, y=y)

    still_frame = render_table(stage, pieces)[0]
    yield from [still_frame] * STILL_FRAME_COUNT
    if scenario == "light":
        other_stage = sample_environment(rng, FRAME_SHAPE, edges=False)
        still_frame = render_table(
            replace(
                stage,
                light_gain=other_stage.light_gain * rng.uniform(0.55, 1.15),
                light_direction=other_stage.light_direction,
            ),
            pieces,
        )[0]
    elif scenario == "bump":
        warp = cv2.getRotationMatrix2D((FRAME_SHAPE[1] / 2, FRAME_SHAPE[0] / 2), rng.normal(0, 0.4), 1)
        warp = warp + np.pad(rng.uniform(-12, 12, (2, 1)), ((0, 0), (2, 0)))
        still_frame = np.asarray(
            cv2.warpAffine(still_frame, warp, FRAME_SHAPE[::-1], borderMode=cv2.BORDER_REPLICATE), np.uint8
        )
    else:
        yield render_table(stage, pieces, [position_hand(0.5)])[0]
        yield from [render_table(stage, pieces, [position_hand(0)])[0]] * int(rng.choice([2, STILL_FRAME_COUNT]))
        if scenario == "pick-up":
            retracted_hand = position_hand(0.6)
            yield render_table(
                stage, [*other_pieces, replace(piece, x=retracted_hand.x, y=retracted_hand.y)], [retracted_hand]
            )[0]
            still_frame = render_table(stage, other_pieces)[0]
    yield from [still_frame] * STILL_FRAME_COUNT


def add_flicker(rng: Generator, frame: RgbImage, noise: Array) -> RgbImage:
    """Return `frame` with random horizontal mains bands and a shifted copy of `noise`, which has the same shape."""
    bands = 1 + 0.03 * np.sin(np.arange(len(frame)) / 25 + rng.uniform(0, 7)) + rng.normal(0, 0.015)
    return np.asarray(
        np.clip(frame * bands[:, None, None].astype(np.float32) + np.roll(noise, rng.integers(99), 0), 0, 255), np.uint8
    )


def score_pickups(pickup_count: int, seed: int) -> dict[str, int]:
    """Score the tracker on `pickup_count` rendered pick-ups, and on half as many sequences without one."""
    rng, detector = np.random.default_rng([seed, 2]), Detector()
    noise = 2 * rng.standard_normal((*FRAME_SHAPE, 3), np.float32)
    counts = Counter(dict.fromkeys(("pick_ups", "named_right", "other_sequences", "false_pick_ups"), 0))
    for scenario in track_progress(
        ["pick-up"] * pickup_count + [NEGATIVE_SCENARIOS[number % 3] for number in range(pickup_count // 2)],
        "Picking up",
    ):
        stage = sample_environment(rng, FRAME_SHAPE, edges=False)
        pieces = lay_out_pentominoes(rng, FRAME_SHAPE, int(rng.integers(6, 37)), touch_probability=0.2)
        target_index, stages = int(rng.integers(len(pieces))), VisionStages(detector)
        frames = enumerate(render_sequence(rng, stage, pieces, target_index, scenario))
        changes = [
            change
            for number, frame in frames
            if (change := stages.process_frame(add_flicker(rng, frame, noise), number * FRAME_SECONDS))
        ]
        picked_ids = [obj for change in changes for obj in change.picked_up]
        index = find_object_at(changes[0].scene, pieces[target_index].find_interior_point()) if changes else None
        if scenario == "pick-up":
            counts.update(
                pick_ups=1, named_right=int(index is not None and picked_ids == [changes[0].scene.objects[index].id])
            )
        else:
            counts.update(other_sequences=1, false_pick_ups=len(picked_ids))
    return dict(counts)


class TrackerHarness:
    """Feeds a tracker one still image after another, in simulated time."""

    def __init__(self, detector: Detector, refiner: RefinementStage | None = None) -> None:
        self.scene = Scene(1, 1, ())  # the latest, after any refinement
        self._stages, self._refiner, self._now = VisionStages(detector), refiner, 0.0

    def show_image(self, image: RgbImage, seconds: float = STILL_FRAME_COUNT * FRAME_SECONDS) -> list[TableChange]:
        """Repeat `image` for `seconds`, and return the changes that the tracker reports. Then run any slow pass."""
        times = self._now + np.arange(0, seconds, FRAME_SECONDS)
        self._now += seconds
        changes = [change for now in times.tolist() if (change := self._stages.process_frame(image, now))]
        refinement = self._stages.refine_scene(self._refiner) if self._refiner else None
        self.scene = refinement.scene if refinement else changes[-1].scene if changes else self.scene
        return changes


def score_lifts(photos: Sequence[Path], refiner: RefinementStage | None = None) -> dict[str, dict[str, float]]:
    """Remove and restore each labelled object of `photos`. Return the counts for each directory, and for "all"."""
    detector = Detector()
    totals: dict[str, Counter[str]] = {}
    overall: Counter[str] = Counter()
    for path in track_progress(photos, "Lifting"):
        for counts in iter_lift_counts(path, detector, refiner):
            totals.setdefault(path.parent.name, Counter()).update(counts)
            overall.update(counts)
    return {
        name: {**total, "share_right": round(total["right"] / max(total["lifts"], 1), 3)}
        for name, total in {**totals, "all": overall}.items()
    }


def load_editable_photo(path: Path) -> tuple[EditablePhoto, Array]:
    """Return the labelled photo at `path`, scaled to the camera's size, and a point inside each object (N, 2)."""
    photo, labels = read_image(path), read_labels(path)
    scale = min(1, MAX_PHOTO_SIDE_PIXELS / max(photo.shape))
    photo = np.asarray(cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)
    points = np.array([(label.x, label.y) for label in labels]).reshape(-1, 2) * scale
    boxes = [label.box for label in labels if label.box]
    return create_editable_photo(photo, points, np.array(boxes) * scale if len(boxes) == len(labels) else None), points


def iter_lift_counts(
    path: Path, detector: Detector, refiner: RefinementStage | None = None
) -> Iterator[dict[str, int]]:
    """Yield the counts for each object of the photo at `path`. All share one tracker, so errors can accumulate."""
    photo, points = load_editable_photo(path)
    harness, full_image = TrackerHarness(detector, refiner), photo.render_without([])
    harness.show_image(full_image)
    initial_scene = scene = harness.scene
    objects_by_id: dict[int, SceneObject] = {}
    for index, (x, y) in enumerate(points.tolist()):
        objects_by_id |= {obj.id: obj for obj in scene.objects}
        index_at_point = find_object_at(scene, (x, y))
        # If the detector splits an object, any fragment that lies on it is a correct report.
        accepted_ids = {
            obj.id
            for position, obj in enumerate(scene.objects)
            if position == index_at_point or photo.is_removed_with(index, obj.outline)
        }
        lifted, returned = harness.show_image(photo.render_without([index])), harness.show_image(full_image)
        picked_ids = [obj for change in lifted for obj in change.picked_up]
        returned_ids = [obj for change in returned for obj in change.put_back]
        objects_by_id |= {
            obj.id: obj for change in lifted + returned for obj in change.scene.objects if obj.id not in objects_by_id
        }
        false_count = sum(
            obj not in accepted_ids and not photo.is_removed_with(index, objects_by_id[obj].outline)
            for obj in picked_ids
        )
        false_count += sum(len(change.picked_up) for change in returned)
        scene = harness.scene
        is_restored = _is_restored(scene, initial_scene, is_exact=refiner is None)
        is_alone = len(picked_ids) == 1 and photo.is_removed_with(index, objects_by_id[picked_ids[0]].outline)
        is_correct = (
            len(picked_ids) == 1
            and not false_count
            and picked_ids[0] in accepted_ids
            and picked_ids[0] in returned_ids
            and is_restored
        )
        yield {
            "lifts": 1,
            "right": int(is_correct),
            "picked_up_alone": int(is_alone),
            "put_back_alone": int(is_alone and picked_ids == returned_ids),
            "never_seen": int(not accepted_ids),
            "false_pick_ups": false_count,
            "not_healed": int(not is_restored),
        }


def _is_restored(scene: Scene, initial_scene: Scene, is_exact: bool) -> bool:
    """The slow pass outlines a returned object from another window, so without `is_exact` the boxes must match."""
    if is_exact:
        return {obj.outline for obj in scene.objects} == {obj.outline for obj in initial_scene.objects}
    boxes = np.array([(*np.min(obj.outline, axis=0), *np.max(obj.outline, axis=0)) for obj in initial_scene.objects])
    matches = match_boxes([np.array(obj.outline) for obj in scene.objects], boxes.reshape(-1, 4))
    return len(matches) == len(scene) == len(initial_scene)

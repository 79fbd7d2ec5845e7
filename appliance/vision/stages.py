"""The interfaces of the vision stages, and the order in which they run on a frame."""

from dataclasses import dataclass, field
from typing import Protocol

from appliance.core.arrays import RgbImage
from appliance.core.scene import Scene
from appliance.core.stages import StageTimer
from appliance.vision.detector import Detection, Detector
from appliance.vision.label_transfer import transfer_labels
from appliance.vision.labelled_frame import LabelledFrame
from appliance.vision.motion import MotionGate
from appliance.vision.quality import is_too_dark
from appliance.vision.segmentation import Segmentation
from appliance.vision.slow_pass import RefinementStage
from appliance.vision.table_memory import (
    Refinement,
    RefinementRequest,
    RefinementResult,
    TableMemory,
    TableView,
    plan_refinement,
)
from appliance.vision.tracking import TableChange, Tracker


class MotionStage(Protocol):
    """Selects the frames for detection. It runs on every frame, so it must be cheap."""

    def should_run_detector(self, frame: RgbImage, now: float, force: bool) -> bool:
        """Return whether to detect in `frame`, captured at `now` seconds. With `force`, it need not have changed."""

    def reset(self) -> None:
        """Discard all earlier frames."""


class DetectionStage(Protocol):
    """Finds the objects in single frames."""

    is_background_stale: bool  # the background did not match the last frame that had no hand in view
    background_object_count: int  # the detections that the background suppresses

    def segment_image(self, image: RgbImage) -> Segmentation:
        """Return the fast pass's segmentation of `image`."""

    def measure_objects(self, segmentation: Segmentation, image: RgbImage) -> Detection:
        """Return the objects that `segmentation` labels in `image`, with ids that are their indices."""

    def set_background(self, image: RgbImage | None) -> None:
        """Suppress detections of what `image`, the empty play area, shows. None clears the background."""


class TrackingStage(Protocol):
    """Gives objects stable ids across frames, and reports their events."""

    is_continuous: bool  # `update_tracks` is also called on the frames that have no detection

    @property
    def has_scene(self) -> bool:
        """Whether it has returned a scene since the last reset."""

    def is_detection_due(self, now: float) -> bool:
        """Return whether it needs a detection at `now` seconds, even if nothing has moved."""

    def update_tracks(self, frame: RgbImage, detection: Detection | None, now: float) -> TableChange | None:
        """Return the change that `frame` and its `detection` show, or None if there is nothing to report."""

    def identify_objects(self, detection: Detection) -> Scene:
        """Return the scene of `detection`, a new segmentation of the last frame, under track ids. No track changes."""

    def replace_tracks(self, detection: Detection, scene: Scene) -> None:
        """Track the objects of `scene`, which `identify_objects` returned for `detection`, with no event."""

    def reset(self) -> None:
        """Discard all tracks. Ids may restart."""


@dataclass(frozen=True)
class VisionStages:
    """One implementation of each stage. All methods are synchronous, and must be called from one thread."""

    detector: DetectionStage = field(default_factory=Detector)
    motion: MotionStage = field(default_factory=MotionGate)
    tracker: TrackingStage = field(default_factory=Tracker)
    _memory: TableMemory = field(default_factory=TableMemory, init=False)

    def process_frame(self, frame: RgbImage, now: float, timer: StageTimer | None = None) -> TableChange | None:
        """Return the table change in `frame` at `now` seconds, if any. `timer` measures each stage that runs."""
        timer = timer or StageTimer()
        with timer.measure("motion"):
            should_detect = self.motion.should_run_detector(frame, now, self.tracker.is_detection_due(now))
        if should_detect and not is_too_dark(frame):
            return self._process_settled_frame(frame, now, timer)
        if not self.tracker.is_continuous:
            return None
        with timer.measure("tracking"):
            return self.tracker.update_tracks(frame, None, now)

    def request_refinement(self, refiner: RefinementStage) -> RefinementRequest | None:
        """Return the input for a slow pass over the latest scene, or None if it needs none or is occluded."""
        if not (self._memory.view and self._memory.is_current):
            return None
        self._memory.view, request = plan_refinement(self._memory.view, refiner)
        return request

    def propose_refinement(self, result: RefinementResult, refiner: RefinementStage) -> Refinement | None:
        """Apply `result` to the unchanged pixels of the latest scene. None means a reset or an occluder."""
        base = self._memory.view
        if not (base and self._memory.is_current and base.generation == result.view.generation):
            return None
        labels = (
            result.labels
            if result.labels.fast is base.labels.fast
            else transfer_labels(result.labels, base.labels.fast)
        )
        detection = self.detector.measure_objects(labels.segmentation, base.image)
        view = TableView(base.image, labels, detection, self.tracker.identify_objects(detection), base.generation)
        return Refinement(base, *plan_refinement(view, refiner))

    def adopt_refinement(self, refinement: Refinement) -> None:
        """Continue from `refinement`. No frame may have been detected since it was proposed."""
        if refinement.base.generation == self._memory.generation:
            self.tracker.replace_tracks(refinement.view.detection, refinement.scene)
            self._memory.view = refinement.view

    def refine_scene(self, refiner: RefinementStage) -> Refinement | None:
        """Run the whole slow pass on this thread, and return the adopted refinement if one was needed."""
        request = self.request_refinement(refiner)
        refinement = self.propose_refinement(request.run(refiner), refiner) if request else None
        if refinement:
            self.adopt_refinement(refinement)
        return refinement

    def reset(self) -> None:
        """Discard the tracks, so that the next static frame is detected as a new table. The background stays."""
        self.motion.reset()
        self.tracker.reset()
        self._memory.reset()

    def _process_settled_frame(self, frame: RgbImage, now: float, timer: StageTimer) -> TableChange | None:
        memory = self._memory
        with timer.measure("detection"):
            labels, detection = self._detect_objects(frame, timer)
        with timer.measure("tracking"):
            change = self.tracker.update_tracks(frame, detection, now)
        memory.is_current = bool(change and not change.has_occluder)
        if change and memory.is_current:
            memory.view = TableView(frame, labels, detection, change.scene, memory.generation)
        return change

    def _detect_objects(self, frame: RgbImage, timer: StageTimer) -> tuple[LabelledFrame, Detection]:
        fast, view = self.detector.segment_image(frame), self._memory.view
        with timer.measure("label transfer"):
            labels = transfer_labels(view.labels if view else None, fast)
        return labels, self.detector.measure_objects(labels.segmentation, frame)

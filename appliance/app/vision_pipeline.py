"""The vision pipeline: crop each camera frame to the play area, and run the vision stages on it."""

import math
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from functools import cache

from appliance.app.exposure import ExposureController
from appliance.app.original_frames import OriginalFrames
from appliance.app.table_setup import TableSetup
from appliance.core.arrays import LazyImage, RgbImage
from appliance.core.ports import Camera
from appliance.core.scene import Scene
from appliance.core.stages import StageTimer
from appliance.storage.calibration import Calibration
from appliance.storage.state import StateDirectory
from appliance.vision.quality import format_background_objects_warning, is_too_dark
from appliance.vision.stages import VisionStages
from appliance.vision.tracking import TableChange

CHECK_INTERVAL_SECONDS = 1.0  # for the stored setup, the exposure and frame requests
DARK_TIMEOUT_SECONDS = 5.0  # longer than a hand usually covers the lens
MAX_PRINTED_PENTOMINOES = 2  # a logo can resemble a pentomino; with more, the table has not been cleared
DARK_FAULT = "the table is too dark to see: switch on a lamp, or uncover the lens"
STALE_WARNING = "the picture of the empty table no longer fits: clear the table and run `regctl calibrate --empty`"


class VisionPipeline:
    """Turns camera frames into table changes, synchronously.

    One thread calls the methods, except `request_frame`. Any thread may read the public attributes and properties:
    their values, and the results, are replaced and never mutated.
    """

    def __init__(
        self, camera: Camera, state: StateDirectory, timer: StageTimer | None = None, stages: VisionStages | None = None
    ) -> None:
        """`camera` is used only for its exposure and its fault. `timer` measures each of `stages` that runs."""
        self.fault = ""
        self.frame: RgbImage | None = None  # the play area of `full_frame`
        self.full_frame: RgbImage | None = None
        self.originals = OriginalFrames()
        self.calibration: Calibration
        self._camera, self._timer = camera, timer or StageTimer()
        self.stages = stages or VisionStages()
        self._setup, self._exposure = TableSetup(state), ExposureController(camera, state)
        self._new_requests: deque[Future[RgbImage]] = deque()
        self._metered_requests: list[Future[RgbImage]] = []  # waiting for the exposure to lock
        self._state = state
        self._next_check_time, self._last_lit_time = 0.0, -math.inf
        self._is_scene_empty = self._has_failed = False
        self._load_setup()

    @property
    def warning(self) -> str:
        """A message about the background model for the owner, or the empty string."""
        if self.stages.detector.is_background_stale:
            return STALE_WARNING
        if self.background_object_count and self._is_scene_empty:
            return format_background_objects_warning(self.background_object_count)
        return ""

    @property
    def background_object_count(self) -> int:
        """The number of detections that the background model suppresses."""
        return self.stages.detector.background_object_count

    @property
    def has_scene(self) -> bool:
        """False from a change of calibration until the next scene, since the last scene is then invalid."""
        return self.stages.tracker.has_scene

    def process_frame(
        self, full_frame: RgbImage, now: float, is_idle: bool, decode_original: LazyImage | None = None
    ) -> TableChange | None:
        """Return the table change in the camera's `full_frame` at `now` seconds, if any.

        Reloading the setup, metering and resetting after an error would disturb a round, so they wait for `is_idle`.
        `decode_original` returns `full_frame` at the camera's full resolution; the change passes on its play area.
        """
        if now >= self._next_check_time:
            self._next_check_time = now + CHECK_INTERVAL_SECONDS
            self._run_periodic_check(full_frame, now, is_idle)
        self.full_frame, self.frame = full_frame, self.calibration.crop_play_area(full_frame)
        if is_too_dark(self.frame):
            return self._handle_dark_frame(self.frame, now)
        self.fault, self._last_lit_time = "", now
        change = self._run_stages(self.frame, now, is_idle)
        if change is None or change.frame is None or decode_original is None:
            return change
        crop_play_area = self.calibration.crop_play_area
        decode_play_area = cache(lambda: crop_play_area(decode_original()))
        self.originals.add_frame(change.frame, decode_play_area)
        return replace(change, decode_original=decode_play_area)

    def restart_metering(self, now: float) -> None:
        """Unlock the camera's exposure at `now` seconds, so that it is metered again."""
        self.calibration = self._exposure.restart_metering(self.calibration, now)

    def capture_background(self) -> bool:
        """Use the current frame as the background. Return False if it is not empty or not usable."""
        frame = self.frame
        if frame is None or self._camera.fault or not self._setup.is_valid or not self._is_empty_table(frame):
            return False
        self._setup.save_background(frame)
        self._set_background(frame)
        return True

    def request_frame(self) -> Future[RgbImage]:
        """Return a future for a full frame, taken once idle, after reloading the setup and metering. Thread-safe."""
        request = Future[RgbImage]()
        self._new_requests.append(request)
        return request

    def _run_stages(self, frame: RgbImage, now: float, is_idle: bool) -> TableChange | None:
        if self._has_failed and is_idle:  # a reset renumbers the objects
            self._has_failed = False
            self.stages.reset()
        try:
            change = self.stages.process_frame(frame, now, self._timer)
        except Exception:
            self._has_failed = True
            raise
        if change:
            self._is_scene_empty = not change.scene.objects
        return change

    def _handle_dark_frame(self, frame: RgbImage, now: float) -> TableChange | None:
        """Objects may be moved unobserved in the dark, so after the timeout the tracks are dropped with no pick-up."""
        if self.fault or now - self._last_lit_time < DARK_TIMEOUT_SECONDS:
            return None
        self.fault = DARK_FAULT
        self.stages.reset()
        height, width = frame.shape[:2]
        return TableChange(Scene(width, height, ()))

    def _run_periodic_check(self, full_frame: RgbImage, now: float, is_idle: bool) -> None:
        if is_idle and (self._accept_requests() or self._setup.has_changed(self.calibration)):
            self._load_setup()
            self.restart_metering(now)
        elif self._camera.lock is not None:
            frame = self.calibration.crop_play_area(full_frame)
            self.calibration = self._exposure.check_exposure(self.calibration, frame, now, may_meter=is_idle)
            self._resolve_requests(full_frame)

    def _accept_requests(self) -> bool:
        """Move the new requests to `_metered_requests`, and return whether there was one that is not cancelled."""
        requests = [self._new_requests.popleft() for _ in range(len(self._new_requests))]
        active_requests = [request for request in requests if not request.cancelled()]
        self._metered_requests += active_requests
        return bool(active_requests)

    def _resolve_requests(self, full_frame: RgbImage) -> None:
        while self._metered_requests:
            if (request := self._metered_requests.pop()).set_running_or_notify_cancel():
                request.set_result(full_frame)

    def _is_empty_table(self, frame: RgbImage) -> bool:
        if is_too_dark(frame):
            return False
        with self._timer.measure("detection"):
            detector = self.stages.detector
            detection = detector.measure_objects(detector.segment_image(frame), frame)
        pentomino_count = sum(obj.is_pentomino and not obj.is_uncertain for obj in detection.scene.objects)
        return pentomino_count <= MAX_PRINTED_PENTOMINOES and not detection.segmentation.hand_mask.any()

    def _load_setup(self) -> None:
        self.calibration, background = self._setup.load_files()
        self._set_background(background)

    def _set_background(self, image: RgbImage | None) -> None:
        self.stages.reset()
        self.stages.detector.set_background(image)

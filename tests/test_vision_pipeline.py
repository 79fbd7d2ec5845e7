"""The vision pipeline with injected stages, its stage timing, and its frame requests."""

from types import SimpleNamespace

import pytest
from harness import GREEN, PIECES, SCENE, TABLE_IMAGE, LoopHarness

from appliance.app.exposure import DRIFT_TIMEOUT_SECONDS
from appliance.app.perception import PerceptionStages
from appliance.app.vision_pipeline import VisionPipeline
from appliance.core.stages import StageTimer, get_failed_stage
from appliance.speech.energy_vad import EnergyVad
from appliance.speech.stages import SpeechStages
from appliance.storage.calibration import Calibration
from appliance.storage.state import StateDirectory
from appliance.vision.detector import Detector
from appliance.vision.motion import MotionGate
from appliance.vision.stages import VisionStages
from appliance.vision.tracking import TableChange, Tracker


class FakeCamera:
    """An exposure that stays unlocked after `start_metering` until the test sets `lock`."""

    def __init__(self):
        self.fault, self.lock = "", {"exposure": 1.0}

    def start_metering(self):
        self.lock = None


class ContinuousTracker(Tracker):
    """Records which frames came with a detection."""

    is_continuous = True

    def __init__(self):
        super().__init__()
        self.had_detection = []

    def update_tracks(self, frame, detection, now):
        self.had_detection.append(detection is not None)
        return TableChange(SCENE)


@pytest.fixture
def state(tmp_path):
    return StateDirectory(tmp_path)


def process_frames(pipeline, times, image=TABLE_IMAGE, is_idle=True):
    return [pipeline.process_frame(image, now, is_idle) for now in times]


def test_only_the_stages_that_ran_are_timed(state):
    timer = StageTimer()
    first, second, third = process_frames(VisionPipeline(FakeCamera(), state, timer), range(3))
    assert (first, len(second.scene), third) == (None, len(PIECES), None)
    run_counts = {stage: latency["count"] for stage, latency in timer.get_latencies().items()}
    assert run_counts == {"motion": 3, "detection": 1, "label transfer": 1, "tracking": 1}


def test_a_continuous_tracker_receives_every_frame(state):
    stages = VisionStages(Detector(), tracker=ContinuousTracker())
    changes = process_frames(VisionPipeline(FakeCamera(), state, stages=stages), range(3))
    assert ([change.scene for change in changes], stages.tracker.had_detection) == ([SCENE] * 3, [False, True, False])


def test_an_injected_motion_stage_selects_the_frames(state):
    motion = SimpleNamespace(should_run_detector=lambda frame, now, force: now != 1, reset=lambda: None)
    pipeline = VisionPipeline(FakeCamera(), state, stages=VisionStages(Detector(), motion))
    assert [change is not None for change in process_frames(pipeline, range(3))] == [True, False, True]


@pytest.mark.parametrize(
    ("stage", "stage_class", "method_name"),
    [
        ("motion", MotionGate, "should_run_detector"),
        ("detection", Detector, "segment_image"),
        ("tracking", Tracker, "update_tracks"),
    ],
)
def test_an_error_names_its_stage_and_the_pipeline_recovers(state, monkeypatch, stage, stage_class, method_name):
    pipeline = VisionPipeline(FakeCamera(), state)
    with monkeypatch.context() as patch:
        patch.setattr(stage_class, method_name, lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError) as raised:
            process_frames(pipeline, range(2))
    assert get_failed_stage(raised.value) == stage
    assert len(process_frames(pipeline, range(2, 4))[-1].scene) == len(PIECES)


def test_a_requested_frame_waits_for_idle_and_a_stored_exposure(state):
    camera = FakeCamera()
    pipeline = VisionPipeline(camera, state)
    state.write(Calibration(area=(0, 0, 0.5, 1)))
    request, abandoned_request = pipeline.request_frame(), pipeline.request_frame()
    process_frames(pipeline, [0], is_idle=False)
    assert (request.done(), camera.lock) == (False, {"exposure": 1.0})
    process_frames(pipeline, [1, 2])
    assert (request.done(), camera.lock, pipeline.frame.shape[1]) == (False, None, 320)
    abandoned_request.cancel()
    camera.lock = {"exposure": 2.0}
    process_frames(pipeline, [3])
    assert request.result(timeout=0) is TABLE_IMAGE
    assert state.load_calibration().lock == camera.lock


def test_a_cancelled_request_does_not_unlock_the_exposure(state):
    camera = FakeCamera()
    pipeline = VisionPipeline(camera, state)
    pipeline.request_frame().cancel()
    process_frames(pipeline, [0])
    assert camera.lock is not None


@pytest.mark.parametrize("is_idle", [False, True])
def test_a_lasting_brightness_change_is_metered_only_when_idle(state, is_idle):
    camera = FakeCamera()
    pipeline = VisionPipeline(camera, state)
    process_frames(pipeline, [0])
    process_frames(pipeline, [1, DRIFT_TIMEOUT_SECONDS + 1], TABLE_IMAGE // 2, is_idle)
    assert (camera.lock is None) == is_idle


@pytest.mark.slow
def test_the_loop_runs_the_stages_that_it_is_given(tmp_path, recogniser):
    tracker, vads = ContinuousTracker(), []

    def create_vad():
        vads.append(EnergyVad())
        return vads[-1]

    stages = PerceptionStages(VisionStages(Detector(), tracker=tracker), SpeechStages(create_vad))
    with LoopHarness(tmp_path, recogniser, stages=stages) as harness:
        harness.press_button(GREEN)
        assert harness.game.table.scene.objects == SCENE.objects
    assert vads and True in tracker.had_detection

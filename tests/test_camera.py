"""The camera drivers. picamera2 needs a Pi, so here it is a fake with the behaviour that its source shows."""

import contextlib
import sys
import threading
import time
import types
from functools import cache, partial
from unittest import mock

import cv2
import numpy as np
import pytest
from harness import GREEN, PIECES, STAGE, TABLE_IMAGE, LoopHarness, run_cli_expecting_error, wait_until
from PIL import Image

from appliance.app.health import FaultAnnouncer
from appliance.app.vision_pipeline import VisionPipeline
from appliance.core.errors import DeviceError, HangError
from appliance.devices import camera, camera_drivers
from appliance.devices.camera import LiveCamera
from appliance.devices.camera_drivers import open_camera
from appliance.storage.settings import CameraSettings
from appliance.storage.state import StateDirectory
from appliance.vision.quality import is_too_dark
from regctl.fleet.demo import create_demo_camera
from regctl.simulation.renderer import render_table

pytestmark = pytest.mark.real_time


@cache
def encode_sycc_planes(size):
    """Return TABLE_IMAGE at `size` as picamera2 gives YUV420: full range, with each row padded to 64 bytes."""
    image = np.pad(cv2.resize(TABLE_IMAGE, size), [(0, 0), (0, -size[0] % 64), (0, 0)])
    luma, *chroma = Image.fromarray(image).convert("YCbCr").split()
    return np.vstack([luma, *(np.reshape(plane.reduce(2), (-1, luma.width)) for plane in chroma)])


class FakeCameraModule2:
    """An imx219: no focus controls, and a small mode that is a crop."""

    is_connected, calls = True, []
    camera_controls = dict.fromkeys(
        "AeEnable AwbEnable ExposureTime AnalogueGain ColourGains AeFlickerMode AeFlickerPeriod".split()
    )
    sensor_modes = (
        {"size": (640, 480), "bit_depth": 10, "crop_limits": (1000, 752, 1280, 960)},
        {"size": (1640, 1232), "bit_depth": 10, "crop_limits": (0, 0, 3280, 2464)},
        {"size": (3280, 2464), "bit_depth": 10, "crop_limits": (0, 0, 3280, 2464)},
    )

    @classmethod
    def global_camera_info(cls):
        ribbon = [{"Id": "/base/soc/i2c0mux/i2c@1/imx219@10"}] if cls.is_connected else []
        return [*ribbon, {"Id": "/base/scb/pcie@7d500000/pci@0,0/usb@0,0-1.1:1.0-046d:0825"}]

    def create_preview_configuration(self, main, lores, sensor, controls, queue):
        assert lores["format"] == main["format"] == "YUV420"
        return {"main": main, "lores": lores, "sensor": sensor}

    def configure(self, configuration):
        type(self).configuration = configuration

    def set_controls(self, controls):
        if set(controls) - set(self.camera_controls):
            raise RuntimeError("Control is not advertised by libcamera")
        type(self).controls = controls

    def capture_metadata(self, wait):
        return {"ExposureTime": 25000, "AnalogueGain": 2.0, "ColourGains": (1.5, 1.7)}

    def capture_arrays(self, names, wait):
        time.sleep(0.01)
        if not self.is_connected:
            raise TimeoutError
        return [encode_sycc_planes(self.configuration[name]["size"]) for name in names], {}

    def __getattr__(self, name):
        assert name in ("start", "cancel_all_and_flush", "close")
        return lambda: self.calls.append(name)


@pytest.fixture
def module2(monkeypatch, tmp_path):
    monkeypatch.setattr(camera_drivers, "V4L2_DIRECTORY", tmp_path / "video4linux")
    fake = type("Picamera2", (FakeCameraModule2,), {"calls": []})
    monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=fake))
    monkeypatch.setattr(camera, "RETRY_SECONDS", 0.05)
    return fake


def test_the_pi_camera_captures_the_full_view_in_rgb_with_a_flicker_free_lock(module2):
    driver = open_camera(CameraSettings())
    driver.apply_lock(driver.measure_lock())
    assert module2.configuration["sensor"]["output_size"] == (1640, 1232)
    frame = driver.capture_frame()
    assert cv2.absdiff(frame.image, TABLE_IMAGE).mean() < 1.5
    assert cv2.absdiff(frame.decode_original(), cv2.resize(TABLE_IMAGE, (1640, 1232))).mean() < 1.5
    assert module2.controls == {
        "AeEnable": False,
        "AwbEnable": False,
        "ExposureTime": 20000,
        "AnalogueGain": 2.5,
        "ColourGains": (1.5, 1.7),
    }


@pytest.mark.parametrize("scan", ["focuses", "fails", "never ends", "is not reported"])
def test_a_failed_autofocus_falls_back_to_the_default_focus(module2, scan):
    """Simulates a Module 3, whose captures queue behind an autofocus scan until it is flushed."""
    lens = {"LensPosition": 15.0}

    def autofocus_cycle(self, wait):
        if scan == "never ends":
            raise TimeoutError
        if scan == "is not reported":
            raise KeyError("AfState")
        if scan == "focuses":
            lens["LensPosition"] = 3.1
        return scan == "focuses"

    def capture_metadata(self, wait):
        if scan == "never ends" and "cancel_all_and_flush" not in self.calls:
            raise TimeoutError
        return FakeCameraModule2.capture_metadata(self, wait) | {"LensPosition": lens["LensPosition"]}

    module2.camera_controls = {
        **FakeCameraModule2.camera_controls,
        "AfMode": 0,
        "LensPosition": 0,
        "FrameDurationLimits": 0,
    }
    module2.autofocus_cycle, module2.capture_metadata = autofocus_cycle, capture_metadata
    module2.set_controls = lambda self, controls: lens.update(controls)
    assert open_camera(CameraSettings()).measure_lock()["LensPosition"] == (3.1 if scan == "focuses" else 2.0)
    assert lens["FrameDurationLimits"] == (100_000, 100_000)


@pytest.mark.parametrize("kind", ["auto", "pi", "usb"])
def test_a_webcam_is_found_among_a_pis_video_devices(module2, monkeypatch, tmp_path, kind):
    usb = "platform/scb/pcie/usb1/1-1/1-1:1.0"
    devices = {0: ("platform/soc/csi", 0), 9: (usb, 1), 10: (usb, 0), 14: ("platform/soc/bcm2835-isp", 0)}
    (tmp_path / "video4linux").mkdir()
    for number, (parent, index) in devices.items():
        directory = tmp_path / parent / f"video{number}"
        directory.mkdir(parents=True)
        (directory / "index").write_text(f"{index}\n")
        (tmp_path / "video4linux" / directory.name).symlink_to(directory)
    monkeypatch.setattr(camera_drivers, "Webcam", lambda device, fps: device)
    module2.is_connected = kind == "usb"
    assert open_camera(CameraSettings(kind=kind)) == "/dev/video10"


def test_a_dark_table_is_a_fault_and_clears_the_scene(tmp_path):
    with LoopHarness(tmp_path) as harness:
        harness.illumination = np.full(3, 0.05)
        harness.show_pieces(PIECES)
        assert "dark" not in harness.loop.health.faults
        harness.run_for(6)
        assert "dark" in harness.loop.health.faults
        harness.press_button(GREEN)
        assert (harness.game, len(harness.loop.dialogue.table.ids)) == (None, 0)
        harness.illumination = np.ones(3)
        harness.show_pieces(PIECES[:5])
        harness.run_for(1)
        assert (harness.loop.health.faults, len(harness.loop.dialogue.table.ids)) == ({}, 5)


def test_one_object_on_a_black_cloth_is_not_a_dark_frame():
    cloth = np.random.default_rng(0).normal(12, 8, (480, 640, 3)).clip(0, 255).astype(np.uint8)
    assert is_too_dark(cloth)
    cloth[200:230, 300:330] = 150, 20, 20
    assert not is_too_dark(cloth)


def test_a_disconnected_camera_is_reported_flushed_and_reopened(module2):
    with contextlib.closing(LiveCamera(partial(open_camera, CameraSettings()), None)) as live_camera:
        wait_until(lambda: live_camera.read(0) is not None)
        assert live_camera.decode_original().shape == (1232, 1640, 3)
        module2.is_connected = False
        wait_until(lambda: camera_drivers.NO_CAMERA_MESSAGE in live_camera.fault)
        assert module2.calls == ["start", "cancel_all_and_flush", "close"]
        module2.is_connected = True
        wait_until(lambda: not live_camera.fault and live_camera.read(0) is not None, timeout_seconds=10)


def test_a_hung_driver_ends_the_process_for_systemd_to_restart(monkeypatch):
    monkeypatch.setattr(camera, "DRIVER_TIMEOUT_SECONDS", 0.05)
    live_camera = LiveCamera(threading.Event().wait, {})
    time.sleep(0.1)
    with pytest.raises(HangError):
        live_camera.read(0)


def test_a_numpy_abi_mismatch_is_reported(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(camera_drivers, "V4L2_DIRECTORY", tmp_path / "video4linux")
    with pytest.raises(DeviceError, match=r"picamera2.*numpy\.dtype size changed"):
        open_camera(CameraSettings())


def test_the_webcam_driver_on_a_video_file(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "table.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    for _ in range(30):
        video.write(TABLE_IMAGE[..., ::-1].copy())
    video.release()
    with contextlib.closing(open_camera(CameraSettings(kind="usb", device=str(tmp_path / "table.avi")))) as driver:
        driver.apply_lock(driver.measure_lock())
        assert np.abs(driver.capture_frame().image.astype(int) - TABLE_IMAGE).mean() < 4
        with pytest.raises(DeviceError):
            [driver.capture_frame() for _ in range(30)]


def test_the_demo_detects_a_pick_up_through_a_webcam(tmp_path, monkeypatch):
    """OpenCV's capture is replaced by a mock that returns the current image of a rendered table."""
    table = types.SimpleNamespace(image=TABLE_IMAGE)

    def read_frame():
        time.sleep(0.02)
        return True, table.image[..., ::-1].copy()

    def create_capture(number):
        return mock.Mock(read=read_frame, isOpened=lambda: number == 0, get=lambda control: -1)

    monkeypatch.setattr(cv2, "VideoCapture", create_capture)
    with pytest.raises(DeviceError, match=" 1:"):
        create_demo_camera(None, "1", piece_count=0, seed=0, layout="")
    with contextlib.closing(create_demo_camera(None, "0", piece_count=0, seed=0, layout="")) as webcam:
        pipeline = VisionPipeline(webcam, StateDirectory(tmp_path))

        def poll_camera():
            frame = webcam.read(now := time.monotonic())
            return None if frame is None else pipeline.process_frame(frame, now, is_idle=True)

        assert len(wait_until(poll_camera).scene) == len(PIECES)
        table.image = render_table(STAGE, PIECES[1:])[0]
        assert len(wait_until(poll_camera).picked_up) == 1


def test_a_missing_webcam_gives_a_one_line_error(photo_path):
    assert " 63:" in run_cli_expecting_error("demo", "--webcam", "63")
    assert str(photo_path) in run_cli_expecting_error("demo", "--webcam", photo_path)


def test_a_flapping_fault_is_debounced():
    announcer, fault_times = FaultAnnouncer(), [*range(0, 100, 3), 300]
    history = [(now, announcer.get_prompt_ids(["camera"] if now in fault_times else [], now)) for now in range(400)]
    fault_prompts, recovery_prompts = ["fault_camera"], ["can_see"]
    expected = [
        (0, fault_prompts),
        (1, recovery_prompts),
        (3, fault_prompts),
        (109, recovery_prompts),
        (300, fault_prompts),
        (301, recovery_prompts),
    ]
    assert [(now, prompt_ids) for now, prompt_ids in history if prompt_ids] == expected

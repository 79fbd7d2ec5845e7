"""The choice of a webcam's mode, against a fake of OpenCV's V4L2 backend."""

import contextlib

import cv2
import numpy as np
import pytest
from harness import TABLE_IMAGE

from appliance.devices.camera_drivers import Webcam

pytestmark = pytest.mark.real_time

WIDTH, HEIGHT, FOURCC = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FOURCC
MJPG, YUYV = (cv2.VideoWriter.fourcc(*name) for name in ("MJPG", "YUYV"))
WIDE_SENSOR_SIZES = [(640, 480), (640, 360), (960, 720), (1280, 720), (1600, 896), (1920, 1080)]


class FakeCapture:
    """It starts in the first of `sizes`, and changes to the nearest one only once both sides are set."""

    def __init__(self, sizes, has_mjpeg=True, reports_size=True):
        self.sizes, self.has_mjpeg, self.reports_size = sizes, has_mjpeg, reports_size
        self.size, self.controls, self.corrupt_frame_count = sizes[0], {FOURCC: YUYV, cv2.CAP_PROP_CONVERT_RGB: 1}, 0

    def isOpened(self):
        return True

    def getBackendName(self):
        return "V4L2"

    def get(self, name):
        if name == cv2.CAP_PROP_FPS:
            return 5 if self.controls[FOURCC] == YUYV and self.size[0] > 1280 else 30
        return (dict(zip((WIDTH, HEIGHT), self.size, strict=True)) | self.controls)[name] if self.reports_size else -1

    def set(self, name, value):
        if name != FOURCC or self.has_mjpeg:
            self.controls[name] = value
        if WIDTH in self.controls and HEIGHT in self.controls:
            requested = self.controls.pop(WIDTH), self.controls.pop(HEIGHT)
            self.size = min(self.sizes, key=lambda size: abs(np.subtract(size, requested)).sum())

    def read(self):
        frame = cv2.resize(TABLE_IMAGE[..., ::-1], self.size)
        if self.controls[cv2.CAP_PROP_CONVERT_RGB]:
            return True, frame
        assert self.controls[FOURCC] == MJPG
        self.corrupt_frame_count -= 1
        return True, cv2.imencode(".jpg", frame)[1].reshape(1, -1)[:, : 20 if self.corrupt_frame_count >= 0 else None]

    def release(self):
        pass


@pytest.mark.parametrize(
    ("capture", "expected_size", "expected_original_size"),
    [
        (FakeCapture(WIDE_SENSOR_SIZES), (640, 480), (960, 720)),
        (FakeCapture(WIDE_SENSOR_SIZES[::-1]), (640, 360), (1920, 1080)),
        (FakeCapture(WIDE_SENSOR_SIZES[::-1], has_mjpeg=False), (640, 360), (1280, 720)),
        (FakeCapture([(640, 480), (1600, 1200), (2592, 1944)]), (640, 480), (1600, 1200)),
        (FakeCapture([(640, 480), (1280, 720)]), (640, 480), None),
        (FakeCapture([(1280, 960), (640, 480)], reports_size=False), (640, 480), None),
    ],
)
def test_the_largest_mode_with_the_same_view_and_frame_rate_is_used(
    monkeypatch, capture, expected_size, expected_original_size
):
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture)
    capture.corrupt_frame_count = 1
    with contextlib.closing(Webcam("0", fps=10)) as webcam:
        image, decode_original = webcam.capture_frame()
    assert cv2.absdiff(image, cv2.resize(TABLE_IMAGE, expected_size)).mean() < 3
    if expected_original_size is None:
        assert decode_original is None
    else:
        assert cv2.absdiff(decode_original(), cv2.resize(TABLE_IMAGE, expected_original_size)).mean() < 3

"""Run a camera driver on its own thread, and reopen it whenever it fails."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol

from appliance.core.arrays import LazyImage, RgbImage
from appliance.core.errors import HangError
from appliance.core.ports import CameraLock
from appliance.devices.frames import CapturedFrame

log = logging.getLogger(__name__)
RETRY_SECONDS = 2.0
FRAME_TIMEOUT_SECONDS = 4.0
DRIVER_TIMEOUT_SECONDS = 25.0
NO_FRAMES_FAULT = "the camera sends no frames; check its cable"


class CameraDriver(Protocol):
    """A camera driver. Its methods block."""

    def capture_frame(self) -> CapturedFrame:
        """Return the next frame."""

    def measure_lock(self) -> CameraLock:
        """Run automatic exposure, white balance and focus, and return the values that they converge on."""

    def apply_lock(self, lock: CameraLock) -> None:
        """Fix the controls at the values in `lock`."""

    def close(self) -> None:
        """Release the device."""


class LiveCamera:
    """A Camera whose driver runs on a background thread. With `lock` None, it starts by metering."""

    def __init__(self, open_camera: Callable[[], CameraDriver], lock: CameraLock | None) -> None:
        self.fault, self.lock = "", lock
        self.decode_original: LazyImage | None = None
        self._open_camera = open_camera
        self._frame: CapturedFrame | None = None
        self._last_heartbeat = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_driver, name="camera", daemon=True)
        self._thread.start()

    @property
    def has_frame(self) -> bool:
        """Whether an unread frame is available."""
        return self._frame is not None

    def read(self, now: float) -> RgbImage | None:
        """Return the newest unread frame, or None. Raise DeviceError if the driver has hung."""
        heartbeat_age = time.monotonic() - self._last_heartbeat
        if heartbeat_age > DRIVER_TIMEOUT_SECONDS:
            # A thread stuck inside a driver cannot be stopped. The unit restarts the process.
            raise HangError("the camera's driver has hung")
        if heartbeat_age > FRAME_TIMEOUT_SECONDS and self.lock is not None:
            self.fault = NO_FRAMES_FAULT
        frame, self._frame = self._frame, None
        if frame is None:
            return None
        self.decode_original = frame.decode_original
        return frame.image

    def start_metering(self) -> None:
        """Make the driver's thread measure a new lock."""
        self.lock = None

    def close(self) -> None:
        """Stop the driver's thread, waiting at most 3 seconds."""
        self._closed.set()
        self._thread.join(3)

    def _run_driver(self) -> None:
        while not self._closed.is_set():
            try:
                self._stream_frames(self._open_camera())
            except Exception as error:  # camera libraries raise anything from IndexError to ValueError
                if str(error) != self.fault:
                    log.warning("camera: %s", error)
                self.fault = str(error) or NO_FRAMES_FAULT
            self._last_heartbeat = time.monotonic()
            self._closed.wait(RETRY_SECONDS)

    def _stream_frames(self, driver: CameraDriver) -> None:
        try:
            if self.lock is not None:
                driver.apply_lock(self.lock)
            while not self._closed.is_set():
                if self.lock is None:
                    lock = driver.measure_lock()
                    driver.apply_lock(lock)
                    self._frame, self._last_heartbeat, self.lock = None, time.monotonic(), lock
                self._frame, self._last_heartbeat, self.fault = driver.capture_frame(), time.monotonic(), ""
        finally:
            driver.close()

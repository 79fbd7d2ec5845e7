"""Store the camera's exposure lock, and meter again after a lasting change of illumination."""

import contextlib
import logging

import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.ports import Camera
from appliance.storage.calibration import Calibration
from appliance.storage.state import StateDirectory

log = logging.getLogger(__name__)
MAX_BRIGHTNESS_RATIO = 1.35  # in either direction, against the brightness at which the exposure was locked
DRIFT_TIMEOUT_SECONDS = 8.0


class ExposureController:
    """Maintains `lock` and `brightness` of a calibration. Each method returns an updated copy of it."""

    def __init__(self, camera: Camera, state: StateDirectory) -> None:
        self._camera, self._state = camera, state
        self._last_stable_time = 0.0

    def restart_metering(self, calibration: Calibration, now: float) -> Calibration:
        """Unlock the exposure at `now` seconds. The camera locks it again when it has converged."""
        self._last_stable_time = now
        self._camera.start_metering()
        return calibration.model_copy(update={"brightness": None})

    def check_exposure(self, calibration: Calibration, frame: RgbImage, now: float, may_meter: bool) -> Calibration:
        """Store a new lock. If `may_meter`, meter again once the brightness of the play area `frame` has drifted."""
        brightness = float(np.median(frame[::8, ::8])) + 1
        if calibration.brightness is None or calibration.lock != self._camera.lock:
            calibration = self._save_lock(calibration, brightness)
        ratio = brightness / (calibration.brightness or brightness)
        if not may_meter or 1 / MAX_BRIGHTNESS_RATIO < ratio < MAX_BRIGHTNESS_RATIO:
            self._last_stable_time = now
        elif now - self._last_stable_time > DRIFT_TIMEOUT_SECONDS:
            log.info("the brightness has changed by a factor of %.2f; metering again", ratio)
            return self.restart_metering(calibration, now)
        return calibration

    def _save_lock(self, calibration: Calibration, brightness: float) -> Calibration:
        calibration = calibration.model_copy(update={"lock": self._camera.lock, "brightness": brightness})
        with contextlib.suppress(OSError):  # on a full disk, the next start meters again
            self._state.save_exposure(calibration)
        return calibration

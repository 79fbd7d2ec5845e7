"""Motion gating: run the detector only when the image has changed and is static again."""

import cv2
import numpy as np

from appliance.core.arrays import Array, RgbImage

THUMBNAIL_SIZE = (160, 120)
MIN_STATIC_SECONDS = 0.3
MAX_CHANGED_VALUE_COUNT = 10
MAX_LOG_ROW_GAIN = 0.4  # a larger change of a row's brightness is not flicker
DIFFERENCE_THRESHOLD = 20  # of 255; above sensor noise, below the edge contrast of a pale piece


class MotionGate:
    """Frame differencing on thumbnails."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Discard all earlier frames, so that the next static frame passes."""
        self._static_thumbnail: RgbImage | None = None  # unchanged since `_static_since`
        self._detected_thumbnail: RgbImage | None = None  # of the last frame that passed the gate
        self._static_since = 0.0
        self._has_pending_motion = False

    def should_run_detector(self, frame: RgbImage, now: float, force: bool) -> bool:
        """Return whether `frame` is static and has changed. With `force`, a static frame passes even if unchanged."""
        thumbnail: Array = cv2.resize(cv2.resize(frame, (320, 240)), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if self._static_thumbnail is None or _has_changed(thumbnail, self._static_thumbnail):
            self._static_thumbnail, self._static_since, self._has_pending_motion = thumbnail, now, True
        if not (self._has_pending_motion or force) or now - self._static_since < MIN_STATIC_SECONDS:
            return False
        self._has_pending_motion = False
        if not force and self._detected_thumbnail is not None and not _has_changed(thumbnail, self._detected_thumbnail):
            return False
        self._detected_thumbnail = thumbnail
        return True


def _has_changed(first: RgbImage, second: RgbImage) -> bool:
    # Flicker scales whole rows of a rolling shutter, so each row is compared at its own gain.
    gains = (second[:, ::4, 1] + np.float32(4)) / (first[:, ::4, 1] + np.float32(4))
    gain = np.partition(gains, gains.shape[1] // 2, axis=1)[:, gains.shape[1] // 2]
    if np.abs(np.log(gain)).max() > MAX_LOG_ROW_GAIN:
        return True
    first_rows, second_rows = first.reshape(len(first), -1), second.reshape(len(second), -1)
    differences = np.abs(first_rows * gain[:, None] - second_rows)
    return int(np.count_nonzero(differences > DIFFERENCE_THRESHOLD)) > MAX_CHANGED_VALUE_COUNT

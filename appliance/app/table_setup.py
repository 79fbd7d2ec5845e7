"""Load the stored play area and background image, and detect when another process replaces them."""

import contextlib

from appliance.core.arrays import RgbImage
from appliance.storage.calibration import Calibration, load_partial_calibration
from appliance.storage.empty_table import read_empty_table, write_empty_table
from appliance.storage.state import StateDirectory


class TableSetup:
    """The calibration file and the background image in a state directory."""

    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        self._background_signature: tuple[int, int] | None = None

    @property
    def is_valid(self) -> bool:
        """Whether the calibration file had no fault when it was last loaded."""
        return not self._state.calibration_fault

    def load_files(self) -> tuple[Calibration, RgbImage | None]:
        """Return the stored calibration, and the background image or None."""
        self._background_signature = self._read_background_signature()
        return self._state.load_calibration(), read_empty_table(self._state)

    def save_background(self, image: RgbImage) -> None:
        """Store `image`, the empty play area, unless the disk is full."""
        with contextlib.suppress(OSError):
            write_empty_table(self._state, image)
        self._background_signature = self._read_background_signature()

    def has_changed(self, current: Calibration) -> bool:
        """Return whether a valid stored play area differs from `current`, or the background file was replaced."""
        stored, fault = load_partial_calibration(self._state.calibration_path)
        has_moved = (stored.area, stored.visitor) != (current.area, current.visitor)
        return not fault and (has_moved or self._read_background_signature() != self._background_signature)

    def _read_background_signature(self) -> tuple[int, int] | None:
        try:
            status = self._state.empty_table_path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

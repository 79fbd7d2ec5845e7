"""The masks and pixels of objects that have moved, left or been covered, by which they are known when they return."""

from dataclasses import dataclass

import numpy as np

from appliance.core.arrays import Array, FloatImage, Mask
from appliance.vision.snapshot import SAME_COLOUR_DISTANCE, Window, compute_coverage, find_changed_pixels

MAX_DEPARTURES = 16
MAX_LOG_AREA_RATIO = 0.25  # between two views of one object
MIN_CHANGED_FRACTION = 0.1  # of a returned object's pixels, since the last frame
MAX_STAYED_FRACTION = 0.3
MAX_MISMATCH_RATIO = 0.2  # of its pixels that differ from the stored ones, to those that have changed


@dataclass(frozen=True, eq=False)
class Departure:
    """One label as it was last seen. `mask` has the size of `window`, and `colours` (N, 3) are its pixels."""

    window: Window
    mask: Mask
    colours: Array
    confidence: float
    evidence: int

    def has_returned(self, colours: FloatImage, changed_mask: Mask, object_mask: Mask) -> bool:
        """Return whether the frame `colours` shows the object in its old pose again, as when a cover is lifted.

        `object_mask` marks the objects that have stayed. If one is part of this label, that was several objects.
        """
        changed_count = np.count_nonzero(changed_mask[self.window] & self.mask)
        if changed_count <= MIN_CHANGED_FRACTION * len(self.colours):
            return False
        if compute_coverage((object_mask & ~changed_mask)[self.window], self.mask) > MAX_STAYED_FRACTION:
            return False
        mismatches = find_changed_pixels(colours[self.window][self.mask], self.colours)
        return bool(np.count_nonzero(mismatches) < MAX_MISMATCH_RATIO * changed_count)

    def is_similar(self, colours: Array) -> bool:
        """Return whether the pixels `colours` (N, 3) have this object's area and median colour, in any pose."""
        colour_distance = np.linalg.norm(np.median(colours, axis=0) - np.median(self.colours, axis=0))
        has_same_area = abs(np.log(len(colours) / len(self.colours))) < MAX_LOG_AREA_RATIO
        return bool(has_same_area and colour_distance < SAME_COLOUR_DISTANCE)

"""The slow pass's baseline: prompt the mask model on a regular grid over the whole image."""

from collections.abc import Sequence

import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.vision.mask_proposals import Proposal, propose_at_points
from appliance.vision.mask_window import Window
from appliance.vision.refiner import Refiner
from appliance.vision.segmentation import Segmentation

GRID_SIZE = 16


class GridRefiner(Refiner):
    """Prompts at GRID_SIZE by GRID_SIZE points and each label's centre, with the refiner's graphs and selector."""

    def find_uncertain_labels(self, segmentation: Segmentation) -> Array:
        """Return True for every label."""
        return np.ones(len(segmentation.confidences), bool)

    def find_uncertain_pixels(self, segmentation: Segmentation, region: Mask | None) -> Mask:
        """Return the whole image, whatever `region` is."""
        return np.ones(segmentation.labels.shape, bool)

    def _propose_masks(self, window: Window) -> list[Proposal]:
        labels, steps = window.labels, (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
        points: list[Sequence[float]] = [
            (row * labels.shape[0], column * labels.shape[1]) for row in steps for column in steps
        ]
        points += [np.argwhere(labels == label).mean(axis=0).tolist() for label in np.unique(labels[labels > 0])]
        answers = propose_at_points(self._model, window, [(int(row), int(column)) for row, column in points], 0)
        return [proposal for proposals in answers for proposal in proposals]

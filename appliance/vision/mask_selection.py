"""Choose the candidate masks that are whole objects, and not parts, groups, shadows or print."""

import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.core.runtime import create_inference_session
from appliance.vision.mask_candidates import Features

SELECTOR_FILE = "selector.onnx"
MIN_PROBABILITY = 0.35
MAX_OVERLAP = 0.35  # of the smaller of two objects that are side by side
BASE_PROBABILITY = 0.15  # a pixel is worth its mask's probability less this
MIN_NESTED_PROBABILITY = 0.42  # of an object that lies on another, or under one
MAX_COVERED_FRACTION = 0.4  # of an object, by those that lie on it
MIN_ENCLOSED_FRACTION = 0.5  # of the surroundings of an object that lies on another
MIN_REMAINING_PROBABILITY = 0.2
MIN_REMAINING_AREA_RATIO = 0.4  # to the median of the selected masks


class MaskSelector:
    """Runs the two regression forests that score candidates."""

    def __init__(self, onnx_model: bytes) -> None:
        self._session = create_inference_session(onnx_model)
        self._feature_names = self._session.get_modelmeta().graph_description.split()

    def predict_probabilities(self, features: Features, is_table_tidy: bool) -> Array:
        """Return the probability that each of the K candidates with `features` is one whole object.

        The first forest reads every feature, and rejects what the fast pass has missed. Unless `is_table_tidy`, it
        is averaged with the second, which reads nothing of the fast pass, where that has no confident label.
        """
        matrix = np.array([features[name] for name in self._feature_names], np.float32).T
        informed, independent = self._session.run(None, {"features": matrix})[0].clip(0, 1).T
        doubts = 0 if is_table_tidy else 1 - features["fast_labelled_fraction"] * features["fast_label_confidence"]
        return np.asarray(informed + (independent - informed) * doubts / 2)


def select_masks(masks: Mask, probabilities: Array, enclosures: Array) -> list[int]:
    """Return the indices of the disjoint `masks` (K, H, W) that explain the image best, and of any that lie on those.

    `enclosures` is the fraction of each mask's surroundings that other objects fill.
    """
    indices = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities >= MIN_PROBABILITY)]
    pixels = masks.reshape(len(masks), -1)[indices].astype(np.float32)
    areas, intersections = pixels.sum(axis=1), pixels @ pixels.T
    conflicts = intersections >= MAX_OVERLAP * np.minimum(areas, areas[:, None])
    # Weighting by area stops a probable handle from displacing a slightly less probable whole tool.
    is_selected = _maximise_weight(conflicts, (probabilities[indices] - BASE_PROBABILITY) * areas)
    covered_fractions = intersections * (areas < areas[:, None]) / areas[:, None]
    # What the table mostly surrounds is the end of an object, and does not lie on it.
    covered_fractions[conflicts & (covered_fractions > 0) & (enclosures[indices] < MIN_ENCLOSED_FRACTION)] = 1
    for index in np.flatnonzero(~is_selected & (probabilities[indices] >= MIN_NESTED_PROBABILITY)):
        trial = is_selected | (np.arange(len(indices)) == index)
        if (covered_fractions[trial] @ trial)[(conflicts[index])[trial]].max() < MAX_COVERED_FRACTION:
            is_selected = trial
    return list(indices[is_selected].tolist())


def select_remaining_masks(masks: Mask, probabilities: Array, selected: list[int]) -> list[int]:
    """Return less probable `masks` (K, H, W) of an ordinary size that hardly overlap the `selected` or each other."""
    areas, remaining = masks.sum(axis=(1, 2)), list[int]()
    min_area = MIN_REMAINING_AREA_RATIO * np.median(areas[selected]) if selected else 0
    is_possible = (probabilities >= MIN_REMAINING_PROBABILITY) & (areas > min_area)
    for index in sorted(np.flatnonzero(is_possible).tolist(), key=lambda index: -probabilities[index] * areas[index]):
        others = selected + remaining
        if (masks[others][:, masks[index]].sum(axis=1) < MAX_OVERLAP * np.minimum(areas[others], areas[index])).all():
            remaining.append(index)
    return remaining


def _maximise_weight(conflicts: Mask, weights: Array) -> Mask:
    """Return a heavy set with no `conflicts` (K, K), by local search. Earlier indices are tried first."""

    def complete_set(is_selected: Mask) -> Mask:
        is_free = ~conflicts[is_selected].any(axis=0)
        while is_free.any():
            is_selected[index := is_free.argmax()] = True
            is_free &= ~conflicts[index]
        return is_selected

    best = complete_set(np.zeros(len(weights), bool))
    for index in [*range(len(weights))] * 2:
        trial = complete_set(best & ~conflicts[index] | (np.arange(len(weights)) == index))
        best = trial if weights @ trial > weights @ best else best
    return best

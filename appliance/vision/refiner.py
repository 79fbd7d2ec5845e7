"""The slow pass: correct the fast pass's uncertain labels with the masks of a pretrained segmenter."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import Array, Mask, RgbImage
from appliance.core.errors import CorruptFileError
from appliance.core.files import read_json
from appliance.core.runtime import get_shipped_path
from appliance.vision.certainty import CertaintyEstimator
from appliance.vision.mask_candidates import CandidateSet, Features
from appliance.vision.mask_composition import compose_segmentation
from appliance.vision.mask_features import find_side_contacts, measure_candidates
from appliance.vision.mask_model import MaskModel
from appliance.vision.mask_proposals import Proposal, propose_masks
from appliance.vision.mask_selection import SELECTOR_FILE, MaskSelector, select_masks, select_remaining_masks
from appliance.vision.mask_window import Window
from appliance.vision.masks import dilate_mask
from appliance.vision.segmentation import Segmentation

REFINER_NAME = "facebook/sam2.1-hiera-tiny"
# The suffix is the format, so that two releases can share a models directory.
REFINER_DIRECTORY_NAME = "sam2.1-hiera-tiny-int8-1"
MANIFEST_FILE = "refiner.json"
REGION_MARGIN_PIXELS = 4
MAX_HAND_FRACTION = 0.2  # of a new mask
MIN_CHANGED_FRACTION = 0.1  # of a new mask, against the empty table
MIN_LABELLED_FRACTION = 0.7
MIN_SEARCHED_FRACTION = 0.5  # of a new mask


class Manifest(BaseModel):
    """The contents of MANIFEST_FILE."""

    format: Literal[1]
    name: str
    licence: str


@dataclass(frozen=True)
class Analysis:
    """The candidates in one window, with all that the selection needs."""

    window: Window
    candidates: CandidateSet
    features: Features
    is_eligible: Array  # (K,): the candidate may be selected
    is_fixed: Array  # by label, from 0: the label keeps its pixels
    is_table_tidy: bool  # the fast pass is certain of some labels


def is_refiner_disabled() -> bool:
    """Return whether REGCTL_REFINER is "off"."""
    return os.environ.get("REGCTL_REFINER") == "off"


def find_refiner(models_directory: Path) -> Path | None:
    """Return the converted model's directory: REGCTL_REFINER, else the one in `models_directory`, else None."""
    directories = filter(None, (os.environ.get("REGCTL_REFINER"), str(models_directory / REFINER_DIRECTORY_NAME)))
    found = (Path(directory) for directory in directories if Path(directory, MANIFEST_FILE).is_file())
    return None if is_refiner_disabled() else next(found, None)


class Refiner(CertaintyEstimator):
    """The converted mask model in a directory, with the shipped selector. It has no state."""

    def __init__(self, directory: Path, thread_count: int = 1) -> None:
        super().__init__()
        read_json(directory / MANIFEST_FILE, Manifest)
        try:
            self._model = MaskModel(directory, thread_count)
        except Exception as error:  # onnxruntime's errors share no base class
            raise CorruptFileError(f"{directory}: damaged; run `regctl models`, or provision a Pi again") from error

    @cached_property
    def _selector(self) -> MaskSelector:
        """Loaded on first use, since its training needs the rest of this class."""
        return MaskSelector(get_shipped_path(SELECTOR_FILE).read_bytes())

    def refine_segmentation(
        self, image: RgbImage, segmentation: Segmentation, region: Mask | None = None
    ) -> Segmentation:
        """Return `segmentation` with better labels in `region`, or itself if it needs no refinement.

        `image` is the segmented image at any resolution. `region` has the working size, and None is all of it.
        """
        analysis = self.analyse_image(image, segmentation, region)
        if analysis is None:
            return segmentation
        return apply_selector(analysis, self._selector)

    def analyse_image(self, image: RgbImage, segmentation: Segmentation, region: Mask | None = None) -> Analysis | None:
        """Return the candidates for the uncertain part of `region`, or None if there are none."""
        uncertain_mask = self.find_uncertain_pixels(segmentation, region)
        if not uncertain_mask.any():
            return None
        labels = segmentation.labels
        is_fixed = np.bincount(labels[uncertain_mask], minlength=len(segmentation.confidences) + 1) == 0
        is_fixed[0] = False
        search_mask = ~np.take(is_fixed, labels) & ~segmentation.hand_mask
        if region is not None:
            search_mask &= dilate_mask(region | uncertain_mask, REGION_MARGIN_PIXELS)
        # Where the fast pass is certain of nothing, any trace of foreground may be an object that it has missed.
        is_trusted = region is not None or is_fixed.any()
        focus_mask = uncertain_mask if is_trusted else uncertain_mask | ~segmentation.table_mask
        window = Window(self._model, image, segmentation, focus_mask, search_mask, 1 if is_trusted else 2)
        candidates = CandidateSet(self._propose_masks(window), window.labels)
        if not candidates:
            return None
        features = measure_candidates(candidates, window)
        return Analysis(
            window,
            candidates,
            features,
            _find_eligible(candidates, window, is_fixed),
            is_fixed,
            not self.find_uncertain_labels(segmentation).all(),
        )

    def _propose_masks(self, window: Window) -> list[Proposal]:
        return propose_masks(self._model, window)


def apply_selector(analysis: Analysis, selector: MaskSelector) -> Segmentation:
    """Return the segmentation with the candidates of `analysis` that `selector` takes for objects."""
    features = analysis.features
    probabilities = selector.predict_probabilities(features, analysis.is_table_tidy) * analysis.is_eligible
    enclosures = np.maximum(features["enclosure"], features["fast_contact_fraction"])
    labels = np.array([candidate.label for candidate in analysis.candidates.candidates])[:, None, None]
    masks = np.where(labels > 0, analysis.window.labels == labels, analysis.candidates.masks)  # as they are painted
    indices = select_masks(masks, probabilities, enclosures)
    # What the fast pass takes for an object, well within the image, gets a doubtful outline rather than none.
    is_foreground = (features["fast_labelled_fraction"] > MIN_LABELLED_FRACTION) & (features["side_count"] == 0)
    indices += select_remaining_masks(masks, probabilities * is_foreground, indices)
    selected = [analysis.candidates.candidates[index] for index in indices]
    return compose_segmentation(analysis.window, selected, probabilities[indices], analysis.is_fixed)


def _find_eligible(candidates: CandidateSet, window: Window, is_fixed: Array) -> Array:
    """A fast label may stay. A new mask must be complete, and no hand, fixed label or part of the empty table."""

    def measure_fractions(mask: Mask) -> Array:
        return np.asarray(np.count_nonzero(candidates.masks[:, mask], axis=1) / candidates.areas)

    hand_mask, changed_mask = (
        window.resample_labels(mask.view(np.uint8)) > 0
        for mask in (window.segmentation.hand_mask, window.segmentation.changed_mask)
    )
    is_valid = (
        ~(find_side_contacts(candidates.masks)[:, window.is_side_cut] > 0).any(axis=1)
        & (measure_fractions(hand_mask) < MAX_HAND_FRACTION)
        & (measure_fractions(changed_mask) > MIN_CHANGED_FRACTION)
        & (measure_fractions(window.search_mask) > MIN_SEARCHED_FRACTION)
    )
    labels = np.array([candidate.label for candidate in candidates.candidates])
    return np.where(labels > 0, ~is_fixed[labels], is_valid)

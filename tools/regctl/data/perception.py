"""Compute the final scene of one image on the workstation: the fast pass, the slow pass and the embeddings."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError
from appliance.core.scene import Scene
from appliance.storage.encoders import embed_objects_if_possible
from appliance.vision.certainty import CertaintyEstimator
from appliance.vision.detector import Detector
from appliance.vision.embedding import select_objects_to_embed
from appliance.vision.refiner import Refiner, is_refiner_disabled
from appliance.vision.segmentation import Segmentation
from regctl.data.vision_models import find_or_install_model

MAX_THREAD_COUNT = 8  # a container may see far more cores than its quota allows

type SlowPass = Callable[[RgbImage, Segmentation], Segmentation]


def perceive_scene(image: RgbImage, empty_image: RgbImage | None = None, should_embed: bool = True) -> Scene:
    """Return the scene that the device would settle on for the RGB `image`. A missing model is installed first.

    `empty_image` shows the same table with nothing on it. Without `should_embed`, `add_embeddings` can follow later.
    """
    scene = detect_objects(image, _refine_if_possible, empty_image)
    return add_embeddings(scene, image) if should_embed else scene


def detect_objects(image: RgbImage, slow_pass: SlowPass | None, empty_image: RgbImage | None = None) -> Scene:
    """Return the scene in `image` after the fast pass and any `slow_pass`, with no embeddings."""
    detector = get_detector()
    if empty_image is not None:
        detector = Detector()
        detector.set_background(empty_image)
    detection = detector.detect_objects(image)
    if detector.is_background_stale:
        raise InputError("the image of the empty table does not show this table from the same camera position")
    refined = slow_pass(image, detection.segmentation) if slow_pass else detection.segmentation
    return (detection if refined is detection.segmentation else detector.measure_objects(refined, image)).scene


def _refine_if_possible(image: RgbImage, segmentation: Segmentation) -> Segmentation:
    """Where the fast pass is sure, the refiner is neither installed nor loaded."""
    is_needed = not is_refiner_disabled() and _get_certainty_estimator().needs_refinement(segmentation)
    refiner = find_or_install_refiner() if is_needed else None
    return refiner.refine_segmentation(image, segmentation) if refiner else segmentation


def find_or_install_refiner() -> Refiner | None:
    """Return the process's shared refiner, or None if it is disabled or out of reach."""
    directory = None if is_refiner_disabled() else find_or_install_model("refiner")
    return _load_refiner(directory) if directory else None


def add_embeddings(scene: Scene, image: RgbImage) -> Scene:
    """Return `scene` with embeddings from `image`, or unchanged if the encoder is out of reach or not needed."""
    has_encoder = select_objects_to_embed(scene) and find_or_install_model("encoder")
    return embed_objects_if_possible(scene, image, get_thread_count()) if has_encoder else scene


@cache
def get_detector() -> Detector:
    """Return the process's shared detector, which has no background."""
    return Detector()


@cache
def _get_certainty_estimator() -> CertaintyEstimator:
    return CertaintyEstimator()


@cache
def _load_refiner(directory: Path) -> Refiner:
    return Refiner(directory, get_thread_count())


def get_thread_count() -> int:
    """Return the number of threads for a network: every core that the process may use, up to MAX_THREAD_COUNT."""
    return min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)

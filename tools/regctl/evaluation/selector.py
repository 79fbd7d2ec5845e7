"""Rebuild the slow pass's selector, and cross-validate it by the photos' sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from appliance.core.errors import InputError
from appliance.core.files import write_atomically
from appliance.vision.image_io import read_image
from appliance.vision.mask_selection import SELECTOR_FILE, MaskSelector
from appliance.vision.refiner import Analysis, Refiner, apply_selector
from regctl.data.perception import get_detector
from regctl.data.vision_models import ensure_vision_model
from regctl.evaluation.detection import compute_f1
from regctl.evaluation.photos import get_outlines, get_source, match_boxes, read_label_file, select_scored_outlines
from regctl.progress import track_progress
from regctl.training.vision.selector import Examples, fit_selector
from regctl.training.vision.selector_examples import LabelledImage, create_examples, iter_rendered_images, mirror_image

RENDERED_COUNT = 200


@dataclass(frozen=True)
class _Photo:
    source: str
    labelled: LabelledImage
    analysis: Analysis | None  # None where the fast pass is certain
    examples: list[Examples]  # of the photo and its mirror image


def rebuild_selector(paths: Sequence[Path], output_directory: Path, seed: int, size: float) -> dict[str, float]:
    """Write the selector for the labelled photos `paths` and rendered tables, and return cross-validated scores.

    `size` scales the number of rendered tables. Each photo is scored by a selector that saw none of its source.
    """
    images, refiner = [_read_photo(path) for path in paths], Refiner(ensure_vision_model("refiner"))
    if len({get_source(path) for path in paths}) < 2:
        raise InputError(
            "cross-validation needs photos from two sources; a source is a file name up to its first hyphen"
        )
    photos = [
        _analyse_photo(refiner, get_source(path), labelled)
        for path, labelled in track_progress(list(zip(paths, images, strict=True)), "Proposing masks in photos")
    ]
    steps = track_progress(range(round(size * RENDERED_COUNT)), "Proposing masks in rendered tables")
    rendered = [
        examples
        for _, labelled in zip(steps, iter_rendered_images(seed), strict=False)
        for examples in _analyse_image(refiner, labelled)[1]
    ]

    def fit_without(source: str | None) -> bytes:
        return fit_selector(
            [item for photo in photos if photo.source != source for item in photo.examples] + rendered, seed
        )

    write_atomically(output_directory / SELECTOR_FILE, fit_without(None))
    counts = Counter[str]()
    for source in track_progress(sorted({photo.source for photo in photos}), "Cross-validating"):
        selector = MaskSelector(fit_without(source))
        for photo in photos:
            if photo.source == source:
                counts.update(_count_matches(photo, selector))
    return {**counts, "box_f1": compute_f1(counts["found"], counts["labelled"], counts["detected"])}


def _read_photo(path: Path) -> LabelledImage:
    file = read_label_file(path)
    boxes = [label.box for label in file.objects if label.box]
    if len(boxes) < len(file.objects):
        raise InputError(f"{path.with_suffix('.json')}: every object needs a box to train the selector")
    return LabelledImage(read_image(path), np.reshape(boxes, (-1, 4)), np.reshape(file.background or [], (-1, 4)))


def _analyse_image(refiner: Refiner, labelled: LabelledImage) -> tuple[Analysis | None, list[Examples]]:
    analysis = refiner.analyse_image(labelled.image, get_detector().detect_objects(labelled.image).segmentation)
    return analysis, [create_examples(analysis, labelled)] if analysis else []


def _analyse_photo(refiner: Refiner, source: str, labelled: LabelledImage) -> _Photo:
    analysis, examples = _analyse_image(refiner, labelled)
    return _Photo(source, labelled, analysis, examples + _analyse_image(refiner, mirror_image(labelled))[1])


def _count_matches(photo: _Photo, selector: MaskSelector) -> dict[str, int]:
    image, boxes, background_boxes, _ = photo.labelled
    detection = get_detector().detect_objects(image)
    if photo.analysis:
        segmentation = apply_selector(photo.analysis, selector)
        detection = get_detector().measure_objects(segmentation, image)
    outlines = get_outlines(detection.scene)
    scored = [outlines[index] for index in select_scored_outlines(outlines, boxes, background_boxes)]
    return {"labelled": len(boxes), "detected": len(scored), "found": len(match_boxes(scored, boxes))}

"""Detect the objects in one image, and measure their colours and shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from appliance.core.arrays import Array, CoverageMask, LabelMap, Mask, RgbImage
from appliance.core.runtime import get_shipped_path
from appliance.core.scene import MAX_OBJECTS, Scene, SceneObject
from appliance.vision.background import BackgroundModel
from appliance.vision.colours import estimate_diffuse_colour, find_dominant_colours
from appliance.vision.contours import trace_outline
from appliance.vision.illuminant import measure_highlight
from appliance.vision.segmentation import Segmentation, Segmenter
from appliance.vision.shapes import PentominoClassifier, compute_orientation, compute_shape_descriptors
from appliance.vision.supports import Window, find_overlaps
from appliance.vision.white_balance import apply_gain, compute_colour_gains

MIN_CONCAVE_LETTER_PROBABILITY = 0.8  # above it, a notch belongs to the object's shape
MIN_THIN_ELONGATION, MAX_THIN_WIDTH_CELLS = 0.6, 0.5


@dataclass(frozen=True)
class Detection:
    """The detected objects, with the segmentation that they were measured from."""

    scene: Scene
    segmentation: Segmentation


@dataclass
class _Blob:
    """One object's measurements at the working size."""

    contour: Array
    mask: CoverageMask
    centre: Array
    colours: Array  # RGB rows, the main colour first
    colour_fractions: list[float]
    highlight: Array  # RGB
    traits: dict[str, float]
    letters: dict[str, float] = field(default_factory=dict)
    support_indices: list[int] = field(default_factory=list)


class Detector:
    """Detects objects with the shipped segmentation and pentomino networks."""

    def __init__(self) -> None:
        self._segmenter = Segmenter(get_shipped_path("segment.onnx").read_bytes())
        self._pentomino_classifier = PentominoClassifier(get_shipped_path("shapes.onnx").read_bytes())
        self._background: BackgroundModel | None = None
        self.is_background_stale = False  # as of the last detection with no hand in view
        self.background_object_count = 0  # suppressed by the background model: print, or real objects

    def set_background(self, image: RgbImage | None) -> None:
        """Suppress future detections of what `image`, the empty play area, shows. None clears the background."""
        self._background, self.is_background_stale, self.background_object_count = None, False, 0
        if image is not None:
            self.background_object_count = len(self.detect_scene(image))
            self._background = self._segmenter.build_background_model(image)

    def detect_scene(self, image: RgbImage) -> Scene:
        """Return the scene in the RGB `image`."""
        return self.detect_objects(image).scene

    def detect_objects(self, image: RgbImage) -> Detection:
        """Return the scene in the RGB `image`, with its segmentation."""
        return self.measure_objects(self.segment_image(image), image)

    def segment_image(self, image: RgbImage) -> Segmentation:
        """Return the fast pass's segmentation of the RGB `image`."""
        segmentation = self._segmenter.segment_image(image, self._background)
        if not segmentation.hand_mask.any():
            self.is_background_stale = segmentation.is_background_stale
        return segmentation

    def measure_objects(self, segmentation: Segmentation, image: RgbImage) -> Detection:
        """Return the objects that `segmentation` labels, in the coordinates of `image`. Thread-safe."""
        height, width = image.shape[:2]
        scale = np.array([width, height]) / segmentation.labels.shape[::-1]
        blobs = self._measure_blobs(segmentation)
        centres = np.array([blob.centre for blob in blobs])
        colours = np.array([blob.colours[0] for blob in blobs])
        highlights = np.array([blob.highlight for blob in blobs])
        gains = compute_colour_gains(colours, highlights, centres, segmentation.image, segmentation.table_mask)
        objects = [_build_object(index, blob, gains[index], scale) for index, blob in enumerate(blobs)]
        return Detection(Scene(width, height, tuple(objects)), segmentation)

    def _measure_blobs(self, segmentation: Segmentation) -> list[_Blob]:
        """Measure the visible pixels of each label, and then each lower object again with its covered part."""
        windows = _find_windows(segmentation.labels)
        blobs = [_measure_blob(segmentation, index, window) for index, window in enumerate(windows)]
        self._classify_blobs(blobs)
        areas = np.array([blob.traits["area"] for blob in blobs])
        overlaps = find_overlaps(segmentation.labels, windows, areas, _create_interlock_test(blobs))
        covered_masks: dict[int, Mask] = {}
        for overlap in overlaps:
            covered_masks[overlap.lower] = overlap.covered_mask | covered_masks.get(overlap.lower, False)
        for index, covered_mask in covered_masks.items():
            blobs[index] = _measure_blob(segmentation, index, windows[index], covered_mask)
        self._classify_blobs([blobs[index] for index in covered_masks])
        for overlap in overlaps:
            blobs[overlap.upper].support_indices.append(overlap.lower)
        return blobs

    def _classify_blobs(self, blobs: list[_Blob]) -> None:
        masks = [blob.mask for blob in blobs]
        for blob, letters in zip(blobs, self._pentomino_classifier.classify_masks(masks), strict=True):
            blob.letters = letters


def _find_windows(labels: LabelMap) -> list[Window]:
    """Return the bounding box of each of the first MAX_OBJECTS labels."""
    pixel_indices = np.flatnonzero(labels)
    if not len(pixel_indices):
        return []
    pixel_labels = labels.ravel()[pixel_indices]
    starts = np.cumsum(np.bincount(pixel_labels))[:-1]
    coordinates = np.array(np.divmod(pixel_indices[np.argsort(pixel_labels, kind="stable")], labels.shape[1]))
    boxes = np.vstack([np.minimum.reduceat(coordinates, starts, 1), np.maximum.reduceat(coordinates, starts, 1) + 1])
    return [(slice(top, bottom), slice(left, right)) for top, left, bottom, right in boxes.T[:MAX_OBJECTS].tolist()]


def _create_interlock_test(blobs: list[_Blob]) -> Callable[[int, int], bool]:
    """Return `may_interlock` for `find_overlaps`. In a set of pentominoes, one of a pair may be misclassified."""
    scores = [sum(blob.letters.values()) - blob.letters.get("I", 0) for blob in blobs]
    is_pentomino_set = 2 * sum(score > 0.5 for score in scores) > len(blobs)

    def may_interlock(upper: int, lower: int) -> bool:
        has_piece = any(sum(blobs[index].letters.values()) > 0.5 for index in (upper, lower))
        has_notch = scores[lower] > MIN_CONCAVE_LETTER_PROBABILITY and not _is_thin(blobs[upper], blobs[lower])
        return has_notch or (is_pentomino_set and has_piece)

    return may_interlock


def _is_thin(blob: _Blob, pentomino: _Blob) -> bool:
    """Return whether `blob` is too thin to fill a notch of `pentomino`, which may be a mug that it cuts into."""
    elongation, cell_width = blob.traits["length"], np.sqrt(pentomino.traits["area"] / 5)
    width = np.sqrt(blob.traits["area"] * (1 - elongation))
    return bool(elongation > MIN_THIN_ELONGATION and width < MAX_THIN_WIDTH_CELLS * cell_width)


def _measure_blob(segmentation: Segmentation, index: int, window: Window, covered_mask: Mask | None = None) -> _Blob:
    """The geometry includes `covered_mask`, the part of `window` that upper objects hide; the colours do not."""
    extent = segmentation.labels[window] == index + 1
    if covered_mask is not None:
        extent |= covered_mask
    contour, moments = trace_outline(extent), cv2.moments(extent.view(np.uint8), binaryImage=True)
    mask = cv2.fillPoly(extent.astype(np.uint8), [contour], (1,))
    pixels = segmentation.image[window][segmentation.core_labels[window] == index + 1].astype(np.float32)
    diffuse_colour = estimate_diffuse_colour(pixels)
    traits = {
        **compute_shape_descriptors(contour),
        "slant": compute_orientation(mask),
        "area": moments["m00"],
        **_measure_surface(pixels, diffuse_colour),
        "whole": float(segmentation.confidences[index]),
    }
    origin = np.array([window[1].start, window[0].start])
    centre = origin + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    colours, fractions = find_dominant_colours(pixels, diffuse_colour)
    return _Blob(contour + origin, mask, centre, colours, fractions, measure_highlight(pixels), traits)


def _measure_surface(pixels: Array, diffuse_colour: Array) -> dict[str, float]:
    brightness = pixels @ np.ones(3, np.float32) + 9
    sorted_brightness = np.sort(brightness)
    low, median, high = (
        float(sorted_brightness[int(len(sorted_brightness) * quantile)]) for quantile in (0.2, 0.5, 0.85)
    )
    return {
        "texture": min((high - low) / median, 1.0),
        "patchiness": min(float(np.abs(pixels / brightness[:, None] - diffuse_colour / median).mean()) * 10, 1.0),
    }


def _build_object(index: int, blob: _Blob, gain: Array, scale: Array) -> SceneObject:
    corners = cv2.approxPolyDP(blob.contour.astype(np.int32), 0.7, closed=True)[:, 0]
    corners = corners if len(corners) > 2 else blob.contour[:, 0]
    x, y = ((blob.centre + 0.5) * scale).round(1).tolist()
    colours = [(red, green, blue) for red, green, blue in apply_gain(blob.colours, gain).round().tolist()]
    traits = {**blob.traits, "area": blob.traits["area"] * float(scale.prod())}
    outline = tuple(map(tuple, ((corners + 0.5) * scale).astype(int).tolist()))
    rounded = {name: round(float(value), 3) for name, value in traits.items()}
    palette, support_ids = tuple(zip(colours, blob.colour_fractions, strict=True)), tuple(blob.support_indices)
    return SceneObject(index, x, y, colours[0], blob.letters, rounded, outline, palette, support_ids=support_ids)


def compute_signed_distance(obj: SceneObject, point: tuple[float, float]) -> float:
    """Return the distance in pixels from `point` to the outline of `obj`: positive inside, negative outside."""
    return float(cv2.pointPolygonTest(np.array(obj.outline, np.float32), point, True))


def find_object_at(scene: Scene, point: tuple[float, float]) -> int | None:
    """Return the index of the uppermost object at `point` (x, y), or of one within 1.2% of the width, or None."""
    distances = np.array([compute_signed_distance(obj, point) for obj in scene.objects])
    if distances.max(initial=-np.inf) <= -0.012 * scene.width:
        return None
    return int(np.lexsort((-distances, -scene.stack_levels * (distances >= 0)))[0])

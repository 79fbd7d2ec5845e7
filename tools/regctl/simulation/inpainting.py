"""Remove objects from a photo by inpainting the table, to simulate pick-ups."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, GreyImage, LabelMap, Mask, RgbImage

FRINGE_FRACTION = 1 / 90  # of the photo's width; covers an object's blurred edge and contact shadow
SHADOW_FRACTION = 1 / 30  # of the photo's width
LIGHTNESS_WEIGHT = 0.4  # below 1, since chroma separates an object from its shadow better
FOREGROUND_DISTANCE = 9.0  # from the table's colour, in weighted Lab
SEAM_THRESHOLD = 0.03
INPAINT_WIDTH_PIXELS = 160
SUPPORT_MARGIN_PIXELS = 4
MIN_SUPPORT_FRACTION = 0.8  # of the pixels round an object


class EditablePhoto:
    """An RGB photo from which any subset of its objects can be removed."""

    def __init__(self, photo: RgbImage, label_map: LabelMap, extents: Sequence[Mask]) -> None:
        """`label_map` numbers the objects from 1. Each mask in `extents` covers at least its whole object."""
        self._photo, self._label_map = photo, label_map
        self._extents = [_dilate_mask(extent, FRINGE_FRACTION * photo.shape[1]) for extent in extents]
        self._background = _inpaint_background(photo, label_map > 0)

    def render_without(self, indices: Collection[int]) -> RgbImage:
        """Return the photo with the objects at `indices` inpainted."""
        if not indices:
            return self._photo
        others = (self._label_map > 0) & ~np.isin(self._label_map - 1, list(indices))
        removal_mask = np.any([self._extents[index] for index in indices], axis=0) & ~others
        weight = cv2.GaussianBlur(removal_mask.astype(np.float32), (0, 0), 1)
        image = np.asarray(cv2.blendLinear(self._background, self._photo, weight, 1 - weight), np.uint8)
        for index in indices:
            image = _uncover_support(image, self._label_map == index + 1, others)
        return image

    def is_removed_with(self, index: int, outline: Sequence[tuple[int, int]]) -> bool:
        """Return whether removing the object at `index` removes over half of the polygon `outline`."""
        inside = cv2.fillPoly(np.zeros(self._label_map.shape, np.uint8), [np.array(outline, np.int32)], (1,)) > 0
        object_mask = self._extents[index] & np.isin(self._label_map, [0, index + 1])
        return bool(object_mask[inside].mean() > 0.5)


def extend_over_shadows(label_map: LabelMap, label_count: int) -> list[Mask]:
    """Return each label's mask with the nearby table that is nearer to it than to any other label.

    A shadow that stayed behind would be detected as an object.
    """

    def measure_distances(mask: Mask) -> Array:
        return np.asarray(cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3))

    max_distances = np.minimum(measure_distances(label_map > 0), SHADOW_FRACTION * label_map.shape[1])
    return [measure_distances(label_map == label) <= max_distances for label in range(1, label_count + 1)]


def _uncover_support(image: RgbImage, mask: Mask, others: Mask) -> RgbImage:
    """Fill `mask` from its surroundings if those are mostly `others`, as round a key that lies on a book."""
    hole = _dilate_mask(mask, SUPPORT_MARGIN_PIXELS)
    ring = hole & ~mask
    if np.count_nonzero(ring & others) <= MIN_SUPPORT_FRACTION * np.count_nonzero(ring):
        return image
    return np.asarray(cv2.inpaint(image, hole.astype(np.uint8), SUPPORT_MARGIN_PIXELS, cv2.INPAINT_TELEA), np.uint8)


def create_editable_photo(photo: RgbImage, points: Array, boxes: Array | None) -> EditablePhoto:
    """Segment `photo` from labelled `points` (N, 2) and optional `boxes` (N, 4), by colour distance alone.

    The result is independent of the segmentation network, so it shares none of its errors.
    """
    if not len(points):
        return EditablePhoto(photo, np.zeros(photo.shape[:2], np.int32), [])
    lab = _convert_to_weighted_lab(photo)
    if boxes is None:
        label_map = _segment_from_points(lab, points)
        return EditablePhoto(photo, label_map, [label_map == index + 1 for index in range(len(points))])
    extents = np.zeros((len(boxes), *photo.shape[:2]), bool)
    for extent, box in zip(extents, np.maximum(np.round(boxes), 0).astype(int), strict=True):
        extent[box[1] : box[3] + 1, box[0] : box[2] + 1] = True
    return EditablePhoto(photo, _segment_from_boxes(photo, lab, points, extents), list(extents))


def _convert_to_weighted_lab(photo: RgbImage) -> FloatImage:
    lab = cv2.cvtColor(cv2.GaussianBlur(photo, (0, 0), 1).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    return np.asarray(lab * np.array([LIGHTNESS_WEIGHT, 1, 1], np.float32))


def _segment_from_boxes(photo: RgbImage, lab: FloatImage, points: Array, boxes: Array) -> LabelMap:
    """Return a label map: foreground inside exactly one box seeds that object, and a watershed assigns the rest."""
    table_label = len(boxes) + 1
    distance = np.linalg.norm(lab - _fit_table_colour(lab, boxes.sum(axis=0) == 0), axis=2)
    foreground = (distance > FOREGROUND_DISTANCE / 2) & boxes.any(axis=0)
    markers = np.where(foreground & (boxes.sum(axis=0) == 1), boxes.argmax(axis=0) + 1, 0).astype(np.int32)
    markers[distance < FOREGROUND_DISTANCE] = 0
    markers[~foreground] = table_label
    for index, (x, y) in enumerate(points.astype(int).tolist()):
        cv2.circle(markers, (x, y), 3, (index + 1,), -1)
    basins = cv2.watershed(photo, markers)
    label_map = np.zeros(foreground.shape, np.int32)
    for index, box in enumerate(boxes):
        label_map[_fill_holes(_dilate_mask(basins == index + 1, 1) & box) & (label_map == 0)] = index + 1
    return label_map


def _segment_from_points(lab: FloatImage, points: Array) -> LabelMap:
    """Return a label map grown from each point, first over its own colour and then over remaining foreground."""
    seeds = points.astype(int).clip(0, np.array(lab.shape[1::-1]) - 1).tolist()
    colours = [np.median(lab[max(y - 8, 0) : y + 9, max(x - 8, 0) : x + 9], axis=(0, 1)) for x, y in seeds]
    object_distances = np.array([np.linalg.norm(lab - colour, axis=2) for colour in colours])
    nearest = object_distances.min(axis=0)
    table_colour = _fit_table_colour(lab, nearest > FOREGROUND_DISTANCE / 2)
    table_distance = np.linalg.norm(lab - table_colour, axis=2)
    label_map = np.zeros(lab.shape[:2], np.uint16)
    for index, (x, y) in enumerate(seeds):
        cv2.circle(label_map, (x, y), 3, (index + 1,), -1)
    matches = (object_distances < table_distance) & (object_distances < nearest + FOREGROUND_DISTANCE / 2)
    # Cross dark seams last, so that two objects of one colour meet at the seam.
    _grow_labels(label_map, matches & (_compute_seam_strength(lab) < SEAM_THRESHOLD), lab.shape[1] // 4)
    _grow_labels(label_map, matches, lab.shape[1] // 6)
    # A shadow is the table's colour with less light, so it lies on the line from that colour to black.
    black = np.array([-16 * LIGHTNESS_WEIGHT, 0, 0])
    shade = np.clip(
        ((lab - black) * (table_colour - black)).sum(axis=2) / ((table_colour - black) ** 2).sum(axis=-1), 0, 1
    )
    is_foreground = (
        np.linalg.norm(lab - black - shade[..., None] * (table_colour - black), axis=2) > FOREGROUND_DISTANCE
    )
    _grow_labels(label_map, np.broadcast_to(is_foreground, object_distances.shape), lab.shape[1] // 12)
    for index in range(len(seeds)):
        label_map[_fill_holes(label_map == index + 1) & (label_map == 0)] = index + 1
    return label_map.astype(np.int32)


def _compute_seam_strength(lab: FloatImage) -> GreyImage:
    """Return the fraction by which each pixel is darker than the morphological closing of its neighbourhood."""
    lightness = lab[..., 0] + 16 * LIGHTNESS_WEIGHT
    return np.asarray(1 - lightness / cv2.morphologyEx(lightness, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)))


def _grow_labels(label_map: LabelMap, allowed: Array, step_count: int) -> None:
    """Dilate each label of `label_map` in place by one pixel per step, within its own layer of `allowed`."""
    for _ in range(step_count):
        dilated = cv2.dilate(label_map, np.ones((3, 3), np.uint8))
        rows, columns = np.nonzero(dilated * (label_map == 0))
        labels = dilated[rows, columns].astype(int)
        label_map[rows, columns] = np.where(allowed[labels - 1, rows, columns], labels, 0)


def _fit_table_colour(lab: FloatImage, table_mask: Mask) -> Array:
    """Return a quadratic colour surface fitted to `lab` inside `table_mask`, by trimmed least squares."""
    y, x = np.indices(table_mask.shape, np.float32) / max(table_mask.shape)
    terms = np.dstack([np.ones_like(x), x, y, x * x, x * y, y * y])
    design_matrix, colours = terms[::4, ::4][table_mask[::4, ::4]], lab[::4, ::4][table_mask[::4, ::4]]
    if not len(design_matrix):
        return np.asarray(np.median(lab, axis=(0, 1)))
    errors = np.linalg.norm(colours - np.median(colours, axis=0), axis=1)
    for _ in range(4):
        inliers = errors <= np.percentile(errors, 75)
        weights = np.linalg.lstsq(design_matrix[inliers], colours[inliers], rcond=None)[0]
        errors = np.linalg.norm(colours - design_matrix @ weights, axis=1)
    return np.asarray(terms @ weights)


def _inpaint_background(photo: RgbImage, foreground: Mask) -> RgbImage:
    size = INPAINT_WIDTH_PIXELS, max(1, round(INPAINT_WIDTH_PIXELS * photo.shape[0] / photo.shape[1]))
    small = np.asarray(cv2.resize(photo, size, interpolation=cv2.INTER_AREA), np.uint8)
    holes = cv2.resize(foreground.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0
    holes, lab = _dilate_mask(holes, FRINGE_FRACTION * INPAINT_WIDTH_PIXELS), _convert_to_weighted_lab(small)
    # Also mask nearby shadows and missed corners, which inpainting would propagate into the hole.
    holes |= _dilate_mask(holes, INPAINT_WIDTH_PIXELS / 10) & (
        np.linalg.norm(lab - _fit_table_colour(lab, ~holes), axis=2) > FOREGROUND_DISTANCE
    )
    inpainted = cv2.resize(cv2.inpaint(small, holes.astype(np.uint8), 4, cv2.INPAINT_TELEA), photo.shape[1::-1])
    weight = cv2.GaussianBlur(cv2.resize(holes.astype(np.float32), photo.shape[1::-1]), (0, 0), 1).clip(0, 1)
    return np.asarray(cv2.blendLinear(inpainted, photo, weight, 1 - weight), np.uint8)


def _dilate_mask(mask: Mask, radius: float) -> Mask:
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)
    return cv2.dilate(mask.astype(np.uint8), kernel) > 0


def _fill_holes(mask: Mask) -> Mask:
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), -1) > 0

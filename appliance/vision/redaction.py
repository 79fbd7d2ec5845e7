"""Redraw an image for storage: colours, positions and sizes stay, and no text can be read.

Any blur leaves large enough text legible, and a search for text fails open on what it misses. So no pixel is copied:
the table becomes a quadratic surface, and each object a flat silhouette. An object that may be a glyph loses its
outline too: it becomes its convex hull, or a disc if it has such a neighbour.
"""

from enum import IntEnum

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask, RgbImage, compute_pairwise_distances
from appliance.core.scene import Scene, SceneObject
from appliance.vision.colours import estimate_diffuse_colour, find_dominant_colours
from appliance.vision.surface import fit_surface

MAX_WIDTH = 640  # pixels
MIN_PENTOMINO_COUNT = 3  # fewer letter shapes are more likely text than a set of pieces
MIN_RECTILINEARITY = 0.45  # of a pentomino's outline; 1 if all edges are parallel or perpendicular
MAX_PERIMETER_RATIO = 36  # perimeter squared over area; at most 29 for a pentomino, and far more for a word
MAX_SILHOUETTE_PERIMETER_RATIO = 80  # a more intricate outline may be a joined-up word
MAX_STROKE_WIDTH_FRACTION = 0.4  # of a glyph's longer side
MAX_INK_DEVIATION_FRACTION = 0.09  # of the ink's contrast; glare and shading vary more on most solid objects
MIN_INK_TOLERANCE = 8  # of 255; a deviation that is allowed however faint the ink
MAX_GLYPH_SKEW = np.radians(6)  # between the edges of two glyphs of one text
MAX_GLYPH_DISTANCE = 2.2  # between the centres of adjacent glyphs, as a multiple of the sum of their radii
MAX_INK_DISTANCE = 50  # in RGB, between glyphs of one text
MIN_INK_CONTRAST = 60  # of 255, in any channel
MIN_GLYPH_GAP = 0.02  # of the image's longer side; the gap allowed within a text, however small its glyphs


class _Detail(IntEnum):
    """How an object is redrawn."""

    DISC = 0  # hulls would show a 1 or a 7, and redraw a glyph that was split into strokes
    HULL = 1
    OUTLINE = 2
    PENTOMINO = 3  # its outline, in one colour


def redact_image(image: RgbImage, scene: Scene, preserved_id: int | None = None) -> RgbImage:
    """Return the RGB `image` redrawn from `scene`, at most MAX_WIDTH pixels wide.

    `preserved_id` is the id of an object that the owner is teaching, whose pixels are copied unchanged.
    """
    scale = min(1.0, MAX_WIDTH / image.shape[1])
    source: Array = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    canvas = fit_surface(source).clip(0, 255).astype(np.uint8)
    if not scene.objects:
        return canvas
    outlines = _scale_outlines(scene, scale)
    detail_levels = _choose_detail_levels(source, canvas, scene, outlines, scale)
    for index in np.lexsort((-scene.radii, scene.stack_levels)):
        centre = round(scene.objects[index].x * scale), round(scene.objects[index].y * scale)
        _draw_object(canvas, source, outlines[index], centre, detail_levels[index])
    preserved_index = None if preserved_id is None else scene.find_index(preserved_id)
    if preserved_index is not None and scene.objects[preserved_index].outline:
        copy_object_pixels(canvas, source, scene, preserved_index)
    return canvas


def copy_object_pixels(canvas: RgbImage, source: RgbImage, scene: Scene, index: int) -> None:
    """Copy the object at `index` from `source` to `canvas`, which show `scene` at one resolution."""
    outlines = _scale_outlines(scene, source.shape[1] / scene.width)
    is_pentomino = _find_pentominoes(scene, outlines)[index]
    mask = _fill_mask(source, outlines[index] if is_pentomino else cv2.convexHull(outlines[index]))
    canvas[mask] = source[mask]


def _choose_detail_levels(
    source: RgbImage, surface: RgbImage, scene: Scene, outlines: list[Array], scale: float
) -> list[_Detail]:
    """Return how much of each object's shape may be drawn. `surface` is the table, and `scale` maps `scene` to it."""
    is_pentomino = _find_pentominoes(scene, outlines)
    text_pairs = _find_text_pairs(scene, is_pentomino, outlines)
    noise = float(np.median(cv2.absdiff(source, cv2.blur(source, (5, 5))).max(axis=2)))
    is_ink = np.array([_is_ink(source, _fill_mask(source, outline), noise) for outline in outlines])
    max_gap = max(MIN_GLYPH_GAP * max(source.shape), scale * float(np.median(scene.radii)))
    foreground_mask = cv2.absdiff(source, surface).max(axis=2) > MIN_INK_CONTRAST
    connected_pairs = _find_connected_pairs(foreground_mask, outlines, max_gap)
    ink_pairs = connected_pairs & _find_adjacent_pairs(scene) & is_ink[:, None] & is_ink
    # Two glyphs make a text if they have one colour, and three in a row whatever their colours.
    is_between_glyphs = ink_pairs.sum(axis=1) >= 2
    may_be_text = is_between_glyphs | (ink_pairs & (text_pairs | is_between_glyphs)).any(axis=1)
    may_be_text |= is_pentomino & (text_pairs & connected_pairs).any(axis=1)
    has_text_neighbour = text_pairs.any(axis=1)
    may_be_glyph = is_ink | (has_text_neighbour & [obj.is_pentomino for obj in scene.objects])
    may_be_glyph |= [_measure_perimeter_ratio(outline) > MAX_SILHOUETTE_PERIMETER_RATIO for outline in outlines]
    conditions = [is_pentomino & ~has_text_neighbour, may_be_text, may_be_glyph]
    levels = np.select(conditions, [_Detail.PENTOMINO, _Detail.DISC, _Detail.HULL], _Detail.OUTLINE)
    return [_Detail(level) for level in levels.tolist()]


def _draw_object(canvas: RgbImage, source: RgbImage, outline: Array, centre: tuple[int, int], detail: _Detail) -> None:
    mask = _fill_mask(source, outline)
    if not len(pixels := source[mask].astype(np.float32)):
        return
    colours, fractions = find_dominant_colours(pixels, estimate_diffuse_colour(pixels))
    if detail is _Detail.PENTOMINO:
        cv2.fillPoly(canvas, [outline], colours[0].tolist())
    elif detail is _Detail.DISC:
        cv2.circle(canvas, centre, round(np.sqrt(len(pixels) / np.pi)), colours[0].tolist(), cv2.FILLED, cv2.LINE_AA)
    else:
        silhouette_mask = _fill_mask(source, cv2.convexHull(outline)) if detail is _Detail.HULL else mask
        _draw_colour_bands(canvas, source, silhouette_mask, colours, fractions)


def _scale_outlines(scene: Scene, scale: float) -> list[Array]:
    return [_scale_outline(obj, radius, scale) for obj, radius in zip(scene.objects, scene.radii, strict=True)]


def _scale_outline(obj: SceneObject, radius: float, scale: float) -> Array:
    """An object from a stored scene has no outline, and gets a diamond of its `radius`."""
    outline = obj.outline or (obj.x, obj.y) + radius * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    return np.asarray(np.array(outline) * scale, np.int32)


def _fill_mask(image: RgbImage, outline: Array) -> Mask:
    return np.asarray(cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [outline], (1,)), bool)


def _find_pentominoes(scene: Scene, outlines: list[Array]) -> Array:
    """Return a flag for each object that is both classified as a pentomino and shaped like one."""
    is_compact = [_measure_perimeter_ratio(outline) < MAX_PERIMETER_RATIO for outline in outlines]
    is_letter = np.array([obj.is_pentomino and bool(obj.outline) for obj in scene.objects])
    is_rectilinear = [abs(_measure_edge_direction(outline)) > MIN_RECTILINEARITY for outline in outlines]
    is_pentomino = is_letter & is_compact & is_rectilinear
    return np.asarray(is_pentomino & (is_pentomino.sum() >= MIN_PENTOMINO_COUNT))


def _measure_perimeter_ratio(outline: Array) -> float:
    """Return perimeter squared over area, which is 12.6 for a circle."""
    return cv2.arcLength(outline, closed=True) ** 2 / max(cv2.contourArea(outline), 1)


def _is_ink(image: RgbImage, mask: Mask, noise: float) -> bool:
    """Return whether the object in `mask` consists of narrow strokes in one flat colour, as a glyph does."""
    mask_bytes = mask.astype(np.uint8)
    surround = (cv2.dilate(mask_bytes, np.ones((7, 7), np.uint8)) > 0) & ~mask
    if not mask.any() or not surround.any():
        return False
    contrasts = abs(image[mask] - np.median(image[surround], axis=0)).max(axis=1)
    ink_contrast = np.percentile(contrasts, 90)
    ink_mask = np.zeros_like(mask_bytes)
    ink_mask[mask] = contrasts >= ink_contrast / 2
    depths = cv2.distanceTransform(ink_mask, cv2.DIST_L2, 3)
    pixels = image[depths >= depths.max() / 2]  # the edge of a stroke is blurred
    deviation = np.percentile(abs(pixels - np.median(pixels, axis=0)).max(axis=1), 90)
    is_narrow = 2 * depths.max() < MAX_STROKE_WIDTH_FRACTION * max(cv2.boundingRect(mask_bytes)[2:])
    return bool(is_narrow and deviation < max(MIN_INK_TOLERANCE, MAX_INK_DEVIATION_FRACTION * ink_contrast) + 2 * noise)


def _find_adjacent_pairs(scene: Scene) -> Array:
    """Return a matrix that flags objects that are as near each other as consecutive glyphs."""
    return np.asarray(scene.distance_matrix < MAX_GLYPH_DISTANCE * (scene.radii[:, None] + scene.radii))


def _find_text_pairs(scene: Scene, is_pentomino: Array, outlines: list[Array]) -> Array:
    """Return a matrix that flags neighbours of one colour, unless both are pentominoes at different angles."""
    is_near = _find_adjacent_pairs(scene)
    is_same_colour = compute_pairwise_distances(np.array([obj.rgb for obj in scene.objects], float)) < MAX_INK_DISTANCE
    directions = np.array([_measure_edge_direction(outline) for outline in outlines])
    is_skewed = abs(np.angle(directions[:, None] * directions.conj())) / 4 > MAX_GLYPH_SKEW
    return np.asarray(is_near & is_same_colour & ~(is_pentomino[:, None] & is_pentomino & is_skewed))


def _find_connected_pairs(foreground_mask: Mask, outlines: list[Array], max_gap: float) -> Array:
    """Return a matrix that flags objects with at most `max_gap` pixels of table between them."""
    foreground = foreground_mask.astype(np.uint8)
    for outline in outlines:
        cv2.fillPoly(foreground, [outline], (1,))
    kernel = np.ones((round(max_gap) | 1,) * 2, np.uint8)
    components = cv2.connectedComponents(cv2.dilate(foreground, kernel))[1]
    x, y = np.clip([outline[0] for outline in outlines], 0, np.array(foreground.shape[::-1]) - 1).T
    return np.asarray(components[y, x][:, None] == components[y, x])


def _measure_edge_direction(outline: Array) -> complex:
    """Return the length-weighted mean of exp(4i * edge angle), whose modulus is the outline's rectilinearity."""
    corners = cv2.approxPolyDP(outline, 0.015 * cv2.arcLength(outline, closed=True), closed=True)[:, 0] @ [1, 1j]
    edges = corners - np.roll(corners, 1)
    return complex(abs(edges) @ np.exp(4j * np.angle(edges)) / (abs(edges).sum() + 1e-9))


def _draw_colour_bands(canvas: RgbImage, source: RgbImage, mask: Mask, colours: Array, fractions: list[float]) -> None:
    """Fill `mask` with one band for each colour, in the order that `source` has them along its long axis."""
    points = np.argwhere(mask)
    offsets = points - points.mean(axis=0)
    rows, columns = points[np.argsort(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, 1])].T
    nearest = np.square(source[rows, columns][:, None] - colours).sum(axis=2).argmin(axis=1)
    pixel_counts = np.bincount(nearest, minlength=len(colours)).clip(1)
    mean_ranks = np.bincount(nearest, np.arange(len(rows)), len(colours)) / pixel_counts
    order = np.argsort(mean_ranks)
    band_ends = np.cumsum(np.take(fractions, order)) / sum(fractions) * len(rows)
    canvas[rows, columns] = colours[order][np.searchsorted(band_ends, np.arange(len(rows)))]

"""Draw detections and their labels onto an RGB image."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import Scene, SceneObject
from appliance.vision.groups import find_groups

MIN_RADIUS_FOR_NAMES = 22  # in 1/700 of the image's longer side; smaller objects get only their ids
LABEL_GRID_PIXELS = 350  # label positions are searched at this length of the longer side
LABEL_SPACING = 15  # between the baselines of stacked labels, in 1/700 of the longer side
WHITE = (255, 255, 255)
OUTLINE_COLOURS = (WHITE, (255, 230, 0), (255, 110, 255), (110, 255, 90), (255, 150, 60), (160, 190, 255))

type Colour = tuple[int, int, int]


def draw_detections(image: RgbImage, scene: Scene, names: Sequence[tuple[str, str]]) -> RgbImage:
    """Return a copy of `image` with the outlines and groups of `scene`; `names` holds (colour, type) per object.

    Neighbouring outlines differ in colour, and each label has its outline's colour.
    """
    canvas = image.copy()
    ui_scale = max(image.shape) / 700
    line_width, colours = max(1, round(ui_scale)), _choose_outline_colours(scene)
    for group in find_groups(scene):
        corners = np.concatenate([scene.objects[member].outline for member in group.members]).astype(np.int32)
        cv2.polylines(canvas, [cv2.convexHull(corners)], True, (0, 200, 255), line_width, cv2.LINE_AA)
    outlines = [np.array(obj.outline, np.int32) for obj in scene.objects]
    cv2.polylines(canvas, outlines, True, (0, 0, 0), 4 * line_width, cv2.LINE_AA)
    for outline, colour in zip(outlines, colours, strict=True):
        cv2.polylines(canvas, [outline], True, colour, max(1, round(1.6 * ui_scale)), cv2.LINE_AA)
    if len(scene) and np.median(scene.radii) > MIN_RADIUS_FOR_NAMES * ui_scale:
        texts = [f"{obj.id} {' '.join(name)}" for obj, name in zip(scene.objects, names, strict=True)]
        for text, (x, y), colour in zip(texts, _find_label_positions(scene, texts, ui_scale), colours, strict=True):
            draw_label(canvas, text, x, y, ui_scale, colour)
        return canvas
    for obj, outline, colour in zip(scene.objects, outlines, colours, strict=True):
        baseline = max(outline[:, 1].min() - 5 * ui_scale, 10 * ui_scale)
        draw_label(canvas, str(obj.id), obj.x, baseline, 0.8 * ui_scale, colour)
    return canvas


def _choose_outline_colours(scene: Scene) -> list[Colour]:
    """Give each object in turn the colour whose nearest earlier use is farthest away."""
    distances = np.full((len(scene), len(OUTLINE_COLOURS)), np.inf)
    colours = []
    for index in range(len(scene)):
        choice = int(distances[index].argmax())
        distances[:, choice] = np.minimum(distances[:, choice], np.hypot(*(scene.centres - scene.centres[index]).T))
        colours.append(OUTLINE_COLOURS[choice])
    return colours


def find_visible_points(scene: Scene) -> Array:
    """Return for each object the pixel (x, y) that lies deepest in its outline, less any smaller object's."""
    scale = LABEL_GRID_PIXELS / max(scene.width, scene.height)
    label_map = np.zeros((round(scene.height * scale) + 1, round(scene.width * scale) + 1), np.int32)
    for index in sorted(range(len(scene)), key=lambda index: -_compute_outline_area(scene.objects[index])):
        cv2.fillPoly(label_map, [(np.array(scene.objects[index].outline) * scale).astype(np.int32)], (index + 1,))
    points = scene.centres.copy()
    for index in range(len(scene)):
        depths = cv2.distanceTransform(np.pad(label_map == index + 1, 1).astype(np.uint8), cv2.DIST_L2, 3)
        if depths.any():
            points[index] = (np.array(cv2.minMaxLoc(depths)[3]) - 0.5) / scale
    return points


def _compute_outline_area(obj: SceneObject) -> float:
    return cv2.contourArea(np.array(obj.outline, np.int32))


def _find_label_positions(scene: Scene, texts: Sequence[str], ui_scale: float) -> list[tuple[float, float]]:
    """Return the centre and baseline of each of `texts`: on its object, within the image, and off earlier labels."""
    placed: list[tuple[float, float, float]] = []  # x, y and half the width
    spacing = LABEL_SPACING * ui_scale
    for text, (x, y) in zip(texts, find_visible_points(scene).tolist(), strict=True):
        half_width = _measure_text(text, ui_scale)[0] / 2 + 2
        x = min(max(x, half_width), scene.width - half_width)
        occupied = [other_y for other_x, other_y, other in placed if abs(x - other_x) < half_width + other]
        baselines = [max(spacing, y + step * spacing / 2) for step in sorted(range(-6, 7), key=abs)]
        free = (baseline for baseline in baselines if all(abs(baseline - other) >= spacing for other in occupied))
        placed.append((x, next(free, y), half_width))
    return [(x, y) for x, y, _ in placed]


def _get_font(ui_scale: float) -> tuple[int, float]:
    return cv2.FONT_HERSHEY_SIMPLEX, 0.4 * ui_scale


def _measure_text(text: str, ui_scale: float) -> Sequence[int]:
    return cv2.getTextSize(text, *_get_font(ui_scale), max(1, round(ui_scale)))[0]


def draw_label(canvas: RgbImage, text: str, x: float, y: float, ui_scale: float, colour: Colour = WHITE) -> None:
    """Draw `text` on a dark box into `canvas`, centred on the pixel column `x` with its baseline at `y`."""
    width, height = _measure_text(text, ui_scale)
    x, y = int(x - width / 2), int(y)
    cv2.rectangle(canvas, (x - 2, y - height - 1), (x + width + 1, y + 3), (20, 20, 20), -1)
    cv2.putText(canvas, text, (x, y), *_get_font(ui_scale), colour, max(1, round(ui_scale)), cv2.LINE_AA)

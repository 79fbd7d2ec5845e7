"""Draw thumbnails and galleries as RGB images."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import Scene
from appliance.vision.overlay import draw_label

TILE_PIXELS = 150


def draw_thumbnail(image: RgbImage | None, scene: Scene, target_index: int | None, guess_index: int | None) -> RgbImage:
    """Return a 480-pixel-wide view of `scene` with object ids, the target ringed green and the guess red.

    If `image` is None, each object is drawn as a disc of its colour.
    """
    scale = 480 / scene.width
    size = 480, int(np.clip(scene.height * scale, 60, 960))
    canvas: Array = (
        np.full((*size[::-1], 3), 232, np.uint8)
        if image is None
        else cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    )
    points, radius = scene.centres * scale, max(8, int(np.median(scene.radii) * scale))
    if not np.ptp(points, axis=0).any():  # colour swatches all have the same position
        points, radius = points + np.outer(np.arange(len(scene)) - (len(scene) - 1) / 2, [100, 0]), 36
    for index, (obj, (x, y)) in enumerate(zip(scene.objects, points.astype(int).tolist(), strict=True)):
        if image is None:
            cv2.circle(canvas, (x, y), radius, obj.rgb, -1, cv2.LINE_AA)
        if index in (target_index, guess_index):
            cv2.circle(
                canvas,
                (x, y),
                int(radius * 1.4),
                (0, 170, 60) if index == target_index else (225, 30, 30),
                3,
                cv2.LINE_AA,
            )
        letter = max(obj.shape, key=obj.shape.__getitem__) if obj.shape and image is None else ""
        draw_label(canvas, f"{obj.id} {letter}".strip(), x, y, 1.3)
    return canvas


def draw_gallery(rows: Sequence[Sequence[tuple[RgbImage, str]]]) -> RgbImage:
    """Return a grid of square tiles, one for each (RGB image, caption) pair in `rows`."""
    canvas = np.full((TILE_PIXELS * len(rows), TILE_PIXELS * max(map(len, rows)), 3), 255, np.uint8)
    for row_index, row in enumerate(rows):
        for column_index, (image, caption) in enumerate(row):
            tile = canvas[
                row_index * TILE_PIXELS : (row_index + 1) * TILE_PIXELS - 4,
                column_index * TILE_PIXELS : (column_index + 1) * TILE_PIXELS - 4,
            ]
            tile[:] = cv2.resize(image, tile.shape[:2], interpolation=cv2.INTER_AREA)
            draw_label(
                canvas, caption, column_index * TILE_PIXELS + TILE_PIXELS // 2, (row_index + 1) * TILE_PIXELS - 10, 1.1
            )
    return canvas

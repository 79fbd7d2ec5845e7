"""Random scenes as vision would report them, with ground truth for the simulated speakers."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import PENTOMINO_LETTERS, Scene, SceneObject
from appliance.vision.detector import Detector, find_object_at
from regctl.progress import track_progress
from regctl.simulation.layout import lay_out_pentominoes, sample_layout
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import add_camera_artefacts, render_table, sample_environment

WIDTH, HEIGHT = 640, 480


@dataclass(frozen=True)
class SimulatedTable:
    """A scene with the true kind of each object, and whether it has wood grain."""

    scene: Scene
    kinds: tuple[str, ...]  # each object's true letter or kind
    grained: tuple[bool, ...]


def detect_rendered_table(detector: Detector, image: RgbImage, pieces: list[Piece]) -> SimulatedTable:
    """Return the detections in `image` that match one of `pieces`, without false positives."""
    scene = detector.detect_scene(image)
    pieces_by_index = {find_object_at(scene, piece.find_interior_point()): piece for piece in pieces}
    matches = [(scene.objects[index], piece) for index, piece in pieces_by_index.items() if index is not None]
    return SimulatedTable(
        replace(scene, objects=tuple(obj for obj, _ in matches)),
        tuple(piece.kind for _, piece in matches),
        tuple(piece.grain > 0.07 for _, piece in matches),
    )


def sample_rendered_tables(rng: Generator, count: int) -> list[SimulatedTable]:
    """Render `count` random tables, run the detector, and return those with at least three detections."""
    detector, shape = Detector(), (288, 384)
    tables = []
    for _ in track_progress(range(count), "Rendering tables"):
        is_pentomino_set = rng.random() < 0.3
        pieces = (
            lay_out_pentominoes(rng, shape, int(rng.integers(5, 37)), 0.3)
            if is_pentomino_set
            else sample_layout(rng, shape)
        )
        image, _ = render_table(sample_environment(rng, shape), pieces)
        tables.append(detect_rendered_table(detector, add_camera_artefacts(rng, image, 0.5), pieces))
    return [table for table in tables if len(table.scene) > 2]


def sample_positions(rng: Generator, count: int, min_distance: float) -> Array:
    """Return up to `count` points (N, 2), partly clustered and at least `min_distance` pixels apart."""
    size = np.array([WIDTH, HEIGHT]) * np.maximum(rng.uniform(0.55, 0.9, 2), min(0.92, min_distance * count**0.5 / 400))
    low = (np.array([WIDTH, HEIGHT]) - size) * rng.uniform(0.25, 0.75, 2)
    cluster_probability = rng.uniform(0, 0.6)
    points = np.array([low + size * rng.random(2)])
    for _ in range(count * 40):
        angle = rng.uniform(0, 2 * np.pi)
        adjacent = points[-1] + min_distance * rng.uniform(1, 1.25) * np.array([np.cos(angle), np.sin(angle)])
        point = adjacent if rng.random() < cluster_probability else low + size * rng.random(2)
        if len(points) == count:
            break
        if (abs(point - low - size / 2) <= size / 2).all() and np.hypot(*(points - point).T).min() >= min_distance:
            points = np.vstack([points, point])
    return points


def recolour_table(rng: Generator, table: SimulatedTable, palette: Array) -> SimulatedTable:
    """Return `table` with colours from `palette` (K, 3); some objects copy their nearest neighbour's colour."""
    scene = table.scene
    subset = palette[rng.integers(len(palette), size=rng.choice([3, 4, 6, 10, 16]))]
    colours = subset[rng.integers(len(subset), size=len(scene))]
    for index in np.flatnonzero(rng.random(len(scene)) < 0.2):
        colours[index] = colours[scene.distance_matrix[index].argmin()]
    colours = np.clip(colours + rng.normal(0, rng.choice([2, 6, 12]), colours.shape), 0, 255)
    objects = tuple(replace(obj, rgb=tuple(rgb)) for obj, rgb in zip(scene.objects, colours.tolist(), strict=True))
    return replace(table, scene=replace(scene, objects=objects))


def sample_featureless_table(rng: Generator, count: int) -> SimulatedTable:
    """Return up to `count` objects with positions only, or with a noisy distribution over letters."""
    points = sample_positions(rng, count, min_distance=rng.uniform(28, 50))
    has_letters = rng.random() < 0.3
    kinds = tuple(str(rng.choice(list(PENTOMINO_LETTERS))) if has_letters else "" for _ in points)
    objects = tuple(
        SceneObject(
            index,
            x,
            y,
            (0, 0, 0),
            {kind: 0.75, str(rng.choice(list(PENTOMINO_LETTERS.replace(kind, "")))): 0.25} if kind else None,
        )
        for index, ((x, y), kind) in enumerate(zip(points.tolist(), kinds, strict=True))
    )
    return SimulatedTable(Scene(WIDTH, HEIGHT, objects), kinds, (False,) * len(objects))


def sample_monochrome_scene(rng: Generator, palette: Array) -> Scene:
    """Return objects of one hue from `palette`, or grey, that differ in size and lightness."""
    points = sample_positions(rng, int(rng.integers(4, 11)), min_distance=rng.uniform(28, 50))
    tint = palette[rng.integers(len(palette))] if rng.random() < 0.3 else np.full(3, 128.0)
    shades = rng.uniform(-1, 1, (len(points), 1)) * rng.uniform(0.45, 0.75)
    colours = tint + shades * np.where(shades > 0, 255 - tint, tint)
    areas = 400 * np.exp(rng.uniform(-1, 1, len(points)) * rng.uniform(0.4, 1.1))
    objects = tuple(
        SceneObject(index, x, y, tuple(rgb), traits={"area": area})
        for index, ((x, y), rgb, area) in enumerate(zip(points.tolist(), colours.tolist(), areas.tolist(), strict=True))
    )
    return Scene(WIDTH, HEIGHT, objects)


def sample_swatches(rng: Generator, palette: Array) -> SimulatedTable:
    """Return three or four colours at one position, often similar ones, to train words for shades."""
    colours = palette[rng.integers(len(palette), size=4)]
    for index in range(1, int(rng.integers(1, 5))):
        nearest = np.argsort(np.linalg.norm(palette - colours[0], axis=1))[: rng.choice([40, 150])]
        colours[index] = palette[rng.choice(nearest)]
    colours = np.clip(colours + rng.normal(0, 7, colours.shape), 0, 255)[: rng.integers(3, 5)]
    objects = tuple(SceneObject(index, WIDTH / 2, HEIGHT / 2, tuple(rgb)) for index, rgb in enumerate(colours.tolist()))
    return SimulatedTable(Scene(WIDTH, HEIGHT, objects), ("",) * len(objects), (False,) * len(objects))

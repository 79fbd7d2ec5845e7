"""The crowded table's benchmark: from a frame to masks and names, against a grid of prompts with float32 embeddings.

The tables are rendered from drawings of the clip-art library that also gave the networks and the selector their
training sprites, and tables of other seeds served as a development check. So the F1 scores are no independent test.
"""

import contextlib
import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from appliance.app.loop import Loop
from appliance.core.arrays import Array, RgbImage
from appliance.core.errors import DeviceError
from appliance.core.scene import Scene
from appliance.devices.recorded import RecordedCamera, create_recorded_devices
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.naming import choose_nouns
from appliance.storage.state import StateDirectory
from appliance.vision.embedding import embed_scene
from appliance.vision.encoder import Encoder
from appliance.vision.refiner import Refiner
from regctl.bench.compute import SEED, BenchmarkResults, measure_median_ms
from regctl.data.perception import SlowPass, detect_objects
from regctl.data.vision_models import ensure_vision_model
from regctl.evaluation.detection import compute_f1
from regctl.evaluation.grid_baseline import GridRefiner
from regctl.evaluation.photos import get_outlines, match_boxes
from regctl.simulation.drawn_tables import render_drawings
from regctl.simulation.heaps import compute_visible_masks, lay_out_touching_drawings
from regctl.simulation.pieces import Piece
from regctl.simulation.tabletop import create_plain_environment
from regctl.training.vision.encoder import ensure_float_encoder

OBJECT_COUNT = 12
TABLE_COUNT = 5
FRAME_SHAPE = (720, 960)
NOISE_SIGMA = 2.0  # of 255
TICK_SECONDS = 0.1
MIN_TICK_COUNT, MAX_TICK_COUNT = 6, 100  # the motion gate waits for a still image


class CrowdedTable(NamedTuple):
    """A frame of OBJECT_COUNT touching drawings with their labels, and a frame with one more laid against them."""

    frame: RgbImage
    boxes: Array  # (N, 4)
    next_frame: RgbImage


def render_crowded_table(seed: int) -> CrowdedTable:
    """Return the table of `seed`. Each frame has its own sensor noise."""
    rng = np.random.default_rng([SEED, seed])
    pieces: list[Piece] = []
    while len(pieces) <= OBJECT_COUNT:
        pieces = lay_out_touching_drawings(rng, FRAME_SHAPE, OBJECT_COUNT + 1)

    def render_frame(shown: Sequence[Piece]) -> RgbImage:
        image = render_drawings(create_plain_environment(FRAME_SHAPE), shown)[0]
        return np.asarray(rng.normal(image, NOISE_SIGMA).round().clip(0, 255), np.uint8)

    pixels = [np.argwhere(mask)[:, ::-1] for mask in compute_visible_masks(pieces[:-1], FRAME_SHAPE)]
    boxes = np.array([[*points.min(axis=0), *points.max(axis=0) + 1] for points in pixels])
    return CrowdedTable(render_frame(pieces[:-1]), boxes, render_frame(pieces))


def benchmark_scene(bundle: Bundle, table_count: int = TABLE_COUNT) -> BenchmarkResults:
    """Time each pipeline on `table_count` tables, in alternation and on one thread, and score its boxes."""
    directory, encoder = ensure_vision_model("refiner"), Encoder(ensure_vision_model("encoder"))
    refiner, tables = Refiner(directory), [render_crowded_table(seed) for seed in range(table_count)]
    pipelines: dict[str, Callable[[RgbImage], Scene]] = {
        "scene": partial(_name_objects, bundle, refiner.refine_segmentation, encoder),
        "scene, grid and float32": partial(
            _name_objects, bundle, GridRefiner(directory).refine_segmentation, Encoder(ensure_float_encoder())
        ),
        "scene, the fast pass with no names": lambda frame: detect_objects(frame, None),
    }
    return _compare_pipelines(pipelines, tables) | _benchmark_service(refiner, encoder, tables)


def _name_objects(bundle: Bundle, slow_pass: SlowPass, encoder: Encoder, frame: RgbImage) -> Scene:
    scene = embed_scene(detect_objects(frame, slow_pass), frame, encoder)
    choose_nouns(bundle, scene)
    return scene


def _compare_pipelines(
    pipelines: dict[str, Callable[[RgbImage], Scene]], tables: list[CrowdedTable]
) -> BenchmarkResults:
    durations: dict[str, list[float]] = {name: [] for name in pipelines}
    match_counts, detection_counts = Counter[str](), Counter[str]()
    for run_pipeline in pipelines.values():
        run_pipeline(tables[0].next_frame)  # loads the vocabulary, and allocates each network's memory
    for table in tables:
        for name, run_pipeline in pipelines.items():
            start_time = time.perf_counter()
            scene = run_pipeline(table.frame)
            durations[name].append(1000 * (time.perf_counter() - start_time))
            match_counts[name] += len(match_boxes(get_outlines(scene), table.boxes))
            detection_counts[name] += len(scene)
    return {
        name: {
            "median_ms": round(float(np.median(durations[name])), 1),
            "box_f1": compute_f1(match_counts[name], OBJECT_COUNT * len(tables), detection_counts[name]),
        }
        for name in pipelines
    }


def _benchmark_service(refiner: Refiner, encoder: Encoder, tables: list[CrowdedTable]) -> BenchmarkResults:
    durations = [_time_service(refiner, encoder, table) for table in tables]
    scene_ms, added_ms, unchanged_ms = np.median(durations, axis=0).round(2).tolist()
    return {
        "scene, in the service": {"median_ms": scene_ms},
        "scene, one object added": {"median_ms": added_ms, "fraction_of_scene": round(added_ms / scene_ms, 2)},
        "scene, an unchanged frame": {"median_ms": unchanged_ms},
    }


def _time_service(refiner: Refiner, encoder: Encoder, table: CrowdedTable) -> list[float]:
    """Return the milliseconds that the loop and its workers take for `table`, its added object, and one idle tick."""
    devices = create_recorded_devices()
    assert isinstance(devices.camera, RecordedCamera)
    camera, times = devices.camera, itertools.count(0, TICK_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        loop = Loop(
            devices,
            StateDirectory(Path(directory)),
            None,
            None,
            0,
            simulated_time=True,
            load_encoder=lambda: encoder,
            load_refiner=lambda: refiner,
        )

        def settle_frame(frame: RgbImage) -> None:
            camera.frame = frame
            for tick_count in range(1, MAX_TICK_COUNT):
                loop.tick(next(times))
                if tick_count >= MIN_TICK_COUNT and loop.tables.is_settled:
                    return
            raise DeviceError(f"the scene was not final after {MAX_TICK_COUNT} ticks")

        with contextlib.closing(loop):
            durations = [
                measure_median_ms(partial(settle_frame, frame), 1) for frame in (table.frame, table.next_frame)
            ]
            return [*durations, measure_median_ms(lambda: loop.tick(next(times)), 50)]

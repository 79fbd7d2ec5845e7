"""Time each command as a subprocess, at the default input size and at ten times that size."""

import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from appliance.core.errors import DeviceError
from appliance.core.scene import Scene
from appliance.core.scene_records import SceneRecord
from appliance.lexicon.naming import choose_display_names
from appliance.storage.bundles import read_bundle
from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import write_image
from regctl.bench.compute import SEED, BenchmarkResults, create_description, create_grid_scene
from regctl.bench.processes import REGCTL_COMMAND, read_peak_mb
from regctl.data.episodes import Episode, encode_json_lines, serialize_episode
from regctl.progress import track_progress
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment
from regctl.training.bundle.weights import Weights

OBJECT_COUNT, PIXEL_COUNT, WORD_COUNT, EPISODE_COUNT = 36, 1_200_000, 20, 600  # at scale 1
# Only the inputs whose names contain "*" are scaled.
COMMANDS = {
    "see, objects": "see table*.jpg --out seen.jpg",
    "see, pixels": "see photo*.jpg --out seen.jpg",
    "resolve, objects": "resolve table*.jpg WORDS",
    "resolve, pixels": "resolve photo*.jpg WORDS",
    "resolve, words": "resolve table.jpg WORDS* --explain",
    "resolve, vocabulary": "resolve table.jpg WORDS --model words*.bundle",
    "resolve, episodes": "resolve --episodes talk*.jsonl --json",
    "describe, objects": "describe table*.jpg",
    "describe, vocabulary": "describe table.jpg --model words*.bundle",
    "calibrate, pixels": "calibrate --image photo*.jpg --state calibrated",
    "train, episodes": "train talk*.jsonl --base shipped --out trained.bundle",
    "eval, episodes": "eval talk*.jsonl --html report.html",
    "inspect, vocabulary": "inspect words*.bundle --word red",
    "deploy, vocabulary": "deploy words*.bundle ./state",
    "status, episodes": "status ./state*",
    "pull, episodes": "pull ./state* --into rounds*",
    "report, episodes": "report --rounds rounds* --html day.html --csv day.csv",
    "replay, objects": "replay play*.jsonl",
}


def benchmark_scaling() -> BenchmarkResults:
    """Return the seconds and the peak memory of each of COMMANDS at both scales."""
    rows_by_name: BenchmarkResults = {name: {} for name in COMMANDS}
    with tempfile.TemporaryDirectory() as directory:
        for suffix, scale_factor in (("", 1), ("10", 10)):
            write_inputs(Path(directory), suffix, scale_factor)
            for name, command in track_progress(list(COMMANDS.items()), "Timing commands"):
                texts = {
                    "WORDS": create_description(WORD_COUNT),
                    f"WORDS{suffix}": create_description(WORD_COUNT * scale_factor),
                }
                seconds, megabytes = _measure_command(
                    [texts.get(argument, argument) for argument in command.replace("*", suffix).split()], directory
                )
                rows_by_name[name] |= {
                    f"seconds_x{scale_factor}": round(seconds, 2),
                    f"peak_mb_x{scale_factor}": megabytes,
                }
    return rows_by_name


def _measure_command(arguments: list[str], directory: str) -> tuple[float, int]:
    started = time.monotonic()
    with subprocess.Popen([*REGCTL_COMMAND, *arguments], cwd=directory, stdout=subprocess.DEVNULL) as child:
        peak = 0
        # Polled, since ru_maxrss of a child starts at its parent's value.
        while child.poll() is None:
            peak = max(peak, read_peak_mb(child.pid))
            time.sleep(0.01)
    if child.returncode:
        raise DeviceError(f"regctl {arguments[0]} failed")
    return time.monotonic() - started, peak


def write_table_image(path: Path, object_count: int, pixel_count: int) -> None:
    """Write a rendered table with `object_count` pieces and about `pixel_count` pixels to `path`."""
    image = render_table(
        create_plain_environment((960, 1280)),
        lay_out_pentominoes(np.random.default_rng(SEED), (960, 1280), object_count, 0.1),
    )[0]
    resize_factor = (pixel_count / (960 * 1280)) ** 0.5
    write_image(path, np.asarray(cv2.resize(image, None, fx=resize_factor, fy=resize_factor), np.uint8))


def write_inputs(directory: Path, suffix: str, scale_factor: int) -> None:
    """Write every input of COMMANDS to `directory`, at `scale_factor` and with `suffix` in each name."""
    write_table_image(directory / f"table{suffix}.jpg", OBJECT_COUNT * scale_factor, PIXEL_COUNT)
    write_table_image(directory / f"photo{suffix}.jpg", OBJECT_COUNT, PIXEL_COUNT * scale_factor)
    presses = [
        {"at": timestamp, "press": "green" if timestamp < 12 and timestamp % 3 else "red"} for timestamp in range(1, 24)
    ]
    (directory / f"play{suffix}.jsonl").write_bytes(encode_json_lines([{"frame": f"table{suffix}.jpg"}, *presses]))

    shipped = read_bundle(None)
    weights = Weights.from_file(shipped)
    words = [f"{word}{copy or ''}" for copy in range(scale_factor) for word in weights.vocabulary.words]
    vocabulary = weights.vocabulary.model_copy(update={"words": words})
    scaled_weights = replace(weights, vocabulary=vocabulary, words=np.tile(weights.words, (scale_factor, 1)))
    (directory / f"words{suffix}.bundle").write_bytes(scaled_weights.serialize({}))

    scenes = [create_grid_scene(OBJECT_COUNT, seed) for seed in range(EPISODE_COUNT * scale_factor // 2)]
    episodes = [
        episode
        for scene in scenes
        for episode in _create_episode_pair(scene, choose_display_names(shipped.bundle, scene))
    ]
    (directory / f"talk{suffix}.jsonl").write_bytes(encode_json_lines(map(serialize_episode, episodes)))
    with open_journal(StateDirectory(directory / f"state{suffix}").journal_path) as journal:
        journal.add_rounds((_create_entry(index, episode), None) for index, episode in enumerate(episodes))


def _create_episode_pair(scene: Scene, labels: list[tuple[str, str]]) -> list[Episode]:
    texts = [f"the {colour} {kind}" for colour, kind in labels]
    return [
        Episode(texts[0], scene, 0),
        Episode(f"{texts[7]} next to {texts[scene.distance_matrix[7].argmin()]}", scene, 7),
    ]


def _create_entry(index: int, episode: Episode) -> Entry:
    scene = SceneRecord.from_scene(episode.scene)
    return Entry(id=f"{index:032x}", game="find", scene=scene, outcome="lost", text=episode.text, target=episode.target)

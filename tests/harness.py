"""Shared test support: a fixed table, the CLI as a subprocess, and the loop in simulated time."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from appliance.app.loop import Loop
from appliance.core.errors import RegError
from appliance.core.events import Button
from appliance.core.runtime import get_models_directory
from appliance.core.scene import Scene, SceneObject
from appliance.devices.recorded import create_recorded_devices
from appliance.dialogue.presses import DOUBLE_PRESS_SECONDS
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.language.typed_turns import parse_typed_turn
from appliance.speech.voice import Voice
from appliance.storage.state import StateDirectory
from appliance.vision.detector import find_object_at
from regctl.cli import main
from regctl.simulation.layout import PIECE_COLOURS
from regctl.simulation.outlines import create_pentomino
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment
from regctl.simulation.voices import synthesise_speech

ROOT = Path(__file__).parent.parent
REGCTL = str(Path(sys.executable).with_name("regctl"))
GREEN, RED, OWNER = Button
COLOURS = dict(
    zip(
        "red orange yellow green lime blue teal purple pink brown grey wood".split(),
        PIECE_COLOURS,
        strict=True,
    )
)
LAYOUT = [
    "red X", "blue I", "yellow U", "green T",
    "purple N", "orange L", "red X", "blue V",
    "green W", "pink P", "grey Z", "yellow U",
]  # fmt: skip
PIECES = [
    Piece(letter, create_pentomino(letter), 25, COLOURS[colour], 95 + 150 * (i % 4), 90 + 150 * (i // 4), i * 0.9)
    for i, (colour, letter) in enumerate(name.split() for name in LAYOUT)
]
STAGE = create_plain_environment((480, 640))
TABLE_IMAGE = render_table(STAGE, PIECES)[0]
SCENE = Scene(
    640,
    480,
    tuple(
        SceneObject(index, piece.x, piece.y, tuple(piece.rgb * 255.0), {piece.kind: 0.99}, {"area": 3100})
        for index, piece in enumerate(PIECES)
    ),
)


def remove_object(scene, object_id):
    return replace(scene, objects=tuple(obj for obj in scene.objects if obj.id != object_id))


def run_cli(*arguments, ok=True, env=None, **options):
    # pytest's own warning filter does not reach a subprocess.
    env = os.environ | {"PYTHONWARNINGS": "error::DeprecationWarning,error::FutureWarning"} | (env or {})
    result = subprocess.run([REGCTL, *map(str, arguments)], capture_output=True, text=True, env=env, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stderr
    return result


def run_cli_json_lines(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, "--json", **options).stdout.splitlines()]


def run_cli_json(*arguments, **options):
    (record,) = run_cli_json_lines(*arguments, **options)
    return record


def run_cli_expecting_error(*arguments, **options):
    """Run a command that must fail, and return its single line of stderr."""
    (line,) = run_cli(*arguments, ok=False, **options).stderr.splitlines()
    return line


@contextlib.contextmanager
def raises_caused_by(error_type, match=None):
    """Expect a RegError, or the CLI's exit, that matches `match` and has an `error_type` in its chain of causes."""
    with pytest.raises((RegError, SystemExit), match=match) as raised:
        yield raised
    chain = [raised.value]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    assert any(isinstance(error, error_type) for error in chain), chain


def run_cli_raising(error_type, *arguments, match=None):
    """Run a command in this process, where the type of its error is visible. It must exit with one line."""
    with (
        mock.patch.object(sys, "argv", ["regctl", *map(str, arguments)]),
        mock.patch.dict(os.environ),
        raises_caused_by(error_type, match) as raised,
    ):
        main()
    assert raised.type is SystemExit and len(raised.value.code.splitlines()) == 1


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


class LoopHarness:
    """The real loop on recorded devices in simulated time, with methods that simulate a visitor.

    With `threaded`, the workers run on their threads, and each tick waits for all but those in `blocked_workers`.
    """

    def __init__(
        self,
        directory,
        recogniser=None,
        synthesiser=None,
        seed=0,
        devices=None,
        tick_seconds=0.04,
        encoder=None,
        recorder=None,
        threaded=False,
        stages=None,
        refiner=None,
    ):
        self.devices, self.blocked_workers = devices or create_recorded_devices(), set()
        voice = synthesiser and Voice(synthesiser, get_models_directory() / "phrases", synchronous=True)
        options = {"load_encoder": lambda: encoder, "recorder": recorder, "simulated_time": not threaded}
        options["load_refiner"] = lambda: refiner
        self.loop = Loop(self.devices, StateDirectory(directory), recogniser, voice, seed, stages=stages, **options)
        self.now, self.tick_seconds, self.lines, self.illumination = 0.0, tick_seconds, [], np.ones(3)
        self.loop.transcript.subscribe(lambda line: self.lines.append((line.speaker, line.text)))
        self.transcript_lines = []
        self.loop.transcript.subscribe(lambda line: self.transcript_lines.append(line))
        self._next_press_times = {}
        self.show_pieces(PIECES)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loop.close()

    @property
    def game(self):
        return self.loop.dialogue.game

    @property
    def last_prompt_ids(self):
        return next((line.prompt_ids for line in reversed(self.transcript_lines) if line.speaker == "device"), ())

    def get_last_line(self, speaker):
        return next((text for line_speaker, text in reversed(self.lines) if line_speaker == speaker), None)

    def run_for(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += self.tick_seconds
            self.loop.tick(self.now)
            self._wait_for_workers()

    def _wait_for_workers(self):
        pool = self.loop.workers
        workers = [worker for name, worker in pool.workers.items() if name not in self.blocked_workers]
        while worker := next((worker for worker in workers if worker.pending_count), None):
            pool.wait_until_idle(worker)
            pool.raise_if_hung()

    def run_until(self, condition, timeout_seconds=30):
        end = self.now + timeout_seconds
        while not condition():
            assert self.now < end, self.lines
            self.run_for(self.tick_seconds)

    def wait_for_silence(self):
        self.run_for(0.1)
        while self.loop.is_speaking:
            self.run_for(self.tick_seconds)
        self.run_for(self.tick_seconds)

    def show_pieces(self, pieces):
        self.pieces = pieces
        self.devices.camera.frame = np.clip(render_table(STAGE, pieces)[0] * self.illumination, 0, 255).astype(np.uint8)
        self.run_for(0.8)

    def get_object_id(self, piece):
        scene = self.loop.dialogue.table.scene
        return scene.objects[find_object_at(scene, piece.find_interior_point())].id

    def pick_up(self, object_id):
        self.show_pieces([piece for piece in self.pieces if self.get_object_id(piece) != object_id])

    def press_button(self, button, seconds=0.1):
        """Press `button` for `seconds`, after waiting out the double-press window of its previous press."""
        self.run_for(self._next_press_times.get(button, 0) - self.now)
        self.devices.buttons.schedule_press(button, self.now, seconds)
        self.run_for(seconds + 0.05)
        self._next_press_times = {button: self.now + DOUBLE_PRESS_SECONDS}

    def start_game(self, button):
        self.press_button(button)
        self.wait_for_silence()
        self.wait_for_silence()

    def type_text(self, text):
        self.loop.post_event(parse_typed_turn(text, DEVICE_LANGUAGE))
        self.run_for(0.1)

    def speak_text(self, text, voice="slt"):
        clip = synthesise_speech(text, voice)
        self.devices.microphone.add_clip(clip, self.now + 0.3)
        self.run_for(len(clip) / 16000 + 0.8)

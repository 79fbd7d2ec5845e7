"""The fixed tables and synthetic speech clips that the real-time benchmarks use."""

import shutil
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import AudioSamples, RgbImage
from appliance.core.ports import ASR_SAMPLE_RATE
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.simulation.layout import PIECE_COLOURS
from regctl.simulation.outlines import create_pentomino
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment
from regctl.simulation.voices import FLITE_VOICES, synthesise_speech

PAUSE_SAMPLES = np.zeros(int(0.7 * ASR_SAMPLE_RATE), np.int16)
IMAGE_SHAPE = (480, 640)
MIN_AUDIBLE_AMPLITUDE = 300

type Clips = list[tuple[AudioSamples, Piece]]  # each clip's samples, and its target


class FrozenTable(NamedTuple):
    """A fixed benchmark table: its pieces, its (target index, text) descriptions, and its renderer."""

    pieces: list[Piece]
    descriptions: list[tuple[int, str]]
    is_everyday: bool

    def render_image(self, absent_index: int | None = None) -> RgbImage:
        """Return the table's image, without the piece at `absent_index`."""
        pieces = [piece for index, piece in enumerate(self.pieces) if index != absent_index]
        render = render_drawings if self.is_everyday else render_table
        return render(create_plain_environment(IMAGE_SHAPE), pieces)[0]


def load_frozen_tables() -> tuple[FrozenTable, FrozenTable]:
    """Return the table of pentominoes and the table of everyday objects from frozen.toml."""
    data = tomllib.loads(Path(__file__).with_name("frozen.toml").read_text())
    pieces = [
        Piece(letter, create_pentomino(letter), 28, PIECE_COLOURS[colour], x, y, np.radians(degrees))
        for letter, colour, x, y, degrees in data["pieces"]
    ]
    objects = [create_drawing_piece(name, 30, x, y) for name, x, y in data["objects"]]
    return FrozenTable(pieces, data["descriptions"], False), FrozenTable(objects, data["object_descriptions"], True)


def synthesise_clips(table: FrozenTable, count: int) -> Clips:
    """Return the first `count` descriptions of `table` as synthetic speech, each with its target."""
    voices = FLITE_VOICES if shutil.which("flite") else ("piper",)
    # Every third description has a pause, so the voice rotation shifts every 18 clips to decorrelate them.
    return [
        (synthesise_clip(text, voices[(index + index // 18) % len(voices)]), table.pieces[target])
        for index, (target, text) in enumerate(table.descriptions[:count])
    ]


def synthesise_clip(text: str, voice: str) -> AudioSamples:
    """Synthesise `text`, with a pause at each slash. The clip ends at its last audible sample, where latency starts."""
    parts = [_trim_silence(synthesise_speech(part, voice)) for part in text.split("/")]
    return np.concatenate([segment for part in parts for segment in (PAUSE_SAMPLES, part)][1:])


def _trim_silence(samples: AudioSamples) -> AudioSamples:
    audible_indices = np.flatnonzero(np.abs(samples.astype(int)) > MIN_AUDIBLE_AMPLITUDE)
    return samples[audible_indices[0] : audible_indices[-1]]

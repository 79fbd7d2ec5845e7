"""Read audio files."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from appliance.core.arrays import Array, AudioSamples
from appliance.core.errors import LimitError, UnsupportedFormatError
from appliance.core.ports import ASR_SAMPLE_RATE

MAX_SECONDS = 600
MAX_NORMALISED_PEAK = 1.2  # a higher peak indicates floating-point samples that were not normalised to 1


def read_clip(path: Path, max_seconds: float = MAX_SECONDS) -> AudioSamples:
    """Return the audio at `path`, of any rate, depth and channel count, as mono 16 kHz int16 samples.

    Raise InputError if its format is unsupported or it lasts more than `max_seconds`.
    """
    with _open_clip(path, max_seconds) as file:
        blocks = [_select_loudest_channel(block) for block in file.blocks(2**18, dtype="float32", always_2d=True)]
        samples = soxr.resample(np.concatenate([np.zeros(0, np.float32), *blocks]), file.samplerate, ASR_SAMPLE_RATE)
    peak = float(np.abs(samples).max(initial=0))
    gain = 0.5 / peak if peak > MAX_NORMALISED_PEAK else 1
    return np.asarray((samples * gain * 32768).round().clip(-32768, 32767), np.int16)


def validate_clip_file(path: Path, max_seconds: float = MAX_SECONDS) -> None:
    """Raise InputError if the header shows an unsupported format or a duration over `max_seconds`."""
    with _open_clip(path, max_seconds):
        pass


@contextmanager
def _open_clip(path: Path, max_seconds: float) -> Generator[soundfile.SoundFile]:
    """Decoding errors in the caller's block become InputError too."""
    try:
        with path.open("rb") as binary_file, soundfile.SoundFile(binary_file) as file:
            if file.frames > max_seconds * file.samplerate:
                raise LimitError(f"{path}: longer than the limit of {max_seconds:g} seconds")
            yield file
    except soundfile.LibsndfileError as error:
        advice = "if it is an m4a, as phones record, convert it first"
        raise UnsupportedFormatError(
            f"{path}: not a WAV, FLAC, Ogg or MP3 file ({error.error_string}); {advice}"
        ) from None


def _select_loudest_channel(block: Array) -> Array:
    """Return one channel of `block` [sample, channel]. Averaging would cancel channels wired out of phase."""
    block = np.nan_to_num(block, posinf=0, neginf=0)
    return np.asarray(block[:, block.std(axis=0).argmax()])

"""Synthesise visitors' speech for tests and evaluation, and mix it with noise."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import soxr
from numpy.random import Generator

from appliance.core.arrays import AudioSamples
from appliance.core.errors import DeviceError, InputError
from appliance.core.ports import ASR_SAMPLE_RATE, TTS_SAMPLE_RATE
from appliance.speech.clips import read_clip
from appliance.speech.models import ensure_piper_voice
from appliance.speech.voice import Synthesiser

FLITE_VOICES = ("slt", "rms", "awb")


@cache
def _load_piper() -> Synthesiser:
    return Synthesiser(ensure_piper_voice())


def synthesise_speech(text: str, voice: str) -> AudioSamples:
    """Return `text` as 16 kHz int16 samples, spoken by `voice`: "piper" or one of `FLITE_VOICES`."""
    if voice == "piper":
        return np.asarray(soxr.resample(_load_piper()(text), TTS_SAMPLE_RATE, ASR_SAMPLE_RATE) // 2)
    if voice not in FLITE_VOICES:
        raise InputError(f"there is no voice {voice!r}; choose from piper, {', '.join(FLITE_VOICES)}")
    if not shutil.which("flite"):
        raise DeviceError(f"the voice {voice} needs flite: apt install flite")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "speech.wav"
        subprocess.run(["flite", "-voice", voice, "-t", f" {text}", "-o", str(path)], check=True)
        return read_clip(path)


def mix_noise(speech: AudioSamples, noise: AudioSamples, snr_db: float, rng: Generator) -> AudioSamples:
    """Return `speech` (16 kHz int16) mixed with `noise` at `snr_db`, padded by one second of noise on each side."""
    padded = np.pad(speech.astype(float), ASR_SAMPLE_RATE)
    scaled_noise = np.resize(np.roll(noise, rng.integers(len(noise))), len(padded)).astype(float)
    scaled_noise *= speech.std() / (scaled_noise.std() + 1e-9) * 10 ** (-snr_db / 20)
    return np.asarray((padded + scaled_noise).clip(-32768, 32767), np.int16)

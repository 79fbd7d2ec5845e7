"""Speech synthesis with Piper, and a memory and disk cache of each phrase's audio."""

import contextlib
import hashlib
import json
import logging
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import soxr

from appliance.core.arrays import AudioSamples
from appliance.core.errors import DeviceError
from appliance.core.files import write_atomically
from appliance.core.logs import log_exception
from appliance.core.ports import TTS_SAMPLE_RATE
from appliance.core.runtime import create_inference_session

log = logging.getLogger(__name__)
logging.getLogger("piper_tts").setLevel(logging.ERROR)  # below that, it logs the text and phonemes that it speaks
MAX_MEMORY_PHRASES = 200  # of about 60 kB each
MAX_DISK_PHRASES = 4000
EVICTION_INTERVAL_PHRASES = 100
MAX_SILENT_AMPLITUDE = 500  # int16 scale
LEADING_MARGIN_SAMPLES, TRAILING_MARGIN_SAMPLES = 300, 900  # of silence that trimming keeps
PRIORITY_IMMEDIATE, PRIORITY_PREFETCH, PRIORITY_BACKGROUND = range(3)
CACHE_SUFFIX = ".format-2"  # of a voice's directory; one without it may hold speech made from a visitor's words


class Synthesiser:
    """A Piper voice, loaded from the ONNX file `model`."""

    def __init__(self, model: Path) -> None:
        from piper_tts import PiperVoice
        from piper_tts.config import PiperConfig

        self.name = model.stem
        try:
            config = PiperConfig.from_dict(json.loads(Path(f"{model}.json").read_bytes()))
            # Piper's own loader would use every core.
            self._piper = PiperVoice(create_inference_session(model, use_memory_arena=False), config)
        except Exception as error:  # from the disk, the JSON or onnxruntime
            cause = str(error).splitlines()[0]
            raise DeviceError(f"{model}: not a Piper voice ({cause}); `regctl models` repairs a download") from None

    def __call__(self, text: str) -> AudioSamples:
        """Return `text` as mono int16 samples at the playback rate, with leading and trailing silence trimmed."""
        # Piper parses text in double brackets as phonemes.
        chunks = list(self._piper.synthesize(text.replace("[", " ").replace("]", " ")))
        if not chunks:
            return np.zeros(0, np.int16)
        samples = np.concatenate([chunk.audio_int16_array for chunk in chunks])
        loud_indices = np.flatnonzero(np.abs(samples.astype(np.int32)) > MAX_SILENT_AMPLITUDE)
        if len(loud_indices):
            start, end = max(0, loud_indices[0] - LEADING_MARGIN_SAMPLES), loud_indices[-1] + TRAILING_MARGIN_SAMPLES
            samples = samples[start:end]
        return np.asarray(soxr.resample(samples, chunks[0].sample_rate, TTS_SAMPLE_RATE))


class Voice:
    """A non-blocking phrase cache. A worker thread synthesises missing phrases in priority order."""

    def __init__(self, synthesiser: Synthesiser, directory: Path, synchronous: bool = False) -> None:
        """`synchronous` is for simulated time: each phrase is synthesised on demand, and none is prefetched."""
        self._synthesise, self._is_synchronous = synthesiser, synchronous
        self._directory = directory / (synthesiser.name + CACHE_SUFFIX)
        self._memory_cache: OrderedDict[str, AudioSamples] = OrderedDict()
        self._queues: list[list[str]] = [[], [], []]
        self._condition = threading.Condition()
        self._is_background_paused = self._is_working = self._is_closed = False
        self._private_phrases: deque[str] = deque(maxlen=MAX_MEMORY_PHRASES)
        self._written_count = 0
        self._thread = threading.Thread(target=self._run_worker, name="voice", daemon=True)
        self._thread.start()

    def get_clips(self, phrases: Sequence[str]) -> list[AudioSamples] | None:
        """Return the samples of each of `phrases`, or None if any is not synthesised yet."""
        clips = [
            self._synthesise_cached(phrase) if self._is_synchronous else self._load_cached(phrase) for phrase in phrases
        ]
        ready_clips = [samples for samples in clips if samples is not None]
        if len(ready_clips) < len(phrases):
            if not self._is_working and not self._queues[PRIORITY_IMMEDIATE]:
                # The audio was evicted or deleted before playback.
                self.request_phrases(phrases, PRIORITY_IMMEDIATE)
            return None
        with self._condition:
            for phrase, samples in zip(phrases, ready_clips, strict=True):
                if not len(samples):  # its synthesis failed, and is tried again when it is next needed
                    self._memory_cache.pop(phrase, None)
        return ready_clips

    def request_phrases(self, phrases: Sequence[str], priority: int) -> None:
        """Replace the queue of `priority` with `phrases`."""
        if not self._is_synchronous:
            with self._condition:
                self._queues[priority] = list(dict.fromkeys(phrases))
                self._condition.notify_all()

    def mark_private(self, phrases: Iterable[str]) -> None:
        """Exclude `phrases` from the disk cache."""
        self._private_phrases.extend(phrases)

    def pause_background(self, is_paused: bool) -> None:
        """Pause or resume the PRIORITY_BACKGROUND queue, to leave the processor to recognition."""
        if is_paused != self._is_background_paused:
            with self._condition:
                self._is_background_paused = is_paused
                self._condition.notify_all()

    @property
    def is_idle(self) -> bool:
        """Whether every requested phrase has been synthesised."""
        return not self._is_working and not any(self._queues)

    def close(self) -> None:
        """Stop the worker thread and wait for it."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._thread.join()

    def _run_worker(self) -> None:
        while phrase := self._wait_for_phrase():
            try:
                if not os.access(self._get_cache_path(phrase), os.R_OK):
                    self._synthesise_cached(phrase)
            except Exception as error:  # without this thread, playback would wait for ever
                log_exception(log, "cannot cache a phrase", error)

    def _wait_for_phrase(self) -> str:
        with self._condition:
            self._is_working = False
            self._condition.wait_for(
                lambda: (
                    self._is_closed or any(self._queues[: PRIORITY_BACKGROUND if self._is_background_paused else None])
                )
            )
            self._is_working = True
            return "" if self._is_closed else next(filter(None, self._queues)).pop(0)

    def _get_cache_path(self, phrase: str) -> Path:
        return self._directory / f"{hashlib.sha256(phrase.encode(errors='replace')).hexdigest()[:24]}.pcm"

    def _load_cached(self, phrase: str) -> AudioSamples | None:
        samples = self._memory_cache.get(phrase)
        if samples is None:
            with contextlib.suppress(OSError):
                samples = self._cache_in_memory(phrase, np.fromfile(self._get_cache_path(phrase), np.int16))
        return samples

    def _cache_in_memory(self, phrase: str, samples: AudioSamples) -> AudioSamples:
        with self._condition:
            self._memory_cache[phrase] = samples
            if len(self._memory_cache) > MAX_MEMORY_PHRASES:
                self._memory_cache.popitem(last=False)
        return samples

    def _synthesise_cached(self, phrase: str) -> AudioSamples:
        if (samples := self._load_cached(phrase)) is not None:
            return samples
        try:
            samples = self._cache_in_memory(phrase, self._synthesise(phrase))
        except Exception as error:  # one failed phrase must not block the others
            log_exception(log, "cannot synthesise a phrase", error)
            return self._cache_in_memory(phrase, np.zeros(0, np.int16))
        if phrase in self._private_phrases:
            return samples
        with contextlib.suppress(OSError):  # on a full disk, only the memory cache is used
            write_atomically(self._get_cache_path(phrase), samples.tobytes())
            if self._written_count % EVICTION_INTERVAL_PHRASES == 0:
                self._evict_from_disk()
        self._written_count += 1
        return samples

    def _evict_from_disk(self) -> None:
        most_recent_first = sorted(self._directory.iterdir(), key=lambda path: -path.stat().st_atime)
        for path in most_recent_first[MAX_DISK_PHRASES:]:
            path.unlink()

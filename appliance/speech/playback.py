"""Play prompts one sentence at a time, each concatenated from cached phrases."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from appliance.core.ports import TTS_SAMPLE_RATE, Speaker
from appliance.speech.voice import PRIORITY_IMMEDIATE, Voice

PHRASE_GAP = np.zeros(int(0.04 * TTS_SAMPLE_RATE), np.int16)
SENTENCE_GAP = np.zeros(int(0.22 * TTS_SAMPLE_RATE), np.int16)
MIN_PHRASE_WORDS = 3  # "Is it" alone would sound truncated


def split_sentences(text: str, pauses: Sequence[str]) -> list[list[str]]:
    """Split `text` into sentences, and each into phrases before any word in `pauses`.

    A phrase that is not final gets a comma, which prevents falling intonation.
    """
    boundary = re.compile(f" (?=(?:{'|'.join(map(re.escape, pauses))}) )" if pauses else "$^")
    sentence_phrases = []
    for sentence in filter(None, re.split(r"(?<=[.?!]) ", text)):
        phrases = boundary.split(sentence)
        if len(phrases) > 1 and len(phrases[0].split()) < MIN_PHRASE_WORDS:
            phrases[:2] = [" ".join(phrases[:2])]
        sentence_phrases.append([*(f"{phrase}," for phrase in phrases[:-1]), phrases[-1]])
    return sentence_phrases


class PlaybackSettings(NamedTuple):
    """How prompts are split and amplified."""

    pauses: Sequence[str]  # the words before which a sentence is split into phrases
    gain: float  # linear, from 0 to 1


class Playback:
    """Queues prompts for the speaker. Without a voice it plays nothing and is never busy."""

    def __init__(self, voice: Voice | None, speaker: Speaker, settings: PlaybackSettings) -> None:
        self.voice, self._settings = voice, settings
        self.text = ""  # the current prompt
        self._speaker = speaker
        self._queue: deque[list[str]] = deque()
        self.is_playing = False

    @property
    def is_busy(self) -> bool:
        """Whether audio is playing or queued."""
        return self.is_playing or bool(self._queue)

    def apply_settings(self, settings: PlaybackSettings) -> None:
        """Use `settings` from now on. Audio that the speaker already has keeps its gain."""
        self._settings = settings

    def speak(self, text: str, private: bool = False) -> None:
        """Queue `text`. If `private`, its audio is never cached on disk."""
        if self.voice:
            if private:
                self.voice.mark_private(self._split_phrases(text))
            self.text = text
            self._queue += split_sentences(text, self._settings.pauses)
            self.voice.request_phrases([phrase for sentence in self._queue for phrase in sentence], PRIORITY_IMMEDIATE)

    def prefetch(self, texts: Iterable[str], priority: int) -> None:
        """Request the synthesis of `texts` at `priority`, without playing them."""
        if self.voice:
            self.voice.request_phrases([phrase for text in texts for phrase in self._split_phrases(text)], priority)

    def stop(self) -> None:
        """Stop the speaker and clear the queue."""
        self._queue.clear()
        self._speaker.stop()
        self.is_playing = False

    def advance(self, now: float) -> None:
        """Play the queued sentences whose audio is ready at `now` (seconds)."""
        try:
            self._play_ready_sentences(now)
        except Exception:
            self._queue.clear()  # otherwise playback stays busy, which suspends every dialogue timeout
            self.is_playing = False
            raise

    def _split_phrases(self, text: str) -> list[str]:
        return [phrase for sentence in split_sentences(text, self._settings.pauses) for phrase in sentence]

    def _play_ready_sentences(self, now: float) -> None:
        self.is_playing = self._speaker.is_playing(now)
        while self.voice and self._queue and (clips := self.voice.get_clips(self._queue[0])) is not None:
            self._queue.popleft()
            gaps = [SENTENCE_GAP if self.is_playing else PHRASE_GAP[:0], *[PHRASE_GAP] * len(clips)]
            samples = np.concatenate([part for pair in zip(gaps, clips, strict=False) for part in pair])
            self._speaker.play((samples * self._settings.gain).astype(np.int16), now)
            self.is_playing = True

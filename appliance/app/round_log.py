"""Convert finished rounds to journal entries, with reply latencies and only the words that the privacy rule keeps.

Audio stays in memory, and is discarded once the round's entry is complete.
"""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from appliance.app.journal_writer import JournalWriter
from appliance.app.reply_timer import ReplyTimer
from appliance.app.workers.pool import WorkerEvent, WorkerPool
from appliance.core.arrays import AudioSamples, LazyImage
from appliance.core.events import TranscriptEvent
from appliance.core.logs import log_exception
from appliance.core.ports import ASR_SAMPLE_RATE
from appliance.dialogue.actions import RoundFinished
from appliance.lexicon.bundle import Bundle
from appliance.resolve.resolver import Resolver
from appliance.speech.recogniser import Recogniser
from appliance.storage.bundles import BundleFile
from appliance.storage.journal import Entry
from appliance.storage.redaction import Redecoder, Words, redact_round, remove_words
from appliance.vision.round_images import encode_round_image

log = logging.getLogger(__name__)

MAX_SEGMENT_SAMPLES = 8 * ASR_SAMPLE_RATE
MAX_SEGMENT_COUNT = 12
PRE_ROLL_SAMPLES = ASR_SAMPLE_RATE // 2

SpeechSegment = tuple[tuple[str, ...], AudioSamples]  # the grammar-constrained transcript, and its samples


@dataclass(eq=False)
class _FinishedRound:
    """A round that has ended, with the data that is added to each stored version of its entry."""

    get_entry: Callable[[], Entry]  # returns the latest redacted version
    latencies: list[float]
    erasure_token: str  # at the end of the round
    jpeg: bytes | None = None
    rating: bool | None = None


@dataclass(frozen=True)
class EntryCompleted(WorkerEvent):
    """The final redacted `entry` and `jpeg` of `round`."""

    round: _FinishedRound
    entry: Entry
    jpeg: bytes | None


@dataclass(frozen=True)
class JournalUpdated(WorkerEvent):
    """A write has finished, and left the journal with `faults`."""

    faults: dict[str, str]


class RoundLog:
    """Redacts each finished round on one worker, and stores it on another, which alone uses `journal`."""

    def __init__(self, pool: WorkerPool, journal: JournalWriter, recogniser: Recogniser | None) -> None:
        self.reply_timer = ReplyTimer()
        self.faults = journal.get_faults()  # as of the latest write
        self._pool, self._journal, self._recogniser = pool, journal, recogniser
        self._redaction_worker, self._journal_worker = pool.create_worker("round log"), pool.create_worker("journal")
        self._completed_rounds: deque[_FinishedRound] = deque()
        self._latest_study_round: _FinishedRound | None = None  # which a rating may follow
        self._samples: AudioSamples
        self._clear_buffers()
        pool.set_handler(EntryCompleted, self._handle_completed_entry)
        pool.set_handler(JournalUpdated, self._handle_journal_update)

    @property
    def is_writing(self) -> bool:
        """Whether a submitted write has not finished."""
        return self._journal_worker.pending_count > 0

    def discard_round(self) -> None:
        """Discard the audio and the latencies of the current round."""
        self.reply_timer.end_round()
        self._clear_buffers()

    def buffer_audio(
        self, samples: AudioSamples, is_speech_active: bool, transcripts: Sequence[TranscriptEvent]
    ) -> None:
        """Buffer `samples` (16 kHz int16), and keep the audio of each final event in `transcripts`."""
        self._samples = np.concatenate([self._samples[-MAX_SEGMENT_SAMPLES:], samples])
        self._segments += [(event.words, self._samples) for event in transcripts if event.final]
        if not is_speech_active:
            self._samples = self._samples[-PRE_ROLL_SAMPLES:]

    def submit_round(self, finished: RoundFinished, bundle_file: BundleFile, decode_original: LazyImage | None) -> None:
        """Start to redact `finished`, which was played with `bundle_file`. A study's round is also written at once.

        `decode_original` returns its image at the camera's full resolution.
        """
        segments, latencies = list(self._segments), self.reply_timer.end_round()
        self._clear_buffers()
        entry = Entry(**dict(finished.record), id=uuid.uuid4().hex, bundle=bundle_file.sha256)
        if entry.study:
            start_time = datetime.now(UTC) - timedelta(seconds=entry.seconds)
            entry.study = entry.study.model_copy(update={"start_time": start_time.isoformat(timespec="milliseconds")})
        bundle = bundle_file.bundle
        get_preliminary_entry = partial(_redact_entry, entry, finished, bundle, None)
        finished_round = _FinishedRound(get_preliminary_entry, latencies, self._journal.read_erasure_token())
        self._latest_study_round = finished_round if entry.study else None
        if entry.study:
            self._submit_entry(finished_round)  # the complete entry replaces this one
        complete_entry = partial(
            _complete_entry, entry, finished, bundle, partial(self._redecode, segments), decode_original
        )
        self._redaction_worker.submit("redaction", lambda: EntryCompleted(finished_round, *complete_entry()))

    def store_rating(self, easy: bool) -> None:
        """Store the last round of a study again, with the visit's rating `easy`."""
        if finished_round := self._latest_study_round:
            self._latest_study_round, finished_round.rating = None, easy
            self._submit_entry(finished_round)

    def store_completed(self) -> None:
        """Store each complete entry whose last reply latency is known."""
        while self._completed_rounds and not self.reply_timer.is_measuring(self._completed_rounds[0].latencies):
            self._submit_entry(self._completed_rounds.popleft())

    def retry_pending(self) -> None:
        """Retry the writes that have failed, and update `faults`, unless a write is in progress."""
        if not self.is_writing:
            self.submit_write("journal retry", self._journal.retry_pending)

    def submit_write(self, stage: str, write: Callable[[], None]) -> None:
        """Run `write` on the journal's worker, timed as `stage`. `is_writing` is true until it has finished."""

        def run_write() -> JournalUpdated:
            write()
            return JournalUpdated(self._journal.get_faults())

        self._journal_worker.submit(stage, run_write)

    def close(self) -> None:
        """Block until every finished round is stored."""
        self._pool.wait_until_idle(self._redaction_worker)
        while self._completed_rounds:
            self._submit_entry(self._completed_rounds.popleft())
        self.submit_write("journal", self._journal.close)
        self._pool.wait_until_idle(self._journal_worker)

    def _clear_buffers(self) -> None:
        self._samples = np.zeros(0, np.int16)
        self._segments: deque[SpeechSegment] = deque(maxlen=MAX_SEGMENT_COUNT)

    def _handle_completed_entry(self, event: EntryCompleted, now: float) -> None:
        event.round.get_entry, event.round.jpeg = lambda: event.entry, event.jpeg
        self._completed_rounds.append(event.round)

    def _handle_journal_update(self, event: JournalUpdated, now: float) -> None:
        self.faults = event.faults

    def _submit_entry(self, finished_round: _FinishedRound) -> None:
        snapshot = replace(finished_round, latencies=list(finished_round.latencies))
        self.submit_write("journal", partial(self._write_entry, snapshot))

    def _write_entry(self, finished_round: _FinishedRound) -> None:
        entry = finished_round.get_entry()
        visit = entry.study and entry.study.model_copy(update={"is_rated_easy": finished_round.rating})
        entry = entry.model_copy(update={"reply_latencies": finished_round.latencies, "study": visit})
        self._journal.add_round(entry, finished_round.jpeg, finished_round.erasure_token)

    def _redecode(self, segments: list[SpeechSegment], turn: Words) -> Words | None:
        samples = next((samples for words, samples in reversed(segments) if words == tuple(turn)), None)
        if samples is None or self._recogniser is None:
            return None
        try:
            decoder = self._recogniser.create_open_decoder()
            decoder.accept_audio(samples)
            return decoder.finalise_utterance()[0].words
        except Exception as error:
            log_exception(log, "cannot decode a round's audio again, so its first transcript is stored", error)
            return None


def _complete_entry(
    entry: Entry, finished: RoundFinished, bundle: Bundle, redecode: Redecoder, decode_original: LazyImage | None
) -> tuple[Entry, bytes | None]:
    """Return the redacted `entry` and JPEG. It runs on a worker thread: open decoding takes seconds on a Pi."""
    entry = _redact_entry(entry, finished, bundle, redecode)
    if finished.image is None:
        return entry, None
    try:
        taught_id = entry.target if entry.outcome == "taught" else None
        original = decode_original() if decode_original and taught_id is not None else None
        image = encode_round_image(finished.image, finished.scene, taught_id, original)
    except Exception as error:
        log_exception(log, "cannot redact a round's image, so the round is stored without it", error)
        return entry, None
    return entry.model_copy(update={"is_image_smoothed": True, "is_image_redrawn": True}), image


def _redact_entry(entry: Entry, finished: RoundFinished, bundle: Bundle, redecode: Redecoder | None) -> Entry:
    try:
        return redact_round(entry, Resolver(bundle, finished.scene), finished.descriptions, redecode)
    except Exception as error:  # words that the rule has not passed must not be stored
        log_exception(log, "cannot redact a round's text, so the round is stored without it", error)
        return remove_words(entry)

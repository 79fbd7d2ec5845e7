"""Run speech recognition on one worker, and build the grammar for each new table on another."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from appliance.app.asr_session import AsrContext, AsrSession, create_asr_context
from appliance.app.perception import PerceptionStages
from appliance.app.workers.pool import WorkerEvent, WorkerPool
from appliance.core.arrays import AudioSamples
from appliance.core.events import TranscriptEvent
from appliance.dialogue.manager import DialogueManager
from appliance.speech.playback import Playback
from appliance.speech.recogniser import Decoder, Recogniser

TIMEOUT_SECONDS = 60.0
MAX_QUEUED_BLOCKS = 500  # one for each tick, so about 10 s; beyond that, new audio is dropped
MIN_LAG_SECONDS, MAX_LAG_SECONDS = 0.1, 3.0


class AudioBlock(NamedTuple):
    """One tick's `samples` (16 kHz int16), with the state in which they were captured."""

    samples: AudioSamples
    context: AsrContext
    timestamp: float
    generation: int  # the number of earlier calls of `discard_pending_transcripts`


@dataclass(frozen=True)
class AudioRecognised(WorkerEvent):
    """The result for one block: the transcripts that it completes, and whether speech continues after it."""

    block: AudioBlock
    transcripts: tuple[TranscriptEvent, ...] = ()
    is_speech_active: bool = False

    @property
    def is_urgent(self) -> bool:
        """Whether a transcript is final, and may therefore need a reply."""
        return any(transcript.final for transcript in self.transcripts)


@dataclass(frozen=True)
class DecoderBuilt(WorkerEvent):
    """`decoder` has the grammar of a new table or bundle."""

    decoder: Decoder


class AsrScheduler:
    """Sends the microphone's audio to an AsrSession, and passes each result to `on_result` on the loop's thread."""

    def __init__(
        self,
        pool: WorkerPool,
        recogniser: Recogniser | None,
        stages: PerceptionStages,
        dialogue: DialogueManager,
        playback: Playback,
        on_result: Callable[[AudioRecognised, float], None],
    ) -> None:
        self.recogniser = recogniser
        self.is_speech_active = False  # as of the latest result
        self._create_context, self._on_result = partial(create_asr_context, dialogue, playback), on_result
        self._session = AsrSession(recogniser, pool.timer, stages.speech) if recogniser else None
        self._worker = pool.create_worker("recogniser", TIMEOUT_SECONDS)
        self._grammar_worker = pool.create_worker("grammar")
        self._timestamps: deque[float] = deque()  # of the blocks that await their results
        self._generation = 0
        self._last_context = context = self._create_context()
        self._grammar_source = context.bundle, context.scene
        pool.set_handler(AudioRecognised, self._handle_result)
        pool.set_handler(DecoderBuilt, self._install_decoder)
        if self._session:
            self._grammar_key = self._session.get_grammar_key(*self._grammar_source)
            self._session.set_decoder(self._session.build_decoder(*self._grammar_source))

    @property
    def is_enabled(self) -> bool:
        """Whether the microphone's audio is being decoded. The light shows exactly this."""
        return self._session is not None and self._create_context().is_enabled

    @property
    def is_grammar_current(self) -> bool:
        """Whether the grammar has been built for the table of the latest tick."""
        return not self._grammar_worker.pending_count

    def is_lagging(self, now: float) -> bool:
        """Return whether a result is overdue at `now`, but by less than MAX_LAG_SECONDS."""
        return bool(self._timestamps) and MIN_LAG_SECONDS < now - self._timestamps[0] < MAX_LAG_SECONDS

    def submit_audio(self, samples: AudioSamples, now: float) -> None:
        """Queue the `samples` (16 kHz int16) that end at `now`. Call it at every tick."""
        if self._session is None:
            return
        context = self._create_context()
        self._update_grammar(self._session, context)
        needs_reset = self._last_context.is_enabled and not context.is_enabled  # a disabled block resets the session
        if needs_reset or (context.is_enabled and len(self._timestamps) < MAX_QUEUED_BLOCKS):
            block = AudioBlock(samples, context, now, self._generation)
            self._last_context = context
            self._timestamps.append(now)
            self._worker.submit("recognition", partial(self._recognise, self._session, block), AudioRecognised(block))

    def discard_pending_transcripts(self) -> None:
        """Drop the transcripts of the audio submitted so far, which must not count as answers to a later prompt."""
        self._generation += 1

    def _recognise(self, session: AsrSession, block: AudioBlock) -> AudioRecognised:
        """Runs on the worker. A backlog is not decoded after its round has ended, since the light is off by then."""
        if block.context.is_enabled and not self._last_context.is_enabled:
            return AudioRecognised(block)
        transcripts = session.process_audio(block.samples, block.context)
        return AudioRecognised(block, tuple(transcripts), session.is_speech_active)

    def _handle_result(self, result: AudioRecognised, now: float) -> None:
        self._timestamps.popleft()
        self.is_speech_active = result.is_speech_active
        if result.block.context.is_enabled and result.block.generation == self._generation:
            self._on_result(result, now)

    def _update_grammar(self, session: AsrSession, context: AsrContext) -> None:
        source = context.bundle, context.scene
        if self._grammar_worker.pending_count or source == self._grammar_source:
            return
        self._grammar_source = source
        if (key := session.get_grammar_key(*source)) != self._grammar_key:
            self._grammar_key = key
            self._grammar_worker.submit("grammar", lambda: DecoderBuilt(session.build_decoder(*source)))

    def _install_decoder(self, event: DecoderBuilt, now: float) -> None:
        assert self._session
        self._worker.submit("recognition", partial(self._session.set_decoder, event.decoder))

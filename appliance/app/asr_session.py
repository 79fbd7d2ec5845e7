"""Transcribe the microphone's samples with the decoder that suits the dialogue state and the scene."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.arrays import AudioSamples
from appliance.core.events import TranscriptEvent
from appliance.core.games import AsrMode
from appliance.core.scene import Scene
from appliance.core.stages import StageTimer
from appliance.dialogue.manager import DialogueManager
from appliance.lexicon.bundle import Bundle
from appliance.resolve.dialogue_acts import is_clear_description
from appliance.resolve.resolver import Resolver
from appliance.speech.playback import Playback
from appliance.speech.recogniser import Decoder, Recogniser
from appliance.speech.rescorer import TopHypothesisRescorer
from appliance.speech.scene_decoder import GrammarKey, build_scene_decoder, compute_grammar_key
from appliance.speech.stages import SpeechStages
from appliance.speech.transcriber import StreamingTranscriber


@dataclass(frozen=True)
class AsrContext:
    """A snapshot of the dialogue and playback state that recognition depends on."""

    bundle: Bundle
    scene: Scene
    is_enabled: bool = True  # audio may be decoded; the light shows exactly this
    is_playback_busy: bool = False  # a prompt is playing or is being synthesised
    playing_text: str | None = None  # the prompt that the speaker is playing
    needs_open_vocabulary: bool = False  # a word that is being taught is not in the grammar yet
    accepts_description: bool = False  # a clear description may interrupt the prompt from its start


def create_asr_context(dialogue: DialogueManager, playback: Playback) -> AsrContext:
    """Return the current snapshot. Call it on the thread that owns `dialogue` and `playback`."""
    game = dialogue.game
    mode = game.spec.asr_mode if game else AsrMode.OFF
    return AsrContext(
        dialogue.table.bundle,
        dialogue.table.scene,
        is_enabled=mode is not AsrMode.OFF and dialogue.can_hear,
        is_playback_busy=playback.is_busy,
        playing_text=playback.text if playback.is_playing else None,
        needs_open_vocabulary=mode is AsrMode.OPEN,
        accepts_description=game is not None and game.accepts_description,
    )


class AsrSession:
    """Synchronous recognition that shares no mutable state with the dialogue.

    `build_decoder` and `get_grammar_key` are safe on any thread. Call the other methods from one thread.
    """

    def __init__(
        self, recogniser: Recogniser, timer: StageTimer | None = None, stages: SpeechStages | None = None
    ) -> None:
        self.is_speech_active = False  # as of the last call of `process_audio`
        self._recogniser, self._timer, self._stages = recogniser, timer, stages or SpeechStages()
        self._rescorer = self._stages.create_rescorer(self._get_resolver)
        self._scene_transcriber: StreamingTranscriber | None = None
        self._open_transcriber: StreamingTranscriber | None = None
        self._pending_decoder: Decoder | None = None
        self._context: AsrContext | None = None
        self._resolver: Resolver | None = None

    def get_grammar_key(self, bundle: Bundle, scene: Scene) -> GrammarKey:
        """Return a value that changes only when `bundle` and `scene` need another decoder."""
        return compute_grammar_key(self._recogniser, bundle, scene)

    def build_decoder(self, bundle: Bundle, scene: Scene) -> Decoder:
        """Return the decoder for `bundle` and `scene`. This is slow, and changes no state."""
        return build_scene_decoder(self._recogniser, bundle, scene)

    def set_decoder(self, decoder: Decoder) -> None:
        """Use `decoder` from the next pause in speech."""
        if self._scene_transcriber:
            self._pending_decoder = decoder
        else:
            self._scene_transcriber = StreamingTranscriber(
                self._recogniser, decoder, self._stages.create_vad(), self._rescorer, self._timer
            )

    def process_audio(self, samples: AudioSamples, context: AsrContext) -> list[TranscriptEvent]:
        """Return the transcripts that `samples` (16 kHz int16) complete in `context`; none before `set_decoder`."""
        self._context, self.is_speech_active = context, False
        if (transcriber := self._select_transcriber(context)) is None:
            return []
        if context.is_enabled and not context.is_playback_busy:
            events = transcriber.process_audio(samples)
        elif context.is_enabled and context.playing_text is not None:
            accepts_barge_in = self._is_clear_description if context.accepts_description else None
            events = transcriber.process_audio_during_prompt(samples, context.playing_text, accepts_barge_in)
        else:
            transcriber.reset()
            return []
        self.is_speech_active = transcriber.is_speech_active
        return events

    def _select_transcriber(self, context: AsrContext) -> StreamingTranscriber | None:
        if self._pending_decoder and self._scene_transcriber:
            is_swapped = self._scene_transcriber.swap_decoder(self._pending_decoder)
            self._pending_decoder = None if is_swapped else self._pending_decoder
        if not context.needs_open_vocabulary:
            self._open_transcriber = None
        elif self._open_transcriber is None:
            if self._scene_transcriber:
                self._scene_transcriber.reset()  # otherwise its open segment would surface in the next game
            decoder = self._recogniser.create_open_decoder()
            self._open_transcriber = StreamingTranscriber(
                self._recogniser, decoder, self._stages.create_vad(), TopHypothesisRescorer(), self._timer
            )
        return self._open_transcriber or self._scene_transcriber

    def _get_resolver(self) -> Resolver:
        """Return a private resolver, since a Resolver caches its last belief and is not thread-safe."""
        assert self._context is not None
        bundle, scene = self._context.bundle, self._context.scene
        if self._resolver is None or self._resolver.bundle is not bundle or self._resolver.scene is not scene:
            self._resolver = Resolver(bundle, scene)
        return self._resolver

    def _is_clear_description(self, words: Sequence[str]) -> bool:
        return is_clear_description(self._get_resolver(), words)

"""The main loop, which owns all dialogue state. The Pi, the demo and a replay each run it on their own devices.

A tick never blocks. Vision, grounding, recognition and every disk write run on workers, whose results arrive as events.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial

from appliance.app.activity import InputActivity
from appliance.app.failures import WorkerFailures
from appliance.app.health import Health
from appliance.app.journal_writer import JournalWriter
from appliance.app.menu_commands import CommandExecuted, MenuCommandHandler
from appliance.app.perception import PerceptionStages
from appliance.app.prefetcher import SpeechPrefetcher
from appliance.app.round_log import RoundLog
from appliance.app.transcript import Transcript
from appliance.app.vision_pipeline import VisionPipeline
from appliance.app.workers.asr import AsrScheduler, AudioRecognised
from appliance.app.workers.pool import JobFailed, WorkerPool
from appliance.app.workers.recorder import RecorderScheduler
from appliance.app.workers.refiner import RefinerLoader
from appliance.app.workers.state_files import StateFileScheduler, StateLoaded
from appliance.app.workers.table import BundleGrounded, TableGrounded, TableScheduler
from appliance.core.errors import RegError
from appliance.core.events import (
    Button,
    ButtonEvent,
    ButtonPress,
    ButtonRelease,
    Event,
    SpeakAction,
    StopPlayback,
    TickEvent,
    TranscriptEvent,
)
from appliance.core.logs import log_exception
from appliance.core.ports import Devices, LightSignal
from appliance.core.stages import StageTimer, get_failed_stage
from appliance.core.study import StudyProgress
from appliance.devices.recorded import Recorder
from appliance.dialogue.actions import Action, RoundFinished
from appliance.dialogue.context import ButtonGamesChanged, CameraStatus, MicrophoneStatus, StrategyChanged, StudyChanged
from appliance.dialogue.manager import DialogueManager
from appliance.dialogue.menu import MenuCommand
from appliance.dialogue.presses import PressFilter
from appliance.dialogue.prompts import create_prompt
from appliance.dialogue.study import RatingSubmitted
from appliance.speech.playback import Playback, PlaybackSettings
from appliance.speech.recogniser import Recogniser, is_recognisable
from appliance.speech.voice import Voice
from appliance.storage.bundles import BundleFile
from appliance.storage.encoders import load_background_encoder
from appliance.storage.refiners import load_installed_refiner
from appliance.storage.state import StateDirectory
from appliance.vision.embedding import FeatureExtractor

log = logging.getLogger(__name__)
HOUSEKEEPING_INTERVAL_SECONDS = 1.0
MAX_INPUT_EVENTS = 32
MAX_INPUT_DELAY_SECONDS = 10.0

type Output = SpeakAction | RoundFinished  # the actions that a visitor or a watcher perceives


class Loop:
    """Polls the devices, passes events to the dialogue, and dispatches the actions that it returns."""

    def __init__(
        self,
        devices: Devices,
        state: StateDirectory,
        recogniser: Recogniser | None,
        voice: Voice | None,
        seed: int,
        fixed_bundle: BundleFile | None = None,
        may_shut_down: bool = False,
        load_encoder: Callable[[], FeatureExtractor | None] = load_background_encoder,
        recorder: Recorder | None = None,
        simulated_time: bool = False,
        stages: PerceptionStages | None = None,
        load_refiner: RefinerLoader = load_installed_refiner,
    ) -> None:
        """With `simulated_time`, each job finishes within the tick that submits it, so a run is deterministic."""
        self.devices, self._timer, stages = devices, StageTimer(), stages or PerceptionStages()
        self.workers = WorkerPool(self._timer, is_synchronous=simulated_time)
        self.health, self.failures = Health(self._timer), WorkerFailures()
        self.transcript, self.activity = Transcript(), InputActivity()
        self._state_files = StateFileScheduler(self.workers, state, fixed_bundle)
        self.preferences, self.bundle = self._state_files.preferences, self._state_files.bundle
        self.dialogue = self._create_dialogue(recogniser, seed)
        self.playback = Playback(voice, devices.speaker, self._get_playback_settings())
        self.vision = VisionPipeline(devices.camera, state, self._timer, stages.vision)
        self._recorder = RecorderScheduler(self.workers, recorder)
        self.tables = TableScheduler(
            self.workers, self.vision, self.dialogue, self.bundle, load_encoder, load_refiner, self._recorder.add_frame
        )
        self.asr = AsrScheduler(self.workers, recogniser, stages, self.dialogue, self.playback, self._handle_asr_result)
        self._rounds = RoundLog(self.workers, JournalWriter(state, self.preferences), recogniser)
        self._menu_commands = MenuCommandHandler(
            self.preferences, self._state_files.worker, self.vision, self.tables.vision_worker, may_shut_down
        )
        self._press_filter = PressFilter(self.dialogue)
        self._prefetcher = SpeechPrefetcher(self.dialogue, self.playback)
        self.partial_transcript: tuple[str, ...] = ()
        self._input_events: deque[Event] = deque(maxlen=MAX_INPUT_EVENTS)
        self._button_events: deque[tuple[ButtonEvent, float]] = deque()  # each with its timestamp
        self._withheld_outputs: list[Output] = []  # until a study's data is on disk
        self._next_housekeeping_time = self._last_input_poll_time = 0.0
        self._is_red_down = False
        self._set_event_handlers()

    @property
    def is_speaking(self) -> bool:
        """Whether an utterance is playing, or waiting for synthesis or for a write."""
        return self.playback.is_busy or any(isinstance(output, SpeakAction) for output in self._withheld_outputs)

    def post_event(self, event: Event) -> None:
        """Queue `event`, typed text or a click, for the next tick. Safe to call from any thread."""
        self._input_events.append(event)

    def tick(self, now: float) -> None:
        """Run one iteration at `now`, in seconds since the start."""
        with self._timer.measure("loop"):
            self._dispatch_worker_events(now)
            for step in (
                self._poll_inputs,
                self._poll_refinement,
                self._poll_camera,
                self._poll_microphone,
                self._advance_dialogue,
                self._advance_outputs,
                self._run_housekeeping,
            ):
                step(now)
                self._dispatch_worker_events(now)

    def close(self) -> None:
        """Block until the pending writes have finished, and stop the workers."""
        self._recorder.close()
        self._rounds.close()
        self.workers.wait_until_idle(self._state_files.worker)
        self.workers.close()
        if self.playback.voice:
            self.playback.voice.close()

    def _create_dialogue(self, recogniser: Recogniser | None, seed: int) -> DialogueManager:
        bundle = self.bundle.file.bundle
        return DialogueManager(
            bundle,
            self.preferences.strategy,
            seed,
            study=self._state_files.studies.load_study(bundle.generation_pack),
            is_in_vocabulary=partial(is_recognisable, recogniser) if recogniser else lambda word: True,
        )

    def _set_event_handlers(self) -> None:
        self.workers.set_handler(TableGrounded, self._handle_grounded_table)
        self.workers.set_handler(BundleGrounded, self._activate_bundle)
        self.workers.set_handler(StateLoaded, self._apply_state_files)
        self.workers.set_handler(CommandExecuted, lambda event, now: self._emit_output(event.reply, now))
        self.workers.set_handler(JobFailed, self._handle_job_failure)

    def _dispatch_worker_events(self, now: float) -> None:
        self.workers.dispatch_events(now)
        while self._withheld_outputs and not self._rounds.is_writing:
            self._emit_output(self._withheld_outputs.pop(0), now)

    def _poll_inputs(self, now: float) -> None:
        for button_event in self.devices.buttons.read(now):
            self.activity.add_button_event(button_event, now)
            self._recorder.add_button_event(button_event, now)
            self._button_events.append((button_event, now))
        if self._should_defer_inputs(now):
            return
        self._last_input_poll_time = now
        while self._button_events:
            button_event, timestamp = self._button_events.popleft()
            if self._press_filter.accept_event(button_event, timestamp):
                self._handle_button_event(button_event, now)
                self._dispatch_worker_events(now)
        while self._input_events:
            if self._press_filter.accept_event(event := self._input_events.popleft(), now):
                self._handle_input_event(event, now)
                self._dispatch_worker_events(now)

    def _should_defer_inputs(self, now: float) -> bool:
        """Return whether a game would be refused for an empty table, while a newer frame is still being processed."""
        return (
            self.dialogue.is_idle
            and not self.dialogue.table.ids
            and self.tables.is_busy
            and now - self._last_input_poll_time < MAX_INPUT_DELAY_SECONDS
            and all(event.button is not Button.OWNER for event, _ in self._button_events)
        )

    def _handle_button_event(self, event: ButtonEvent, now: float) -> None:
        """In a round, red acts on release, so that a long press can mean only leaving."""
        if event == ButtonPress(Button.RED) and self.dialogue.game:
            self._is_red_down = True
            self.playback.stop()
        elif not isinstance(event, ButtonRelease):
            self._is_red_down &= event.button is not Button.RED
            self._handle_input_event(event, now)
        elif event.button is Button.RED and self._is_red_down:
            self._is_red_down = False
            if self.dialogue.game:
                self._handle_input_event(ButtonPress(Button.RED), now)

    def _poll_refinement(self, now: float) -> None:
        with self.failures.contain_errors("refiner", now):
            if refined := self.tables.poll_refinement():
                step = partial(self.dialogue.handle_refinement, refined.table, refined.source_ids, now)
                self._run_dialogue_step(step, now)

    def _poll_camera(self, now: float) -> None:
        # A hung camera driver raises DeviceError on purpose, since only a restart frees it.
        with self.failures.contain_errors("vision", now, fatal=(RegError,)):
            self.tables.submit_frame(self.devices.camera.read(now), now, self.devices.camera.decode_original)

    def _handle_grounded_table(self, event: TableGrounded, now: float) -> None:
        game = self.dialogue.game  # it may have started while the frame was on the workers
        if change := event.get_change_since(game.start_time) if game else event.change:
            self._rounds.reply_timer.discard_unanswered()
            self._run_dialogue_step(partial(self.dialogue.handle_table_change, change, event.table, now), now)
        else:
            self._run_dialogue_step(partial(self.dialogue.handle_regrounding, event.table, now), now)

    def _poll_microphone(self, now: float) -> None:
        samples = self.devices.microphone.read(now)
        self.activity.add_samples(samples)
        self._recorder.add_samples(samples, now)
        lacks_recogniser = self.asr.recogniser is None and "models" in self.health.faults
        self.dialogue.handle_event(MicrophoneStatus(not self.devices.microphone.fault and not lacks_recogniser), now)
        self.asr.submit_audio(samples, now)

    def _handle_asr_result(self, result: AudioRecognised, now: float) -> None:
        self._rounds.buffer_audio(result.block.samples, result.is_speech_active, result.transcripts)
        for transcript_event in result.transcripts:
            self._handle_input_event(transcript_event, now)

    def _advance_dialogue(self, now: float) -> None:
        """Run the dialogue's timeouts, unless undecoded audio may show that the visitor has gone on speaking."""
        if not self.asr.is_lagging(now):
            self._handle_input_event(TickEvent(self.is_speaking or self._is_red_down, self.asr.is_speech_active), now)

    def _handle_input_event(self, event: Event, now: float) -> None:
        if isinstance(event, TranscriptEvent):
            self.partial_transcript = () if event.final else event.words
            if event.final and event.words:
                self.transcript.add_line(now, "visitor", " ".join(event.words), is_private=not event.typed)
        if isinstance(event, ButtonPress):
            self.transcript.add_line(now, "button", event.button)
        if isinstance(event, ButtonPress) or (isinstance(event, TranscriptEvent) and event.typed):
            self.playback.stop()
            self.asr.discard_pending_transcripts()
        self._run_dialogue_step(partial(self._pass_to_dialogue, event, now), now)

    def _pass_to_dialogue(self, event: Event, now: float) -> list[Action]:
        """Pass `event` to the dialogue, and time the reply if a round acts on it."""
        game, menu = self.dialogue.game, self.dialogue.menu
        actions = self.dialogue.handle_event(event, now)
        if isinstance(event, TickEvent) or (isinstance(event, TranscriptEvent) and not event.final):
            return actions
        is_in_round = (game or self.dialogue.game) and not (menu or self.dialogue.menu)
        if is_in_round and any(isinstance(action, SpeakAction | StopPlayback) for action in actions):
            self._rounds.reply_timer.start(now)
        else:
            self._rounds.reply_timer.discard_unanswered()
        return actions

    def _run_dialogue_step(self, step: Callable[[], list[Action]], now: float) -> None:
        uses_bundle = self.dialogue.menu is None and self.dialogue.study_question is None
        try:
            actions = step()
        except Exception as error:  # an exception in one round must not stop the service
            log_exception(log, "the dialogue stage failed", error)
            self._abort_round()
            if uses_bundle:
                self.bundle.record_dialogue_failure(error)
            return
        self._dispatch_actions(actions, now)

    def _abort_round(self) -> None:
        self.dialogue.reset()
        self.asr.discard_pending_transcripts()
        self._rounds.discard_round()
        self.transcript.remove_private_lines()

    def _handle_job_failure(self, event: JobFailed, now: float) -> None:
        self.failures.record_failure(event.worker_name, event.error, now)
        if get_failed_stage(event.error) == "grounding":  # a round cannot go on without the table's change
            self._abort_round()
            self.tables.record_grounding_failure()

    def _dispatch_actions(self, actions: list[Action], now: float) -> None:
        if any(isinstance(action, SpeakAction | StopPlayback) for action in actions):
            self.playback.stop()  # the current utterance is obsolete
        if any(isinstance(action, SpeakAction) for action in actions):
            self._withheld_outputs = [output for output in self._withheld_outputs if isinstance(output, RoundFinished)]
            self._rounds.reply_timer.mark_answered()
        must_await_write = any(map(_stores_study_data, actions))
        for action in actions:
            self._start_job(action, now)
            if isinstance(action, SpeakAction | RoundFinished):
                self.asr.discard_pending_transcripts()
                if must_await_write:
                    self._withheld_outputs.append(action)
                else:
                    self._emit_output(action, now)

    def _start_job(self, action: Action, now: float) -> None:
        match action:
            case RoundFinished():
                self.bundle.reset_failure_count()
                with self.failures.contain_errors("round log", now):
                    self._rounds.submit_round(action, self.bundle.file, self.vision.originals.get_decoder(action.image))
            case StudyProgress():
                self._rounds.submit_write("study progress", partial(self._state_files.studies.save_progress, action))
            case RatingSubmitted(easy):
                self._rounds.store_rating(easy)
            case MenuCommand(name):
                if reply := self._menu_commands.execute_command(name, self.dialogue.table.pack, now):
                    self._emit_output(reply, now)

    def _emit_output(self, output: Output, now: float) -> None:
        if isinstance(output, RoundFinished):
            record = output.record
            self.transcript.add_line(now, "round", f"{record.game} {record.outcome}", outcome=record.outcome)
            self.transcript.remove_private_lines()
        else:
            self.transcript.add_line(now, "device", output.text, output.private, prompt_ids=output.prompt_ids)
            self.playback.speak(output.text, output.private)
            self.partial_transcript = ()

    def _advance_outputs(self, now: float) -> None:
        self.playback.apply_settings(self._get_playback_settings())
        with self.failures.contain_errors("voice", now):
            self.playback.advance(now)
            self._prefetcher.update_requests(self.partial_transcript, self.asr.is_speech_active)
        self.devices.light.set_signal(self._get_light_signal())
        self._rounds.reply_timer.update(now, self.playback.is_playing, self.is_speaking)
        self._rounds.store_completed()

    def _get_playback_settings(self) -> PlaybackSettings:
        return PlaybackSettings(self.dialogue.table.pack.naming.pauses, self.preferences.gain)

    def _get_light_signal(self) -> LightSignal:
        if self.asr.is_enabled:
            return LightSignal.LISTENING
        # With a failed speaker, only the LED can signal a fault.
        is_faulty = self.devices.speaker.fault or (self.health.faults and self.dialogue.is_idle)
        return LightSignal.FAULT if is_faulty else LightSignal.OFF

    def _run_housekeeping(self, now: float) -> None:
        self.dialogue.handle_event(StrategyChanged(self.preferences.strategy), now)
        self.dialogue.handle_event(ButtonGamesChanged(self.preferences.settings.game.button_games), now)
        if now < self._next_housekeeping_time:
            return
        self._next_housekeeping_time = now + HOUSEKEEPING_INTERVAL_SECONDS
        self.workers.raise_if_hung()
        if self.dialogue.is_idle:
            self._state_files.submit_reload()
        self._rounds.retry_pending()
        self._dispatch_worker_events(now)
        if not self.is_speaking:
            self._menu_commands.run_pending_shutdown(self.dialogue.table.pack)
        self._update_health(now)

    def _apply_state_files(self, event: StateLoaded, now: float) -> None:
        """Adopt a new study or bundle between rounds. If that is not possible now, the next event repeats them."""
        if not self.dialogue.is_idle or self.tables.is_grounding:
            return
        has_new_study = event.study is not self.dialogue.study
        self.dialogue.handle_event(StudyChanged(event.study), now)
        if event.bundle_file is not self.bundle.file:
            self.tables.submit_bundle(event.bundle_file)
        elif has_new_study or not self.tables.is_current:
            self.tables.submit_grounding()

    def _activate_bundle(self, event: BundleGrounded, now: float) -> None:
        """Switch bundles, unless a round has begun or a table is still being grounded with the old bundle."""
        if self.dialogue.is_idle and not self.tables.is_grounding:
            self.bundle.activate(event.bundle_file)
            self.dialogue.set_bundle(event.bundle_file.bundle)
            if event.table:
                self.dialogue.handle_regrounding(event.table, now)
            else:
                self.tables.record_grounding_failure()

    def _update_health(self, now: float) -> None:
        faults = self.failures.get_faults(now) | self.devices.get_faults() | self._rounds.faults
        faults |= {"settings": self.preferences.fault, "dark": self.vision.fault}
        warnings = self.devices.get_warnings() | self.failures.get_warnings(now)
        warnings |= {"empty table": self.vision.warning, "encoder": self.tables.embedder.warning}
        warnings["refiner"] = self.tables.refinement.warning or warnings.get("refiner", "")
        for prompt_id in self.health.update(faults, warnings, now):
            self._emit_output(create_prompt(self.dialogue.table.pack, prompt_id), now)
        self.dialogue.handle_event(CameraStatus.from_faults(self.health.faults), now)


def _stores_study_data(action: Action) -> bool:
    """Return whether `action` must be on disk before the visitor hears the prompt that accompanies it."""
    return isinstance(action, StudyProgress | RatingSubmitted) or (
        isinstance(action, RoundFinished) and action.record.study is not None
    )

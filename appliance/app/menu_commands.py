"""Execute the commands that the owner selects from the spoken menu."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from appliance.app.preferences import MAX_VOLUME, Preferences
from appliance.app.vision_pipeline import VisionPipeline
from appliance.app.workers.pool import Worker, WorkerEvent
from appliance.core.events import SpeakAction
from appliance.core.strategy import Strategy
from appliance.dialogue.prompts import create_prompt
from appliance.language.pack import LanguagePack

POWER_OFF_COMMAND = ("systemctl", "--no-ask-password", "poweroff")  # allowed by a polkit rule for this action alone
POWER_OFF_TIMEOUT_SECONDS = 10
VOLUME_STEPS = {"louder": 1, "quieter": -1}


@dataclass(frozen=True)
class CommandExecuted(WorkerEvent):
    """A menu command has finished, and `reply` reports its result."""

    reply: SpeakAction


class MenuCommandHandler:
    """Runs each command on the worker that owns the object that it changes: `preferences` or `vision`."""

    def __init__(
        self,
        preferences: Preferences,
        state_worker: Worker,
        vision: VisionPipeline,
        vision_worker: Worker,
        may_shut_down: bool,
    ) -> None:
        self._preferences, self._state_worker = preferences, state_worker
        self._vision, self._vision_worker = vision, vision_worker
        self._may_shut_down, self._is_shutdown_pending = may_shut_down, False

    def execute_command(self, command: str, pack: LanguagePack, now: float) -> SpeakAction | None:
        """Start `command`. Return its reply if that is known at once; otherwise a CommandExecuted will carry it."""
        if command == "shut_down":
            self._is_shutdown_pending = self._may_shut_down
            return create_prompt(pack, "shutting_down" if self._may_shut_down else "cannot_shut_down")
        if command in VOLUME_STEPS:
            _submit_command(self._state_worker, partial(self._change_volume, VOLUME_STEPS[command], pack))
        elif command == "strategy":
            _submit_command(self._state_worker, partial(self._cycle_strategy, pack))
        elif command == "empty_table":
            _submit_command(self._vision_worker, partial(self._capture_background, pack))
        else:
            _submit_command(self._vision_worker, partial(self._restart_metering, pack, now))
        return None

    def run_pending_shutdown(self, pack: LanguagePack) -> None:
        """Power off if that was requested. Call it once playback has ended."""
        if self._is_shutdown_pending:
            self._is_shutdown_pending = False
            failure = CommandExecuted(create_prompt(pack, "cannot_shut_down"))
            self._state_worker.submit("menu", lambda: None if _power_off() else failure)

    def _change_volume(self, step: int, pack: LanguagePack) -> SpeakAction:
        self._preferences.set_overrides(volume=min(MAX_VOLUME, max(1, self._preferences.volume + step)))
        return create_prompt(pack, "volume", level=str(self._preferences.volume))

    def _cycle_strategy(self, pack: LanguagePack) -> SpeakAction:
        strategies = list(Strategy)
        strategy = strategies[(strategies.index(self._preferences.strategy) + 1) % len(strategies)]
        self._preferences.set_overrides(strategy=strategy)
        return create_prompt(pack, "strategy", name=strategy.replace("-", " "))

    def _capture_background(self, pack: LanguagePack) -> SpeakAction:
        if not self._vision.capture_background():
            return create_prompt(pack, "hand_in_view")
        has_objects = self._vision.background_object_count > 0
        return create_prompt(pack, "table_learned_with_things" if has_objects else "table_learned")

    def _restart_metering(self, pack: LanguagePack, now: float) -> SpeakAction:
        self._vision.restart_metering(now)
        return create_prompt(pack, "recalibrating")


def _submit_command(worker: Worker, execute: Callable[[], SpeakAction]) -> None:
    worker.submit("menu", lambda: CommandExecuted(execute()))


def _power_off() -> bool:
    try:
        return subprocess.run(POWER_OFF_COMMAND, timeout=POWER_OFF_TIMEOUT_SECONDS, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False

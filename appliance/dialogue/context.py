"""The settings and device status that the dialogue depends on, and the events that update them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from appliance.core.events import Button
from appliance.core.games import DEFAULT_BUTTON_GAMES
from appliance.core.strategy import Strategy
from appliance.dialogue.study import Study

TABLE_FAULTS = ("camera", "dark", "vision", "grounding")  # in the order of the pipeline


@dataclass(frozen=True)
class StrategyChanged:
    """Guide's strategy for later rounds outside a study."""

    strategy: Strategy


@dataclass(frozen=True)
class ButtonGamesChanged:
    """The name of the game that each button starts from now on."""

    button_games: Mapping[Button, str]


@dataclass(frozen=True)
class StudyChanged:
    """The running study, or None."""

    study: Study | None


@dataclass(frozen=True)
class MicrophoneStatus:
    """`can_hear` is false if the microphone or the recogniser is unavailable."""

    can_hear: bool


@dataclass(frozen=True)
class CameraStatus:
    """`fault` is the one of TABLE_FAULTS that keeps the table from being seen, or None."""

    fault: str | None

    @classmethod
    def from_faults(cls, components: Collection[str]) -> Self:
        """Return the status for the names of all faulty `components`."""
        return cls(next((fault for fault in TABLE_FAULTS if fault in components), None))


ContextEvent = StrategyChanged | ButtonGamesChanged | StudyChanged | MicrophoneStatus | CameraStatus


@dataclass
class DialogueContext:
    """The value of the latest event of each type."""

    strategy: Strategy
    study: Study | None = None
    can_hear: bool = True
    camera_fault: str | None = None
    button_games: Mapping[Button, str] = field(default_factory=DEFAULT_BUTTON_GAMES.copy)

    def apply_event(self, event: ContextEvent) -> None:
        """Store the value of `event`."""
        match event:
            case StrategyChanged(strategy):
                self.strategy = strategy
            case ButtonGamesChanged(button_games):
                self.button_games = button_games
            case StudyChanged(study):
                self.study = study
            case MicrophoneStatus(can_hear):
                self.can_hear = can_hear
            case CameraStatus(fault):
                self.camera_fault = fault

"""The owner's settings, with their defaults and limits. settings_file.py parses them."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from appliance.core.events import Button
from appliance.core.games import DEFAULT_BUTTON_GAMES, list_visitor_games
from appliance.core.strategy import Strategy

CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Pin = Annotated[int, Field(ge=2, le=27)]  # BCM numbers
MAX_JOURNAL_MEGABYTES = 100_000


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CameraSettings(_Section):
    """The `[camera]` section."""

    kind: Annotated[Literal["auto", "pi", "usb"], CaseInsensitive] = "auto"
    device: str = "/dev/video0"  # for a USB webcam
    mains_hz: Literal[50, 60] = 50
    fps: int = Field(default=10, ge=5, le=30)


class SoundSettings(_Section):
    """The `[sound]` section."""

    microphone: str = ""  # part of the card's name; empty takes a USB card
    speaker: str = ""
    microphone_level: int = Field(default=80, ge=0, le=100)  # percent of the card's capture range
    volume: int = Field(default=7, ge=1, le=10)


class PinSettings(_Section):
    """The `[pins]` section: the GPIO pins of the three buttons and the light."""

    green: Pin = 22
    red: Pin = 23
    owner: Pin = 24
    light: Pin = 27

    @model_validator(mode="after")
    def _validate_distinct_pins(self) -> "PinSettings":
        if len({self.green, self.red, self.owner, self.light}) < 4:
            raise ValueError("green, red, owner and light need four different pins")
        return self


class GameSettings(_Section):
    """The `[game]` section."""

    strategy: Annotated[Strategy, CaseInsensitive] = Strategy.INSTALLMENT
    green: Annotated[str, CaseInsensitive] = DEFAULT_BUTTON_GAMES[Button.GREEN]
    red: Annotated[str, CaseInsensitive] = DEFAULT_BUTTON_GAMES[Button.RED]

    @field_validator("green", "red")
    @classmethod
    def _validate_game_name(cls, name: str) -> str:
        if name not in list_visitor_games():
            raise ValueError(f"a button cannot start {name!r}; choose from {', '.join(list_visitor_games())}")
        return name

    @property
    def button_games(self) -> dict[Button, str]:
        """The name of the game that each button starts at the idle table."""
        return {Button.GREEN: self.green, Button.RED: self.red}


class JournalSettings(_Section):
    """The `[journal]` section."""

    pictures: bool = True
    megabytes: int = Field(default=500, ge=1, le=MAX_JOURNAL_MEGABYTES)


class DisplaySettings(_Section):
    """The `[display]` section."""

    enabled: bool = False
    port: int = Field(default=8765, ge=1, le=65535)


class Settings(_Section):
    """The contents of `settings.toml`."""

    format: Literal[1] = 1
    camera: CameraSettings = CameraSettings()
    sound: SoundSettings = SoundSettings()
    pins: PinSettings = PinSettings()
    game: GameSettings = GameSettings()
    journal: JournalSettings = JournalSettings()
    display: DisplaySettings = DisplaySettings()

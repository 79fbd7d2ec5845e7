"""The owner's spoken menu: red advances to the next entry, and green selects it."""

from dataclasses import dataclass

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TickEvent
from appliance.dialogue.prompts import create_prompt, join_prompts
from appliance.language.pack import LanguagePack

ENTRIES = ("louder", "quieter", "strategy", "recalibrate", "teach", "empty_table", "shut_down", "leave")
REPEATABLE_ENTRIES = ("louder", "quieter", "strategy")
MENU_TIMEOUT_SECONDS = 15.0


@dataclass(frozen=True)
class MenuCommand:
    """A selected menu entry, which the appliance executes. `name` is one of ENTRIES."""

    name: str


class Menu:
    """The state of the open menu."""

    def __init__(self, pack: LanguagePack, now: float) -> None:
        self._pack, self._last_activity_time = pack, now
        self._index = 0
        self._is_confirming = False
        self.is_closed = False

    @property
    def prompt_key(self) -> str:
        """A token that changes with the menu's prompt."""
        return f"{self._index} {self._is_confirming}"

    @property
    def repeatable_buttons(self) -> list[Button]:
        """The buttons for which every press of a fast series counts."""
        return [Button.RED, Button.GREEN] if ENTRIES[self._index] in REPEATABLE_ENTRIES else [Button.RED]

    def start(self) -> list[SpeakAction | MenuCommand]:
        """Return the introduction and the first entry."""
        return [join_prompts(create_prompt(self._pack, "menu_intro"), create_prompt(self._pack, f"menu_{ENTRIES[0]}"))]

    def handle_event(self, event: Event, now: float) -> list[SpeakAction | MenuCommand]:
        """Update the state for `event` at time `now` (seconds), and return a prompt or a command, if any."""
        entry = ENTRIES[self._index]
        if isinstance(event, ButtonPress) or event == TickEvent(is_device_speaking=True):
            self._last_activity_time = now
        if (
            event == ButtonPress(Button.OWNER)
            or now - self._last_activity_time > MENU_TIMEOUT_SECONDS
            or (event, entry) == (ButtonPress(Button.GREEN), "leave")
        ):
            self.is_closed = True
            return [create_prompt(self._pack, "menu_closed")]
        if event == ButtonPress(Button.RED):
            self._index, self._is_confirming = (self._index + 1) % len(ENTRIES), False
            return [create_prompt(self._pack, f"menu_{ENTRIES[self._index]}")]
        if event != ButtonPress(Button.GREEN):
            return []
        if entry == "shut_down" and not self._is_confirming:
            self._is_confirming = True
            return [create_prompt(self._pack, "menu_sure")]
        self.is_closed = entry not in REPEATABLE_ENTRIES
        return [MenuCommand(entry)]

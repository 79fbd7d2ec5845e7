"""Drop button presses that do not answer the current prompt: double presses, and stale clicks from the page."""

from appliance.core.events import Button, ButtonEvent, ButtonPress, ButtonRelease, Event, TranscriptEvent
from appliance.dialogue.manager import DialogueManager

DOUBLE_PRESS_SECONDS = 0.45  # from one press to the next of the same button; web/clicks.js has the same interval
RELEASE_BOUNCE_SECONDS = 0.25  # from a release to the next press, which matters after a slow first press


class PressFilter:
    """The first press always passes at once. A dropped press extends the interval, so a burst acts once."""

    def __init__(self, dialogue: DialogueManager) -> None:
        self._dialogue = dialogue
        self._last_button: Button | None = None
        self._repeat_deadline = 0.0

    def accept_event(self, event: Event | ButtonEvent, now: float) -> bool:
        """Return whether the loop should act on `event`. Call it once for each input event, in order."""
        match event:
            case ButtonPress(button, context):
                is_repeat = button is self._last_button and now < self._repeat_deadline
                is_stale = context not in (None, self._dialogue.button_context)
                self._last_button, self._repeat_deadline = button, now + DOUBLE_PRESS_SECONDS
                return button in self._dialogue.repeatable_buttons or not (is_repeat or is_stale)
            case ButtonRelease(button) if button is self._last_button:
                self._repeat_deadline = max(self._repeat_deadline, now + RELEASE_BOUNCE_SECONDS)
            case TranscriptEvent(typed=True):
                self._last_button = None
        return True

"""The events that the dialogue receives, and the actions that it returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class AsrAlternative(NamedTuple):
    """A substitution that turns the best hypothesis of a speech segment into another n-best entry."""

    original: tuple[str, ...]
    replacement: tuple[str, ...]
    log_odds: float  # acoustic, of `replacement` against `original`


class Button(StrEnum):
    """The three physical buttons."""

    GREEN = "green"
    RED = "red"
    OWNER = "owner"


@dataclass(frozen=True)
class ButtonPress:
    """`button` has gone down."""

    button: Button
    context: str | None = field(default=None, compare=False)  # the `button_context` that a page showed at the click


@dataclass(frozen=True)
class ButtonRelease:
    """`button` has gone up before its press became a ButtonLongPress."""

    button: Button


@dataclass(frozen=True)
class ButtonLongPress:
    """`button` is still down a fixed time after its ButtonPress."""

    button: Button


@dataclass(frozen=True)
class TranscriptEvent:
    """The transcript of one speech segment so far. Each event supersedes the previous one, until one is `final`."""

    words: tuple[str, ...]
    final: bool = True
    typed: bool = False  # keyboard input, so no end-of-turn timeout applies
    alternatives: tuple[AsrAlternative, ...] = ()
    is_uncertain: bool = False  # typed with "?" or possibly misrecognised, so never a confirmation
    is_confirmed_name: bool = False  # typed in a lesson and sent with green, so it needs no confirmation question
    language: str = field(default="", compare=False)
    # In seconds of the transcribed audio stream; None for typed text.
    start_seconds: float | None = field(default=None, compare=False)
    end_seconds: float | None = field(default=None, compare=False)
    confidence: float | None = field(default=None, compare=False)  # the n-best posterior of `words`, if known


@dataclass(frozen=True)
class TickEvent:
    """Time has advanced. Timeouts run only while neither the device nor the visitor is speaking."""

    is_device_speaking: bool = False
    is_visitor_speaking: bool = False


@dataclass(frozen=True)
class TeachRequest:
    """The page's request to start the Teach game. On the appliance, the owner's menu starts it."""


@dataclass(frozen=True)
class SpeakAction:
    """Synthesise `text` and play it."""

    text: str
    private: bool = False  # `text` may quote a bystander, so its audio must not be cached on disk
    prompt_ids: tuple[str, ...] = ()  # of the language pack's prompts that `text` was rendered from, in order


@dataclass(frozen=True)
class StopPlayback:
    """Stop the current utterance, which the visitor's input has made obsolete."""


ButtonEvent = ButtonPress | ButtonRelease | ButtonLongPress
Event = ButtonPress | ButtonLongPress | TranscriptEvent | TickEvent | TeachRequest

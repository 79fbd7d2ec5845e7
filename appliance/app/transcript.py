"""The latest lines of the conversation, in memory only, for the page and `regctl watch`."""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from appliance.core.rounds import Outcome

MAX_LINE_COUNT = 30


class TranscriptLine(NamedTuple):
    """One utterance, button press or round outcome. `timestamp` is in seconds on the loop's clock."""

    number: int
    timestamp: float
    speaker: str
    text: str
    prompt_ids: tuple[str, ...] = ()  # of an utterance of the device
    outcome: Outcome | None = None  # of the round that this line ends


class Transcript:
    """A ring buffer of transcript lines, which also passes each new line to its subscribers."""

    def __init__(self) -> None:
        self.lines: deque[TranscriptLine] = deque(maxlen=MAX_LINE_COUNT)
        self._numbers = count(1)
        self._private_numbers: deque[int] = deque(maxlen=MAX_LINE_COUNT)
        self._subscribers: set[Callable[[TranscriptLine], None]] = set()

    def subscribe(self, callback: Callable[[TranscriptLine], None]) -> None:
        """Call `callback` with each later line. It runs on the loop's thread, so it must not block."""
        self._subscribers.add(callback)

    def unsubscribe(self, callback: Callable[[TranscriptLine], None]) -> None:
        """Stop calling `callback`, if it is subscribed. Any thread may call this."""
        self._subscribers.discard(callback)

    def add_line(
        self,
        now: float,
        speaker: str,
        text: str,
        is_private: bool = False,
        *,
        prompt_ids: tuple[str, ...] = (),
        outcome: Outcome | None = None,
    ) -> None:
        """Append a line. `is_private` marks microphone input, or a reply that quotes it."""
        self.lines.append(line := TranscriptLine(next(self._numbers), now, speaker, text, prompt_ids, outcome))
        if is_private:
            self._private_numbers.append(line.number)
        for callback in self._subscribers.copy():
            callback(line)

    def remove_private_lines(self) -> None:
        """Drop the private lines. Call it at the end of a round."""
        self.lines = deque((line for line in self.lines if line.number not in self._private_numbers), MAX_LINE_COUNT)

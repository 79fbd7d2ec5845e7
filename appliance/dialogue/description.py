"""The visitor's description of the target, accumulated over several turns."""

from dataclasses import dataclass, field

from appliance.core.events import AsrAlternative, TranscriptEvent
from appliance.language.words import STOP
from appliance.resolve.belief import Belief
from appliance.resolve.rescoring import marginalize_over_nbest
from appliance.resolve.resolver import Resolver

MAX_ALTERNATIVES = 18  # each ASR alternative is resolved again for every new word


@dataclass
class DescriptionBuffer:
    """The words of the finished turns and of the current turn, with their ASR alternatives."""

    previous_words: list[str] = field(default_factory=list)  # from the finished turns
    turn_words: list[str] = field(default_factory=list)  # from the final speech segments of the current turn
    partial_words: tuple[str, ...] = ()  # the partial hypothesis of the current segment
    alternatives: list[AsrAlternative] = field(default_factory=list)
    turns: list[list[str]] = field(default_factory=list)  # the unredacted turns about the current target

    @property
    def current_words(self) -> list[str]:
        """All words of the current turn, including the partial hypothesis."""
        return [*self.turn_words, *self.partial_words]

    def compute_belief(self, resolver: Resolver, words: list[str]) -> Belief:
        """Resolve `words`, marginalised over the buffered ASR alternatives."""
        return marginalize_over_nbest(resolver, words, self.alternatives)

    def add_segment(self, transcript: TranscriptEvent) -> None:
        """Append the final `transcript` of a speech segment to the current turn."""
        self.turn_words += transcript.words
        # A repetition of the same words replaces their earlier alternatives.
        self.alternatives = [
            *(alternative for alternative in self.alternatives if alternative.original != transcript.words),
            *transcript.alternatives,
        ][-MAX_ALTERNATIVES:]

    def pop_turn(self) -> list[str]:
        """Return the words of the current turn, and clear it."""
        turn, self.turn_words, self.partial_words = self.current_words, [], ()
        return turn

    def append_turn(self, turn: list[str]) -> None:
        """Append `turn` to the finished turns."""
        self.previous_words += [*turn, STOP]
        self.turns.append(turn)

    def replace_turns(self, turn: list[str]) -> None:
        """Replace all finished turns with `turn`."""
        self.previous_words, self.turns = [*turn, STOP], [turn]

"""The base class of all games: timeouts, prompts and the round's record."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from appliance.core.events import Event, SpeakAction, TickEvent
from appliance.core.games import GameSpec
from appliance.core.rounds import Outcome, Participation, Round, Utterance
from appliance.core.scene import Scene
from appliance.core.scene_records import SceneRecord
from appliance.core.strategy import Strategy
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.prompts import create_prompt, join_prompts
from appliance.resolve.dialogue_acts import DialogueAct
from appliance.vision.tracking import TableChange

MAX_ROUND_SECONDS = 300.0  # chatter and presses cannot extend a round beyond this
RETRACTION_SECONDS = 0.5  # the silence after which a spoken yes is final; a comma can split "yes, no, wait"
MAX_RETRACTION_SECONDS = 3.0  # in a room that is never silent
ECHO_PROMPT_IDS = ("find_absent", "teach_confirm")  # their slots hold a visitor's words
DEFINITION_PROMPT_ID = "definition"  # for any entry of the pack's definitions
REDACTED = "\u2026"


@dataclass(frozen=True)
class RoundSetup:
    """The inputs from which the dialogue manager creates a round of any game."""

    table: GroundedTable
    now: float
    round_number: int  # varies the wording of the prompts
    rng: random.Random
    strategy: Strategy
    can_hear: bool
    is_in_vocabulary: Callable[[str], bool]  # of the recogniser
    visit: Participation | None  # set in a study


class Game(ABC):
    """One round, as a state machine that maps events to speak actions. Times are in seconds."""

    spec: ClassVar[GameSpec]
    rules_prompt_id: ClassVar[str | None] = None  # spoken once to each visitor, before the first round
    accepts_early_speech: ClassVar[bool] = False  # speech during the rules is a turn of the game

    def __init__(
        self, table: GroundedTable, now: float, variant_offset: int = 0, visit: Participation | None = None
    ) -> None:
        """`variant_offset` varies the wording of the prompts. `visit` is set for a round of a study."""
        self.table = table
        self.record = Round(game=self.spec.name, scene=SceneRecord.from_scene(table.scene), study=visit)
        self.start_time = self._now = self._last_activity_time = now
        self._variant_offset = variant_offset
        self.move_count = 0  # the visitor's turns that the game acted on
        self.descriptions: list[list[str]] = []  # the unredacted turns, if `record.text` joins several
        self.affirmation_time: float | None = None  # the time of a spoken yes that may still be retracted

    @classmethod
    def create(cls, setup: RoundSetup) -> Self:
        """Return a new round, which has not started."""
        return cls(setup.table, setup.now, setup.round_number, setup.visit)

    @property
    @abstractmethod
    def button_mode(self) -> str:
        """The key in page.toml of the current labels of the green and red buttons."""

    @property
    def prompt_key(self) -> str:
        """A token that distinguishes the prompts of this round that share a `button_mode`."""
        return str(self.record.turns)

    @property
    def accepts_description(self) -> bool:
        """Whether a clear description may interrupt the current prompt."""
        return False

    @property
    def guess(self) -> int | None:
        """The id of the object whose guess awaits an answer, or None. The page highlights it."""
        return None

    def get_probabilities(self) -> dict[int, float]:
        """Return the probabilities that the page shows, by object id. They must not reveal a secret target."""
        return {}

    @abstractmethod
    def start(self) -> list[SpeakAction]:
        """Return the first prompt of the round."""

    @abstractmethod
    def handle_event(self, event: Event) -> list[SpeakAction]:
        """Update the state for `event`, and return the reply, if any."""

    @abstractmethod
    def handle_table_change(self, table: GroundedTable, change: TableChange) -> list[SpeakAction]:
        """Update the state for `change`, whose result is `table`, and return the reply, if any."""

    def handle_regrounding(self, table: GroundedTable) -> list[SpeakAction]:
        """React to `table`, the current scene with its embeddings. By default the round keeps its old grounding."""
        return []

    def can_adopt_scene(self, scene: Scene) -> bool:
        """Return whether `handle_regrounding` can take `scene`, a better segmentation in which some ids differ.

        By default it cannot, and the scene is adopted after the round.
        """
        return False

    def replace_initial_table(self, table: GroundedTable) -> list[SpeakAction]:
        """Switch to `table` before `start` has been called."""
        self.set_table(table)
        return []

    def get_relevant_ids(self) -> set[int]:
        """Return the ids of the objects that the dialogue has referred to so far."""
        return set()

    def predict_prompts(self) -> list[str]:
        """Return the texts of the likely next prompts, to be synthesised in advance."""
        return []

    @property
    def is_over(self) -> bool:
        """Whether the round has an outcome."""
        return self.record.outcome is not None

    def set_time(self, now: float) -> None:
        """Set the game's clock to `now`."""
        self._now = now

    def set_table(self, table: GroundedTable) -> None:
        """Play on `table` from now on, and record its scene."""
        self.table, self.record.scene = table, SceneRecord.from_scene(table.scene)

    def is_table_replaced(self, table: GroundedTable, change: TableChange) -> bool:
        """Return whether `table` is a new layout, in which similar objects have merely inherited the ids."""
        unmoved_count = len({*self.table.ids} & {*table.ids, *change.covered} - {*change.moved})
        return len(self.table.ids) - unmoved_count > max(3, unmoved_count)

    def record_entry(self, speaker: Literal["device", "visitor", "button", "camera"], text: str) -> None:
        """Append `text` from `speaker` to the round's transcript, and reset the idle timer."""
        self.record.utterances.append(
            Utterance(offset_seconds=round(self._now - self.start_time, 2), speaker=speaker, text=text)
        )
        self._last_activity_time = self._now

    def record_move(self, act: DialogueAct | None) -> None:
        """Count a visitor's move. Record its `act`, if given, but none of its words."""
        self.move_count += 1
        self.reset_idle_timer()
        if act:
            self.record_entry("visitor", act)

    def render_prompt(self, prompt_id: str, **slots: str) -> SpeakAction:
        """Render `prompt_id` with `slots`. Raise ValueError for a prompt that repeats a visitor's words."""
        if prompt_id in ECHO_PROMPT_IDS:
            raise ValueError(f"prompt {prompt_id!r} repeats a visitor's words; use echo_words")
        return self._render_variant(prompt_id, **slots)

    def say(self, *prompts: SpeakAction | None) -> list[SpeakAction]:
        """Join `prompts`, skipping None, into one utterance, and record it."""
        utterance = join_prompts(*prompts)
        self.record_entry("device", utterance.text)
        self.affirmation_time = None
        return [utterance]

    def say_prompt(self, prompt_id: str, **slots: str) -> list[SpeakAction]:
        """Say the single prompt `prompt_id` with `slots`."""
        return self.say(self.render_prompt(prompt_id, **slots))

    def echo_words(self, prompt_id: str, **slots: str) -> list[SpeakAction]:
        """Say a prompt whose `slots` hold a visitor's words. It is recorded with its slots redacted."""
        self.say(self._render_variant(prompt_id, **dict.fromkeys(slots, REDACTED)))
        return [replace(self._render_variant(prompt_id, **slots), private=True)]

    def define_word(self, words: Sequence[str], prompt: SpeakAction) -> list[SpeakAction]:
        """Say the definition that `words` ask for, then `prompt`. A definition names the word, so it is private."""
        definition, actions = self.table.pack.get_definition(words), self.say(prompt)
        if not definition:
            return actions
        return [join_prompts(SpeakAction(definition, private=True, prompt_ids=(DEFINITION_PROMPT_ID,)), prompt)]

    def _render_variant(self, prompt_id: str, **slots: str) -> SpeakAction:
        return create_prompt(self.table.pack, prompt_id, self._variant_offset + self.record.turns, **slots)

    def defer_affirmation(self) -> None:
        """Start the interval in which a spoken yes can be retracted."""
        self.affirmation_time = self._last_activity_time = self._now

    def is_affirmation_final(self, tick: TickEvent) -> bool:
        """Return whether the retraction interval of a spoken yes has elapsed at `tick`."""
        if self.affirmation_time is None:
            return False
        return (
            self.get_idle_seconds(tick) >= RETRACTION_SECONDS
            or self._now - self.affirmation_time >= MAX_RETRACTION_SECONDS
        )

    def end_round(self, outcome: Outcome, prompt: SpeakAction) -> list[SpeakAction]:
        """Record `outcome` and the duration, and say `prompt`."""
        self.record.outcome, self.record.seconds = outcome, round(self._now - self.start_time, 2)
        return self.say(prompt)

    def leave_round(self) -> list[SpeakAction]:
        """End the round at the visitor's request."""
        return self.end_round("left", self.render_prompt("left_round"))

    def reset_idle_timer(self) -> None:
        """Restart the interval that `get_idle_seconds` measures."""
        self._last_activity_time = self._now

    def get_idle_seconds(self, tick: TickEvent) -> float:
        """Return the seconds since the last speech or input. A `tick` with speech resets the timer."""
        if tick.is_device_speaking or tick.is_visitor_speaking:
            self._last_activity_time = self._now
        return self._now - self._last_activity_time

    @property
    def is_overdue(self) -> bool:
        """Whether the round has exceeded MAX_ROUND_SECONDS."""
        return self._now - self.start_time > MAX_ROUND_SECONDS

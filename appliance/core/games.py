"""The registry of games and their capabilities. Code outside a game tests a capability, never a game's name."""

from dataclasses import dataclass
from enum import Enum, auto

from appliance.core.events import Button
from appliance.core.strategy import Strategy

OURS_CONDITION, PAPER_CONDITION = "ours", "paper"  # Find with the device's bundle, and with the paper's model


class AsrMode(Enum):
    """How speech is decoded during a round."""

    OFF = auto()
    GRAMMAR = auto()  # with the grammar of the current table
    OPEN = auto()  # with no grammar, for new words


@dataclass(frozen=True)
class GameSpec:
    """The capabilities of one game. By default it does not listen, stores no words and trains nothing."""

    name: str  # stored as `game` in each round
    asr_mode: AsrMode = AsrMode.OFF
    provides_descriptions: bool = False  # `text` describes `target`; it is stored, and trains the word classifiers
    provides_lessons: bool = False  # `text` is the owner's name for `target`; it is stored, and trained as a lesson
    provides_step_answers: bool = False  # `answers` train the listener model
    device_guesses: bool = False  # the outcome depends on `guesses`, not on `wrong_picks`
    study_conditions: tuple[str, ...] = ()  # empty if the game cannot be in a study

    @property
    def trains_words(self) -> bool:
        """Whether a round's `text` and `target` are training data for the lexicon."""
        return self.provides_descriptions or self.provides_lessons


FIND = GameSpec(
    "find",
    AsrMode.GRAMMAR,
    provides_descriptions=True,
    device_guesses=True,
    study_conditions=(OURS_CONDITION, PAPER_CONDITION),
)
GUIDE = GameSpec("guide", AsrMode.GRAMMAR, provides_step_answers=True, study_conditions=tuple(map(str, Strategy)))
TEACH = GameSpec("teach", AsrMode.OPEN, provides_lessons=True)
GAME_SPECS = {spec.name: spec for spec in (GUIDE, FIND, TEACH)}
DEFAULT_BUTTON_GAMES = {Button.GREEN: FIND.name, Button.RED: GUIDE.name}


def get_game_spec(name: str) -> GameSpec:
    """Return the spec registered as `name`. An unknown game, as from a later release, has no capabilities."""
    return GAME_SPECS.get(name) or GameSpec(name)


def list_visitor_games() -> list[str]:
    """Return the names of the games that a button can start. A lesson is only for the owner."""
    return sorted(name for name, spec in GAME_SPECS.items() if not spec.provides_lessons)

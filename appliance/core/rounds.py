"""The record of a round."""

from typing import Annotated, Literal

from pydantic import Field

from appliance.core.games import GameSpec, get_game_spec
from appliance.core.records import StoredRecord
from appliance.core.scene_records import SceneRecord

Outcome = Literal["won", "lost", "left", "timed_out", "table_changed", "taught"]


class Utterance(StoredRecord):
    """One entry of a round's transcript."""

    offset_seconds: Annotated[float, Field(alias="at")]  # from the start of the round
    speaker: Annotated[Literal["device", "visitor", "button", "camera"], Field(alias="who")]
    text: str


class StepAnswer(StoredRecord):
    """The visitor's response to one of Guide's steps, with that step's features."""

    features: dict[str, float]
    outcome: Literal["right", "wrong", "reject"]


class Participation(StoredRecord):
    """The extra data that a study stores, only for a visitor who has consented."""

    name: str  # of the study
    device: str
    visitor: str  # random, and the same for each round of one visit
    condition: str
    round: int = 1  # 1-based, within the visit; a round aborted by a table change is repeated
    start_time: Annotated[str, Field(alias="began")] = ""  # ISO 8601, from the device's clock
    is_rated_easy: Annotated[bool | None, Field(alias="easy")] = None  # set in the visit's last round


class Round(StoredRecord):
    """One round, as the journal stores it."""

    game: str = Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")  # the name of a GameSpec, possibly of a later release
    scene: SceneRecord
    outcome: Outcome | None = None
    text: str = ""  # the visitor's description
    target: int | None = None  # the id of the intended object, if known
    confirmation: Annotated[Literal["pick-up", "press", "owner"] | None, Field(alias="proof")] = None
    turns: int = 0
    seconds: float = 0.0
    strategy: str | None = None
    outline: list[tuple[int, int]] = Field(default_factory=list)  # of a taught object, in scene pixels
    is_image_smoothed: Annotated[bool, Field(alias="smoothed")] = False  # then features cannot be extracted
    utterances: Annotated[list[Utterance], Field(alias="lines")] = Field(default_factory=list)
    answers: list[StepAnswer] = Field(default_factory=list)
    guesses: list[int] = Field(default_factory=list)  # the object ids that Find guessed, in order
    wrong_pick_count: Annotated[int, Field(alias="wrong_picks")] = 0  # in Guide; picking up a landmark does not count
    study: Participation | None = None

    @property
    def game_spec(self) -> GameSpec:
        """The capabilities of `game`."""
        return get_game_spec(self.game)

    @property
    def first_try(self) -> bool:
        """Whether the round was won with no earlier wrong guess or wrong pick-up."""
        missed = self.guesses[:1] != [self.target] if self.game_spec.device_guesses else self.wrong_pick_count > 0
        return self.outcome == "won" and not missed

"""The actions that the dialogue manager returns to the loop."""

from dataclasses import dataclass
from typing import Self

from appliance.core.arrays import RgbImage
from appliance.core.events import SpeakAction, StopPlayback
from appliance.core.rounds import Round
from appliance.core.scene import Scene
from appliance.core.study import StudyProgress
from appliance.dialogue.game import Game
from appliance.dialogue.menu import MenuCommand
from appliance.dialogue.study import RatingSubmitted
from appliance.language.words import tokenise


@dataclass(frozen=True)
class RoundFinished:
    """A round with an outcome, to be redacted and stored."""

    record: Round
    image: RgbImage | None
    scene: Scene  # with the outlines, which `record` lacks
    descriptions: list[list[str]]  # unredacted

    @classmethod
    def from_game(cls, game: Game) -> Self:
        """Collect the results of `game`, which is over. Without `descriptions`, `record.text` is the only turn."""
        record = game.record
        if record.study:
            # A study's steps may be another strategy's. Training on them would let one condition affect the others.
            record.answers.clear()
        descriptions = game.descriptions or ([tokenise(record.text)] if record.text else [])
        return cls(record, game.table.get_round_image(record.target), game.table.scene, descriptions)


Action = SpeakAction | StopPlayback | MenuCommand | RoundFinished | StudyProgress | RatingSubmitted

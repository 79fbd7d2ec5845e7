"""A study's plan, which the owner writes, and its progress, which the appliance writes."""

import random
from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.core.files import StateFile
from appliance.core.games import GAME_SPECS, GUIDE, get_game_spec

MAX_NAME_LENGTH = 60
DEFAULT_ROUND_COUNT, MAX_ROUND_COUNT = 3, 10


class StudyPlan(StateFile):
    """The design of a between-subjects study."""

    file_name = "study.json"

    format: Literal[1] = 1
    running: bool = False
    name: str = Field(default="", max_length=MAX_NAME_LENGTH)
    game: str = GUIDE.name
    conditions: list[str] = Field(default_factory=list)
    rounds: int = Field(default=DEFAULT_ROUND_COUNT, ge=1, le=MAX_ROUND_COUNT)  # for each visitor
    device: str = ""  # distinguishes this device's rounds from other devices' in the same study
    seed: str = ""

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        valid_conditions = get_game_spec(self.game).study_conditions
        if not valid_conditions:
            names = ", ".join(name for name, spec in GAME_SPECS.items() if spec.study_conditions)
            raise ValueError(f"game {self.game!r} cannot be in a study; choose from {names}")
        if unknown := [condition for condition in self.conditions if condition not in valid_conditions]:
            raise ValueError(f"{self.game} has no condition {unknown[0]!r}; choose from {', '.join(valid_conditions)}")
        if self.running and not 2 <= len(set(self.conditions)) == len(self.conditions):
            raise ValueError("a study compares two or more conditions, each named once")
        return self

    def get_condition(self, visitor_index: int) -> str:
        """Return the condition for `visitor_index`, by permuted-block randomisation.

        The result depends only on `seed` and the index, so a restart cannot unbalance the groups.
        """
        block, offset = divmod(visitor_index, len(self.conditions))
        return random.Random(f"{self.seed} {block}").sample(self.conditions, len(self.conditions))[offset]


class StudyProgress(StateFile):
    """The number of visitors who have consented to a study, and who have declined."""

    file_name = "study-progress.json"

    format: Literal[1] = 1
    seed: str = ""  # of the plan that the counts belong to
    visitors: int = Field(default=0, ge=0)
    declined: int = Field(default=0, ge=0)

    def match_plan(self, plan: StudyPlan) -> "StudyProgress":
        """Return these counts if they belong to `plan`, and otherwise zero counts for it."""
        return self if self.seed == plan.seed else StudyProgress(seed=plan.seed)

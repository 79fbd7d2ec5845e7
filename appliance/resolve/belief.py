"""The belief over a scene's objects, and the thresholds for acting on it."""

from typing import NamedTuple

from appliance.core.arrays import Array
from appliance.language.parse import Phrase

SELECTION_THRESHOLD = 0.9  # the posterior from which an object is selected without a question
MIN_MATCH_LIKELIHOOD = 0.008  # at or below this, the words match no object


class Belief(NamedTuple):
    """The posterior over a scene's objects given some words, and how well those words matched."""

    posterior: Array
    phrase: Phrase  # of the most probable parse
    is_description: bool = False  # false for chatter
    max_likelihood: float = 1.0  # of the words, over the objects
    is_unfinished: bool = False
    absent: str = ""  # the everyday head noun, if it is true of no object

    @property
    def has_match(self) -> bool:
        """Whether the words are true of at least one object."""
        return self.max_likelihood > MIN_MATCH_LIKELIHOOD and not self.absent

    @property
    def is_confident(self) -> bool:
        """Whether the most probable object can be selected without a question."""
        return self.is_description and self.has_match and float(self.posterior.max()) >= SELECTION_THRESHOLD

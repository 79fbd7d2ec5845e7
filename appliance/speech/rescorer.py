"""The interface of rescoring, which turns the n-best list of a speech segment into one transcript."""

from collections.abc import Callable
from typing import Protocol

from appliance.core.events import TranscriptEvent
from appliance.resolve.rescoring import rescore_nbest
from appliance.resolve.resolver import Resolver
from appliance.speech.recogniser import ScoredHypotheses


class Rescorer(Protocol):
    """Chooses among a recogniser's hypotheses, with knowledge that the recogniser lacks."""

    def rescore(self, hypotheses: ScoredHypotheses) -> TranscriptEvent:
        """Return the final transcript for `hypotheses`, of which there is at least one."""


class TopHypothesisRescorer:
    """A Rescorer that keeps the recogniser's ranking."""

    def rescore(self, hypotheses: ScoredHypotheses) -> TranscriptEvent:
        """Return the first of `hypotheses`."""
        return TranscriptEvent(tuple(hypotheses[0][1]))


class SceneRescorer:
    """A Rescorer that prefers descriptions that are true of the scene whose resolver `get_resolver` returns."""

    def __init__(self, get_resolver: Callable[[], Resolver]) -> None:
        self._get_resolver = get_resolver

    def rescore(self, hypotheses: ScoredHypotheses) -> TranscriptEvent:
        """Return the best of `hypotheses` for the current scene, with its close alternatives."""
        return rescore_nbest(self._get_resolver(), hypotheses)


type RescorerFactory = Callable[[Callable[[], Resolver]], Rescorer]  # takes a getter of the current resolver

"""Reference resolution: the belief about the target, from a whole description or incrementally."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from appliance.core.errors import LimitError, NotFoundError
from appliance.core.events import AsrAlternative
from appliance.language.words import tokenise
from appliance.resolve.rescoring import marginalize_over_nbest
from appliance.resolve.resolver import Resolver
from regctl.data.episodes import MAX_TEXT_LENGTH


@dataclass(frozen=True)
class Candidate:
    """An object, and the probability `p` that it is the target."""

    id: int
    p: float
    x: float
    y: float
    outline: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Belief:
    """`decision` is "select" where the device would choose the first of `ranking` without a question."""

    text: str
    decision: Literal["select", "ask"]
    ranking: tuple[Candidate, ...]  # in descending order of probability


def validate_text(text: str) -> None:
    """Raise InputError if `text` exceeds the maximum length of a description."""
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitError(f"the description is longer than {MAX_TEXT_LENGTH} characters")


def resolve_text(resolver: Resolver, text: str, alternatives: Sequence[AsrAlternative] = ()) -> Belief:
    """Resolve `text`, marginalised over its ASR `alternatives`."""
    validate_text(text)
    belief = marginalize_over_nbest(resolver, tokenise(text), alternatives)
    ranked = [
        (resolver.scene.objects[index], float(belief.posterior[index]))
        for index in np.argsort(-belief.posterior, kind="stable")
    ]
    ranking = tuple(Candidate(obj.id, probability, obj.x, obj.y, obj.outline) for obj, probability in ranked)
    return Belief(text, "select" if belief.is_confident else "ask", ranking)


class Listener:
    """An incremental resolver. The belief depends only on the current words, not on any revoked ones."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._words: list[str] = []

    @property
    def belief(self) -> Belief:
        """The belief for the current words."""
        return resolve_text(self._resolver, " ".join(self._words))

    def add(self, word: str) -> Belief:
        """Append `word`, and return the new belief."""
        belief = resolve_text(self._resolver, " ".join([*self._words, word]))
        self._words.append(word)
        return belief

    def revoke(self) -> Belief:
        """Undo the last `add`, as when a recogniser revises its hypothesis, and return the new belief."""
        if not self._words:
            raise NotFoundError("there is no word to revoke")
        self._words.pop()
        return self.belief

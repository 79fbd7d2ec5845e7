"""The learned models of a bundle, loaded for inference."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import Array
from appliance.language.pack import LanguagePack
from appliance.language.tagger import Tagger
from appliance.lexicon.classifiers import Lexicon


class Policy(BaseModel):
    """Guide's learned listener model, as weights by feature name.

    It gives the log-odds of a correct and of an incorrect accept: a network with one hidden layer, trained on
    simulated listeners, plus a linear correction from real rounds.
    """

    hidden: dict[str, list[float]] = {}
    output: list[tuple[float, float]] = []  # for each hidden unit
    direct: dict[str, tuple[float, float]] = {}

    def build_input_weights(self, names: Iterable[str]) -> Array:
        """Return the weights [feature, unit] of the features `names`: the hidden units, then the two direct ones."""
        zeros = [0.0] * len(self.output)
        return np.array([[*self.hidden.get(name, zeros), *self.direct.get(name, (0, 0))] for name in names], np.float32)

    def compute_log_odds(self, activations: Array) -> Array:
        """Return [row, 2] from `activations` [row, unit], the product of the features and their input weights."""
        return np.asarray(
            np.maximum(activations[:, :-2], 0) @ np.array(self.output, np.float32).reshape(-1, 2) + activations[:, -2:]
        )


@dataclass(frozen=True, eq=False)
class Bundle:
    """The lexicon, the parser, Guide's policy and the recogniser's phrases. `fallback` loads the shipped bundle."""

    lexicon: Lexicon
    pack: LanguagePack | None  # if None, `tagger` parses descriptions
    tagger: Tagger
    policy: Policy
    phrases: tuple[str, ...]  # the recogniser's grammar
    fallback: Callable[[], "Bundle"]

    @property
    def generation_bundle(self) -> "Bundle":
        """The bundle that generates descriptions: the fallback if this one has no pack or no phrases."""
        return self if self.pack and self.phrases else self.fallback()

    @property
    def generation_pack(self) -> LanguagePack:
        """The language pack of `generation_bundle`, which always has one."""
        pack = self.generation_bundle.pack
        assert pack is not None
        return pack

    def list_grammar_phrases(self) -> list[str]:
        """Return the phrases for the recogniser's grammar."""
        own_words = [] if self.phrases else [word for word in self.lexicon.words if word.replace(" ", "").isalpha()]
        return [*self.generation_bundle.phrases, *own_words]

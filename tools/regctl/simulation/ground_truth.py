"""The ground-truth table that simulated listeners perceive, and their base class."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from appliance.core.arrays import Array

Selection = tuple[int, ...]  # indices of one true object or of a group's members; empty for a reject


@dataclass(frozen=True, eq=False)
class GroundTruthTable:
    """The true positions (N, 2) in pixels, colours (N, 3) in [0, 255], kinds and sizes of a table's objects."""

    points: Array
    rgb: Array
    kinds: tuple[str, ...]  # a pentomino's letter, or an everyday noun
    radius: float  # pixels, of an object of size 1
    sizes: Array  # each object's relative width


class SimulatedListener(ABC):
    """A listener model that interprets Guide's phrases on the ground-truth table."""

    _rng: np.random.Generator  # the source of all noise after construction

    @abstractmethod
    def select_referent(
        self, table: GroundTruthTable, phrase: str, landmark: Selection, is_forced: bool = False
    ) -> Selection:
        """Return the referent of `phrase`, given the current `landmark`. Empty is a reject, unless `is_forced`."""

    def copy_with_seed(self, seed: int) -> Self:
        """Return the same listener with its noise reseeded, so that strategies share common random numbers."""
        clone = copy(self)
        clone._rng = np.random.default_rng(seed)
        return clone

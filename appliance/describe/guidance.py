"""Step through a description under any strategy. The game, the Python API and the simulator all use this."""

from dataclasses import dataclass, replace
from typing import Self

from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer, Description
from appliance.describe.phrasing import render_current_step
from appliance.describe.route import Route


@dataclass(frozen=True, eq=False)
class Guidance:
    """The immutable state of guiding a listener to the node `target`.

    `source` is a Route for a strategy that takes feedback, and otherwise a Description, which is one installment.
    """

    source: Route | Description
    target: int
    is_done: bool = False  # the target was accepted, or no turn is left
    is_found: bool = False  # the target was accepted

    @classmethod
    def start(cls, describer: Describer, target: int, strategy: Strategy) -> Self:
        """Return the state before the first answer."""
        create_source = describer.create_route if strategy.uses_feedback else describer.describe
        return cls(create_source(target, strategy), target)

    @property
    def route(self) -> Route | None:
        """`source`, if the strategy takes feedback."""
        return self.source if isinstance(self.source, Route) else None

    @property
    def text(self) -> str:
        """The current installment, or "" if the guidance is done."""
        if self.is_done:
            return ""
        return render_current_step(self.source) if isinstance(self.source, Route) else self.source.text

    @property
    def node(self) -> int:
        """The referent of the current installment, or `target` if the guidance is done."""
        return self.route.node if self.route and not self.is_done else self.target

    @property
    def is_final_step(self) -> bool:
        """Whether the current installment refers to the target."""
        return self.node == self.target

    def apply_answer(self, accepted: bool) -> Self:
        """Return the state after the current installment has been accepted or rejected."""
        if self.route is None or (accepted and self.is_final_step):
            return replace(self, is_done=True, is_found=accepted)
        return self.replace_route(self.route.apply_answer(accepted))

    def replace_route(self, route: Route) -> Self:
        """Return the state that continues from `route`."""
        return replace(self, source=route, is_done=route.is_exhausted)

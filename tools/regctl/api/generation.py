"""Guide: descriptions of an object, whole or in installments that a listener accepts or rejects."""

from dataclasses import dataclass

from appliance.core.errors import InputError
from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer
from appliance.describe.guidance import Guidance


@dataclass(frozen=True)
class Step:
    """One phrase, and the ids of its referent: one object, or a group."""

    objects: tuple[int, ...]
    text: str


@dataclass(frozen=True)
class Description:
    """A whole description. For a strategy that takes feedback, `steps` assumes that every step is accepted."""

    target: int
    text: str
    steps: tuple[Step, ...]


def create_description(describer: Describer, target: int, strategy: Strategy) -> Description:
    """Describe the object at index `target` with `strategy`, and convert the indices to ids."""
    objects, description = describer.graph.scene.objects, describer.describe(target, strategy)
    steps = tuple(Step(tuple(objects[index].id for index in members), text) for members, text in description.steps)
    return Description(objects[target].id, description.text, steps)


class Guide:
    """An installment dialogue about one object. A strategy that takes no feedback has a single installment."""

    def __init__(self, describer: Describer, target: int, strategy: Strategy) -> None:
        self._graph, self._guidance = describer.graph, Guidance.start(describer, target, strategy)

    @property
    def done(self) -> bool:
        """Whether the listener has accepted the target, or the strategy has reached its turn limit."""
        return self._guidance.is_done

    @property
    def found(self) -> bool:
        """Whether the listener has accepted the target."""
        return self._guidance.is_found

    @property
    def text(self) -> str:
        """The current installment, such as "the blue bar on the left", or "" once `done` is true."""
        return self._guidance.text

    @property
    def objects(self) -> tuple[int, ...]:
        """The ids of the objects that the current installment refers to."""
        return tuple(self._graph.scene.objects[index].id for index in self._graph.members[self._guidance.node])

    def accept(self) -> None:
        """Report that the listener has found the referent of `text`, which becomes the landmark."""
        self._apply_answer(accepted=True)

    def reject(self) -> None:
        """Report that the listener cannot find the referent of `text`, so that the route is replanned."""
        self._apply_answer(accepted=False)

    def _apply_answer(self, accepted: bool) -> None:
        if self.done:
            raise InputError("this guide is done; call table.guide() for a new one")
        self._guidance = self._guidance.apply_answer(accepted)

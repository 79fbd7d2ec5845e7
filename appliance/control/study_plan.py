"""Start, stop and inspect the study in a state directory."""

import contextlib
import socket
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from appliance.control.migrations import recover_study_names
from appliance.core.errors import ConflictError, InputError, format_validation_error
from appliance.core.files import StateFile, read_json
from appliance.core.study import StudyPlan, StudyProgress
from appliance.storage.state import StateDirectory

DESIGN_FIELDS = {"game", "conditions", "rounds"}


class StudyStatus(BaseModel):
    """The design of a device's latest study, and its participant counts."""

    running: bool
    name: str  # empty where no study was ever started
    game: str
    conditions: list[str]
    rounds: int  # for each visitor
    device: str  # as the report and the exports name it
    visitors: dict[str, int]  # the count of consenting visitors, by condition
    declined: int


def validate_design(design: Mapping[str, Any]) -> StudyPlan:
    """Return the running plan for `design` (name, game, conditions, rounds), or raise InputError."""
    try:
        plan = StudyPlan.model_validate({**design, "running": True})
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
    if not plan.name.strip() or not plan.name.isprintable():
        raise InputError("a study needs a name, on one line")
    return plan


class UsedNames(StateFile):
    """The name of every study that was started on this device. It survives `erase`, as pulled rounds do."""

    file_name = "study-names.json"

    format: Literal[1] = 1
    names: list[str] = Field(default_factory=list)


def check_name_unused(name: str, used_names: Iterable[str], location: str, remedy: str = "") -> None:
    """Raise InputError if `name` is in `used_names`, ignoring letter case, spacing and Unicode form."""

    def normalize_name(text: str) -> list[str]:
        return unicodedata.normalize("NFKC", text).casefold().split()

    for used_name in used_names:
        if normalize_name(used_name) == normalize_name(name):
            raise ConflictError(f"there has been a study called {used_name!r} {location}; choose another name{remedy}")


def start_study(state: StateDirectory, design: Mapping[str, Any]) -> None:
    """Start `design`, or resume it if it is the latest study. The name of any other earlier study is refused."""
    plan = validate_design(design)
    with state.acquire_lock("study"):
        previous = state.read(StudyPlan)
        if previous.running and previous.name != plan.name:
            raise ConflictError(f"the study {previous.name!r} is running; stop it first")
        if previous.name == plan.name and previous.model_dump(include=DESIGN_FIELDS) != plan.model_dump(
            include=DESIGN_FIELDS
        ):
            previous_design = f"{previous.game} with {', '.join(previous.conditions)} and {previous.rounds} round(s)"
            raise ConflictError(f"the study {previous.name!r} is {previous_design}; another design needs another name")
        used_names = _read_used_names(state)
        if previous.name != plan.name:
            check_name_unused(plan.name, used_names, "on this device")
        seed = previous.seed if previous.name == plan.name else uuid.uuid4().hex
        state.write(UsedNames(names=sorted({*used_names, plan.name})))
        # The suffix distinguishes devices that share the default hostname.
        state.write(plan.model_copy(update={"seed": seed, "device": f"{socket.gethostname()}-{seed[:4]}"}))


def _read_used_names(state: StateDirectory) -> list[str]:
    return sorted({*state.read(UsedNames).names, *recover_study_names(state)})


@contextlib.contextmanager
def preserve_used_names(state: StateDirectory) -> Iterator[None]:
    """Wrap an erase or a restore. The names are written after it, since a full card has no room before."""
    names = _read_used_names(state)
    yield
    if names:
        with contextlib.suppress(OSError), state.acquire_lock("study"):
            state.write(UsedNames(names=sorted({*names, *state.read(UsedNames).names})))


def stop_study(state: StateDirectory) -> None:
    """Mark the study in `state` as stopped, if one is running."""
    with state.acquire_lock("study"):
        if (plan := _read_plan(state)).running:
            state.write(plan.model_copy(update={"running": False}))


def read_study_status(state: StateDirectory) -> StudyStatus:
    """Return the latest study in `state`, with its participant count for each condition."""
    plan = _read_plan(state)
    progress = state.read(StudyProgress).match_plan(plan)
    counts = Counter(map(plan.get_condition, range(progress.visitors))) if plan.conditions else Counter()
    visitors = {condition: counts[condition] for condition in plan.conditions}
    return StudyStatus(**plan.model_dump(exclude={"format", "seed"}), visitors=visitors, declined=progress.declined)


def _read_plan(state: StateDirectory) -> StudyPlan:
    path = state.directory / StudyPlan.file_name
    try:
        return read_json(path, StudyPlan) if path.exists() else StudyPlan()
    except InputError as error:
        raise InputError(f"{error}; no study runs until one is started again") from None

"""Define the conditions that a study can compare, and select a study's rounds from the pulled ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from appliance.core.errors import NotFoundError
from appliance.core.games import OURS_CONDITION, PAPER_CONDITION
from appliance.core.rounds import Participation
from appliance.core.strategy import Strategy
from appliance.storage.journal import Entry, open_journal
from regctl.data.corrections import get_correction
from regctl.data.migrations import separate_study_names
from regctl.data.rounds import find_journal, iterate_corrected_rounds

CONDITIONS: dict[str, dict[str, str]] = {
    "guide": {
        Strategy.INSTALLMENT: "One short phrase at a time, waiting for green or red after each",
        Strategy.EPISODIC: "A chain of short phrases, said in one go",
        Strategy.MINIMAL: "One phrase, the shortest that sets the thing apart",
        Strategy.PAPER_INSTALLMENT: "One phrase at a time, by the paper's model trained on simulated listeners",
        Strategy.TABLE_1: "One phrase at a time, by the paper's model with the weights that it reports",
        Strategy.PAPER_EPISODIC: "A chain of phrases, by the paper's costs",
        Strategy.EVERYTHING: "One phrase, with all that is known of the thing",
    },
    "find": {
        OURS_CONDITION: "Descriptions are understood by the bundle on the device",
        PAPER_CONDITION: "Descriptions are understood by the model of Kennington et al.",
    },
}
DEFAULT_CONDITIONS: dict[str, list[str]] = {
    "guide": [Strategy.INSTALLMENT, Strategy.MINIMAL],
    "find": [OURS_CONDITION, PAPER_CONDITION],
}


class WithdrawnStudyError(NotFoundError):
    """No remaining round is part of the study, but withdrawn ones may have been."""


class StudyRound(NamedTuple):
    """A round of a study, with the visitor's participation record."""

    entry: Entry
    visit: Participation


def list_study_names(directory: Path) -> list[str]:
    """Return the names of the studies in `directory`, the most recently played last."""
    return _list_names_by_recency(_read_separated_rounds(directory))


def read_study_rounds(directory: Path, name: str | None = None) -> list[StudyRound]:
    """Return the rounds of the study `name`, by default the latest. Raise InputError if there are none."""
    rounds = _read_separated_rounds(directory)
    names = _list_names_by_recency(rounds)
    if not names or (name is not None and name not in names):
        withdrawn_count = _count_withdrawn_rounds(directory)
        error_type = WithdrawnStudyError if withdrawn_count else NotFoundError
        raise error_type(f"{directory}: {_explain_missing_study(name, names, withdrawn_count)}")
    return [study_round for study_round in rounds if study_round.visit.name == (name or names[-1])]


def _explain_missing_study(name: str | None, study_names: list[str], withdrawn_count: int) -> str:
    """Return the error text. A withdrawn round keeps no study name, so `name` may be a study that lost every round."""
    available = f"there is {', '.join(map(repr, study_names))}"
    withdrawn = f"{withdrawn_count} study round(s) were withdrawn, and no report includes them"
    if not study_names and withdrawn_count:
        return f"no study round is left to report: {withdrawn}"
    if not study_names:
        return "no round here is part of a study; `regctl pull` once visitors have taken part"
    if withdrawn_count:
        return f"no remaining round is part of a study called {name!r} ({withdrawn}); {available}"
    return f"no study is called {name!r}; {available}"


def _count_withdrawn_rounds(rounds_directory: Path) -> int:
    with open_journal(find_journal(rounds_directory)) as journal:
        return sum(get_correction(journal, entry.id).withdrawn for _, entry, _ in journal.iter_rounds())


def list_stored_study_names(rounds_directory: Path) -> set[str]:
    """Return the names as the studies were started, without the suffix that `list_study_names` may add."""
    return {study_round.visit.name for study_round in _iterate_study_rounds(rounds_directory)}


def _read_separated_rounds(rounds_directory: Path) -> list[StudyRound]:
    rounds = list(_iterate_study_rounds(rounds_directory))
    separate_study_names(rounds)
    return rounds


def _iterate_study_rounds(directory: Path) -> Iterator[StudyRound]:
    with open_journal(find_journal(directory)) as journal:
        # The scenes' objects are discarded, since they are most of a round's size.
        for entry, _ in iterate_corrected_rounds(journal):
            if entry.study:
                entry.scene.objects.clear()
                yield StudyRound(entry, entry.study)


def _list_names_by_recency(rounds: list[StudyRound]) -> list[str]:
    latest_first = sorted(rounds, key=lambda study_round: study_round.visit.start_time, reverse=True)
    return list(dict.fromkeys(study_round.visit.name for study_round in latest_first))[::-1]

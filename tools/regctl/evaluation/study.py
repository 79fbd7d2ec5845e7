"""The outcome measures of a study, and their analysis by condition."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from appliance.core.errors import InputError
from appliance.core.games import get_game_spec
from regctl.data.study import StudyRound
from regctl.evaluation.comparison import (
    MIN_VISITOR_COUNT,
    Difference,
    Estimate,
    Group,
    compute_differences,
    estimate_mean,
)


@dataclass(frozen=True)
class Measure:
    """One outcome variable of a study."""

    get_value: Callable[[StudyRound], float | None]  # None excludes the round
    is_proportion: bool


def _exclude_disturbed(study_round: StudyRound, value: float) -> float | None:
    """Return `value` unless the table changed. An abandoned round counts as a failure, to avoid survivorship bias."""
    return None if study_round.entry.outcome == "table_changed" else value


def _exclude_unless_won(study_round: StudyRound, value: float) -> float | None:
    return value if study_round.entry.outcome == "won" else None


# Only strategies with feedback allow a second pick-up, so only the first attempt is comparable across all.
PRIMARY_MEASURE = "first_try"
MEASURES = {
    PRIMARY_MEASURE: Measure(
        lambda study_round: _exclude_disturbed(study_round, study_round.entry.first_try), is_proportion=True
    ),
    "won": Measure(
        lambda study_round: _exclude_disturbed(study_round, study_round.entry.outcome == "won"), is_proportion=True
    ),
    "turns": Measure(
        lambda study_round: _exclude_unless_won(study_round, study_round.entry.turns), is_proportion=False
    ),
    "seconds": Measure(
        lambda study_round: _exclude_unless_won(study_round, study_round.entry.seconds), is_proportion=False
    ),
    "easy": Measure(lambda study_round: study_round.visit.is_rated_easy, is_proportion=True),
}


@dataclass(frozen=True)
class Comparison:
    """One measure's estimates and pairwise differences."""

    estimates: dict[str, Estimate]  # by condition
    differences: list[Difference]


@dataclass(frozen=True)
class StudyResults:
    """All that the study report shows."""

    name: str
    game: str
    began: str
    ended: str
    devices: list[str]
    bundles: list[str]
    counts: dict[str, dict[str, int]]  # by condition: visitors, rounds and how they ended
    measures: dict[str, Comparison]
    too_few: list[str]  # conditions with fewer than MIN_VISITOR_COUNT visitors


def analyse_study(rounds: Sequence[StudyRound]) -> StudyResults:
    """Compute every measure by condition from `rounds`, which must be non-empty and from one study."""
    name, game = rounds[0].visit.name, rounds[0].entry.game
    if any(study_round.entry.game != game for study_round in rounds):
        raise InputError(f"studies of Find and Guide are both called {name!r}; pull each into its own directory")
    observed = {study_round.visit.condition for study_round in rounds}
    conditions = [
        str(name)
        for name in dict.fromkeys([*get_game_spec(game).study_conditions, *sorted(observed)])
        if name in observed
    ]
    by_condition = {
        condition: [study_round for study_round in rounds if study_round.visit.condition == condition]
        for condition in conditions
    }
    measures = {name: _compare_conditions(by_condition, measure) for name, measure in MEASURES.items()}
    testable = {
        condition
        for condition, mean_estimate in measures[PRIMARY_MEASURE].estimates.items()
        if mean_estimate.visitors >= MIN_VISITOR_COUNT
    }
    times = sorted(study_round.visit.start_time for study_round in rounds)
    return StudyResults(
        name=name,
        game=game,
        began=times[0],
        ended=times[-1],
        devices=sorted({study_round.visit.device for study_round in rounds}),
        bundles=sorted({study_round.entry.bundle for study_round in rounds}),
        counts={condition: _count_outcomes(study_round) for condition, study_round in by_condition.items()},
        measures=measures,
        too_few=[condition for condition in conditions if condition not in testable],
    )


def _count_outcomes(rounds: Sequence[StudyRound]) -> dict[str, int]:
    outcomes = Counter(study_round.entry.outcome for study_round in rounds)
    return {
        "visitors": len({study_round.visit.visitor for study_round in rounds}),
        "rounds": len(rounds),
        "won": outcomes["won"],
        "lost": outcomes["lost"],
        "abandoned": outcomes["left"] + outcomes["timed_out"],
        "table_changed": outcomes["table_changed"],
        "ratings": sum(study_round.visit.is_rated_easy is not None for study_round in rounds),
    }


def _compare_conditions(by_condition: dict[str, list[StudyRound]], measure: Measure) -> Comparison:
    groups = {
        condition: group for condition, rounds in by_condition.items() if (group := _group_by_visitor(rounds, measure))
    }
    estimates = {condition: estimate_mean(group, measure.is_proportion) for condition, group in groups.items()}
    return Comparison(estimates, compute_differences(groups, measure.is_proportion))


def _group_by_visitor(rounds: Sequence[StudyRound], measure: Measure) -> Group:
    values: dict[str, list[float]] = defaultdict(list)
    for study_round in rounds:
        if (value := measure.get_value(study_round)) is not None:
            values[study_round.visit.visitor].append(float(value))
    return list(values.values())

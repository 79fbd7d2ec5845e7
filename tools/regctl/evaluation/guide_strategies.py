"""Score Guide's strategies against simulated listeners.

Within one condition, every strategy gets the same tables, targets, listeners and random seeds.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from appliance.core.arrays import Array
from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer
from appliance.describe.episodic import ShortestPaths
from appliance.describe.graph import USES_DESCRIPTOR
from appliance.describe.paper_costs import compute_paper_costs
from appliance.lexicon.bundle import Bundle
from regctl.progress import track_progress
from regctl.simulation.ground_truth import SimulatedListener
from regctl.simulation.guide_rollouts import (
    EVALUATION_LISTENER_SEEDS,
    RIGHT,
    Rollout,
    SimulatedVisitor,
    create_describer,
    create_rollout,
    run_table_rollouts,
)
from regctl.simulation.listener import GradedListener
from regctl.simulation.mismatch import PAPER_ERROR_LEVEL, Trial
from regctl.simulation.searcher import SerialSearchListener
from regctl.simulation.trials import generate_rendered_trials, sample_everyday_trials, sample_pentomino_trials

PRODUCT_STRATEGIES = (Strategy.INSTALLMENT, Strategy.EPISODIC)
BASELINE_STRATEGIES = tuple(strategy for strategy in Strategy if strategy not in PRODUCT_STRATEGIES)
SIDE_CONDITION_STRATEGIES = (Strategy.INSTALLMENT, Strategy.PAPER_INSTALLMENT, Strategy.EVERYTHING, Strategy.MINIMAL)
WORDING_STRATEGIES = (Strategy.EPISODIC, Strategy.MINIMAL, Strategy.PAPER_EPISODIC, Strategy.EVERYTHING)
FAULT_RATE_FACTORS = (0, 0.5, 1.5)
SIDE_CONDITION_DIVISOR = 5  # divides the table count for the side conditions
BOOTSTRAP_SAMPLE_COUNT = 2000

Report = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class StrategyVariant:
    """One row of the report: a strategy's player, and whether its describer may refer to groups."""

    play: Rollout
    uses_groups: bool = True


def evaluate_guide(bundle: Bundle, table_count: int, seed: int) -> Report:
    """Play every strategy on `table_count` simulated tables in each condition, and return the metrics by row.

    A row's name is its strategy followed by its condition. Names with no suffix are for pentominoes and `Listener`.
    """
    rng, side_count = np.random.default_rng([seed, 1]), max(1, table_count // SIDE_CONDITION_DIVISOR)
    listeners = [GradedListener(person) for person in EVALUATION_LISTENER_SEEDS]
    searchers = [SerialSearchListener(person) for person in EVALUATION_LISTENER_SEEDS]
    variants = {
        str(strategy): StrategyVariant(create_rollout(strategy))
        for strategy in (*PRODUCT_STRATEGIES, *BASELINE_STRATEGIES)
    }
    side_variants = {str(strategy): variants[strategy] for strategy in SIDE_CONDITION_STRATEGIES}
    ablations = {
        "installment, no groups": StrategyVariant(create_rollout(Strategy.INSTALLMENT), uses_groups=False),
        "paper-episodic, no groups": StrategyVariant(create_rollout(Strategy.PAPER_EPISODIC), uses_groups=False),
        "paper-episodic, no confidence": StrategyVariant(_play_without_confidence),
    }
    pentominoes, everyday = sample_pentomino_trials(rng, table_count), sample_everyday_trials(rng, table_count)
    conditions: dict[str, tuple[Sequence[Trial], Sequence[SimulatedListener], Mapping[str, StrategyVariant]]] = {
        "": (pentominoes, listeners, variants | ablations),
        ", searcher": (pentominoes, searchers, variants),
        ", everyday": (everyday, listeners, variants),
        ", everyday, searcher": (everyday, searchers, variants),
    }
    for factor in FAULT_RATE_FACTORS:
        conditions[f", faults x{factor}"] = (
            sample_pentomino_trials(rng, side_count, factor * PAPER_ERROR_LEVEL),
            listeners,
            side_variants,
        )
    rendered = list(generate_rendered_trials(rng, side_count))
    conditions[", 36 rendered"] = (rendered, listeners, side_variants)
    conditions[", 36 rendered, searcher"] = (rendered, searchers, side_variants)

    report: Report = {}
    for suffix, condition in track_progress(list(conditions.items()), "Guiding simulated listeners"):
        report |= {name + suffix: metrics for name, metrics in compare_strategies(bundle, *condition).items()}
    for suffix, trials in (("", pentominoes), (", everyday", everyday)):
        for strategy, metrics in compute_wording_statistics(bundle, trials[:side_count]).items():
            report[strategy + suffix] |= metrics
    return report


def compare_strategies(
    bundle: Bundle,
    trials: Sequence[Trial],
    listeners: Sequence[SimulatedListener],
    variants: Mapping[str, StrategyVariant],
) -> Report:
    """Return the metrics of each of `variants` on `trials`.

    The strongest baseline is marked, and the product's strategies get their paired difference from it.
    """
    sums: dict[str, list[Array]] = defaultdict(list)
    for trial_index, trial in enumerate(trials):
        describers = {
            groups: create_describer(bundle, trial, groups)
            for groups in {variant.uses_groups for variant in variants.values()}
        }
        for name, variant in variants.items():
            sums[name].append(
                np.sum(
                    run_table_rollouts(describers[variant.uses_groups], trial, variant.play, listeners, trial_index),
                    axis=0,
                )
            )
    target_counts = np.array([len(trial.view) for trial in trials])
    success_counts = {name: np.array(tables)[:, 0] for name, tables in sums.items()}
    report: Report = {
        name: {
            "targets": int(target_counts.sum()),
            "found": _compute_rate(success_counts[name], target_counts),
            "interval": _bootstrap_interval(success_counts[name], target_counts),
            "turns": _compute_rate(np.array(tables)[:, 1], target_counts),
        }
        for name, tables in sums.items()
    }
    strongest = max(
        (name for name in variants if name in BASELINE_STRATEGIES), key=lambda name: success_counts[name].sum()
    )
    report[strongest]["strongest_baseline"] = True
    for name in (name for name in variants if name in PRODUCT_STRATEGIES):
        lead = success_counts[name] - success_counts[strongest]
        report[name] |= {
            "lead": _compute_rate(lead, target_counts),
            "lead_interval": _bootstrap_interval(lead, target_counts),
        }
    return report


def compute_wording_statistics(bundle: Bundle, trials: Sequence[Trial]) -> Report:
    """Return the description statistics that the paper reports, by strategy. A relation counts as a descriptor."""
    counts: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for trial in trials:
        describer = create_describer(bundle, trial)
        for strategy in WORDING_STRATEGIES:
            for route in (describer.plan_steps(target, strategy) for target in range(len(trial.view))):
                attributes = sum(USES_DESCRIPTOR[step.choice].sum() for step in route)
                relations = sum(bool(describer.graph.arcs.words[step.arc]) for step in route)
                counts[strategy].append((len(route), attributes + relations))
    report: Report = {}
    for name, route_counts in counts.items():
        phrases, descriptors = np.array(route_counts).T
        report[name] = {
            "indirect": round(float(np.mean(phrases > 1)), 3),
            "descriptors": round(float(descriptors.mean()), 2),
            "per_phrase": round(float(descriptors.sum() / phrases.sum()), 2),
        }
    return report


def _compute_rate(counts: Array, target_counts: Array) -> float:
    return round(float(counts.sum() / target_counts.sum()), 3)


def _bootstrap_interval(counts: Array, target_counts: Array) -> list[float]:
    """Return the 95% interval from resampling tables, since the targets on one table share its perception errors."""
    draws = np.random.default_rng(0).integers(len(target_counts), size=(BOOTSTRAP_SAMPLE_COUNT, len(target_counts)))
    rates = counts[draws].sum(axis=1) / target_counts[draws].sum(axis=1)
    return [round(float(end), 3) for end in np.quantile(rates, (0.025, 0.975))]


@lru_cache(maxsize=1)
def _find_paths_without_confidence(describer: Describer) -> ShortestPaths:
    return ShortestPaths(describer.graph, compute_paper_costs(describer.graph, use_confidence=False))


def _play_without_confidence(describer: Describer, target: int, visitor: SimulatedVisitor) -> tuple[bool, int]:
    outcomes = [
        visitor.answer_step(describer.graph, step, is_forced=True)
        for step in _find_paths_without_confidence(describer).get_path(target)
    ]
    return outcomes[-1] == RIGHT, 1

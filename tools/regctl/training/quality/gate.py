"""Decide whether a trained bundle may be deployed: it must be no worse, in either game, than its baselines."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from appliance.core.arrays import Array
from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.teaching import find_contradiction
from appliance.storage.bundles import BundleFile, read_bundle
from regctl.data.episodes import Episode
from regctl.data.rounds import GuideAnswer
from regctl.simulation.guide_rollouts import SimulatedVisitor, create_rollout
from regctl.simulation.listener import GradedListener
from regctl.simulation.trials import sample_pentomino_trials
from regctl.training.bundle.checks import get_checks
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.adaptation import find_contradicted_words, find_misused_new_colours
from regctl.training.lexicon.holdout import compute_hits
from regctl.training.quality.attribution import GUIDE_CHECK, Fault, find_faulty_rounds
from regctl.training.quality.lexicon_drift import find_drifts
from regctl.training.retraining.trainer import TrainingResult
from regctl.training.retraining.warm_start import WarmStart
from regctl.training.teaching.lessons import revert_lessons

MAX_ACCURACY_LOSS = 0.03  # on a bundle's checks, or in Guide's win rate
MIN_GAIN_OVER_CHANCE = 0.12  # as a fraction of the gap between chance and 100%
Z_SCORE_ONE_SIDED_95 = 1.65
MAX_TURN_RATIO = 1.25  # Guide's mean turn count, relative to the baseline's
GUIDE_SCENE_COUNT, GUIDE_SEED = 60, 5000  # these scenes and listeners are used for neither training nor reports
MAX_PLAY_SCENES = 200
MAX_REPORTED_WORDS = 3
MISUSE_CHECK = "misuse"


class GateResult(BaseModel):
    """The gate's verdict, as stored in a bundle's provenance."""

    passed: bool = True
    reason: str = ""
    failed_checks: list[str] = []  # the `check` of each Fault, and "contradiction" for a lesson
    scores: dict[str, float] = {}
    faulty_round_ids: list[str] = []  # the rounds that caused the failure; an episode of a file is named as FILE:LINE
    unconfirmed_round_ids: list[str] = []  # those of them that are lessons which contradict a known word


def get_gate_result(provenance: dict[str, Any]) -> GateResult:
    """Return the verdict in `provenance`. A bundle without one counts as passed."""
    return GateResult.model_validate(provenance.get("gate") or {})


def run_gate(
    result: TrainingResult,
    start: WarmStart | None,
    answers_by_round: Mapping[str, Sequence[GuideAnswer]] | None = None,
    confirmed_round_ids: Collection[str] = (),
) -> GateResult:
    """Evaluate `result` against `start` and the shipped bundle.

    `answers_by_round` are the answers to Guide that `result` has learned and `start` has not. `confirmed_round_ids`
    are lessons to accept although they contradict a known word.
    """
    evaluator = _GateEvaluator(result)
    faults = evaluator.find_chance_faults()
    if start and not get_gate_result(start.file.manifest.provenance).passed:
        faults.append(Fault("base", "its base failed the gate; train on a bundle that passed"))
    for name, baseline in _select_baselines(result.weights, start, read_bundle(None)).items():
        baseline_faults = evaluator.find_faults(name, baseline)
        if baseline_faults and start and name == "shipped":
            # A base of an earlier release may already score below the shipped bundle, so its own faults are ignored.
            unchanged = TrainingResult(start.weights, start.weights, result.held_out, result.play_episodes)
            inherited = {fault.check for fault in _GateEvaluator(unchanged).find_faults(name, baseline)}
            baseline_faults = [fault for fault in baseline_faults if fault.check not in inherited]
        faults += baseline_faults
    # A word's gradient vanishes on a very distant colour, so such rounds can pass without moving it.
    contradicted_words = find_contradicted_words(start.weights, result.play_episodes) if start else []
    contradicted_words += find_misused_new_colours(start.weights, result.weights, result.play_episodes) if start else []
    for word in contradicted_words:
        if not any(fault.word == word for fault in faults):
            faults.append(Fault(MISUSE_CHECK, f'several rounds say "{word}" for a very different colour', word))
    faulty_ids = find_faulty_rounds(faults, result, start.weights, answers_by_round or {}) if start and faults else []
    contradictions = _find_contradictions(result, start, set(confirmed_round_ids)) if start else {}
    reasons = [*_describe_faults(faults), *dict.fromkeys(contradictions.values())]
    unconfirmed_ids = [lesson.identifier for lesson in contradictions if lesson.identifier]
    return GateResult(
        passed=not reasons,
        reason="; ".join(reasons),
        failed_checks=sorted({fault.check for fault in faults} | ({"contradiction"} if contradictions else set())),
        scores={name: round(float(score), 3) for name, score in evaluator.scores.items()},
        faulty_round_ids=[*faulty_ids, *unconfirmed_ids],
        unconfirmed_round_ids=unconfirmed_ids,
    )


def _find_contradictions(result: TrainingResult, start: WarmStart, confirmed_round_ids: set[str]) -> dict[Episode, str]:
    """Return the reason for each new lesson that contradicts a colour word and is not confirmed."""
    bundle, reasons = start.weights.to_bundle(), {}
    for lesson in result.lessons:
        example = lesson.example
        is_accepted = example.confirmed or example.identifier in confirmed_round_ids
        text = f"this is {lesson.name}" if lesson.kind == "colour" else f"this is a {lesson.name}"
        if not is_accepted and (reason := find_contradiction(bundle, text, lesson.taught_object)):
            reasons[example] = f'the lesson "{text}" is not confirmed: {reason}'
    return reasons


def _describe_faults(faults: Sequence[Fault]) -> list[str]:
    """Return one reason for each fault, but only one for all the words that drifted."""
    reasons = [fault.reason for fault in faults if not fault.word or fault.check == MISUSE_CHECK]
    confusions = list(
        {fault.word: fault.reason for fault in faults if fault.word and fault.check != MISUSE_CHECK}.values()
    )
    if confusions:
        suffix = f" (and {len(confusions) - MAX_REPORTED_WORDS} more)" if len(confusions) > MAX_REPORTED_WORDS else ""
        reasons.append(f"it can no longer tell {', '.join(confusions[:MAX_REPORTED_WORDS])}{suffix}")
    return reasons


def _select_baselines(weights: Weights, start: WarmStart | None, shipped: BundleFile) -> dict[str, Weights]:
    """Return the baselines by name. The shipped bundle is always one, so that small losses cannot accumulate."""
    baselines = {"base": start.weights} if start else {}
    is_same_language = weights.vocabulary.language == shipped.bundle.lexicon.vocabulary.language
    if is_same_language and not (start and start.file.sha256 == shipped.sha256):
        baselines["shipped"] = Weights.from_file(shipped)
    return baselines


class _GateEvaluator:
    """Runs the checks on one new bundle, and collects its scores."""

    def __init__(self, result: TrainingResult) -> None:
        self._result, self._bundle = result, result.weights.to_bundle()
        self._held_out_hits = compute_hits(result.validation_weights.to_bundle(), result.held_out)
        self._guide_results: Array | None = None
        self.scores: dict[str, float] = {}

    def find_chance_faults(self) -> list[Fault]:
        """Return a fault if the held-out accuracy is not significantly above chance."""
        held_out = self._result.held_out
        if not held_out:
            return []
        accuracy = self._held_out_hits.mean()
        chance_accuracy = float(np.mean([1 / len(episode.scene) for episode in held_out]))
        self.scores |= {"held_out": accuracy, "chance": chance_accuracy}
        margin = Z_SCORE_ONE_SIDED_95 * np.sqrt(chance_accuracy * (1 - chance_accuracy) / len(held_out))
        if accuracy >= chance_accuracy + max(MIN_GAIN_OVER_CHANCE * (1 - chance_accuracy), margin):
            return []
        return [
            Fault("chance", f"{accuracy:.0%} on held-out episodes is no better than chance; are the targets right?")
        ]

    def find_faults(self, name: str, baseline: Weights) -> list[Fault]:
        """Return the regressions against `baseline`, which is called `name` in scores and reasons."""
        bundle, checks = baseline.to_bundle(), get_checks(baseline)
        faults = [*self._find_held_out_faults(name, bundle), *self._find_check_faults(name, bundle, checks)]
        faults += self._find_drift_faults(bundle, checks)
        # With a bundle that has no ASR phrases, the device uses the shipped one for Guide.
        if baseline.phrases and self._result.weights.phrases:
            faults += self._find_guide_faults(name, bundle)
        return faults

    def _find_held_out_faults(self, name: str, baseline: Bundle) -> Iterator[Fault]:
        if not self._result.held_out:
            return
        old_hits, new_hits = compute_hits(baseline, self._result.held_out), self._held_out_hits
        self.scores[f"held_out_{name}"] = old_hits.mean()
        if _is_significantly_worse(old_hits, new_hits):
            yield Fault("held_out", f"Find gets {_format_accuracies(new_hits, old_hits, name)} on held-out episodes")

    def _find_check_faults(self, name: str, baseline: Bundle, checks: Sequence[Episode]) -> Iterator[Fault]:
        if not checks:
            return
        old_hits, new_hits = compute_hits(baseline, checks), compute_hits(self._bundle, checks)
        self.scores |= {"checks": new_hits.mean(), f"checks_{name}": old_hits.mean()}
        if new_hits.mean() < old_hits.mean() - MAX_ACCURACY_LOSS and _is_significantly_worse(old_hits, new_hits):
            yield Fault("checks", f"Find gets {_format_accuracies(new_hits, old_hits, name)} on that bundle's checks")

    def _find_drift_faults(self, baseline: Bundle, checks: Sequence[Episode]) -> Iterator[Fault]:
        """Yield the word drifts on the scenes of `checks` and of the new episodes, with all lessons reverted."""
        bundle, episodes = revert_lessons(self._result.weights).to_bundle(), self._result.play_episodes
        play_scenes = [episode.scene for episode in episodes[:: len(episodes) // MAX_PLAY_SCENES + 1]]
        for drift in find_drifts(baseline, bundle, play_scenes, [check.scene for check in checks]):
            yield Fault(f"word {drift.word}", f'"{drift.word}" from "{drift.confused_with}"', drift.word)

    def _find_guide_faults(self, name: str, baseline: Bundle) -> Iterator[Fault]:
        if self._guide_results is None:
            self._guide_results = simulate_guide(self._bundle)
        (old_wins, old_turns), (new_wins, new_turns) = simulate_guide(baseline).T, self._guide_results.T
        self.scores |= {"guide": new_wins.mean(), f"guide_{name}": old_wins.mean()}
        if new_wins.mean() < old_wins.mean() - MAX_ACCURACY_LOSS and _is_significantly_worse(old_wins, new_wins):
            yield Fault(
                GUIDE_CHECK, f"Guide wins {_format_accuracies(new_wins, old_wins, name)} with simulated listeners"
            )
        elif (ratio := new_turns.mean() / old_turns.mean()) > MAX_TURN_RATIO:
            yield Fault(GUIDE_CHECK, f"Guide takes {ratio:.1f} times the {name} bundle's turns")


def _format_accuracies(new_hits: Array, old_hits: Array, name: str) -> str:
    return f"{new_hits.mean():.0%}, against the {name} bundle's {old_hits.mean():.0%},"


def _is_significantly_worse(old_hits: Array, new_hits: Array) -> bool:
    """Return whether `new_hits` is worse by over one standard deviation of a sign test on the discordant cases."""
    return bool(old_hits.sum() - new_hits.sum() > np.sqrt((old_hits != new_hits).sum()))


def simulate_guide(bundle: Bundle) -> Array:
    """Return [target, (won, turn count)]. Each target has its own listener seed, so that two bundles are paired."""
    play_round, results = create_rollout(Strategy.INSTALLMENT), list[tuple[bool, int]]()
    for trial in sample_pentomino_trials(np.random.default_rng(GUIDE_SEED), GUIDE_SCENE_COUNT):
        describer = Describer(bundle, Grounding(bundle.lexicon, trial.view))
        for target in range(len(trial.view)):
            results.append(
                play_round(describer, target, SimulatedVisitor(GradedListener(GUIDE_SEED + len(results)), trial))
            )
    return np.array(results)

"""Train Guide's policy by fitting a listener model to simulated listeners."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from appliance.describe.graph import CHOICE_COUNT, DescriptionGraph, Step
from appliance.describe.listener_model import ListenerModel
from appliance.describe.planner import Planner
from appliance.describe.route import Route
from appliance.lexicon.bundle import Bundle, Policy
from regctl.data.rounds import GuideAnswer
from regctl.progress import track_progress
from regctl.simulation.guide_rollouts import (
    REJECT,
    RIGHT,
    TRAINING_LISTENER_SEEDS,
    SimulatedVisitor,
    create_describer,
    simulate_dialogue,
)
from regctl.simulation.listener import GradedListener
from regctl.simulation.mismatch import PAPER_ERROR_LEVEL, Trial, sample_everyday_trial, sample_pentomino_trial
from regctl.simulation.trials import generate_rendered_trials
from regctl.training.guide.listener_fitting import ListenerModelTrainer

TRIAL_FACTORIES = (sample_pentomino_trial, sample_everyday_trial, sample_pentomino_trial)
OBJECT_COUNTS = (6, 8, 13, 13, 13, 24)  # sampled uniformly for each scene
SAMPLES_PER_OBJECT = 4  # in each stage
MAX_REJECTS = 3
EXPLORATION_TEMPERATURE = 12.0  # in turns; a step that costs this much more is sampled 1/e times as often
STAGE_COUNT = 10  # points on a learning curve

LearningCurve = list[tuple[int, float]]  # the cumulative session count, and the win rate in the latest stage


@dataclass(frozen=True)
class Task:
    """One target in one scene, with the simulated listener who is guided to it."""

    trial: Trial
    graph: DescriptionGraph
    target: int
    listener: GradedListener


def create_tasks(rng: Generator, bundle: Bundle, trials: Iterable[Trial]) -> list[Task]:
    """Return one task for each visible object of `trials`, each with a random training listener, shuffled."""
    listeners = [GradedListener(seed) for seed in TRAINING_LISTENER_SEEDS]
    tasks = []
    for trial in trials:
        graph = create_describer(bundle, trial).graph
        tasks += [
            Task(trial, graph, target, listeners[rng.integers(len(listeners))]) for target in range(len(trial.view))
        ]
    return [tasks[index] for index in rng.permutation(len(tasks))]


def train_policy(bundle: Bundle, seed: int, scene_count: int) -> tuple[Policy, dict[str, LearningCurve]]:
    """Train on `scene_count` simulated scenes. Return the policy, and its learning curve under the key "ours"."""
    rng = np.random.default_rng([seed, 0])
    trials = [
        TRIAL_FACTORIES[index % len(TRIAL_FACTORIES)](
            rng, int(rng.choice(OBJECT_COUNTS)), PAPER_ERROR_LEVEL * rng.uniform(0, 1.3)
        )
        for index in range(scene_count)
    ]
    trials += generate_rendered_trials(rng, scene_count // 10)
    policy, curve = _fit_listener_model(rng, create_tasks(rng, bundle, trials))
    return policy, {"ours": curve}


def compute_learning_curve(wins: list[bool]) -> LearningCurve:
    """Split `wins` into STAGE_COUNT stages, and return the cumulative session count and win rate of each."""
    stages = [stage for stage in np.array_split(np.array(wins), STAGE_COUNT) if len(stage)]
    session_counts = np.cumsum([len(stage) for stage in stages]).tolist()
    return [(count, round(float(stage.mean()), 3)) for count, stage in zip(session_counts, stages, strict=True)]


def _fit_listener_model(rng: Generator, tasks: Sequence[Task]) -> tuple[Policy, LearningCurve]:
    """In each stage, evaluate the current model, sample steps by their cost under it, and refit on all answers."""
    policy, trainer, wins = Policy(), ListenerModelTrainer(rng), []
    tasks_by_graph: dict[DescriptionGraph, list[Task]] = defaultdict(list)
    for task in tasks:
        tasks_by_graph[task.graph].append(task)
    stages = [list(tasks_by_graph)[index::STAGE_COUNT] for index in range(STAGE_COUNT)]
    for stage in track_progress(stages, "Training our policy"):
        answers: list[GuideAnswer] = []
        for graph in stage:
            listener_model = ListenerModel(graph, policy)
            for task in tasks_by_graph[graph][:2]:
                route = Route(graph, Planner(listener_model), task.target)
                wins.append(simulate_dialogue(route, SimulatedVisitor(task.listener, task.trial))[-1].outcome == RIGHT)
            # Steps that the planner reserves for after a reject must be sampled too.
            sampling_weights = np.exp(
                -listener_model.predict_odds()._replace(fixed_costs=listener_model.wording_costs).compute_costs()
                / EXPLORATION_TEMPERATURE
            )
            for task in tasks_by_graph[graph] * SAMPLES_PER_OBJECT:
                answers += _sample_answers(rng, task, listener_model, sampling_weights.copy())
        policy = trainer.fit(answers)
    return policy, compute_learning_curve(wins)


def _sample_answers(
    rng: Generator, task: Task, listener_model: ListenerModel, sampling_weights: Array
) -> Iterator[GuideAnswer]:
    """Yield the answer to a sampled step, and after each reject to another step to the same node."""
    rejected: list[Step] = []
    while len(rejected) < MAX_REJECTS and sampling_weights.any():
        flat_index = int(np.searchsorted(sampling_weights.cumsum(), rng.random() * sampling_weights.sum()))
        step = Step(*divmod(flat_index, CHOICE_COUNT))
        outcome = SimulatedVisitor(task.listener, task.trial).answer_from_landmark(rng, task.graph, step)
        yield listener_model.get_step_features(step, rejected), outcome
        if outcome != REJECT:
            return
        rejected.append(step)
        sampling_weights[step] = sampling_weights[task.graph.arcs.nodes != task.graph.arcs.nodes[step.arc]] = 0

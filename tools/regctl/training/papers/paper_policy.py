"""Train the installment model of Fang et al. by their Algorithm 2, against the simulated training listeners."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, softmax
from appliance.describe.graph import Step
from appliance.describe.installment import FEATURES, LinearPolicy
from appliance.describe.route import Route
from appliance.lexicon.bundle import Bundle
from regctl.progress import track_progress
from regctl.simulation.guide_rollouts import REJECT, RIGHT, SimulatedVisitor
from regctl.simulation.trials import sample_everyday_trials, sample_pentomino_trials
from regctl.training.guide.policy import Task, create_tasks

TARGET_REWARD, LANDMARK_REWARD, DEFAULT_REWARD = 100, 10, -1  # the paper's rewards
EPSILON = 0.2
# Without a discount, every landmark earns a reward, and the optimal policy visits them all before the target.
DISCOUNT = 0.85
# The learning rate is the paper's 30 / (30 + t). If t counts single updates, it decays before convergence.
SESSIONS_PER_DECAY_STEP = 20
SCENE_COUNT = 300  # of each of the two kinds


def train_paper_policy(bundle: Bundle, seed: int, scene_count: int = SCENE_COUNT) -> dict[str, float]:
    """Return the weight of each feature, trained on `scene_count` pentomino and as many everyday scenes."""
    rng = np.random.default_rng([seed, 2])
    trials = sample_pentomino_trials(rng, scene_count) + sample_everyday_trials(rng, scene_count)
    return run_sarsa(rng, create_tasks(rng, bundle, trials))


def run_sarsa(rng: Generator, tasks: Sequence[Task]) -> dict[str, float]:
    """Run one SARSA episode for each of `tasks`, and return the averaged weight of each feature."""
    theta, snapshots = rng.normal(0, 0.01, len(FEATURES)), []
    for session_index, task in enumerate(track_progress(tasks, "Training the paper's policy")):
        theta = _run_session(rng, task, theta, learning_rate=30 / (30 + session_index / SESSIONS_PER_DECAY_STEP))
        snapshots.append(theta)
    # The iterates oscillate around the optimum, so those of the second half are averaged.
    mean_theta = np.mean(snapshots[len(snapshots) // 2 :], axis=0)
    return dict(zip(FEATURES, mean_theta.round(3).tolist(), strict=True))


def _run_session(rng: Generator, task: Task, theta: Array, learning_rate: float) -> Array:
    """Return `theta` after one episode. The paper's listing omits advancing the state and the terminal value of 0."""
    policy, visitor = LinearPolicy(task.graph, {}), SimulatedVisitor(task.listener, task.trial)
    route = Route(task.graph, policy, task.target)
    action = _sample_action(rng, policy.list_actions(route), theta)
    while action:
        step, features = action
        outcome = visitor.answer_step(task.graph, step)
        route = route.apply_step(step, outcome != REJECT)
        has_arrived = route.landmark == task.target
        reward = DEFAULT_REWARD
        if outcome == RIGHT:
            reward = TARGET_REWARD if has_arrived else LANDMARK_REWARD
        action = None if has_arrived or route.is_exhausted else _sample_action(rng, policy.list_actions(route), theta)
        next_value = DISCOUNT * theta @ action[1] if action else 0.0
        theta = theta + learning_rate * features * (reward + next_value - theta @ features)
    return theta


def _sample_action(rng: Generator, actions: tuple[Array, Array], theta: Array) -> tuple[Step, Array] | None:
    steps, features = actions
    if not len(steps):
        return None
    row = rng.choice(len(steps), p=None if rng.random() < EPSILON else softmax(features @ theta))
    return Step(*steps[row].tolist()), features[row]


def serialize_policy_weights(weights: dict[str, float]) -> bytes:
    """Return `weights` as the contents of a TOML file."""
    lines = [
        "# The paper's installment model, as `regctl rebuild paper` learned it from simulated listeners.",
        "format = 1",
        "",
        "[weights]",
        *(f"{name} = {weight}" for name, weight in weights.items()),
    ]
    return "\n".join([*lines, ""]).encode()

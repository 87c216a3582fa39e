"""Selection of the weak, medium and expert policies from the snapshots of one training run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.sources import REFERENCE_EPISODES, scale_to_action_bounds
from benchbags.errors import BenchbagsError
from benchbags.tasks import Task
from benchbags.tasks.actions import ActionRange
from benchbags.tasks.demonstrators import Demonstrator
from benchbags.tasks.policies import LAYERS
from benchbags.tasks.scoring import evaluate_policy, make_random_policy, measure_reference_returns
from benchbags.tasks.seeds import get_scoring_seeds

Weights: TypeAlias = dict[str, Array]

# These three are fractions of the range from the random policy's return to the expert's.
TARGET_FRACTIONS = {"weak": 0.25, "medium": 0.55}
_MAX_STANDARD_ERROR = 0.02
_MAX_TARGET_ERROR = 0.07

_JITTER = 0.1
_MAX_BISECTIONS, _MAX_CROSSINGS = 8, 3
_EPISODES_PER_TRIAL, _MAX_TRIALS = 4, 16


class SelectedCheckpoint(NamedTuple):
    tensors: Weights
    mean_return: float


def select_checkpoints(task: Task, snapshots: Sequence[Weights], threads: int) -> dict[str, SelectedCheckpoint]:
    """Return a checkpoint for each level. The expert has the best mean return over clean and jittered episodes."""
    simulator = task.make_simulator(REFERENCE_EPISODES, threads)
    random_return = measure_reference_returns(simulator, make_random_policy(simulator.action_space, 0)).mean()
    evaluator = CheckpointEvaluator(task, snapshots, threads)
    if (scale := max(returns[0].mean() for returns in evaluator.returns) - random_return) <= 0:
        raise BenchbagsError(f"No policy beat random actions on {task.key}. Raise --steps, or change --discount.")
    indices = {"expert": evaluator.find_best(lambda returns: returns.mean(), _MAX_STANDARD_ERROR * scale)}
    scale = evaluator.returns[indices["expert"]][0].mean() - random_return
    for level, fraction in TARGET_FRACTIONS.items():
        indices[level] = evaluator.find_nearest(random_return + fraction * scale, _MAX_STANDARD_ERROR * scale)

    def measure_checkpoint(weights: Weights) -> SelectedCheckpoint:
        policy = scale_to_action_bounds(Demonstrator(weights), simulator)
        return SelectedCheckpoint(weights, float(measure_reference_returns(simulator, policy).mean()))

    selected = {level: measure_checkpoint(evaluator.snapshots[index]) for level, index in indices.items()}
    scale = selected["expert"].mean_return - random_return
    for level, fraction in TARGET_FRACTIONS.items():
        # Noisy trials can mislead, so a checkpoint that is far from its target is refined by bisection.
        target, candidates = random_return + fraction * scale, [selected[level]]
        endpoints = [evaluator.snapshots[0], selected["expert"].tensors]
        for _ in range(_MAX_BISECTIONS):
            if abs(candidates[-1].mean_return - target) <= _MAX_TARGET_ERROR * scale:
                break
            endpoints[int(candidates[-1].mean_return > target)] = candidates[-1].tensors
            candidates.append(measure_checkpoint(_average_weights(*endpoints)))
        selected[level] = candidates[np.argmin([abs(candidate.mean_return - target) for candidate in candidates])]
    return selected


def _average_weights(first: Weights, second: Weights) -> Weights:
    return {name: (first[name] + second[name]) / 2 for name in first}


class CheckpointEvaluator:
    """The returns measured so far. Each snapshot's have the shape (2, episode): without jitter, and with it."""

    def __init__(self, task: Task, snapshots: Sequence[Weights], threads: int) -> None:
        self._simulator = task.make_simulator(2 * _EPISODES_PER_TRIAL, threads)
        zero_policy = {name: array * (not name.startswith(LAYERS[-1])) for name, array in snapshots[0].items()}
        self.snapshots = [zero_policy, *snapshots]
        self._initial_count = len(self.snapshots)
        self.returns = [self._run_trial(snapshot, 0) for snapshot in self.snapshots]

    def find_nearest(self, target: float, tolerance: float) -> int:
        """Return the index of the snapshot nearest to `target`, after bisecting where the return crosses it."""

        def compute_closeness(returns: Array) -> float:
            return -abs(returns[0].mean() - target)

        is_above = [returns[0].mean() > target for returns in self.returns[: self._initial_count]]
        for start in np.flatnonzero(np.diff(is_above))[:_MAX_CROSSINGS].tolist():
            endpoints = {is_above[index]: self.snapshots[index] for index in (start, start + 1)}
            for _ in range(_MAX_BISECTIONS):
                self.snapshots.append(midpoint := _average_weights(endpoints[False], endpoints[True]))
                self.returns.append(self._run_trial(midpoint, 0))
                endpoints[self.returns[-1][0].mean() > target] = midpoint
                if compute_closeness(self.returns[-1]) > -tolerance:
                    break
            if compute_closeness(self.returns[self.find_best(compute_closeness, tolerance)]) > -2 * tolerance:
                break
        return self.find_best(compute_closeness, tolerance)

    def find_best(self, objective: Callable[..., float], tolerance: float) -> int:
        """Return the index that maximizes `objective`, rerunning it until its standard error is below `tolerance`."""
        while True:
            best_index = int(np.argmax([objective(returns) for returns in self.returns]))
            returns = self.returns[best_index]
            trial_count = returns.shape[1] // _EPISODES_PER_TRIAL
            is_precise = trial_count > 2 and returns.std(1).max() < tolerance * returns.shape[1] ** 0.5
            if is_precise or trial_count == _MAX_TRIALS:
                return best_index
            self.returns[best_index] = np.hstack((returns, self._run_trial(self.snapshots[best_index], trial_count)))

    def _run_trial(self, snapshot: Weights, trial_index: int) -> Array:
        policy, simulator, rng = Demonstrator(snapshot), self._simulator, np.random.default_rng(trial_index)
        bounds = ActionRange.from_space(simulator.action_space)
        jitter = np.repeat([0, _JITTER], _EPISODES_PER_TRIAL)[:, None]

        def act_with_jitter(observations: Array) -> Array:
            actions = policy(observations)
            return bounds.from_unit(actions + jitter * rng.standard_normal(actions.shape))

        reset_seeds = get_scoring_seeds("curve", trial_index, simulator.num_envs)
        return evaluate_policy(simulator, act_with_jitter, reset_seeds, simulator.task.name).reshape(2, -1)

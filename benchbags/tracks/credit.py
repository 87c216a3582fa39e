"""The credit track: estimate each step's reward from a bagged dataset, scored against the true rewards."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchbags._util.agent_boundary import validate_step_values
from benchbags._util.arrays import Array
from benchbags.datasets.segments import BagTable
from benchbags.errors import BenchbagsError
from benchbags.tracks.offline import Offline
from benchbags.tracks.run import Run

_TRACE_BAGS = 4
_TRACE_STEP_RANGE = 100, 2_000

_STARTER_SOURCE = '''\
"""An agent for the credit track: a linear reward, fitted so that its sums match the bags."""

import numpy as np

DEFAULTS = {"ridge": 1.0}  # change one with --set ridge=10


def assign_credit(data, run):
    """Return one reward per step. The bag ending at step t has length data.bag_length[t] and reward data.rewards[t]."""
    features = np.column_stack([data.next_observations, data.actions**2, np.ones(len(data))])
    cumulative = np.vstack([np.zeros(features.shape[1]), features.cumsum(axis=0)])
    stops = np.flatnonzero(data.bag_length) + 1
    sums = cumulative[stops] - cumulative[stops - data.bag_length[stops - 1]]
    penalty = run.params["ridge"] * np.eye(features.shape[1])
    return features @ np.linalg.solve(sums.T @ sums + penalty, sums.T @ data.rewards[stops - 1])
'''


class Credit(Offline):
    """The agent receives the same inputs as on the offline track."""

    description = "one reward a step from a bagged dataset, scored against the answer key."
    entry_point = "assign_credit"
    scores_policy = False
    outputs_policy = False
    ranked_metric = "credit_score"
    episodes = 0
    steps = None
    starter_source = _STARTER_SOURCE

    def prepare_inputs(self, runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        # Create the scorers first, so that a dataset without a defined score is rejected before training.
        self._scorers.update({run.seed: self._create_scorer(run.seed) for run in runs})
        return super().prepare_inputs(runs, together)

    def measure_output(self, output: Any, seed: int) -> dict[str, Any]:
        scorer = self._scorers.pop(seed)
        estimates = validate_rewards(output, len(scorer.true_rewards), self.format_run_name(seed))
        if seed:  # Only seed 0 stores a trace of its first steps, for plotting.
            return {"metrics": scorer(estimates), "traces": [], "trace_bags": []}
        bags = scorer.bags
        step_count = np.clip(bags.stops[:_TRACE_BAGS][-1], *_TRACE_STEP_RANGE)
        series = scorer.true_rewards[:step_count], estimates[:step_count]
        trace = [[float(f"{reward:.4g}") for reward in rewards] for rewards in series]
        spans = np.column_stack((bags.starts, bags.stops))[bags.starts < step_count]
        return {"metrics": scorer(estimates), "traces": trace, "trace_bags": spans.tolist()}

    @functools.cached_property
    def _scorers(self) -> dict[int, "CreditScorer"]:
        """The scorer of each seed of this cell that has been prepared and not yet measured."""
        return {}

    def _create_scorer(self, seed: int) -> "CreditScorer":
        return CreditScorer(BagTable.from_data(self.get_draw(seed)), self.get_true_rewards(seed), self.cell.name)


def compute_credit_score(squared_error: float, even_split_error: float) -> float:
    """Return the percentage of the even split's squared error that an estimate removes."""
    return 100 * (1 - squared_error / even_split_error)


def validate_rewards(output: Any, step_count: int, context: str) -> Array:
    # Values beyond float32's range could overflow the squared error.
    return validate_step_values(output, step_count, f"On {context}, assign_credit", "reward", limit=1e38)


class CreditScorer:
    """A comparison of estimated with true rewards. An even split of each bag's reward scores 0."""

    def __init__(self, bags: BagTable, true_rewards: Array, context: str) -> None:
        self.bags = bags
        self._covered = bags.count_bags_per_step() > 0
        self.true_rewards = true_rewards.astype(np.float64)
        self._true_residuals = self._compute_residuals(true_rewards)
        self._even_split_error = self._compute_mse(bags.split_rewards_evenly())
        if self._even_split_error <= 1e-12 * np.square(self.true_rewards).mean():
            raise BenchbagsError(
                f"On {context} an even split is already exact, so there is no score. Use longer bags or more steps."
            )

    def __call__(self, estimates: Array) -> dict[str, float | None]:
        """Return the metrics of `estimates`, over the steps that some bag covers.

        `correlation_within_bags` is None if the estimates are constant within every bag. `bag_sum_error` is the root
        mean square difference between a bag's reward and the sum of its estimates.
        """
        residuals, squared_error = self._compute_residuals(estimates), self._compute_mse(estimates)
        is_constant = abs(residuals).max() <= 1e-6 * abs(estimates).max()
        norms = np.linalg.norm(residuals) * np.linalg.norm(self._true_residuals)
        return {
            "credit_score": compute_credit_score(squared_error, self._even_split_error),
            "squared_error": squared_error,
            "even_split_error": self._even_split_error,
            "correlation_within_bags": None
            if is_constant or not norms
            else float(residuals @ self._true_residuals / norms),
            "bag_sum_error": float(np.sqrt(np.square(self.bags.sum_per_bag(estimates) - self.bags.rewards).mean())),
        }

    def _compute_mse(self, estimates: Array) -> float:
        return float(np.square(estimates - self.true_rewards)[self._covered].mean())

    def _compute_residuals(self, rewards: Array) -> Array:
        """Return the rewards minus the even split of their own bag sums."""
        return (rewards - self.bags.distribute_to_steps(self.bags.sum_per_bag(rewards), 0))[self._covered]

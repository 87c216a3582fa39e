"""Ridge regression of the bags' rewards on their sums of (s', a², 1)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, ignore_progress
from benchbags.baselines.rewards.base import Labeler, RewardModel
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable
from benchbags.tracks.run import Run

# The candidates for the penalty, relative to the largest eigenvalue of the Gram matrix.
_RELATIVE_PENALTIES = np.logspace(-12, 0, 49)


def fit_ridge(features: Array, targets: Array, max_mean_leverage: float = 1.0) -> Array:
    """Return the ridge weights for (example, feature) inputs, at the penalty with the lowest leave-one-out error.

    `max_mean_leverage` limits the fit's effective number of parameters, as a fraction of the number of examples.
    """
    u, singular_values, vt = np.linalg.svd(features, full_matrices=False)
    eigenvalues, projections = np.square(singular_values), u.T @ targets
    denominators = eigenvalues + eigenvalues[0] * _RELATIVE_PENALTIES[:, None]
    shrinkage = eigenvalues / denominators
    residuals = targets - (shrinkage * projections) @ u.T
    leverages = shrinkage @ np.square(u).T
    errors = np.square(residuals / (1 - leverages)).sum(1)
    best = np.where(shrinkage.sum(1) <= max_mean_leverage * len(targets), errors, np.inf).argmin()
    return (singular_values / denominators[best] * projections) @ vt


class Linear(RewardModel[Settings]):
    """A linear reward model. It is fitted in closed form on the host, so it has no update budget."""

    needs_closed_bags = False

    def __init__(self, settings: Settings, runs: Sequence[Run], observation_dim: int, action_dim: int) -> None:
        super().__init__(settings, runs, observation_dim, action_dim)
        self.weights = np.zeros((len(runs), observation_dim + action_dim + 1))
        self._feature_sums = [self.weights[:0] for _ in runs]

    @property
    def state(self) -> dict[str, Tensor]:
        return {"weights": torch.from_numpy(self.weights)}

    def fit(self, data: Sequence[Data], update_count: int, progress: ProgressCallback = ignore_progress) -> None:
        for run_index, run_data in enumerate(data):
            bags, old_sums = BagTable.from_data(run_data), self._feature_sums[run_index]
            spans = map(slice, bags.starts[len(old_sums) :], bags.stops[len(old_sums) :])
            new_sums = [get_linear_features(run_data, span).sum(0, dtype=np.float64) for span in spans]
            self._feature_sums[run_index] = np.vstack((old_sums, *new_sums))
            self.weights[run_index] = fit_ridge(self._feature_sums[run_index], bags.rewards)

    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        return np.einsum("sf,f->s", get_linear_features(data, steps), self.weights[run_index])

    def create_labeler(self, run_index: int, data: Data) -> Labeler:
        return lambda steps: self.predict_rewards(run_index, steps, slice(0, len(steps)))


def get_linear_features(data: Data, steps: slice) -> Array:
    """Return (s', a², 1) as (step, feature)."""
    actions = data.actions[steps]
    return np.hstack((data.next_observations[steps], np.square(actions), np.ones_like(actions[:, :1])))

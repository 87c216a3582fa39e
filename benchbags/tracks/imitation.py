"""The imitation track: learn a policy from noisy demonstrations, without rewards."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import UNKNOWN_DEMONSTRATOR, Data, Demonstrations, Truth
from benchbags.datasets.read import check_has_rewards
from benchbags.datasets.segments import find_episode_stops, sum_per_episode
from benchbags.datasets.store import Dataset
from benchbags.tasks.demonstrators import LEVELS
from benchbags.tracks.run import PrivilegedRun, Run
from benchbags.tracks.track import Track

_STARTER_SOURCE = '''\
"""An agent for the imitation track: ridge regression from observations to actions."""

import numpy as np

DEFAULTS = {"ridge": 0.001}  # change one with --set ridge=0.1


def imitate(data, run):
    """Fit data.actions to data.observations, and return a policy from a batch of observations to actions."""

    def add_bias_column(observations):
        return np.column_stack([observations, np.ones(len(observations))])

    inputs = add_bias_column(data.observations)
    penalty = run.params["ridge"] * len(inputs) * np.eye(inputs.shape[1])
    weights = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ data.actions)
    return lambda observations: add_bias_column(observations) @ weights
'''


class Imitation(Track):
    description = "a policy from noisy demonstrations, without rewards."
    entry_point = "imitate"
    episodes = 20
    starter_source = _STARTER_SOURCE

    def prepare_inputs(self, runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        for run in runs:
            if isinstance(run, PrivilegedRun):
                run.get_good_steps = partial(self.get_good_steps, run.seed)
        if self.has_shared_data(runs):
            return (self.get_demonstrations(runs[0]),)
        return ([self.get_demonstrations(run) for run in runs],)

    def get_demonstrations(self, run: Run) -> Demonstrations:
        return copy.deepcopy(self.get_draw(run.seed).to_demonstrations())

    def get_good_steps(self, seed: int) -> Array:
        assert self.dataset
        truth = self.load_truth()
        best = _find_best_demonstrator(truth, self.data, self.dataset)
        return (~truth.corrupted & (truth.demonstrator == best))[self.get_draw_slice(seed)]


def _find_best_demonstrator(truth: Truth, data: Data, dataset: Dataset) -> int:
    """Return the strongest built-in demonstrator or, if a user's is included, the one with the best median return."""
    known = truth.demonstrator[truth.demonstrator != UNKNOWN_DEMONSTRATOR]
    if len(known) and (highest := int(known.max())) < len(LEVELS):
        return highest
    if np.ptp(truth.demonstrator):
        check_has_rewards(dataset, "Finding the best demonstrator")
    returns = sum_per_episode(data, truth.rewards)
    demonstrators = truth.demonstrator[find_episode_stops(data) - 1]
    return int(max(np.unique(demonstrators), key=lambda index: np.median(returns[demonstrators == index])))

"""The offline track: learn a policy from a dataset with bagged rewards."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from benchbags._util.arrays import Array
from benchbags.tracks.run import PrivilegedRun, Run
from benchbags.tracks.track import Track

_STARTER_SOURCE = '''\
"""An agent for the offline track: linear cloning of the best episodes."""

import numpy as np

DEFAULTS = {"keep_fraction": 0.3}  # change one with --set keep_fraction=0.1


def learn_offline(data, run):
    """Learn from data, whose rewards are bag rewards, and return a policy from a batch of observations to actions."""
    ends = data.terminations | data.truncations
    episode_indices = np.cumsum(ends) - ends
    returns = np.bincount(episode_indices, data.rewards)[episode_indices]
    selected = returns >= np.quantile(returns, 1 - run.params["keep_fraction"])
    weights = np.linalg.lstsq(data.observations[selected], data.actions[selected])[0]
    return lambda observations: observations @ weights
'''


class Offline(Track):
    description = "a policy from a dataset whose rewards come in bags."
    entry_point = "learn_offline"
    needs_bags = True
    episodes = 20
    steps: ClassVar[int | None] = 10_000
    starter_source = _STARTER_SOURCE

    def prepare_inputs(self, runs: Sequence[Run], together: bool) -> tuple[Any, ...]:
        for run in runs:
            if isinstance(run, PrivilegedRun):
                run.get_true_rewards = partial(self.get_true_rewards, run.seed)
        draws = [self.get_draw(run.seed) for run in runs]
        return (copy.deepcopy(draws[0] if self.has_shared_data(runs) else draws),)

    def get_true_rewards(self, seed: int) -> Array:
        return self.load_truth().rewards[self.get_draw_slice(seed)]

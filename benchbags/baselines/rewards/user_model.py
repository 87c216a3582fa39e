"""A user's `assign_credit` as a reward model, for `--learner`."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchbags._util.agent_boundary import seed_libraries
from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, ignore_progress, scale_progress
from benchbags.baselines.rewards.base import RewardModel
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Data, list_draws
from benchbags.tracks.credit import validate_rewards
from benchbags.tracks.run import Run


class UserRewardModel(RewardModel[Settings]):
    def __init__(self, assign_credit: Callable[[Data, Run], Any], runs: Sequence[Run], *dims: int) -> None:
        super().__init__(Settings(), runs, *dims)
        self._assign_credit = assign_credit
        self._rngs = [np.random.default_rng(run.seed) for run in runs]

    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        return self._call_agent(run_index, data, ignore_progress)[steps]

    def assign_credit(self, data: Data | Sequence[Data], progress: ProgressCallback) -> list[Array]:
        run_count = len(self.runs)
        return [
            self._call_agent(run_index, dataset, scale_progress(progress, run_index / run_count, 1 / run_count))
            for run_index, dataset in enumerate(list_draws(data, run_count))
        ]

    def _call_agent(self, run_index: int, data: Data, progress: ProgressCallback) -> Array:
        data_copy = copy.deepcopy(dataclasses.replace(data, next_observations=np.asarray(data.next_observations)))
        # As in a dataset, an unfinished last episode is marked as truncated.
        data_copy.truncations[-1] |= ~data_copy.terminations[-1]
        # The calls of different runs are interleaved, and share the global random generators.
        seed_libraries(int(self._rngs[run_index].integers(2**32)))
        output = self._assign_credit(data_copy, dataclasses.replace(self.runs[run_index], progress=progress))
        return validate_rewards(output, len(data), f"{len(data):,} steps, seed {self.runs[run_index].seed}")

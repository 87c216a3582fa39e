"""The reward labels of a growing buffer. Relabeling has a bounded cost per round."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.rewards.base import RewardModel
from benchbags.datasets.data import Data


class RewardCache:
    def __init__(self, model: RewardModel[Any], capacity: int) -> None:
        self.model = model
        self._rewards = np.zeros((len(model.runs), capacity), np.float32)
        # For each run, the number of labeled steps and the index of the oldest label.
        self._cursors = np.zeros((len(model.runs), 2), np.int64)

    @property
    def state(self) -> dict[str, Tensor]:
        tensors = {"rewards": torch.from_numpy(self._rewards), "marks": torch.from_numpy(self._cursors)}
        return tensors | prefix_keys(model=self.model.state)

    def relabel_rewards(self, run_index: int, data: Data) -> Array:
        """Label one run's new steps and those with the oldest labels. Return the learner's rewards for all steps."""
        labeled_count, oldest_index = self._cursors[run_index].tolist()
        limit = self.model.relabel_limit
        if limit is None or limit >= labeled_count:
            spans, oldest_index = [(0, len(data))], 0
        else:
            # Relabeling proceeds cyclically, so the oldest labels follow the last relabeled step.
            end = oldest_index + limit
            spans = [(oldest_index, min(end, labeled_count)), (0, end - labeled_count), (labeled_count, len(data))]
            oldest_index = end % labeled_count
        for start, stop in spans:
            if start < stop:
                self._rewards[run_index, start:stop] = self.model.predict_rewards(run_index, data, slice(start, stop))
        self._cursors[run_index] = len(data), oldest_index
        rewards = self.model.to_learner_rewards(data, self._rewards[run_index, : len(data)])
        if data.terminations.any() and (offset := self.model.compute_absorbing_reward(run_index, data, rewards)):
            # The learner assigns the value 0 to the absorbing state, so all rewards are made relative to its reward.
            return rewards - np.float32(offset)
        return rewards

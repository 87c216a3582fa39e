"""Reward labels for the streaming loop, assigned as early as the reward model allows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.bag_buffer import BagBuffer
from benchbags.baselines.learners.reward_cache import RewardCache
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.rewards.base import Labeler, RewardModel
from benchbags.datasets.data import Data


class StreamingLabels:
    """`relabel_steps` reads all of a run's closed bags. Between its calls, `label_new_steps` reads only what is new.

    Both return unique indices into the rollout buffer, in chronological order within each environment, and the
    learner's rewards for those steps.
    """

    def __init__(self, model: RewardModel[Any], rollouts: RolloutBuffer) -> None:
        self._model = model
        self._rollouts = rollouts
        self.bags = BagBuffer(rollouts)
        self._reward_cache = RewardCache(model, self.bags.capacity)
        self._relabeled_sizes = np.zeros(len(model.runs), np.int64)
        self._labelers: dict[int, Labeler | None] = {}

    @property
    def state(self) -> dict[str, Tensor]:
        sizes = {"relabeled_sizes": torch.from_numpy(self._relabeled_sizes)}
        return self._reward_cache.state | sizes | prefix_keys(bags=self.bags.state)

    def update_closed_bags(self) -> list[Data]:
        """Add the bags that have closed to `bags`, and return each run's data."""
        for run_index in range(len(self._model.runs)):
            self.bags.add_closed_bags(run_index)
        return [self.bags.get_data(run_index) for run_index in range(len(self._model.runs))]

    def relabel_steps(self, run_index: int) -> tuple[Array, Array]:
        """Label the steps in `bags` and, if the model needs no closed bag, all later ones."""
        data = self.bags.get_data(run_index)
        self._relabeled_sizes[run_index] = len(data)
        self._labelers.pop(run_index, None)
        indices, rewards = self.bags.drop_duplicates(run_index, 0, self._reward_cache.relabel_rewards(run_index, data))
        if self._model.needs_closed_bags:
            return indices, rewards
        labeler, open_indices = self._get_labeler(run_index), self.bags.get_open_steps(run_index)
        assert labeler
        open_steps = self._get_steps_without_bags(run_index, open_indices)
        open_rewards = labeler(open_steps) if len(open_steps) else np.zeros(0)
        return np.append(indices, open_indices), np.append(rewards, open_rewards)

    def label_new_steps(self, steps_before: int) -> list[tuple[Array, Array]]:
        """Label each run's steps from `steps_before` on or, if the model needs closed bags, its newly closed ones."""
        run_indices = range(len(self._model.runs))
        if self._model.needs_closed_bags:
            return [self._label_closed_bags(run_index) for run_index in run_indices]
        labelers = [self._get_labeler(run_index) for run_index in run_indices]
        indices = np.arange(steps_before, self._rollouts.steps).reshape(-1, self._rollouts.num_envs).T.ravel()
        steps = [self._get_steps_without_bags(run_index, indices) for run_index in run_indices]
        return [(indices, rewards) for rewards in self._model.apply_labelers(labelers, steps)]

    def _label_closed_bags(self, run_index: int) -> tuple[Array, Array]:
        start, rewards = int(self.bags.sizes[run_index]), np.zeros(0)
        if labeler := self._get_labeler(run_index):
            self.bags.add_closed_bags(run_index)
            if len(segments := self.bags.get_data(run_index, start)):
                rewards = labeler(segments)
        return self.bags.drop_duplicates(run_index, start, rewards)

    def _get_steps_without_bags(self, run_index: int, indices: Array) -> Data:
        steps = self._rollouts.get_steps(run_index, indices)
        # These steps do not contain complete bags, so the model must not read any bag's reward from them.
        steps.rewards, steps.bag_length = np.zeros(len(indices), np.float32), np.zeros(len(indices), np.int32)
        return steps

    def _get_labeler(self, run_index: int) -> Labeler | None:
        if run_index not in self._labelers:
            data = self.bags.get_data(run_index, stop=self._relabeled_sizes[run_index])
            self._labelers[run_index] = self._model.create_labeler(run_index, data)
        return self._labelers[run_index]

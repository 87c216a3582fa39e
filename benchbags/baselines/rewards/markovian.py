"""The base class of the learned reward models whose reward depends on a single transition."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.rewards.learned import LearnedRewardModel, LearnedSettingsType
from benchbags.datasets.data import Data

_CHUNK_SIZE = 8_192


class MarkovianRewardModel(LearnedRewardModel[LearnedSettingsType]):
    reward_dtype: ClassVar[type] = np.float64
    """The precision in which predictions are converted to the task's units."""

    @abstractmethod
    def predict_chunk(self, run_index: int, data: Data, steps: slice) -> Tensor:
        """Return the (step,) normalized rewards of at most `_CHUNK_SIZE` steps."""

    @torch.no_grad()
    def predict_normalized_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        starts = range(steps.start, steps.stop, _CHUNK_SIZE)
        chunks = [slice(start, min(start + _CHUNK_SIZE, steps.stop)) for start in starts]
        rewards = torch.cat([self.predict_chunk(run_index, data, chunk) for chunk in chunks])
        return rewards.cpu().numpy().astype(self.reward_dtype)


class StackedMarkovianRewardModel(MarkovianRewardModel[LearnedSettingsType]):
    """A model that can predict for several runs in one pass."""

    @abstractmethod
    def predict_runs(self, run_indices: slice, data: Sequence[Data], steps: slice) -> Tensor:
        """Return the (run, step) normalized rewards of `steps`. `data` has one entry for each of `run_indices`."""

    def predict_chunk(self, run_index: int, data: Data, steps: slice) -> Tensor:
        return self.predict_runs(slice(run_index, run_index + 1), [data], steps)[0]

    @torch.no_grad()
    def predict_stack(self, data: Sequence[Data]) -> Array:
        rewards = self.predict_runs(slice(0, len(data)), data, slice(0, len(data[0])))
        return rewards.cpu().numpy().astype(self.reward_dtype)


def pack_bags(step_values: Array, counts: Array, width: int, *bag_values: Array) -> list[Array]:
    """Concatenate each batch's bags into a zero-padded row of `width` steps, so that all batches have one shape.

    `counts` is (batch, bag), and splits `step_values` into bags. It and `bag_values` are stored at each bag's end.
    """
    is_step = np.arange(width) < counts.sum(1, keepdims=True)
    batch, bag = counts.nonzero()
    is_last_step = np.zeros_like(is_step)
    is_last_step[batch, counts.cumsum(1)[batch, bag] - 1] = True
    bag_arrays = [_scatter_values(values[batch, bag], is_last_step) for values in (counts, *bag_values)]
    return [_scatter_values(step_values, is_step), *bag_arrays]


def _scatter_values(values: Array, mask: Array) -> Array:
    array = np.zeros(mask.shape + values.shape[1:], values.dtype)
    array[mask] = values
    return array

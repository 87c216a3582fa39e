"""RRD: Ren et al., "Learning Long-Term Reward Redistribution via Randomized Return Decomposition", 2022."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.training_loop import get_block_sizes
from benchbags.baselines.rewards.learned import Blocks, LearnedRewardSettings, compute_bag_sums, round_up_capacity
from benchbags.baselines.rewards.markovian import StackedMarkovianRewardModel, pack_bags
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable
from benchbags.tracks.run import Run


class RRDSettings(LearnedRewardSettings):
    model_updates: int = Field(default=12_000, ge=1)
    first_round_updates: int = Field(default=1_000, ge=1)
    round_updates: int = Field(default=250, ge=1)
    model_learning_rate: float = Field(default=1e-3, gt=0)
    model_width: int = Field(default=128, ge=1, le=4_096)
    model_batch_steps: int = Field(default=512, ge=1, le=65_536, description="sampled steps in a batch")
    sampled_steps: int = Field(default=64, ge=1, description="the maximum of K, the steps sampled per bag")
    sampled_fraction: float = Field(default=0.064, gt=0, le=1, description="K / T; the paper uses 64 / 1,000")
    unbiased: bool = Field(default=False, description="subtract the sampling variance from the loss")


def compute_randomized_loss(r_hat: Tensor, k: Tensor, mean_reward: Tensor) -> Tensor:
    """Return, for each bag, the squared error of the mean of r_hat over its K sampled steps."""
    return (compute_bag_sums(r_hat, k) / k.clamp(min=1) - mean_reward).square()


def estimate_sampling_variance(r_hat: Tensor, k: Tensor, t: Tensor) -> Tensor:
    """Return an unbiased estimate of the variance of a mean over K of a bag's T steps, drawn without replacement."""
    squared_deviations = compute_bag_sums(r_hat.square(), k) - compute_bag_sums(r_hat, k).square() / k.clamp(min=1)
    return (1 - k / t.clamp(min=1)) * squared_deviations / (k * (k - 1)).clamp(min=1)


class RRD(StackedMarkovianRewardModel[RRDSettings]):
    settings_type = RRDSettings

    def __init__(self, settings: RRDSettings, runs: Sequence[Run], observation_dim: int, action_dim: int) -> None:
        super().__init__(settings, runs, observation_dim, action_dim)
        sizes = 2 * observation_dim + action_dim, settings.model_width, settings.model_width, 1
        self.network = StackedMLP(sizes, "relu", [rng.spawn(1)[0] for rng in self.make_rngs(0)], self.device)
        self.optimizer = Adam(self.network.parameters, settings.model_learning_rate)

    def update(self, inputs: Tensor, k: Tensor, t: Tensor, mean_reward: Tensor) -> Tensor:
        return self.optimizer.minimize(self.compute_loss(inputs, k, t, mean_reward))

    @fused
    def compute_loss(self, inputs: Tensor, k: Tensor, t: Tensor, mean_reward: Tensor) -> Tensor:
        r_hat = self.network(inputs.mT)[:, 0]
        losses = compute_randomized_loss(r_hat, k, mean_reward)
        if self.settings.unbiased:
            losses = losses - estimate_sampling_variance(r_hat, k, t)
        return losses.sum(1) / k.count_nonzero(1)

    def predict_runs(self, run_indices: slice, data: Sequence[Data], steps: slice) -> Tensor:
        inputs = torch.from_numpy(np.stack([_get_inputs(run_data, steps) for run_data in data])).to(self.device)
        return self.network(inputs.mT, run_indices)[:, 0]

    def sample_batches(self, run_index: int, data: Data, rng: np.random.Generator, update_count: int) -> Blocks:
        """Draw bags in proportion to their lengths, and a small sample of each, whose variance regularizes the fit."""
        bags = BagTable.from_data(data)
        lengths = bags.lengths
        # The correction for the sampling variance needs two steps.
        sample_sizes = np.ceil(self.settings.sampled_fraction * lengths).astype(np.int64).clip(min=2)
        sample_sizes = np.minimum(sample_sizes, np.minimum(lengths, self.settings.sampled_steps))
        k = sample_sizes.max()
        width = round_up_capacity(self.settings.model_batch_steps, k)
        for block_size in get_block_sizes(update_count):
            shape = block_size, max(1, self.settings.model_batch_steps // k)
            bag_indices = rng.choice(len(lengths), shape, p=lengths / lengths.sum())
            t, counts = lengths[bag_indices], sample_sizes[bag_indices]
            # The indices of the k smallest random keys are a sample without replacement. Padding sorts last.
            keys = rng.random((*bag_indices.shape, max(t.max(), k)), np.float32)
            offsets = (keys + 2 * (np.arange(keys.shape[2]) >= t[..., None])).argsort()[..., :k]
            steps = (bags.starts[bag_indices][..., None] + offsets)[np.arange(k) < counts[..., None]]
            mean_rewards = (bags.rewards[bag_indices] / t).astype(np.float32)
            yield pack_bags(_get_inputs(data, steps), counts, width, t, mean_rewards)


def _get_inputs(data: Data, steps: Array | slice) -> Array:
    states = data.observations[steps]
    return np.concatenate((states, data.actions[steps], states - data.next_observations[steps]), 1)

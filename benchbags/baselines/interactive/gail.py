"""GAIL: Ho and Ermon, "Generative Adversarial Imitation Learning", 2016, off-policy as in Kostrikov et al.,
"Discriminator-Actor-Critic", 2019.

D(s, a) is the probability that a pair comes from a demonstration and not from the learner. The reward is -log(1 - D).
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.oracle_bc import get_good_step_masks
from benchbags.baselines.interactive.base import ImitationReward, ImitationRewardSettings
from benchbags.baselines.interactive.discriminators import compute_discriminator_loss
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.training_loop import get_block_sizes
from benchbags.baselines.rewards.learned import Blocks
from benchbags.baselines.rewards.markovian import MarkovianRewardModel
from benchbags.datasets.data import Data


class GAILSettings(ImitationRewardSettings):
    first_round_updates: int = Field(default=200, ge=1)
    round_updates: int = Field(default=25, ge=1)
    model_width: int = Field(default=64, ge=1, le=4_096, description="units in the discriminator's one hidden layer")
    model_learning_rate: float = Field(default=3e-3, gt=0)
    model_batch_size: int = Field(default=128, ge=1, le=65_536, description="pairs of each class in a batch")
    penalty: float = Field(default=0.1, ge=0, description="the weight of the discriminator's gradient penalty")


SettingsT = TypeVar("SettingsT", bound=GAILSettings)


class SamplingWeights(NamedTuple):
    """Each demonstration step's probability of being sampled as a positive example, and as a negative one."""

    positive: Array
    negative: Array  # These may sum to less than 1. The learner's steps get the remaining probability.


class GAIL(ImitationReward[SettingsT], MarkovianRewardModel[SettingsT]):
    settings_type = GAILSettings

    def compute_sampling_weights(self) -> Sequence[SamplingWeights]:
        """Return each run's weights. In plain GAIL, all demonstration steps are equally likely positives."""
        return [make_positive_weights(np.ones(self.pairs.step_count))] * len(self.runs)

    def build_model(self) -> None:
        self._sampling_weights = self.compute_sampling_weights()
        self._demonstrations = [
            self.make_inputs(index, data.observations, data.actions) for index, data in enumerate(self.pairs.data)
        ]
        sizes = self.pairs.observation_dim + self.pairs.action_dim, self.settings.model_width, 1
        self.discriminator = StackedMLP(sizes, "relu", self.make_rngs(0), self.device)
        self.optimizer = Adam(self.discriminator.parameters, self.settings.model_learning_rate)

    def update(self, positives: Tensor, negatives: Tensor) -> Tensor:
        loss = compute_discriminator_loss(self.discriminator, positives.mT, negatives.mT, self.settings.penalty)
        return self.optimizer.minimize(loss)

    def predict_chunk(self, run_index: int, data: Data, steps: slice) -> Tensor:
        inputs = self.to_device_batch(self.make_inputs(run_index, data.observations[steps], data.actions[steps]))
        return softplus(self.discriminator(inputs, slice(run_index, run_index + 1))).flatten()

    def compute_absorbing_reward(self, run_index: int, data: Data, rewards: Array) -> float:
        """Return -log(1 - D) in the absorbing state, for the optimal D given each class's termination rate."""
        (positive, negative), terminations = self._sampling_weights[run_index], self.pairs.data[run_index].terminations
        negative_rate = negative @ terminations + (1 - negative.sum()) * data.terminations.mean()
        return float(np.log1p(positive @ terminations / negative_rate))

    def sample_batches(self, run_index: int, data: Data, rng: np.random.Generator, update_count: int) -> Blocks:
        (positive, negative), demonstrations = self._sampling_weights[run_index], self._demonstrations[run_index]
        for block_size in get_block_sizes(update_count):
            shape = block_size, self.settings.model_batch_size
            step_indices = rng.integers(len(data), size=shape)
            negatives = self.make_inputs(run_index, data.observations[step_indices], data.actions[step_indices])
            if fraction := negative.sum():
                is_replaced = rng.random(shape) < fraction
                negatives[is_replaced] = rng.choice(demonstrations, is_replaced.sum(), p=negative / fraction)
            yield rng.choice(demonstrations, shape, p=positive), negatives


def make_positive_weights(weights: Array) -> SamplingWeights:
    return SamplingWeights(weights / weights.sum(dtype=float), np.zeros(len(weights)))


class OracleGAIL(GAIL[GAILSettings]):
    """GAIL on only the uncorrupted steps of the best demonstrator."""

    def compute_sampling_weights(self) -> Sequence[SamplingWeights]:
        return [make_positive_weights(mask) for mask in get_good_step_masks(self.runs, "oracle-gail")]


AGENT = GAIL.make_agent()
ORACLE_AGENT = OracleGAIL.make_agent()

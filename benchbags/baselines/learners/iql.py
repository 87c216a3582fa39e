"""Implicit Q-learning (Kostrikov et al., 2022).

Tensors have the shape (run, feature, example), and each loss has one entry per run.
"""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.base import Learner, LearnerContext, LearnerSettings, LearnerSpec, Transitions
from benchbags.baselines.learners.critics import TwinCritics
from benchbags.baselines.learners.offline import learn_offline
from benchbags.baselines.nn.adam import Adam, compute_cosine_factor
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.gaussians import StackedGaussians
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.normalization import StackedNormalizer
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.datasets.data import Data
from benchbags.datasets.segments import sum_per_episode
from benchbags.tasks.policies import NetworkPolicy

LOG_STD_RANGE = (-5.0, 2.0)


class IQLSettings(LearnerSettings):
    """IQL's settings, with the defaults of the paper."""

    expectile: float = Field(default=0.7, gt=0, lt=1, description="tau")
    advantage_temperature: float = Field(default=3.0, ge=0, description="beta")
    largest_weight: float = Field(default=100.0, gt=0, description="upper bound of the advantage weights")


class IQL(Learner):
    metric_names = "critic_loss", "value_loss", "mean_weight"

    def __init__(self, settings: IQLSettings, context: LearnerContext) -> None:
        observation_dim, action_dim, seeds, self._update_count, device = context
        rngs = [np.random.default_rng(seed) for seed in seeds]
        hidden_sizes = settings.width, settings.width
        self.settings = settings
        self.actor = StackedGaussians((observation_dim, *hidden_sizes, action_dim), "relu", rngs, device, squashed=True)
        self.value = StackedMLP((observation_dim, *hidden_sizes, 1), "relu", rngs, device)
        self.critics = TwinCritics(observation_dim + action_dim, settings, rngs, device)
        self._actor_optimizer = Adam(self.actor.parameters, settings.learning_rate)
        self._value_optimizer = Adam(self.value.parameters, settings.learning_rate)
        self._normalizer = StackedNormalizer(len(seeds), observation_dim, device)
        self._reward_scale = torch.ones(len(seeds), 1, 1, device=device)

    @fused
    def compute_value_loss(self, states: Tensor, q: Tensor) -> Tensor:
        """Return the expectile regression loss |tau - 1(A < 0)| A^2, where A = Q_target(s, a) - V(s)."""
        tau, advantages = self.settings.expectile, q - self.value(states)
        return (torch.where(advantages > 0, tau, 1 - tau) * advantages.square()).mean((1, 2))

    def compute_advantage_weights(self, advantages: Tensor) -> Tensor:
        weights = (self.settings.advantage_temperature * advantages).exp().clamp(max=self.settings.largest_weight)
        # Negligible weights are set to 0, since they lead to subnormal numbers, which are slow on a CPU.
        return torch.threshold(weights, 1e-13, 0)

    @fused
    def compute_actor_loss(self, states: Tensor, actions: Tensor, weights: Tensor) -> Tensor:
        """Return the loss of advantage-weighted regression."""
        return -(weights * self.actor.log_prob(states, actions)).mean((1, 2))

    def update(self, batch: Transitions, noise: Tensor) -> Tensor:
        """Update V, and then the critics and the actor with the updated V."""
        states = self._normalizer(batch.states)
        q = self.critics.compute_target_values(states, batch.actions).amin(0)
        value_loss = self._value_optimizer.minimize(self.compute_value_loss(states, q))
        with torch.no_grad():
            next_values = self.value(self._normalizer(batch.next_states))
            target_q = batch.rewards * self._reward_scale + batch.discounts * next_values
            weights = self.compute_advantage_weights(q - self.value(states))
        critic_loss = self.critics.train_step(states, batch.actions, target_q)
        self.critics.update_target_network()
        lr_factor = compute_cosine_factor(self._actor_optimizer.step_count / self._update_count)
        self._actor_optimizer.minimize(self.compute_actor_loss(states, batch.actions, weights), lr_factor)
        self.actor.log_std.detach().clamp_(*LOG_STD_RANGE)
        return torch.stack((critic_loss, value_loss, weights.mean((1, 2))), 1)

    def observe_data(self, run_index: int, data: Data, rewards: Array) -> None:
        """Normalize the observations, and scale the rewards so that the episode returns have a range of 1,000."""
        self._normalizer.add_new_samples(run_index, data.observations)
        return_range = float(np.ptp(sum_per_episode(data, rewards)))
        self._reward_scale[run_index] = 1_000 / return_range if return_range > 1e-6 else 1.0

    def export_policy(self, run_index: int) -> NetworkPolicy:
        run_indices = slice(run_index, run_index + 1)
        mean, scale = self._normalizer.export_statistics(run_indices)
        policy = self.actor.network.export_policy(run_indices, squashed=True)
        return replace(policy, input_mean=mean, input_scale=scale)

    @property
    def state(self) -> dict[str, Tensor]:
        actor, value = self._actor_optimizer.state, self._value_optimizer.state
        return prefix_keys(actor=actor, value=value, critics=self.critics.state)


# The paper's settings assume 1,000,000 updates. In 10,000, its target_rate would not propagate rewards far enough, and
# its advantage_temperature would make the actor's weights follow the critics' errors.
_SHORT_BUDGET_SETTINGS = IQLSettings(width=128, learning_rate=1e-3, target_rate=0.05, advantage_temperature=0.5)
PRESET = LearnerSpec("learn_offline", learn_offline, IQL, IQLSettings, _SHORT_BUDGET_SETTINGS.model_dump())

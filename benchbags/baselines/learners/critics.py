"""Twin Q networks and their target networks, stacked over runs."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from benchbags.baselines.learners.base import LearnerSettings
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.state_dict import prefix_keys


class TwinCritics:
    """A map from (run, feature, example) states and actions to Q-values of shape (twin, run, 1, example)."""

    output_size = 1

    def __init__(
        self, input_dim: int, settings: LearnerSettings, rngs: Sequence[np.random.Generator], device: torch.device
    ) -> None:
        self._tau = settings.target_rate
        sizes = input_dim, settings.width, settings.width, self.output_size
        self.network = StackedMLP(sizes, "relu", [*rngs, *rngs], device)
        self.target_network = copy.deepcopy(self.network)
        self._target_parameters = self.target_network.parameters
        self.optimizer = Adam(self.network.parameters, settings.learning_rate)

    @property
    def state(self) -> dict[str, Tensor]:
        return self.optimizer.state | prefix_keys(target=self._target_parameters)

    def __call__(self, states: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        return self.network(join_inputs(states, actions), frozen=frozen).unflatten(0, (2, -1))

    @torch.no_grad()
    def compute_target_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.target_network(join_inputs(states, actions)).unflatten(0, (2, -1))

    @fused
    def compute_loss(self, states: Tensor, actions: Tensor, target_q: Tensor) -> Tensor:
        """Return the critic loss J(Q): the mean squared Bellman error, averaged over the twins."""
        return (self(states, actions) - target_q).square().mean((0, 2, 3))

    def train_step(self, states: Tensor, actions: Tensor, target_q: Tensor, lr_factor: Tensor | None = None) -> Tensor:
        """Make one gradient step toward `target_q`, and return each run's loss."""
        return self.optimizer.minimize(self.compute_loss(states, actions, target_q), lr_factor)

    @torch.no_grad()
    def update_target_network(self) -> None:
        """Apply Polyak averaging: target = tau * online + (1 - tau) * target."""
        torch._foreach_lerp_(list(self._target_parameters.values()), list(self.network.parameters.values()), self._tau)


def join_inputs(states: Tensor, actions: Tensor) -> Tensor:
    """Return the inputs of a network whose stack holds every run's first twin, and then every run's second."""
    pairs = torch.cat((states, actions), 1)
    return torch.cat((pairs, pairs))

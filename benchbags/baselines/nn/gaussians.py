"""Stacked diagonal Gaussian policies."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.tasks.actions import ActionRange
from benchbags.tasks.policies import Activation, NetworkPolicy


class StackedGaussians:
    """Policies with an MLP for the mean, followed by tanh if `squashed`, and a state-independent learned `log_std`."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation,
        rngs: Sequence[np.random.Generator],
        device: torch.device,
        squashed: bool = False,
    ) -> None:
        self._squashed = squashed
        self.network = StackedMLP(sizes, activation, rngs, device)
        self.log_std = torch.zeros(len(rngs), sizes[-1], 1, device=device, requires_grad=True)
        self.parameters = self.network.parameters | {"log_std": self.log_std}

    def means(self, states: Tensor) -> Tensor:
        """Return the mean actions for (member, feature, example) `states`, as (member, action dimension, example)."""
        outputs = self.network(states)
        return outputs.tanh() if self._squashed else outputs

    @fused
    def log_prob(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return log pi(a|s), as (member, 1, example)."""
        return compute_gaussian_log_prob(self.means(states) - actions, self.log_std)

    def export_policy(self, members: slice, normalizer: RunningNormalizer, bounds: ActionRange) -> NetworkPolicy:
        """Return a policy whose action is the average of the means of `members`."""
        return replace(self.network.export_policy(members, None, self._squashed, normalizer), bounds=bounds)


def compute_gaussian_log_prob(errors: Tensor, log_std: Tensor) -> Tensor:
    """Return a diagonal Gaussian's log density at `errors` from its mean, summed over axis 1, which is kept."""
    negative_log_std = log_std.neg()
    z_scores = errors * negative_log_std.exp()
    log_probs = torch.sub(negative_log_std, z_scores * z_scores, alpha=0.5)
    return log_probs.sum(1, keepdim=True) - errors.shape[1] * math.log(2 * math.pi) / 2

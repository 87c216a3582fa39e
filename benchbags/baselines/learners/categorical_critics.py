"""Twin critics that predict a distribution over values, with normalized weights and features.

The loss is HL-Gauss (Imani and White, 2018; Farebrother et al., 2024). It bounds the gradient of a large Bellman error,
and the normalization keeps the effective learning rate from falling as the weights grow.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from benchbags.baselines.learners.base import LearnerSettings
from benchbags.baselines.learners.critics import TwinCritics, join_inputs
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.networks import StackedMLP, apply_layers
from benchbags.baselines.nn.normalization import MAX_SCALED_RETURN

NUM_ATOMS = 51
_TARGET_STD = 0.75 * 2 * MAX_SCALED_RETURN / (NUM_ATOMS - 1)  # 0.75 times the atom spacing
_MIN_LOGIT = -30.0  # Lower logits lead to subnormal numbers, which are slow on a CPU.
_FIRST_BIAS_GAIN = 3 * math.sqrt(3)  # The first biases are initialized like the weights of a constant input of 3.


class CategoricalCritics(TwinCritics):
    """Twin critics whose Q-value is the mean of a softmax distribution over evenly spaced atoms."""

    output_size = NUM_ATOMS

    def __init__(
        self, input_dim: int, settings: LearnerSettings, rngs: Sequence[np.random.Generator], device: torch.device
    ) -> None:
        super().__init__(input_dim, settings, rngs, device)
        self._atoms = torch.linspace(-MAX_SCALED_RETURN, MAX_SCALED_RETURN, NUM_ATOMS, device=device)[:, None]
        for network in (self.network, self.target_network):
            network.biases[0].detach().mul_(_FIRST_BIAS_GAIN)
            _normalize_hidden_weights(network)

    def __call__(self, states: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        return self._compute_values(_compute_logits(self.network, states, actions, frozen))

    @torch.no_grad()
    def compute_target_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._compute_values(_compute_logits(self.target_network, states, actions))

    @fused
    def compute_loss(self, states: Tensor, actions: Tensor, target_q: Tensor) -> Tensor:
        """Return the cross-entropy against a Gaussian around `target_q`, averaged over the twins."""
        distances = (self._atoms - target_q.clamp(-MAX_SCALED_RETURN, MAX_SCALED_RETURN)) / _TARGET_STD
        probabilities = (-0.5 * distances * distances).clamp(min=_MIN_LOGIT).softmax(1)
        log_probabilities = _compute_logits(self.network, states, actions).log_softmax(2)
        return -(probabilities * log_probabilities).sum(2).mean((0, 2))

    def train_step(self, states: Tensor, actions: Tensor, target_q: Tensor, lr_factor: Tensor | None = None) -> Tensor:
        loss = super().train_step(states, actions, target_q, lr_factor)
        _normalize_hidden_weights(self.network)
        return loss

    def _compute_values(self, logits: Tensor) -> Tensor:
        return (logits.softmax(2) * self._atoms).sum(2, keepdim=True)


def _compute_logits(network: StackedMLP, states: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
    """Return logits as (twin, run, atom, example), with RMSNorm before the last ReLU.

    A ReLU and a matrix product commute with a positive factor, so the normalization is applied to the fewer outputs.
    """
    weights = [weight.detach() if frozen else weight for weight in network.weights]
    biases = [bias.detach() if frozen else bias for bias in network.biases]
    features = apply_layers("relu", join_inputs(states, actions), [*weights[:-1], *biases[:-1]])
    inverse_rms = ((features * features).sum(1, keepdim=True) / features.shape[1] + 1e-6).rsqrt()
    return torch.addcmul(biases[-1], torch.bmm(weights[-1], features.relu()), inverse_rms).unflatten(0, (2, -1))


@torch.no_grad()
def _normalize_hidden_weights(network: StackedMLP) -> None:
    """Rescale the incoming weights of each hidden unit to length 1."""
    for weight in network.weights[:-1]:
        weight.div_(vector_norm(weight, dim=2, keepdim=True))

"""Many small MLPs as one batched computation.

Tensors are (network, feature, example). With examples last, the matrix products of the narrow first and last layers
are several times faster.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.tasks.policies import Activation, NetworkPolicy

_MINUS_ONE = torch.tensor(-1.0)


class StackedMLP:
    """One MLP with the layer `sizes` for each generator in `rngs`, which draws its initial weights.

    Tanh networks use Xavier uniform initialization, and ReLU networks that of `torch.nn.Linear`.
    """

    def __init__(
        self, sizes: Sequence[int], activation: Activation, rngs: Sequence[np.random.Generator], device: torch.device
    ) -> None:
        def sample_uniform(bound: float, *shape: int) -> Tensor:
            values = np.stack([rng.uniform(-bound, bound, shape) for rng in rngs])
            return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

        self.activation: Activation = activation
        self.weights: list[Tensor] = []
        self.biases: list[Tensor] = []
        for fan_in, fan_out in itertools.pairwise(sizes):
            bound = math.sqrt(6 / (fan_in + fan_out) if activation == "tanh" else 1 / fan_in)
            self.weights.append(sample_uniform(bound, fan_out, fan_in))
            self.biases.append(sample_uniform(0 if activation == "tanh" else bound, fan_out, 1))

    @property
    def parameters(self) -> dict[str, Tensor]:
        weights = {f"weight.{depth}": weight for depth, weight in enumerate(self.weights)}
        return weights | {f"bias.{depth}": bias for depth, bias in enumerate(self.biases)}

    def __call__(self, inputs: Tensor, networks: slice | None = None, frozen: bool = False) -> Tensor:
        """Return the outputs of all networks, or of the slice `networks`. If `frozen`, only `inputs` get a gradient."""
        parameters = [*self.weights, *self.biases]
        if networks is not None:
            parameters = [parameter[networks] for parameter in parameters]
        if frozen:
            parameters = [parameter.detach() for parameter in parameters]
        return apply_layers(self.activation, inputs, parameters)

    def export_policy(
        self,
        networks: slice,
        output_dim: int | None = None,
        squashed: bool = False,
        normalizer: RunningNormalizer | None = None,
    ) -> NetworkPolicy:
        """Return a NumPy copy of the slice `networks`, with only their first `output_dim` outputs."""
        weights = [weight[networks].mT.numpy(force=True).copy() for weight in self.weights]
        biases = [bias[networks].mT.numpy(force=True).copy() for bias in self.biases]
        weights[-1], biases[-1] = weights[-1][..., :output_dim].copy(), biases[-1][..., :output_dim].copy()
        scaling = (normalizer.mean.numpy(force=True), normalizer.scale.numpy(force=True)) if normalizer else (0.0, 1.0)
        return NetworkPolicy(weights, biases, self.activation, squashed, *scaling)


def apply_layers(activation: Activation, inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the outputs of the last layer, which is linear. `parameters` are the weights and then the biases."""
    if not torch.is_grad_enabled():
        return _compute_activations(activation, inputs, parameters)[-1]
    return _MLPFunction.apply(activation, inputs, *parameters)  # type: ignore[no-untyped-call]


def _compute_activations(activation: Activation, inputs: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return the values of every layer, from the inputs to the outputs."""
    layers, depth = [inputs], len(parameters) // 2
    for weight, bias in zip(parameters[: depth - 1], parameters[depth:], strict=False):
        if activation == "relu":
            layers.append(torch.baddbmm(bias, weight, layers[-1]).relu_())
        else:
            # tanh(x) = 2 sigmoid(2x) - 1, and torch's sigmoid is up to eight times faster than its tanh on a CPU.
            values = torch.baddbmm(bias, weight, layers[-1], beta=2, alpha=2).sigmoid_()
            layers.append(torch.add(_MINUS_ONE, values, alpha=2, out=values))
    return [*layers, torch.baddbmm(parameters[-1], parameters[depth - 1], layers[-1])]


class _MLPFunction(torch.autograd.Function):
    """An MLP as a single autograd node. The overhead of one node per layer would equal these small products' cost."""

    @staticmethod
    def forward(ctx: Any, activation: Activation, inputs: Tensor, *parameters: Tensor) -> Tensor:
        *layers, outputs = _compute_activations(activation, inputs, parameters)
        ctx.activation = activation
        ctx.save_for_backward(*layers, *parameters[: len(layers)])
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        layer_count = len(saved) // 2
        _, needs_input_grad, needs_parameter_grads, *_ = ctx.needs_input_grad
        grads: list[Tensor | None] = [None] * len(saved)
        for depth in reversed(range(layer_count)):
            layer, weight = saved[depth], saved[layer_count + depth]
            if needs_parameter_grads:
                grads[depth] = torch.bmm(grad, layer.mT)
                grads[layer_count + depth] = grad.sum(2, keepdim=True)
            if depth or needs_input_grad:
                # With one output this is an outer product, for which BLAS libraries have no fast batched kernel.
                grad = (torch.mul if grad.shape[1] == 1 else torch.bmm)(weight.mT, grad)
            if depth and ctx.activation == "relu":
                torch.ops.aten.threshold_backward.grad_input(grad, layer, 0, grad_input=grad)
            elif depth:
                torch.ops.aten.tanh_backward.grad_input(grad, layer, grad_input=grad)
        return None, grad if needs_input_grad else None, *grads

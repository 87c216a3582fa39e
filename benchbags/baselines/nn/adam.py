"""AdamW for stacked networks."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from benchbags.baselines.nn.state_dict import prefix_keys


class Adam:
    """torch's functional AdamW, with a named state that can be restored in place.

    The update is elementwise, so networks that are stacked in one tensor do not affect each other.
    """

    def __init__(self, parameters: Mapping[str, Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        self._parameters = dict(parameters)
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._exp_avgs = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
        self._exp_avg_sqs = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
        # The counter is on the device, so that each replay of a CUDA graph increments it.
        self.step_count = torch.zeros((), device=next(iter(parameters.values())).device)
        # `adamw` requires a separate counter for each parameter.
        self._step_counts = self.step_count.repeat(len(parameters))
        self._step_count_views = list(self._step_counts)

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint stores, including the parameters."""
        moments = prefix_keys(exp_avg=self._exp_avgs, exp_avg_sq=self._exp_avg_sqs)
        return self._parameters | moments | {"steps": self.step_count}

    def minimize(self, loss: Tensor, lr_factor: Tensor | None = None) -> Tensor:
        """Take one step on `loss`, which has an entry for each stacked network, and return it detached."""
        self.step(torch.autograd.grad(loss.sum(), list(self._parameters.values()), materialize_grads=True), lr_factor)
        return loss.detach()

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr_factor: Tensor | None = None) -> None:
        self._step_counts.copy_(self.step_count)
        self.step_count.add_(1)
        adamw(
            list(self._parameters.values()),
            [gradient.contiguous() for gradient in gradients],  # The fused kernel ignores strides.
            list(self._exp_avgs.values()),
            list(self._exp_avg_sqs.values()),
            [],
            self._step_count_views,
            fused=True,
            lr=self._learning_rate if lr_factor is None else self._learning_rate * lr_factor,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


def compute_cosine_factor(progress: Tensor) -> Tensor:
    """Return the cosine schedule's learning rate factor, which falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (math.pi / 2 * progress).cos().square()

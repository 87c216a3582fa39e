"""The state-action pairs of demonstrations, as network inputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.baselines.nn.sampling import gather_batch
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.tasks.actions import ActionRange

_CHUNK_SIZE = 2_048


class DemonstrationTensors:
    """Normalized states, and actions scaled to [-1, 1]. The runs share one dataset, or each has its own draw.

    A batch is a (network, example) tensor of step indices into a run's data. Its networks are ordered by run.
    """

    def __init__(self, data: Demonstrations | Sequence[Demonstrations], run_count: int, device: str) -> None:
        draws = list_draws(data)
        self.step_count = len(draws[0])
        self.bounds = ActionRange.from_space(draws[0].action_space)
        normalizers = [RunningNormalizer.from_samples(draw.observations, torch.device(device)) for draw in draws]
        self.states = torch.cat([normalizers[index](draw.observations) for index, draw in enumerate(draws)])
        actions = np.concatenate([self.bounds.to_unit(draw.actions) for draw in draws])
        self.actions = torch.as_tensor(actions).to(self.states)
        self.observation_dim, self.action_dim = self.states.shape[1], self.actions.shape[1]
        self._draw_offsets = torch.arange(len(draws), device=device)[:, None] * self.step_count
        self.data = draws * (run_count // len(draws))
        self.normalizers = normalizers * (run_count // len(draws))

    def __getitem__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states and the actions of a batch, each as (network, feature, example)."""
        indices = self.to_flat_indices(batch)
        return gather_batch(self.states, indices), gather_batch(self.actions, indices)

    def to_flat_indices(self, batch: Tensor) -> Tensor:
        """Return the indices of a batch's steps in `states` and `actions`."""
        return (batch.reshape(len(self._draw_offsets), -1) + self._draw_offsets).view(batch.shape)

    def make_sequential_batches(self, network_count: int) -> tuple[Tensor, ...]:
        """Return batches of bounded size that give each network every step once, in order."""
        return torch.arange(self.step_count, device=self.states.device).expand(network_count, -1).split(_CHUNK_SIZE, 1)

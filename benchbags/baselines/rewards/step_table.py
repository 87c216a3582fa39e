"""A device copy of a run's steps, for batches that are too large to assemble on the host quickly."""

import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.datasets.data import Data


class StepTable:
    """One run's observations, actions and next observations. A CPU reads the data itself, and any other device a copy.

    The data may only grow between calls of `extend`.
    """

    def __init__(self, observation_dim: int, action_dim: int, device: torch.device) -> None:
        self._column_sizes = [observation_dim, action_dim, observation_dim]
        self._table = torch.empty(0, sum(self._column_sizes), device=device)

    def extend(self, data: Data) -> None:
        """Add the steps of `data` that are new."""
        self._columns: tuple[Array, ...] = data.observations, data.actions, data.next_observations
        if not self._table.is_cpu:
            new_steps = torch.cat([torch.from_numpy(column[len(self._table) :]) for column in self._columns], 1)
            self._table = torch.cat((self._table, new_steps.to(self._table)))

    def gather(self, steps: Tensor) -> list[Tensor]:
        """Return the observations, the actions and the next observations at `steps`, with features as the last axis."""
        if self._table.is_cpu:
            return [torch.from_numpy(column[steps.numpy()]) for column in self._columns]
        return list(self._table[steps].split(self._column_sizes, -1))

"""Tables of shape (run, row, ...) on the training device, which are filled from the host."""

import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.nn.training_loop import copy_to_device

_SHARING_DEVICES = ("cpu",)
_MIN_MEAN_EPISODE_STEPS = 16
_MIN_FINAL_ROWS = 1_000


class ObservationTable:
    """A buffer's `observations`: one row per step, followed from `first_final_index` by one row per episode.

    On a CPU, `tensor` shares their memory. Another device first reserves rows only for episodes of at least
    `_MIN_MEAN_EPISODE_STEPS` steps on average. If they are shorter, `tensor` is replaced once by one of the full size.
    """

    def __init__(self, observations: Array, first_final_index: int, device: torch.device) -> None:
        self._observations = observations
        self._is_shared = device.type in _SHARING_DEVICES
        run_count, _, observation_dim = observations.shape
        final_row_count = max(_MIN_FINAL_ROWS, first_final_index // _MIN_MEAN_EPISODE_STEPS)
        shape = run_count, first_final_index + final_row_count, observation_dim
        self.tensor = torch.from_numpy(observations) if self._is_shared else torch.zeros(shape, device=device)

    def copy_rows(self, run_indices: Array | int, rows: Array) -> None:
        """Copy these rows of the host's array to the device."""
        if self._is_shared:
            return
        if rows.max(initial=0) >= (row_count := self.tensor.shape[1]):
            self.tensor = torch.nn.functional.pad(self.tensor, (0, 0, 0, self._observations.shape[1] - row_count))
        write_rows(self.tensor, run_indices, rows, self._observations[run_indices, rows])


def write_rows(table: Tensor, run_indices: Array | int, rows: Array, values: Array) -> None:
    """Set `table[run_indices, rows] = values` without waiting for the device."""
    flat_rows = copy_to_device(run_indices * table.shape[1] + rows, table.device)
    table.view(-1, *table.shape[2:]).index_copy_(0, flat_rows, copy_to_device(values, table.device).to(table.dtype))

"""A copy of a `RolloutBuffer` in which each closed bag is contiguous, which is the layout that reward models read."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.episode_buffer import NextObservations, wrap_memory_error
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.datasets.data import Data

_COPIED_FIELDS = "observations", "actions", "rewards", "bag_length", "terminations", "truncations"


class BagBuffer:
    """Each run's rows are a growing sequence of segments.

    A segment is consecutive steps of one environment, up to the end of a bag or an episode. Unless its episode ends
    there, its last row is marked as truncated. If its first bag overlaps the previous segment, it starts with
    duplicates of the overlapping steps, without their bag rewards.
    """

    def __init__(self, rollouts: RolloutBuffer) -> None:
        run_count, budget = rollouts.next_indices.shape
        self._rollouts = rollouts
        self.capacity = 2 * budget
        shape, template = (run_count, self.capacity), rollouts.get_steps(0, slice(0))[:]
        with wrap_memory_error(run_count, budget):
            self._tables = {
                name: np.zeros(shape + template[name].shape[1:], template[name].dtype) for name in _COPIED_FIELDS
            }
            self._step_indices, self._next_indices = np.zeros((2, *shape), np.int64)
            self._is_duplicate, self._is_segment_end = np.zeros((2, *shape), bool)
        self.sizes = np.zeros(run_count, np.int64)
        # The index in the rollout buffer of each environment's first step that is in no segment.
        self._first_open_indices = np.tile(np.arange(rollouts.num_envs), (run_count, 1))

    @property
    def state(self) -> dict[str, Tensor]:
        """The checkpoint tensors. Call `rebuild_tables` after restoring them."""
        arrays = {
            "step_indices": self._step_indices,
            "is_duplicate": self._is_duplicate,
            "is_segment_end": self._is_segment_end,
            "sizes": self.sizes,
            "first_open_indices": self._first_open_indices,
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def rebuild_tables(self) -> None:
        for run_index, size in enumerate(self.sizes.tolist()):
            self._copy_rows(run_index, slice(0, size))

    def add_closed_bags(self, run_index: int) -> None:
        """Append one segment for each environment in which a bag or an episode has ended since its last segment."""
        stride, old_size = self._rollouts.num_envs, self.sizes[run_index]
        for env_index in range(stride):
            steps = self._get_open_steps(run_index, env_index)
            bag_lengths = self._rollouts.columns["bag_length"][run_index, steps]
            (last_steps,) = np.nonzero(bag_lengths | self._rollouts.get_episode_ends(run_index, steps))
            if not len(last_steps):
                continue
            new_count = last_steps[-1] + 1
            duplicate_count = max(0, (bag_lengths[last_steps] - last_steps - 1).max())
            # Deferring a segment that is mostly duplicates keeps the row count within `capacity`.
            if duplicate_count > new_count:
                continue
            start = self.sizes[run_index]
            stop = start + duplicate_count + new_count
            self._step_indices[run_index, start:stop] = steps[0] + stride * np.arange(-duplicate_count, new_count)
            self._is_duplicate[run_index, start : start + duplicate_count] = True
            self._is_segment_end[run_index, stop - 1] = True
            self._first_open_indices[run_index, env_index] += stride * new_count
            self.sizes[run_index] = stop
        self._copy_rows(run_index, slice(old_size, self.sizes[run_index]))

    def get_data(self, run_index: int, start: int = 0, stop: int | None = None) -> Data:
        """Return a view of a run's rows from `start` to `stop`, which must be boundaries between segments."""
        rows = slice(start, self.sizes[run_index] if stop is None else stop)
        fields: dict[str, Any] = {name: table[run_index, rows] for name, table in self._tables.items()}
        next_indices = self._next_indices[run_index, rows]
        fields["next_observations"] = NextObservations(self._rollouts.observations[run_index], next_indices)
        return dataclasses.replace(self._rollouts.get_steps(run_index, slice(0)), **fields)

    def drop_duplicates(self, run_index: int, start: int, rewards: Array) -> tuple[Array, Array]:
        """Given the rewards of the rows from `start` on, return their steps' unique rollout indices and rewards."""
        rows = slice(start, start + len(rewards))
        is_original = ~self._is_duplicate[run_index, rows]
        return self._step_indices[run_index, rows][is_original], rewards[is_original]

    def get_open_steps(self, run_index: int) -> Array:
        """Return the rollout indices of the steps that are in no segment, one environment after another."""
        return np.concatenate([self._get_open_steps(run_index, index) for index in range(self._rollouts.num_envs)])

    def _get_open_steps(self, run_index: int, env_index: int) -> Array:
        return np.arange(self._first_open_indices[run_index, env_index], self._rollouts.steps, self._rollouts.num_envs)

    def _copy_rows(self, run_index: int, rows: slice) -> None:
        indices = self._step_indices[run_index, rows]
        steps = self._rollouts.get_steps(run_index, indices)
        steps.truncations |= self._is_segment_end[run_index, rows] & ~steps.terminations
        self._next_indices[run_index, rows] = self._rollouts.next_indices[run_index, indices]
        for name, table in self._tables.items():
            table[run_index, rows] = getattr(steps, name)
        for name in ("rewards", "bag_length"):
            self._tables[name][run_index, rows][self._is_duplicate[run_index, rows]] = 0

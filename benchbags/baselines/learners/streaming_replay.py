"""The replay buffer of the streaming loop: a `RolloutBuffer` on the device, sampled as n-step transitions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.base import Transitions
from benchbags.baselines.learners.device_tables import ObservationTable, write_rows
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.sampling import gather_by_run


class StreamingReplayBuffer:
    """A step can be sampled, or be part of an n-step return, once it has been added with its reward.

    The steps of all runs are copied to the device together.
    """

    def __init__(self, rollouts: RolloutBuffer, n_step: int, discounts: Tensor) -> None:
        """`discounts` is (run, 1, 1), on the training device. Later changes to it apply to all transitions."""
        run_count, budget = rollouts.next_indices.shape
        self._rollouts = rollouts
        device = discounts.device
        self.observations = ObservationTable(rollouts.observations, budget + rollouts.num_envs, device)
        self._actions = torch.zeros(run_count, budget, len(rollouts.bounds.low), device=device)
        # The step indices in the order in which they were added, and the index of each step's next observation.
        self._step_indices = torch.zeros(run_count, budget, dtype=torch.int64, device=device)
        self._next_indices = torch.zeros_like(self._step_indices)
        self._rewards = torch.zeros(run_count, budget + n_step * rollouts.num_envs, device=device)
        # 1 where a step has been added and does not start an episode, so that an n-step return may continue into it.
        self._continues = torch.zeros_like(self._rewards)
        # 1 where a step does not terminate its episode, so that its next observation has a value.
        self._bootstraps = torch.zeros_like(self._rewards)
        self._discounts = discounts
        self._offsets = torch.arange(n_step, device=device)[:, None] * rollouts.num_envs
        self._is_added = np.zeros((run_count, budget), bool)
        self._sizes = np.zeros(run_count, np.int64)

    @property
    def sizes(self) -> list[int]:
        """The number of steps that have been added for each run."""
        return self._sizes.tolist()

    @property
    def state(self) -> dict[str, Tensor]:
        """The checkpoint tensors. Call `rebuild_tables` after restoring them."""
        return {"step_indices": self._step_indices, "rewards": self._rewards, "sizes": torch.from_numpy(self._sizes)}

    def rebuild_tables(self) -> None:
        is_written = np.arange(self._step_indices.shape[1]) < self._sizes[:, None]
        self._copy_steps(is_written.nonzero()[0], self._step_indices.numpy(force=True)[is_written])

    def set_rewards(self, labels: Sequence[tuple[Array, Array]]) -> list[Array]:
        """Set each run's rewards, given as (unique rollout indices, rewards). Add and return each run's new indices."""
        new_indices = [indices[~self._is_added[run_index, indices]] for run_index, (indices, _) in enumerate(labels)]
        all_indices, all_rewards = zip(*labels, strict=True)
        write_rows(self._rewards, *_concatenate_runs(all_indices), np.concatenate(all_rewards))
        run_indices, indices = _concatenate_runs(new_indices)
        positions = [size + np.arange(len(added)) for size, added in zip(self.sizes, new_indices, strict=True)]
        write_rows(self._step_indices, run_indices, np.concatenate(positions), indices)
        self._copy_steps(run_indices, indices)
        self._sizes += [len(added) for added in new_indices]
        return new_indices

    @fused
    def get_transitions(self, positions: Tensor) -> Transitions:
        """Return the transitions at `positions`, which is (run, example) and below each run's entry of `sizes`."""
        steps = self._step_indices.gather(1, positions)
        window = (steps[:, None] + self._offsets).flatten(1)
        rewards, continues = (
            table.gather(1, window).unflatten(1, (len(self._offsets), -1)) for table in (self._rewards, self._continues)
        )
        weights = torch.cat((torch.ones_like(continues[:, :1]), self._discounts * continues[:, 1:]), 1).cumprod(1)
        last_offsets = (weights > 0).sum(1, keepdim=True) - 1
        last_steps = steps.add(last_offsets[:, 0], alpha=self._rollouts.num_envs)
        states, actions = gather_by_run(self.observations.tensor, steps), gather_by_run(self._actions, steps)
        next_states = gather_by_run(self.observations.tensor, self._next_indices.gather(1, last_steps))
        discounts = self._discounts * weights.gather(1, last_offsets) * self._bootstraps.gather(1, last_steps)[:, None]
        return Transitions(states, actions, (rewards * weights).sum(1, keepdim=True), next_states, discounts)

    def _copy_steps(self, run_indices: Array, indices: Array) -> None:
        rollouts = self._rollouts
        next_indices = rollouts.next_indices[run_indices, indices]
        for rows in (indices, next_indices):
            self.observations.copy_rows(run_indices, rows)
        starts_episode = rollouts.get_episode_ends(run_indices, (indices - rollouts.num_envs).clip(min=0))
        for table, values in (
            (self._actions, rollouts.bounds.to_unit(rollouts.columns["actions"][run_indices, indices])),
            (self._next_indices, next_indices),
            (self._continues, ~starts_episode),
            (self._bootstraps, ~rollouts.columns["terminations"][run_indices, indices]),
        ):
            write_rows(table, run_indices, indices, values)
        self._is_added[run_indices, indices] = True


def _concatenate_runs(indices: Sequence[Array]) -> tuple[Array, Array]:
    """Concatenate each run's `indices`, and return the run of each entry with them."""
    return np.arange(len(indices)).repeat([len(part) for part in indices]), np.concatenate(indices)

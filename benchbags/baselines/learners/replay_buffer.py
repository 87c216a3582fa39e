"""The replay buffer of the episodic loop: an `EpisodeBuffer` on the device, sampled as n-step transitions."""

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.base import Transitions
from benchbags.baselines.learners.device_tables import ObservationTable
from benchbags.baselines.learners.episode_buffer import EpisodeBuffer
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.sampling import gather_by_run
from benchbags.datasets.data import Data


class ReplayBuffer:
    """Tensors indexed by run and then step."""

    def __init__(self, episodes: EpisodeBuffer, n_step: int, discount: float, device: torch.device) -> None:
        run_count, budget = episodes.next_indices.shape
        self._episodes = episodes
        self._n_step = n_step
        self._discount = discount
        self.observations = ObservationTable(episodes.observations, budget, device)
        self._rewards = torch.zeros(run_count, budget + n_step, device=device)
        self._next_indices = torch.empty(run_count, budget, dtype=torch.int64, device=device)
        # A step's action, the weights of its next n rewards, and the weight of the bootstrapped value.
        self._column_sizes = [len(episodes.bounds.low), n_step, 1]
        self._table = torch.empty(run_count, budget, sum(self._column_sizes), device=device)
        self._offsets = torch.arange(n_step, device=device)[:, None]
        self.sizes, self._episode_counts = [0] * run_count, [0] * run_count

    def extend(self, run_index: int, data: Data, rewards: Array) -> None:
        """Add the new steps of one run's `data`, and replace the rewards of all its steps."""
        episodes, budget = self._episodes, self._table.shape[1]
        # The n-step returns of the last old steps may now extend into the new steps.
        new_steps = slice(max(0, self.sizes[run_index] - self._n_step), len(data))
        # The last final observation may be that of a running episode's closed bags.
        last_final_row = episodes.next_indices[run_index, len(data) - 1]
        final_rows = slice(budget + self._episode_counts[run_index], last_final_row + 1)
        self.observations.copy_rows(run_index, np.r_[new_steps, final_rows])
        last_steps, weights = self._compute_n_step_weights(data, new_steps)
        actions = episodes.bounds.to_unit(data.actions[new_steps])
        self._table[run_index, new_steps].copy_(torch.from_numpy(np.column_stack((actions, *weights))))
        self._next_indices[run_index, new_steps].copy_(torch.from_numpy(episodes.next_indices[run_index, last_steps]))
        self._rewards[run_index, : len(data)].copy_(torch.from_numpy(rewards))
        self.sizes[run_index], self._episode_counts[run_index] = len(data), episodes.episode_counts[run_index]

    @fused
    def get_transitions(self, steps: Tensor) -> Transitions:
        """Return the transitions that start at `steps`, which is (run, example)."""
        actions, weights, discounts = gather_by_run(self._table, steps).split(self._column_sizes, 1)
        rewards = self._rewards.gather(1, (steps[:, None] + self._offsets).flatten(1)).view_as(weights)
        states = gather_by_run(self.observations.tensor, steps)
        next_states = gather_by_run(self.observations.tensor, self._next_indices.gather(1, steps))
        return Transitions(states, actions, (rewards * weights).sum(1, keepdim=True), next_states, discounts)

    def _compute_n_step_weights(self, data: Data, steps: slice) -> tuple[Array, list[Array]]:
        """Return the last step of each n-step transition, and the weights of its n rewards and of its next value."""
        first_steps = last_steps = np.arange(steps.start, steps.stop)
        weights: list[Array] = [np.ones(len(first_steps))]
        for offset in range(1, self._n_step):
            continues = ~(data.terminations[last_steps] | data.truncations[last_steps]) & (last_steps + 1 < len(data))
            weights.append(continues * self._discount**offset)
            last_steps = last_steps + continues
        lengths = last_steps - first_steps + 1
        return last_steps, [*weights, self._discount**lengths * ~data.terminations[last_steps]]

"""The steps of a vector environment, stored in their order of arrival."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.baselines.learners.episode_buffer import NextObservations, allocate_columns, wrap_memory_error
from benchbags.datasets.data import Data
from benchbags.tasks.actions import ActionRange


class RolloutBuffer:
    """Tables indexed by run and then step. Step `i` of a run is from its environment `i % num_envs`.

    Each observation is stored once: `next_indices` points `num_envs` rows ahead in `observations`, or, at the end of an
    episode, to the rows after the step budget, which hold the final observations. Unwritten rows use no host memory.
    """

    def __init__(self, envs: Any, run_count: int, budget: int, resumed: dict[str, Array] | None) -> None:
        self._envs = envs
        self.num_envs = envs.num_envs // run_count
        self.bounds = ActionRange.from_space(envs.single_action_space)
        self._first_final_index = budget + self.num_envs
        observation_dim, action_dim = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
        with wrap_memory_error(run_count, budget):
            self.observations = np.zeros((run_count, self._first_final_index + budget, observation_dim), np.float32)
            self.next_indices = np.zeros((run_count, budget), np.int64)
            self.columns = allocate_columns(run_count, budget, action_dim)
            self.columns |= {name: np.zeros((run_count, budget), bool) for name in ("terminations", "truncations")}
        self._episode_counts = np.zeros(run_count, np.int64)
        self.steps = 0
        if resumed:
            self._restore_state(resumed)
        else:
            self.observations[:, : self.num_envs] = envs.reset()[0].reshape(run_count, self.num_envs, -1)

    def collect(self, act: Callable[[Array, Array], Array], noise: Array) -> None:
        """Step every environment once for each entry of `noise`, which is (time, run, environment, action)."""
        shape = noise.shape[1:3]
        for step_noise in noise:
            rows = slice(self.steps, self.steps + self.num_envs)
            next_rows = slice(rows.stop, rows.stop + self.num_envs)
            actions = self.bounds.from_unit(act(self.observations[:, rows], step_noise))
            observations, rewards, terminations, truncations, info = self._envs.step(np.concatenate(actions))
            self.columns["actions"][:, rows] = actions
            for name, values in dict(info, rewards=rewards, terminations=terminations, truncations=truncations).items():
                if name in self.columns:
                    self.columns[name][:, rows] = values.reshape(shape)
            self.observations[:, next_rows] = observations.reshape(*shape, -1)
            self.next_indices[:, rows] = range(next_rows.start, next_rows.stop)
            if (ended := terminations | truncations).any():
                self._store_final_observations(ended.reshape(shape))
                initial_observations = self._envs.reset(options={"reset_mask": ended})[0]
                self.observations[:, next_rows][ended.reshape(shape)] = initial_observations[ended]
            self.steps = rows.stop

    def get_steps(self, run_index: int, indices: Array | slice) -> Data:
        """Return some of a run's steps. With a slice, the arrays are views."""
        return Data(
            observations=self.observations[run_index, indices],
            next_observations=NextObservations(self.observations[run_index], self.next_indices[run_index, indices]),  # type: ignore[arg-type]
            observation_space=self._envs.single_observation_space,
            action_space=self._envs.single_action_space,
            **{name: column[run_index, indices] for name, column in self.columns.items() if name != "true_rewards"},
        )

    def get_episode_ends(self, run_index: int | Array, indices: Array | slice) -> Array:
        """Return whether each of these steps is the last of its episode."""
        return self.columns["terminations"][run_index, indices] | self.columns["truncations"][run_index, indices]

    def get_true_rewards(self, run_index: int) -> Array:
        """Return a run's true rewards, which only the environment of an oracle provides."""
        return self.columns["true_rewards"][run_index]

    def export_state(self) -> dict[str, Array]:
        return self._get_written_rows() | {"steps": np.array(self.steps), "episode_counts": self._episode_counts}

    def _restore_state(self, saved: dict[str, Array]) -> None:
        self.steps, self._episode_counts[:] = saved["steps"].item(), saved["episode_counts"]
        for name, rows in self._get_written_rows().items():
            rows[:] = saved[name]

    def _get_written_rows(self) -> dict[str, Array]:
        tables = self.columns | {"next_indices": self.next_indices}
        return {name: table[:, : self.steps] for name, table in tables.items()} | {
            "observations": self.observations[:, : self.steps + self.num_envs],
            "final_observations": self.observations[:, self._first_final_index :][:, : self._episode_counts.max()],
        }

    def _store_final_observations(self, ended: Array) -> None:
        for run_index, env_index in np.argwhere(ended).tolist():
            step, final_index = self.steps + env_index, self._first_final_index + self._episode_counts[run_index]
            self.observations[run_index, final_index] = self.observations[run_index, step + self.num_envs]
            self.next_indices[run_index, step] = final_index
            self._episode_counts[run_index] += 1

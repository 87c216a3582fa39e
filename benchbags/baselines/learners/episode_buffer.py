"""The steps of a vector environment, stored episode by episode, which is the layout that reward models read."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import Data
from benchbags.errors import BenchbagsError
from benchbags.tasks.actions import ActionRange

_COLUMNS = {"rewards": np.float32, "bag_length": np.int32, "true_rewards": np.float32}


@dataclass
class NextObservations:
    """A lazy view of `observations[indices]`, which avoids storing each observation twice."""

    observations: Array
    indices: Array

    def __getitem__(self, steps: Any) -> Array:
        return self.observations[self.indices[steps]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


class EpisodeBuffer:
    """Arrays indexed by run and then step. An episode is appended when it ends.

    The second half of `observations` holds each episode's final observation. Unwritten rows use no host memory.
    """

    def __init__(self, envs: Any, run_count: int, budget: int, resumed: dict[str, Array] | None) -> None:
        self._envs = envs
        self._envs_per_run = envs.num_envs // run_count
        self.bounds = ActionRange.from_space(envs.single_action_space)
        observation_dim, action_dim = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
        with wrap_memory_error(run_count, budget):
            self.observations = np.zeros((run_count, 2 * budget, observation_dim), np.float32)
            self.next_indices = np.zeros((run_count, budget), np.int64)
            self._end_flags = np.zeros((2, run_count, budget), bool)
            self._columns = allocate_columns(run_count, budget, action_dim)
        self._sizes, self.episode_counts = [0] * run_count, [0] * run_count

        # The running episodes, indexed by environment and then time.
        horizon = envs.metadata["max_episode_steps"]
        self._running_observations = np.zeros((envs.num_envs, horizon + 1, observation_dim), np.float32)
        self._running_columns = allocate_columns(envs.num_envs, horizon, action_dim)
        self._episode_steps = np.zeros(envs.num_envs, np.int64)
        self.steps = 0
        if resumed:
            self._restore_state(resumed)
        else:
            self._running_observations[:, 0] = envs.reset()[0]

    def collect(self, act: Callable[[Array, Array], Array], noise: Array) -> None:
        """Step every environment once for each entry of `noise`, which is (time, run, environment, action)."""
        env_indices, episode_steps = np.arange(len(self._episode_steps)), self._episode_steps
        for step_noise in noise:
            observations = self._running_observations[env_indices, episode_steps].reshape(*step_noise.shape[:2], -1)
            actions = self.bounds.from_unit(act(observations, step_noise)).reshape(len(env_indices), -1)
            next_observations, rewards, terminations, truncations, info = self._envs.step(actions)
            for name, values in (info | {"actions": actions, "rewards": rewards}).items():
                if name in self._running_columns:
                    self._running_columns[name][env_indices, episode_steps] = values
            episode_steps += 1
            self._running_observations[env_indices, episode_steps] = next_observations
            if (ended := terminations | truncations).any():
                for env_index in np.flatnonzero(ended).tolist():
                    self._finish_episode(env_index, terminations[env_index], truncations[env_index])
                self._running_observations[ended, 0] = self._envs.reset(options={"reset_mask": ended})[0][ended]
        self.steps += len(noise) * self._envs_per_run

    def truncate_episodes(self) -> None:
        """Append the running episodes as truncated, without resetting their environments. No bag may be open."""
        for env_index in np.flatnonzero(self._episode_steps).tolist():
            observation = self._running_observations[env_index, self._episode_steps[env_index]].copy()
            self._finish_episode(env_index, False, True)
            self._running_observations[env_index, 0] = observation

    def get_completed_steps(self, run_index: int) -> Data:
        """Return a view of one run's finished episodes and, with one environment, the running episode's closed bags."""
        size = self._sizes[run_index]
        if self._envs_per_run == 1:
            bag_ends = np.flatnonzero(self._running_columns["bag_length"][run_index, : self._episode_steps[run_index]])
            size = self._write_episode(run_index, int(bag_ends[-1]) + 1) if len(bag_ends) else size
        return Data(
            observations=self.observations[run_index, :size],
            next_observations=NextObservations(self.observations[run_index], self.next_indices[run_index, :size]),  # type: ignore[arg-type]
            terminations=self._end_flags[0, run_index, :size],
            truncations=self._end_flags[1, run_index, :size],
            observation_space=self._envs.single_observation_space,
            action_space=self._envs.single_action_space,
            **{name: self._columns[name][run_index, :size] for name in ("actions", "rewards", "bag_length")},
        )

    def get_true_rewards(self, run_index: int) -> Array:
        """Return the true rewards of `get_completed_steps`, which only the environment of an oracle provides."""
        return self._columns["true_rewards"][run_index]

    def export_state(self) -> dict[str, Array]:
        """Return the checkpoint arrays: the steps of each run's finished episodes, then those of each running one."""
        episode_steps, budget = self._episode_steps, self.next_indices.shape[1]
        columns = self._columns | {"observations": self.observations}
        running = self._running_columns | {"observations": self._running_observations}
        return {
            name: np.concatenate(
                _get_prefixes(columns[name], self._sizes) + _get_prefixes(running[name], episode_steps)
            )
            for name in columns
        } | {
            "last_observations": np.concatenate(_get_prefixes(self.observations[:, budget:], self.episode_counts)),
            "ends": np.stack([np.concatenate(_get_prefixes(flags, self._sizes)) for flags in self._end_flags]),
            "ages": episode_steps,
            "current": self._running_observations[np.arange(len(episode_steps)), episode_steps],
        }

    def _restore_state(self, saved: dict[str, Array]) -> None:
        def load_episode(env_index: int, steps: slice, last: Array) -> None:
            self._episode_steps[env_index] = length = steps.stop - steps.start
            self._running_observations[env_index, : length + 1] = np.vstack((saved["observations"][steps], last))
            for name, column in self._running_columns.items():
                column[env_index, :length] = saved[name][steps]

        run_count, start = len(self._sizes), 0
        self.steps = len(saved["rewards"]) // run_count
        run_stops = (self.steps - saved["ages"].reshape(run_count, -1).sum(1)).cumsum()
        for end, last in zip(np.flatnonzero(saved["ends"].any(0)).tolist(), saved["last_observations"], strict=True):
            env_index = int(run_stops.searchsorted(end, "right")) * self._envs_per_run
            load_episode(env_index, slice(start, start := end + 1), last)
            self._finish_episode(env_index, *saved["ends"][:, end])
        for env_index, (length, last) in enumerate(zip(saved["ages"].tolist(), saved["current"], strict=True)):
            load_episode(env_index, slice(start, start := start + length), last)

    def _finish_episode(self, env_index: int, terminated: bool, truncated: bool) -> None:
        run_index = env_index // self._envs_per_run
        self._sizes[run_index] = self._write_episode(env_index, int(self._episode_steps[env_index]))
        self._end_flags[:, run_index, self._sizes[run_index] - 1] = terminated, truncated
        self.episode_counts[run_index] += 1
        self._episode_steps[env_index] = 0

    def _write_episode(self, env_index: int, length: int) -> int:
        """Copy a running episode's first `length` steps after its run's finished episodes. Return the end index."""
        run_index = env_index // self._envs_per_run
        steps = slice(self._sizes[run_index], self._sizes[run_index] + length)
        final_index = self.next_indices.shape[1] + self.episode_counts[run_index]
        self.observations[run_index, steps] = self._running_observations[env_index, :length]
        self.observations[run_index, final_index] = self._running_observations[env_index, length]
        self.next_indices[run_index, steps] = np.append(np.arange(steps.start + 1, steps.stop), final_index)
        for name, column in self._columns.items():
            column[run_index, steps] = self._running_columns[name][env_index, :length]
        return steps.stop


def _get_prefixes(rows: Array, lengths: Iterable[int]) -> list[Array]:
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def allocate_columns(row_count: int, step_count: int, action_dim: int) -> dict[str, Array]:
    columns: dict[str, Array] = {name: np.zeros((row_count, step_count), dtype) for name, dtype in _COLUMNS.items()}
    return columns | {"actions": np.zeros((row_count, step_count, action_dim), np.float32)}


@contextmanager
def wrap_memory_error(run_count: int, budget: int) -> Iterator[None]:
    """Turn a failed allocation of the step tables into an error that names the flags to lower."""
    try:
        yield
    except MemoryError:
        message = f"{run_count:,} seeds of {budget:,} steps do not fit in memory. Lower --seeds or --steps."
        raise BenchbagsError(message) from None

"""The index ranges of the bags and episodes in flat data."""

from typing import NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import Data, Demonstrations


class BagTable(NamedTuple):
    """The bags of a dataset. Bag i covers the steps `starts[i]:stops[i]`, and both arrays are in ascending order."""

    starts: Array
    stops: Array
    rewards: Array
    step_count: int

    @classmethod
    def from_data(cls, data: Data, stop: int | None = None) -> "BagTable":
        """Find the bags of `data`, or only those that end within its first `stop` steps."""
        assert data.bag_length is not None
        last = np.flatnonzero(data.bag_length[:stop] > 0)  # NumPy scans booleans several times faster than integers
        return cls(last + 1 - data.bag_length[last], last + 1, data.rewards[last].astype(np.float64), len(data))

    @property
    def lengths(self) -> Array:
        return self.stops - self.starts

    @property
    def mean_reward(self) -> float:
        """The mean reward per step, over all bags."""
        return float(self.rewards.sum() / self.lengths.sum())

    @property
    def reward_scale(self) -> float:
        """The standard deviation of the bags' mean rewards, or 1 if they are all equal."""
        variance = np.average(np.square(self.rewards / self.lengths - self.mean_reward), weights=self.lengths)
        return float(np.sqrt(variance)) if variance > 1e-12 else 1.0

    def select_overlapping(self, steps: slice) -> tuple["BagTable", slice]:
        """Return the bags that overlap `steps`, and the range that covers both, to which they are relative."""
        bags = slice(self.stops.searchsorted(steps.start, "right"), self.starts.searchsorted(steps.stop))
        start, stop = self.starts[bags].min(initial=steps.start), self.stops[bags].max(initial=steps.stop)
        table = BagTable(self.starts[bags] - start, self.stops[bags] - start, self.rewards[bags], stop - start)
        return table, slice(start, stop)

    def count_bags_per_step(self) -> Array:
        return self._sum_per_step(np.ones(len(self.starts)))

    def sum_per_bag(self, step_values: Array) -> Array:
        cumulative = np.concatenate(([0], np.cumsum(step_values, dtype=np.float64)))
        return cumulative[self.stops] - cumulative[self.starts]

    def distribute_to_steps(self, bag_values: Array, gap_value: float) -> Array:
        """Divide each bag's value evenly among its steps, averaging where bags overlap."""
        counts = self.count_bags_per_step()
        return np.where(counts > 0, self._sum_per_step(bag_values / self.lengths) / np.maximum(counts, 1), gap_value)

    def split_rewards_evenly(self) -> Array:
        return self.distribute_to_steps(self.rewards, self.mean_reward)

    def _sum_per_step(self, bag_values: Array) -> Array:
        size = self.step_count + 1
        return (np.bincount(self.starts, bag_values, size) - np.bincount(self.stops, bag_values, size)).cumsum()[:-1]


def find_episode_stops(data: Demonstrations) -> Array:
    """Return the exclusive end index of each episode, including an unfinished last one."""
    return np.append(np.flatnonzero((data.terminations | data.truncations)[:-1]) + 1, len(data))


def find_episode_lengths(data: Demonstrations) -> Array:
    return np.diff(find_episode_stops(data), prepend=0)


def sum_per_episode(data: Demonstrations, step_values: Array) -> Array:
    return np.add.reduceat(step_values.astype(np.float64), np.append(0, find_episode_stops(data)[:-1]))

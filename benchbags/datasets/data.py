"""A dataset in memory: single episodes, and flat arrays with one row per step."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from benchbags._util.arrays import Array
from benchbags.supervision.bags import BagConfig
from benchbags.tasks.actions import ActionSpace, Choices
from benchbags.tasks.seeds import make_rng

UNKNOWN_DEMONSTRATOR = 255


class Episode(NamedTuple):
    """The arrays of one episode of T steps as Minari stores them, in the order in which they are fingerprinted."""

    observations: Array  # T + 1 rows
    actions: Array
    rewards: Array
    terminations: Array
    truncations: Array
    bag_length: Array | None  # T + 1 rows, the first for the reset; None without bags

    @property
    def bag_ends(self) -> Array:
        """The indices of the steps on which a bag ends."""
        assert self.bag_length is not None
        return np.flatnonzero(self.bag_length[1:])

    def update_digest(self, digest: Any) -> None:
        for array in self:
            if array is not None:
                digest.update(np.ascontiguousarray(array, "<f4"))


class Truth(NamedTuple):
    """The ground truth (answer key) of a dataset of N steps, in the same order as its `Data`.

    Attributes:
        rewards: The true reward of each step, in the environment's units. Shape (N,), float32.
        corrupted: Whether noise replaced the step's action. Shape (N,), bool.
        demonstrator: 0, 1 and 2 for weak, medium and expert, 3 and up for custom demonstrators in the recipe's order,
            and 255 if unknown. Shape (N,), uint8.
    """

    rewards: Array
    corrupted: Array
    demonstrator: Array

    def select_steps(self, steps: slice) -> "Truth":
        """Return a view of a range of steps."""
        return Truth(*(column[steps] for column in self))


class LabeledEpisode(NamedTuple):
    """An episode with its reset seed and its ground truth."""

    seed: int | None
    episode: Episode
    truth: Truth
    is_complete: bool = True  # False if the build cut it short to fit the dataset
    bag_noise: Array | None = None  # the noise in each step's reward, if the recipe adds any

    @property
    def truth_columns(self) -> tuple[Array, ...]:
        """The columns of `truth.h5`."""
        return self.truth if self.bag_noise is None else (*self.truth, self.bag_noise)

    @classmethod
    def from_arrays(
        cls,
        seed: int | None,
        observations: Array,
        actions: Array,
        ending: tuple[bool, bool],
        truth: Truth,
        bags: BagConfig | None,
        bag_seed: int,
    ) -> "LabeledEpisode":
        """Copy the arrays in their stored dtypes and apply `bags`. `ending` is (terminated, truncated)."""
        terminations, truncations = np.zeros((2, len(actions)), bool)
        terminations[-1], truncations[-1] = ending[0], ending[1] or not ending[0]
        rewards, bag_length = truth.rewards, None
        if bags:
            rewards, lengths = bags.aggregate_episode(truth.rewards, make_rng(bag_seed, "bags"))
            bag_length = np.concatenate(([0], lengths), dtype=np.int32)
        episode = Episode(
            np.array(observations, np.float32, order="C"),
            np.array(actions, np.float32 if actions.ndim > 1 else np.int64, order="C"),
            np.array(rewards, np.float32),
            terminations,
            truncations,
            bag_length,
        )
        truth = Truth(truth.rewards.astype(np.float32), truth.corrupted.copy(), truth.demonstrator.astype(np.uint8))
        return cls(seed, episode, truth, any(ending))


@dataclass(repr=False, eq=False)
class Demonstrations:
    """The N steps that `imitate` receives: episodes end to end, without rewards.

    An episode ends where `terminations | truncations` is true.

    Attributes:
        observations: The observation before each step. Shape (N, observation_dim), float32.
        actions: Shape (N, action_dim), float32, in the units of `action_space`; if that is discrete, (N,), int64.
        next_observations: The observation after each step. Shape (N, observation_dim), float32.
        terminations: Whether the step reached a terminal state. Shape (N,), bool.
        truncations: Whether the time limit, or the dataset's size, ended the episode at the step. Shape (N,), bool.
        observation_space: A `Box` of shape (observation_dim,).
        action_space: A `Box` of shape (action_dim,), or a `Discrete`.
    """

    observations: Array
    actions: Array
    next_observations: Array
    terminations: Array
    truncations: Array
    observation_space: Box
    action_space: ActionSpace

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, steps: int | slice | Array) -> dict[str, Array]:
        """Return the selected steps as a dict of arrays, which makes this a map-style torch dataset."""
        return {name: array[steps] for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    def select_steps(self, steps: slice) -> Self:
        """Return a view of a range of steps."""
        return dataclasses.replace(self, **self[steps])  # type: ignore[arg-type]

    def one_hot(self) -> Self:
        """Return the data with discrete actions as one-hot rows of shape (N, n). Continuous actions are unchanged."""
        if not isinstance(self.action_space, Discrete):
            return self
        choices = Choices.from_space(self.action_space)
        return dataclasses.replace(self, actions=choices.to_one_hot(self.actions), action_space=Box(0, 1, (choices.n,)))

    def __repr__(self) -> str:
        episodes = np.count_nonzero(self.terminations | self.truncations)
        fields = ", ".join(field.name for field in dataclasses.fields(self))
        return f"<{type(self).__name__} of {len(self):,} steps in {episodes:,} episodes: {fields}>"


@dataclass(repr=False, eq=False)
class Data(Demonstrations):
    """A dataset of N steps as flat arrays: the attributes of `Demonstrations`, and the rewards.

    Attributes:
        rewards: Without bags, each step's true reward. With bags, the reward of the bag that ends at the step, or 0.
            Shape (N,), float32, in the environment's units.
        bag_length: The length in steps of the bag that ends at the step, or 0. Shape (N,), int32; None without bags.
    """

    rewards: Array
    bag_length: Array | None

    def to_demonstrations(self) -> Demonstrations:
        """Return a view without `rewards` and `bag_length`."""
        return Demonstrations(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Demonstrations)})


DataT = TypeVar("DataT", bound=Demonstrations)


def list_draws(data: DataT | Sequence[DataT], shared_count: int = 1) -> list[DataT]:
    """Return `data` as a list. A single dataset, which all runs share, is repeated `shared_count` times."""
    return list(data) if isinstance(data, Sequence) else [data] * shared_count

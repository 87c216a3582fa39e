"""Conversions between a task's actions and a network's outputs.

Pickled policies may refer to the classes here, so their names and fields must not change.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Discrete

from benchbags._util.arrays import Array
from benchbags.errors import BenchbagsError

ActionSpace: TypeAlias = Any
"""A `Box` (float32 vectors) or, on a user's task, a `Discrete` (int64 scalars)."""


def check_continuous(space: ActionSpace, component: str) -> None:
    if isinstance(space, Discrete):
        raise BenchbagsError(
            f"{component} takes only continuous actions, not {space}. Discrete actions work with the baselines bc, "
            "bcnd, mixture-bc and random, with the credit track, and with your own agents on a dataset."
        )


def get_action_dim(space: ActionSpace) -> int:
    return 1 if isinstance(space, Discrete) else space.shape[0]


class Choices(NamedTuple):
    """The discrete actions in [start, start + n)."""

    start: int
    n: int

    @classmethod
    def from_space(cls, space: Any) -> "Choices":
        return cls(int(space.start), int(space.n))

    def contains(self, values: Array) -> Array:
        return (values == np.rint(values)) & (self.start <= values) & (values < self.start + self.n)

    def to_one_hot(self, values: Array) -> Array:
        return (values[..., None] == np.arange(self.start, self.start + self.n)).astype(np.float32)

    def __str__(self) -> str:
        return f"whole numbers from {self.start} to {self.start + self.n - 1}"


class ActionRange(NamedTuple):
    """The bounds of continuous actions. For the built-in tasks' bounds of [-1, 1], both conversions are exact."""

    low: Array
    high: Array

    @classmethod
    def from_space(cls, space: Box) -> "ActionRange":
        check_continuous(space, "This method")
        return cls(space.low.astype(np.float32), space.high.astype(np.float32))

    @property
    def half_width(self) -> Array:
        return (self.high - self.low) / 2

    def to_unit(self, actions: Array) -> Array:
        half_width = self.half_width
        return (actions - (self.low + half_width)) / np.where(half_width > 0, half_width, 1)

    def from_unit(self, actions: Array) -> Array:
        half_width = self.half_width
        return (actions * half_width + (self.low + half_width)).clip(self.low, self.high)


UNIT_RANGE = ActionRange(np.float32([-1]), np.float32([1]))  # type: ignore[arg-type]

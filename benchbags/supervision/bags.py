"""Bags: spans of an episode's steps that get one aggregated reward. Datasets and environments share this code."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchbags._util.arrays import Array
from benchbags._util.parsing import parse_count
from benchbags.errors import BenchbagsError, resolve_name

MAX_BAG_LENGTH = 1_000_000_000

# fsum is correctly rounded, so a bag's reward has the same bits on every machine.
AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    "max": lambda rewards: len(rewards) * max(rewards),
    "sum-square": lambda rewards: math.fsum(abs(reward) * reward for reward in rewards),
    "square-sum": lambda rewards: abs(total := math.fsum(rewards)) * total / len(rewards),
}


@dataclass(frozen=True)
class BagConfig:
    """The layout of the bags in an episode, and the function that aggregates their rewards.

    Attributes:
        lengths: The inclusive range of a bag's length in steps, or None for one bag per episode.
        gaps: The inclusive range of the steps between consecutive bags. A negative gap is an overlap.
        aggregate: A key of `AGGREGATES`.
    """

    lengths: tuple[int, int] | None
    gaps: tuple[int, int] = (0, 0)
    aggregate: str = "sum"

    @classmethod
    def parse(cls, bag: int | str, bag_gap: int | str | None = None, aggregate: str | None = None) -> "BagConfig":
        text = str(bag).strip().lower()
        if text.isalpha():
            resolve_name("bag layout", text, ("episode", "25", "25-200"))
        lengths = None if text == "episode" else _parse_range("bag", text, "-", 1)
        gaps = (0, 0) if bag_gap is None else _parse_range("bag-gap", str(bag_gap), "..", -MAX_BAG_LENGTH)
        if lengths is None and gaps != (0, 0):
            raise BenchbagsError("bag-gap needs a bag length: with bag 'episode' there is only one bag.")
        # This condition keeps the bags' ends strictly increasing, so at most one bag ends at each step.
        if lengths is not None and -gaps[0] >= lengths[0]:
            raise BenchbagsError(
                f"bag-gap {bag_gap} overlaps bags by up to {-gaps[0]} steps, which must be fewer than "
                f"the {lengths[0]} steps of the shortest bag."
            )
        return cls(lengths, gaps, resolve_name("aggregate", "sum" if aggregate is None else str(aggregate), AGGREGATES))

    @property
    def bag(self) -> str:
        return "episode" if self.lengths is None else _format_range(self.lengths, "-")

    @property
    def bag_gap(self) -> str | None:
        return None if self.gaps == (0, 0) else _format_range(self.gaps, "..")

    def aggregate_episode(self, rewards: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the bag rewards and bag lengths of a complete episode. Both are 0 at steps where no bag ends."""
        accumulator, step_rewards, step_count = BagAccumulator(self, rng), rewards.tolist(), 0
        bag_rewards, lengths = np.zeros(len(rewards)), np.zeros(len(rewards), np.int32)
        while step_count < len(rewards):
            step_count = min(accumulator.end, len(rewards))
            bag_rewards[step_count - 1], lengths[step_count - 1] = accumulator.close_bag(step_rewards, step_count)
        return bag_rewards, lengths


class BagAccumulator:
    """The oldest open bag of one episode, which covers the steps in [start, end)."""

    def __init__(self, config: BagConfig, rng: np.random.Generator) -> None:
        self._config, self._rng = config, rng
        self._open_bag(0)

    def close_bag(self, rewards: Sequence[float] | Array, step_count: int) -> tuple[float, int]:
        """Return the bag's reward and length, and open the next bag.

        `step_count` is the bag's end or the episode's length. If the episode ends in a gap, the result is (0, 0).
        """
        covered = list(rewards[self.start : step_count])
        self._open_bag(self.end + self._sample_integer(*self._config.gaps))
        return (AGGREGATES[self._config.aggregate](covered), len(covered)) if covered else (0.0, 0)

    def _open_bag(self, start: int) -> None:
        length = MAX_BAG_LENGTH if self._config.lengths is None else self._sample_integer(*self._config.lengths)
        self.start, self.end = start, start + length

    def _sample_integer(self, minimum: int, maximum: int) -> int:
        return minimum if minimum == maximum else int(self._rng.integers(minimum, maximum + 1))


def _parse_range(name: str, text: str, separator: str, minimum: int) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(-?[^-]+?)\s*(?:\.\.|-)\s*(-?[^-]+?)\s*", text)
    parts = match.groups() if match else (text, text)
    first, last = (parse_count(name, part, minimum, MAX_BAG_LENGTH) for part in parts)
    if first > last:
        raise BenchbagsError(f"{name} {text} is a reversed range. Write it as {last}{separator}{first}.")
    return first, last


def _format_range(bounds: tuple[int, int], separator: str) -> str:
    return str(bounds[0]) if bounds[0] == bounds[1] else f"{bounds[0]}{separator}{bounds[1]}"

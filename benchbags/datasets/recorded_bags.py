"""Bags in a recording whose rewards are already sums over several steps."""

from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import LabeledEpisode
from benchbags.tasks.validation import validate_numbers


def validate_bags(rewards: Any, lengths: Any, step_count: int) -> tuple[Array, Array]:
    """Return an episode's bag rewards and bag lengths, both 0 where no bag ends. The input may be NaN there.

    Without `lengths`, bags end at the non-NaN rewards if any is NaN, else at the nonzero rewards and the last step.
    """
    is_missing = np.isnan(rewards := np.asarray(rewards, float).ravel())
    rewards = validate_numbers(np.where(is_missing, 0, rewards), (step_count,), "the rewards")
    if lengths is None:
        stops = np.flatnonzero(~is_missing if is_missing.any() else np.append(rewards[:-1], 1)) + 1
        lengths = np.zeros(step_count, np.int32)
        lengths[stops - 1] = np.diff(stops, prepend=0)
        return rewards, lengths
    lengths = validate_numbers(np.nan_to_num(np.asarray(lengths, float)), (step_count,), "bag_length")
    starts, is_end = np.arange(step_count) + 1 - lengths, lengths > 0
    problems = {
        "is not an integer number of steps within the episode": (lengths % 1 != 0) | (lengths < 0) | (starts < 0),
        "is 0, but the step has a reward": (lengths == 0) & (rewards != 0),
        "ends a bag that has no reward": is_end & is_missing,
        "starts its bag before the previous bag": is_end & (starts < np.maximum.accumulate(starts * is_end)),
    }
    for problem, is_invalid in problems.items():
        if is_invalid[step := is_invalid.argmax()]:
            raise ValueError(
                f"the bag_length of step {step}, {lengths[step]:g}, {problem}. It must be "
                "the length of the bag that ends at a step, else 0. To ignore it, pass --columns bag-length=none"
            )
    return rewards, lengths.astype(np.int32)


def is_tiled(lengths: Array) -> bool:
    """Return whether the bags cover every step exactly once, so that their rewards sum to the return."""
    stops = np.flatnonzero(lengths) + 1
    return bool(lengths[-1]) and np.array_equal(lengths[stops - 1], np.diff(stops, prepend=0))


def attach_bags(labeled: LabeledEpisode, lengths: Array) -> LabeledEpisode:
    """Return the episode with its rewards marked as those of bags with `lengths`, and NaN as its true rewards."""
    episode = labeled.episode._replace(bag_length=np.concatenate(([0], lengths), dtype=np.int32))
    return labeled._replace(episode=episode, truth=labeled.truth._replace(rewards=np.full(len(lengths), np.nan, "f")))

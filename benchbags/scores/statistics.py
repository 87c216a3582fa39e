"""The statistics by which a (cell, seed) table of scores is ranked."""

from typing import NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags.tracks.suites import Suite

STATISTIC_NAMES = {"iqm": "interquartile mean", "mean": "mean", "median": "median"}
STATISTIC_TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median"}


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    """The 95% interval. None if there are fewer than two independent runs, or if the value did not vary."""

    @property
    def half_width(self) -> float | None:
        return self.interval and (self.interval[1] - self.interval[0]) / 2


def describe_statistic(suite: Suite) -> str:
    name = STATISTIC_NAMES[suite.ranked_by]
    return name if suite.floor is None else f"{name}, with each run floored at {suite.floor:g}"


def get_secondary_statistic(suite: Suite) -> str:
    """Return the key of the statistic that tables show beside the score."""
    return "iqm" if suite.ranked_by == "mean" else "mean"


def compute_interquartile_mean(scores: Array) -> Array:
    """Return the mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1, dtype=np.float64)


def compute_statistic(statistic: str, scores: Array) -> Array:
    """Reduce (..., cell, seed) to the interquartile mean of all runs, or the mean or median of the cells' means."""
    if statistic == "iqm":
        return compute_interquartile_mean(scores.reshape(*scores.shape[:-2], -1))
    return scores.mean((-2, -1)) if statistic == "mean" else np.median(scores.mean(-1), axis=-1)


def compute_weighted_statistic(statistic: str, scores: Array, weights: Array) -> Array:
    """Compute the statistic for each (cell, seed) table in `weights`, in which a cell's weights have a mean of 1."""
    if statistic != "iqm":
        return compute_statistic(statistic, weights * scores)
    order, trimmed_count = scores.argsort(axis=None), scores.size // 4
    cumulative = weights.reshape(-1, scores.size)[:, order].cumsum(1).clip(trimmed_count, scores.size - trimmed_count)
    # Rounding keeps the weight of a trimmed score at exactly 0, since that score may be huge.
    trimmed_weights = np.diff(cumulative, prepend=trimmed_count).round(9)
    return trimmed_weights @ scores.take(order) / trimmed_weights.sum(1)

"""95% intervals of a result's statistics, and of the paired differences between two results."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv, stdtrit

from benchbags._util.arrays import Array
from benchbags.scores.clusters import Clusters
from benchbags.scores.statistics import Estimate, compute_statistic, compute_weighted_statistic

_TAIL_PROBABILITY = 0.025
_TOLERANCE = 1e-6
"""A relative variation below this is treated as rounding error."""
_BLOCK_SIZE = 1_000_000


class Sample:
    """A (cell, seed) table of scores with its clusters."""

    def __init__(self, scores: Array, clusters: Clusters) -> None:
        self.scores = scores
        self.clusters = clusters
        self._statistic_cache: dict[str, tuple[float, Array | None]] = {}
        self._estimate_cache: dict[str, Estimate] = {}

    @functools.cached_property
    def has_variance(self) -> bool:
        """Whether some cell's score differs between seeds."""
        return bool((np.ptp(self.scores, axis=1) > _TOLERANCE * abs(self.scores).max(1).clip(min=1)).any())

    def estimate(self, statistic: str) -> Estimate:
        if statistic not in self._estimate_cache:
            value, deviations = self._compute_statistic(statistic)
            self._estimate_cache[statistic] = _make_estimate(value, deviations, self.clusters.counts, abs(value))
        return self._estimate_cache[statistic]

    def estimate_difference(self, other: "Sample", statistic: str) -> Estimate:
        """Estimate this statistic minus that of `other` on the same cells. Seeds that both have are paired."""
        (first, minuend), (second, subtrahend) = self._compute_statistic(statistic), other._compute_statistic(statistic)
        if minuend is None or subtrahend is None:
            return Estimate(first - second, None)
        deviations = np.zeros(max(minuend.shape, subtrahend.shape))
        deviations[..., : minuend.shape[-1]] += minuend
        deviations[..., : subtrahend.shape[-1]] -= subtrahend
        counts = np.minimum(self.clusters.counts, other.clusters.counts)
        return _make_estimate(first - second, deviations, counts, max(abs(first), abs(second)))

    def is_tied_with(self, other: "Sample", statistic: str) -> bool:
        """Return whether the difference is not significant. With a single seed, it never is."""
        if not (self.clusters.is_replicated and other.clusters.is_replicated):
            return True
        difference, interval = self.estimate_difference(other, statistic)
        return interval[0] <= 0 <= interval[1] if interval else abs(difference) <= _TOLERANCE

    def _compute_statistic(self, statistic: str) -> tuple[float, Array | None]:
        if statistic not in self._statistic_cache:
            value = float(compute_statistic(statistic, self.scores))
            deviations = self._compute_deviations(statistic, value) if self.clusters.is_replicated else None
            self._statistic_cache[statistic] = value, deviations
        return self._statistic_cache[statistic]

    def _compute_deviations(self, statistic: str, value: float) -> Array:
        """Return each cluster's effect on the statistic, of shape (estimators, strata, clusters).

        The squares along the last axis sum to the stratum's part of the variance. The first estimator is the jackknife,
        which leaves out one cluster at a time. For a statistic that trims, it misses a noisy stratum whose few runs
        happen to be trimmed in favor of another's. The two others therefore shift the stratum's cells along the
        cluster's residuals, in each direction, as far as the cells' own intervals reach.
        """
        scores, clusters, counts = self.scores, self.clusters, self.clusters.counts[:, None]
        scale = np.sqrt(1 - 1 / counts)
        residuals = scores - scores.mean(1, keepdims=True)
        # The change in a cell's mean when a cluster is left out, of shape (cells, clusters).
        changes = (clusters.jackknife_weights[clusters.strata] @ residuals[..., None])[..., 0] / scores.shape[1]
        if statistic == "mean":
            return (clusters.in_stratum @ changes * (scale / len(scores)))[None]
        steps = stdtrit(counts - 1, 1 - _TAIL_PROBABILITY) * (counts - 1) / np.sqrt(counts)

        def perturb_scores(stratum: Array, cluster: Array) -> Array:
            in_stratum, step = clusters.in_stratum[stratum], steps[stratum]
            weights = np.where(in_stratum[..., None], clusters.jackknife_weights[stratum, cluster, None], 1)
            jackknife = compute_weighted_statistic(statistic, scores, weights) - value
            if len(counts) == 1:
                return jackknife[None]
            shifts = (in_stratum * changes.T[cluster] * step)[..., None]
            up, down = (compute_statistic(statistic, scores + shift) - value for shift in (shifts, -shifts))
            return np.stack([jackknife, up / step[:, 0], -down / step[:, 0]])

        return _map_blocks(perturb_scores, clusters.membership.shape[:2], scores.size) * scale


def _map_blocks(function: Callable[[Array, Array], Array], shape: tuple[int, ...], item_size: int) -> Array:
    """Apply `function` to every (stratum, cluster) of `shape`, in blocks that bound the memory."""
    indices, length = np.indices(shape).reshape(2, -1), max(1, _BLOCK_SIZE // item_size)
    blocks = [function(*indices[:, start : start + length]) for start in range(0, indices.shape[1], length)]
    return np.concatenate(blocks, axis=1).reshape(-1, *shape)


def _make_estimate(value: float, deviations: Array | None, cluster_counts: Array, magnitude: float) -> Estimate:
    """Return Student's interval. Each stratum counts with the largest of its estimated variances."""
    if deviations is None:
        return Estimate(value, None)
    variances = np.square(deviations).sum(2).max(0).tolist()
    total = sum(variances)
    if math.sqrt(total) <= _TOLERANCE * max(magnitude, 1):
        return Estimate(value, None)
    # Satterthwaite's approximation: where one stratum decides the statistic, only its clusters count.
    parts = zip(variances, cluster_counts.tolist(), strict=True)
    degrees_of_freedom = 1 / sum((variance / total) ** 2 / (count - 1) for variance, count in parts)
    half_width = float(stdtrit(degrees_of_freedom, 1 - _TAIL_PROBABILITY)) * math.sqrt(total)
    return Estimate(value, (value - half_width, value + half_width))


def estimate_profile(sample: Sample, thresholds: Array) -> tuple[Array, tuple[Array, Array] | None]:
    """Return the fraction of runs that score above each threshold, and its 95% band if the runs give one."""
    fractions = 1 - np.sort(sample.scores, axis=None).searchsorted(thresholds, "right") / sample.scores.size
    if not (sample.clusters.is_replicated and sample.has_variance):
        return fractions, None
    distinct, indices = np.unique(fractions, return_inverse=True)
    low, high = _compute_binomial_interval(distinct, sample.clusters.effective_size)
    return fractions, (low[indices], high[indices])


def estimate_probability_of_improvement(first: Sample, second: Sample) -> Estimate:
    """Estimate the probability that, on a random cell, a run of `first` beats a run of `second`. A tie counts half."""
    probability = (np.sign(first.scores[:, :, None] - second.scores[:, None]).mean() + 1) / 2
    is_replicated = first.clusters.is_replicated and second.clusters.is_replicated
    if not (is_replicated and (first.has_variance or second.has_variance)):
        return Estimate(float(probability), None)
    trial_count = min(first.clusters.effective_size, second.clusters.effective_size)
    low, high = _compute_binomial_interval(probability, trial_count)
    return Estimate(float(probability), (float(low), float(high)))


def _compute_binomial_interval(fractions: Array, trial_count: float) -> tuple[Array, Array]:
    """Return Clopper and Pearson's interval.

    Resampling would claim certainty whenever a few runs all fall on one side. A cluster's fraction varies at most as
    much as one Bernoulli trial, so this interval, with one trial for each cluster, is conservative.
    """
    successes, failures = fractions * trial_count, (1 - fractions) * trial_count
    low = np.where(successes > 0, betaincinv(successes, failures + 1, _TAIL_PROBABILITY), 0)
    return low, np.where(failures > 0, betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY), 1)

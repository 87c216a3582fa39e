"""Which runs of a (cell, seed) table are independent of each other.

A stratum is a set of cells whose runs with one seed share random numbers: initial weights and scoring episodes. A
cluster is a set of seeds in a stratum that share a draw of the data, which is usually one seed. Clusters are the
independent observations.
"""

import functools
from dataclasses import dataclass

import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks import TASKS

MAX_CLUSTERS = 50
"""More clusters in a stratum are merged. That bounds the jackknife's cost, and widens an interval by under 3%."""


@dataclass(frozen=True)
class Clusters:
    strata: Array
    """The stratum index of each cell."""
    membership: Array
    """A mask of shape (strata, clusters, seeds). Strata are padded with empty clusters."""
    counts: Array
    """The number of clusters in each stratum."""

    @functools.cached_property
    def is_replicated(self) -> bool:
        """Whether every stratum has two clusters or more, as an interval requires."""
        return bool(self.counts.min() > 1)

    @functools.cached_property
    def in_stratum(self) -> Array:
        """A mask of shape (strata, cells)."""
        return self.strata == np.arange(len(self.counts))[:, None]

    @functools.cached_property
    def jackknife_weights(self) -> Array:
        """The seeds' weights, with a mean of 1, when a cluster is left out. The shape is that of `membership`."""
        return ~self.membership / (~self.membership).mean(2, keepdims=True)

    @functools.cached_property
    def effective_size(self) -> float:
        """The effective sample size, assuming that the runs of each cluster are identical."""
        sizes = self.in_stratum.sum(1)[:, None] * self.membership.sum(2)
        return float(sizes.sum() ** 2 / np.square(sizes).sum())


@functools.lru_cache(1024)
def find_clusters(tasks: tuple[str, ...], draw_counts: tuple[int | None, ...], seed_count: int) -> Clusters:
    """Return the clusters, given each cell's task and draw count, which is None unless there are several draws."""
    # A user's tasks may be variants of one environment, with equal initial states, so they are one stratum.
    names, strata = np.unique([task if task in TASKS else "" for task in tasks], return_inverse=True)
    pairs = list(zip(draw_counts, strata, strict=True))
    labels = [
        _label_seeds({count for count, stratum in pairs if count and stratum == index}, seed_count)
        for index in range(len(names))
    ]
    counts = np.max(labels, axis=1) + 1
    return Clusters(strata, np.array(labels)[:, None] == np.arange(counts.max())[:, None], counts)


def _label_seeds(draw_counts: set[int], seed_count: int) -> Array:
    """Return each seed's cluster. A run gets the draw `seed % draw_count`."""
    labels = np.arange(seed_count)
    for draw_count in draw_counts:
        for seed in range(draw_count, seed_count):
            labels[labels == labels[seed]] = labels[seed - draw_count]
    return np.unique(labels, return_inverse=True)[1] % MAX_CLUSTERS

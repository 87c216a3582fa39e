"""`random-scores`: a uniformly random score for each step, so that a random half is kept."""

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.data import Demonstrations
from benchbags.tracks.run import Run


def score_steps(data: Demonstrations, run: Run) -> Array:
    return np.random.default_rng(run.seed).random(len(data))

"""`episode-length`: each step's score is the length of its episode, since a failure often ends an episode early."""

from benchbags._util.arrays import Array
from benchbags.datasets.data import Demonstrations
from benchbags.datasets.segments import find_episode_lengths
from benchbags.tracks.run import Run


def score_steps(data: Demonstrations, run: Run) -> Array:
    lengths = find_episode_lengths(data)
    return lengths.repeat(lengths).astype(float)

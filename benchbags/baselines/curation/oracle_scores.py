"""`oracle-scores`: 1 for each uncorrupted step of the best demonstrator, and 0 for the others."""

from benchbags._util.arrays import Array
from benchbags.datasets.data import Demonstrations
from benchbags.errors import BenchbagsError
from benchbags.tracks.run import Run


def score_steps(data: Demonstrations, run: Run) -> Array:
    if (get_good_steps := getattr(run, "get_good_steps", None)) is None:
        raise BenchbagsError("oracle-scores needs the answer key, which only `benchbags eval` provides.")
    return get_good_steps().astype(float)

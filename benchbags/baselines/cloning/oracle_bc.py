"""`oracle-bc`: behavior cloning on only the uncorrupted steps of the best demonstrator."""

from collections.abc import Sequence

import numpy as np

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.categorical import CategoricalCloner
from benchbags.baselines.cloning.cloner import Cloner, CloningSettings
from benchbags.errors import BenchbagsError
from benchbags.tasks.policies import NetworkPolicy
from benchbags.tracks.run import PrivilegedRun, Run


def get_good_step_masks(runs: Sequence[Run], baseline: str) -> list[Array]:
    """Return each run's mask of the uncorrupted steps of the best demonstrator."""
    masks = [run.get_good_steps() for run in runs if isinstance(run, PrivilegedRun) and run.get_good_steps]
    if not all(mask.any() for mask in masks):
        raise BenchbagsError(f"{baseline} has nothing to imitate: every step is corrupted. Use a lower epsilon.")
    return masks


class OracleBC(Cloner[CloningSettings]):
    def train(self) -> list[NetworkPolicy]:
        self.fit(self.runs[0].progress, [np.flatnonzero(mask) for mask in get_good_step_masks(self.runs, "oracle-bc")])
        return self.finish_training()


class CategoricalOracleBC(CategoricalCloner, OracleBC):
    pass


DEFAULTS = CloningSettings().model_dump()
imitate_seeds = OracleBC.imitator(CloningSettings, CategoricalOracleBC)

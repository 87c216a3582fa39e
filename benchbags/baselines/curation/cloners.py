"""The curation track's fixed cloner, and the construction of the cloners that its baselines train."""

from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from gymnasium.spaces import Discrete

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.categorical import CategoricalCloner
from benchbags.baselines.cloning.cloner import Cloner, CloningSettings
from benchbags.datasets.data import Demonstrations
from benchbags.tasks.policies import NetworkPolicy
from benchbags.tracks.run import Run

ClonerT = TypeVar("ClonerT", bound=Cloner[Any])


def create_cloner(
    continuous: type[ClonerT], discrete: type[ClonerT], data: Demonstrations, run: Run, settings: CloningSettings
) -> ClonerT:
    """Return an untrained cloner for one run, of the class that suits the action space."""
    cloner_type = discrete if isinstance(data.action_space, Discrete) else continuous
    return cloner_type(cloner_type.pairs_type(data, 1, run.device), [run], settings)


def train_fixed_cloner(data: Demonstrations, step_indices: Array, run: Run) -> NetworkPolicy:
    """Train `bc-large` on `step_indices`, with as many updates as it makes on all of `data`.

    Every curation score depends on this function and on the defaults of `CloningSettings`, so a test pins its output.
    """
    # The agent has run in this process, and may have changed torch's global settings.
    with torch.enable_grad(), ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        cloner = create_cloner(Cloner, CategoricalCloner, data, run, CloningSettings())
        cloner.fit(run.progress, [step_indices])
        return cloner.finish_training()[0]

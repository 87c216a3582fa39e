"""`mixture-rex` needs no labels, because it generates its own ranks, as D-REX does (Brown, Goo and Niekum, 2019).

`mixture-bc` clones the demonstrations. In the warm-up, each environment runs that clone with a different noise level,
and less noise ranks higher. T-REX learns a reward from those ranks. The actor starts from the clone, and a penalty
keeps it there unless the critics predict a large gain, as they do before a termination.
"""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.mixture import MixtureBC, MixtureBCSettings
from benchbags.baselines.interactive.fine_tuning import NO_ENTROPY_BONUS, FineTuningSAC, FineTuningSettings
from benchbags.baselines.interactive.t_rex import TREX, TREXSettings
from benchbags.baselines.learners.base import LearnerContext
from benchbags.baselines.learners.sac import SACSettings
from benchbags.datasets.data import Data, Demonstrations
from benchbags.datasets.segments import find_episode_lengths, sum_per_episode


class MixtureREXSettings(TREXSettings, FineTuningSettings):
    most_noise: float = Field(default=2.0, gt=0, description="the half-width of the noisiest environment's noise")
    model_standardise: bool = True
    action_cost: float = Field(default=0.0, ge=0)


class PolicyConstrainedSAC(FineTuningSAC):
    cloner_type = MixtureBC
    cloner_settings_type = MixtureBCSettings

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._initial_actor = copy.deepcopy(self.actor)

    def compute_actor_loss(self, states: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        with torch.no_grad():
            clone_actions = self.compute_mean_actions(self._initial_actor, states)
        return super().compute_actor_loss(states, actions, log_prob) + self.compute_cloning_loss(states, clone_actions)

    def explore(self, observations: Array, uniform: Array) -> Array:
        half_widths = np.linspace(self.tuning.most_noise, 0, uniform.shape[1], dtype=np.float32)[:, None]
        return (self.act(observations, np.zeros_like(uniform)) + half_widths * uniform).clip(-1, 1)


class MixtureREX(TREX[MixtureREXSettings]):
    settings_type = MixtureREXSettings
    uses: ClassVar[set[str]] = {"env"}
    learner_overrides: ClassVar[dict[str, Any]] = NO_ENTROPY_BONUS | {"environments": 16}

    def create_learner(self, settings: SACSettings, context: LearnerContext) -> PolicyConstrainedSAC:
        learner = PolicyConstrainedSAC(settings, context, self)
        self._clones = learner.clones
        return learner

    def get_ranked_episodes(self, run_index: int, data: Data) -> tuple[Demonstrations, Array]:
        """Return the learner's episodes, ranked by the negated mean distance of their actions from the clone's."""
        clone_actions = self._clones[run_index].compute_unit_actions(data.observations)
        distances = np.abs(self.pairs.bounds.to_unit(data.actions) - clone_actions).mean(1)
        return data, -sum_per_episode(data, distances) / find_episode_lengths(data)


AGENT = MixtureREX.make_agent()

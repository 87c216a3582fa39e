"""DRIL: Brantley, Sun and Henaff, "Disagreement-Regularized Imitation Learning", 2020.

An ensemble of cloned policies disagrees in states far from the demonstrations, so the learner is rewarded where it
agrees. The actor is initialized by behavior cloning, and keeps a cloning term in its loss.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ignore_progress
from benchbags.baselines.cloning.cloner import Cloner, CloningSettings
from benchbags.baselines.interactive.base import ImitationReward
from benchbags.baselines.interactive.fine_tuning import NO_ENTROPY_BONUS, FineTuningSAC, FineTuningSettings
from benchbags.baselines.learners.base import LearnerContext, Transitions
from benchbags.baselines.learners.sac import SACSettings
from benchbags.datasets.data import Data
from benchbags.tracks.run import Run

_CHUNK_SIZE = 8_192


class DRILSettings(FineTuningSettings):
    members: int = Field(default=5, ge=2, le=100)
    member_epochs: int = Field(default=20, ge=1, description="epochs of each member on its bootstrap sample")
    quantile: float = Field(default=0.98, gt=0, le=1, description="the rewarded quantile of the data's disagreement")


class BCRegularizedSAC(FineTuningSAC):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        states = torch.from_numpy(np.stack([data.observations for data in self.pairs.data])).to(self.pairs.states).mT
        actions = self.pairs[torch.cat(self.pairs.make_sequential_batches(len(states)), 1)][1]
        self._demonstrations = torch.cat((self._normalizer(states), actions), 1)
        self.noise_shape = (self.noise_shape[0] + 1, *self.noise_shape[1:])

    def compute_actor_loss(self, states: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        cloning_batch = self._demonstration_batch.split((states.shape[1], actions.shape[1]), 1)
        return super().compute_actor_loss(states, actions, log_prob) + self.compute_cloning_loss(*cloning_batch)

    def update(self, batch: Transitions, noise: Tensor) -> Tensor:
        # An update must not draw random numbers, so an extra slice of its noise selects the demonstration steps.
        _, feature_count, step_count = self._demonstrations.shape
        step_indices = (torch.special.ndtr(noise[:, -1, :1]) * step_count).long().clamp(max=step_count - 1)
        self._demonstration_batch = self._demonstrations.gather(2, step_indices.expand(-1, feature_count, -1))
        return super().update(batch, noise[:, :-1])


class DRIL(ImitationReward[DRILSettings]):
    settings_type = DRILSettings
    learner_overrides: ClassVar[dict[str, Any]] = NO_ENTROPY_BONUS

    def build_model(self) -> None:
        settings, step_count = self.settings, self.pairs.step_count
        # The stack holds the first run's members, then the second's, and so on.
        seeds = [np.random.default_rng(run.seed).integers(2**63, size=settings.members) for run in self.runs]
        member_runs = [Run(seed, self.runs[0].device) for seed in np.concatenate(seeds).tolist()]
        # Squashed members would agree again far from the data, where they all saturate.
        cloner = Cloner(self.pairs, member_runs, CloningSettings(epochs=settings.member_epochs, squashed=False))
        cloner.fit(ignore_progress, [rng.integers(step_count, size=step_count) for rng in cloner.rngs])
        self._ensembles = cloner.policies.network
        self._thresholds = [
            float(np.quantile(self.compute_disagreement(run_index, data.observations, data.actions), settings.quantile))
            for run_index, data in enumerate(self.pairs.data)
        ]

    @torch.no_grad()
    def compute_disagreement(self, run_index: int, observations: Array, actions: Array) -> Array:
        """Return a'Ca for each action a, where C is the covariance of the members' actions in its state."""
        member_count, chunks = self.settings.members, []
        for inputs in self.to_device_batch(self.make_inputs(run_index, observations, actions)).split(_CHUNK_SIZE, 2):
            states, unit_actions = inputs.expand(member_count, -1, -1).tensor_split([observations.shape[1]], 1)
            means = self._ensembles(states, slice(run_index * member_count, (run_index + 1) * member_count))
            chunks.append((means * unit_actions).sum(1).var(0))
        return torch.cat(chunks).numpy(force=True)

    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        disagreement = self.compute_disagreement(run_index, data.observations[steps], data.actions[steps])
        return np.where(disagreement <= self._thresholds[run_index], 1.0, -1.0)

    def create_learner(self, settings: SACSettings, context: LearnerContext) -> BCRegularizedSAC:
        return BCRegularizedSAC(settings, context, self)


AGENT = DRIL.make_agent()

"""Lean SAC whose actor is initialized by behavior cloning."""

from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.cloner import Cloner, CloningSettings
from benchbags.baselines.interactive.base import ImitationReward, ImitationRewardSettings, make_auxiliary_runs
from benchbags.baselines.learners.base import LearnerContext
from benchbags.baselines.learners.sac import SAC, SACSettings
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.state_dict import load_state
from benchbags.tasks.policies import NetworkPolicy

# A good policy often saturates an action, and an entropy bonus would pull it away from the bound.
NO_ENTROPY_BONUS = {"initial_temperature": 1e-5}
_INITIAL_LOG_STD = -2.0


class FineTuningSettings(ImitationRewardSettings):
    epochs: int = Field(default=100, ge=1, description="epochs of the cloning that initializes the actor")
    actor_learning_rate: float = Field(default=3e-4, gt=0)
    cloning_weight: float = Field(default=3.0, ge=0, description="the squared action error's weight in the actor loss")


class FineTuningSAC(SAC):
    """SAC that starts from `clones`, which a `cloner_type` fits to the demonstrations of `reward_model`."""

    cloner_type: type[Cloner[Any]] = Cloner
    cloner_settings_type = CloningSettings

    def __init__(self, settings: SACSettings, context: LearnerContext, reward_model: ImitationReward[Any]) -> None:
        super().__init__(settings, context)
        self.tuning, self.pairs = reward_model.settings, reward_model.pairs
        architecture = {"width": settings.width, "activation": "relu", "squashed": True}
        cloner_settings = self.cloner_settings_type.from_params({"epochs": self.tuning.epochs} | architecture)
        self.clones = self.cloner_type(self.pairs, make_auxiliary_runs(reward_model.runs), cloner_settings).train()
        for run_index, data in enumerate(self.pairs.data if settings.standardise else ()):
            super().update_statistics(run_index, data.observations)
        initial = [self._to_actor_parameters(run_index, clone) for run_index, clone in enumerate(self.clones)]
        load_state(self.actor.parameters, {name: np.stack([run[name] for run in initial]) for name in initial[0]})
        self._optimizer = Adam(self.actor.parameters | {"log_alpha": self.log_alpha}, self.tuning.actor_learning_rate)

    def compute_mean_actions(self, actor: StackedMLP, states: Tensor) -> Tensor:
        return actor(states)[:, : self.pairs.action_dim].tanh()

    def compute_cloning_loss(self, states: Tensor, actions: Tensor) -> Tensor:
        errors = self.compute_mean_actions(self.actor, states) - actions
        return self.tuning.cloning_weight * errors.square().sum(1).mean(1)

    def explore(self, observations: Array, uniform: Array) -> Array:
        return self.act(observations, uniform)

    def update_statistics(self, run_index: int, observations: Array) -> None:
        """Keep the demonstrations' normalization, because another one would change the cloned policy."""

    def _to_actor_parameters(self, run_index: int, clone: NetworkPolicy) -> dict[str, Array]:
        """Convert the layers of `clone` to the actor's input normalization, and add outputs for the log std."""
        weights, biases = [weight[0].T for weight in clone.weights], [bias[0].T for bias in clone.biases]
        mean, scale = (array.ravel() for array in self._normalizer.export_statistics(slice(run_index, run_index + 1)))
        biases[0] = biases[0] + weights[0] @ ((mean - clone.input_mean) / clone.input_scale)[:, None]
        weights[0] = weights[0] * (scale / clone.input_scale)
        weights[-1] = np.vstack((weights[-1], np.zeros_like(weights[-1])))
        biases[-1] = np.vstack((biases[-1], np.full_like(biases[-1], _INITIAL_LOG_STD)))
        return dict(zip(self.actor.parameters, weights + biases, strict=True))

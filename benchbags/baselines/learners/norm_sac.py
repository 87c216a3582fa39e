"""`norm-sac`: the losses and the update of `sac.py`, with normalized inputs and rewards, on the streaming loop."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.base import LearnerContext, LearnerSpec
from benchbags.baselines.learners.categorical_critics import CategoricalCritics
from benchbags.baselines.learners.critics import TwinCritics
from benchbags.baselines.learners.sac import LEAN, SAC, SACSettings
from benchbags.baselines.learners.streaming import StreamingLearner, StreamingSettings, learn_online
from benchbags.baselines.nn.normalization import ReturnScaler, SparseAwareNormalizer, StackedNormalizer
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.nn.training_loop import copy_to_device
from benchbags.datasets.data import Data
from benchbags.tasks.policies import NetworkPolicy

_MIN_STD = 0.1


class NormSACSettings(StreamingSettings, SACSettings):
    standardise: bool = True
    categorical_critic: bool = Field(default=True, description="false gives the critics of sac")
    discount_if_falls: float = Field(default=0.995, ge=0, le=1, description="replaces discount after a termination")
    first_entropy_if_falls: float = Field(default=-0.5, description="replaces first_entropy after a termination")
    temperature_if_falls: float = Field(
        default=0.005, gt=0, description="caps the temperature at the first termination"
    )


class NormSAC(SAC, StreamingLearner):
    """SAC with return-based reward scaling. After its first termination, a run uses the `*_if_falls` settings."""

    settings: NormSACSettings
    _first_entropy: Tensor
    _host_actor: NetworkPolicy

    def __init__(self, settings: NormSACSettings, context: LearnerContext) -> None:
        super().__init__(settings, context, CategoricalCritics if settings.categorical_critic else TwinCritics)
        run_count = len(context.seeds)
        self._normalizer = StackedNormalizer(
            run_count, context.observation_dim, context.device, _MIN_STD, SparseAwareNormalizer
        )
        self._return_scaler = ReturnScaler(run_count, settings.environments)
        self._has_terminated = np.zeros(run_count, bool)
        self.discounts = torch.full((run_count, 1, 1), settings.discount, device=context.device)
        self._first_entropy = torch.full((run_count,), settings.first_entropy, device=context.device)
        self._host_actor = self._copy_actor(slice(None), None)

    def observe_steps(self, run_index: int, steps: Data) -> None:
        settings = self.settings
        if not self._has_terminated[run_index] and steps.terminations.any():
            self._has_terminated[run_index] = True
            self._uses_clipped_q[run_index] = settings.clipped_q != "never"
            self._first_entropy[run_index] = settings.first_entropy_if_falls
            self.discounts[run_index] = settings.discount_if_falls
            self.log_alpha.detach()[run_index].clamp_(max=math.log(settings.temperature_if_falls))
        self._normalizer.accumulate(run_index, steps.observations)

    def observe_rewards(
        self, run_index: int, rewards: Array, env_indices: Array, episode_ends: Array, is_relabeled: bool
    ) -> None:
        if is_relabeled:
            self._return_scaler.reset(run_index)
        discount = self.settings.discount_if_falls if self._has_terminated[run_index] else self.settings.discount
        self._return_scaler.add(run_index, rewards, env_indices, episode_ends, discount)

    def sync_statistics(self) -> None:
        self._normalizer.sync_statistics()
        scales = [self._return_scaler.get_scale(run_index) for run_index in range(len(self._has_terminated))]
        self._reward_scale[:, 0, 0] = copy_to_device(np.array(scales, np.float32), self._context.device)

    def sync_host_actor(self) -> None:
        # In place, since `state` shares this memory.
        targets, sources = _get_arrays(self._host_actor), _get_arrays(self._copy_actor(slice(None), None))
        for target, source in zip(targets, sources, strict=True):
            np.copyto(target, source)

    @property
    def state(self) -> dict[str, Tensor]:
        host_actor = {str(index): torch.from_numpy(array) for index, array in enumerate(_get_arrays(self._host_actor))}
        tensors = {
            "reward_scale": self._reward_scale,
            "clipped": self._uses_clipped_q,
            "first_entropy": self._first_entropy,
            "discounts": self.discounts,
            "has_terminated": torch.from_numpy(self._has_terminated),
        }
        return super().state | tensors | prefix_keys(returns=self._return_scaler.state, host_actor=host_actor)


def _get_arrays(policy: NetworkPolicy) -> list[Any]:
    return [*policy.weights, *policy.biases, policy.input_mean, policy.input_scale]


_DEFAULTS = {key: value for key, value in LEAN.defaults.items() if key != "standardise"} | {
    "learning_rate": 3e-3,
    "target_rate": 0.1,
    "warm_up": 5_000,
    "environments": 5,
    "round_steps": 200,
    "initial_temperature": 0.1,
    "first_entropy": 0.0,
    "last_entropy": -1.0,
    "decay_share": 1.0,
    "relabel_interval": 4_000,
    "categorical_critic": True,
    "discount_if_falls": 0.995,
    "first_entropy_if_falls": -0.5,
    "temperature_if_falls": 0.005,
}
PRESET = LearnerSpec("learn_online", learn_online, NormSAC, NormSACSettings, _DEFAULTS)

"""`mixture-bc` discards other demonstrators' episodes, and weights each remaining step by P(it is not noise)."""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, scale_progress
from benchbags.baselines.cloning.categorical import CategoricalCloner
from benchbags.baselines.cloning.chunks import CHUNK_DEFAULTS, add_chunk_settings
from benchbags.baselines.cloning.cloner import Cloner, CloningSettings
from benchbags.baselines.cloning.noise_mixture import NoiseMixture
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.gaussians import compute_gaussian_log_prob
from benchbags.datasets.data import Demonstrations
from benchbags.datasets.segments import find_episode_lengths, sum_per_episode
from benchbags.tasks.policies import NetworkPolicy

_SATURATION_THRESHOLD = 0.99
_LOGIT_LR_MULTIPLIER = 10  # Scaling the mixture logits multiplies their effective Adam learning rate by 10.


class MixtureBCSettings(CloningSettings):
    tail: float = Field(default=4.0, gt=0, description="the degrees of freedom of Student's t for the policy's errors")
    smallest_scale: float = Field(default=0.015, ge=1e-6, description="each scale's minimum, for actions in [-1, 1]")
    sorting_share: float = Field(default=0.25, ge=0, description="the episode filter's epochs, divided by `epochs`")
    dissent: float = Field(default=0.5, ge=0, description="an episode's allowed distance from the majority, in scales")


class MixtureBC(Cloner[MixtureBCSettings]):
    @fused
    def loss(self, batch: Tensor) -> Tensor:
        """Return -E[P(a is not noise) log pi(a|s)]. No gradient flows through the probability."""
        states, actions = self.pairs[batch]
        errors = self.policies.means(self.make_inputs(states, batch)) - actions
        is_repeated = self._is_repeated[self.pairs.to_flat_indices(batch)][:, None]
        clean_probability = self.noise_mixture.run_em_step(actions, errors.detach(), is_repeated)
        return -(clean_probability * compute_gaussian_log_prob(errors, self.policies.log_std)).mean((1, 2))

    def make_inputs(self, states: Tensor, batch: Tensor) -> Tensor:
        return states

    def get_previous_actions(self) -> Tensor:
        """Return `pairs.actions` shifted by one step, cyclically within each draw so that the runs stay independent."""
        return self.pairs.actions.unflatten(0, (-1, self.pairs.step_count)).roll(1, 1).flatten(0, 1)

    def build_model(self, extra_input_dim: int = 0) -> dict[str, Tensor]:
        shape, actions = (len(self.runs), self.pairs.action_dim), self.pairs.actions
        self.noise_mixture = NoiseMixture(*shape, self.settings.tail, self.settings.smallest_scale, self.device)
        # An action that is saturated in every dimension also repeats without noise.
        is_unsaturated = (actions.abs() < _SATURATION_THRESHOLD).any(1)
        self._is_repeated = (actions == self.get_previous_actions()).all(1) & is_unsaturated
        self.policies = self.create_policies(self.rngs, extra_input_dim)
        return self.policies.parameters

    def train(self) -> list[NetworkPolicy]:
        filter_fraction = self.settings.sorting_share / (1 + self.settings.sorting_share)
        progress_callback, step_indices = self.runs[0].progress, None
        if filter_epochs := math.ceil(self.settings.sorting_share * self.settings.epochs):
            filter_settings = self.settings.model_copy(update={"epochs": filter_epochs})
            step_indices = self.filter_episodes(filter_settings, scale_progress(progress_callback, 0, filter_fraction))
        self.fit(scale_progress(progress_callback, filter_fraction, 1 - filter_fraction), step_indices)
        return self.finish_training()

    def filter_episodes(self, settings: MixtureBCSettings, progress_callback: ProgressCallback) -> list[Array]:
        """Return each run's indices of the steps to keep."""
        episode_filter = EpisodeFilter(self.pairs, self.runs, settings)
        episode_filter.fit(progress_callback)
        return episode_filter.select_majority_steps()


class EpisodeFilter(MixtureBC):
    """A policy with a learned scalar code of each episode as an extra input.

    Episodes with different actions in similar states can be fitted only with different codes.
    """

    def make_inputs(self, states: Tensor, batch: Tensor) -> Tensor:
        return torch.cat((states, self.codes.gather(1, self._episode_indices.gather(1, batch))[:, None]), 1)

    def build_model(self, extra_input_dim: int = 1) -> dict[str, Tensor]:
        self._episode_lengths = [find_episode_lengths(data) for data in self.pairs.data]
        episode_indices = np.stack([np.arange(len(lengths)).repeat(lengths) for lengths in self._episode_lengths])
        self._episode_indices = torch.as_tensor(episode_indices).to(self.device)
        self.codes = torch.zeros(len(self.runs), episode_indices.max() + 1, device=self.device, requires_grad=True)
        return super().build_model(extra_input_dim) | {"codes": self.codes}

    @torch.no_grad()
    def select_majority_steps(self) -> list[Array]:
        """Return each run's steps, at least half, of the episodes whose actions are near the majority code's."""
        majority_code = estimate_mode(self.codes.gather(1, self._episode_indices))
        chunks = []
        for batch in self.pairs.make_sequential_batches(len(self.runs)):
            inputs = self.make_inputs(self.pairs[batch][0], batch)
            episode_actions = self.policies.means(inputs)
            inputs[:, -1] = majority_code
            chunks.append((episode_actions - self.policies.means(inputs)).abs().mean(1))
        step_distances = (torch.cat(chunks, 1) / self.noise_mixture.variances[:, 0].sqrt().mean(1)).numpy(force=True)
        step_indices = []
        for data, distances, lengths in zip(self.pairs.data, step_distances, self._episode_lengths, strict=True):
            episode_distances = (sum_per_episode(data, distances) / lengths).repeat(lengths)
            # The majority's episodes also differ where each has its own goal. For normally distributed differences,
            # 8 times the 0.3 quantile is three standard deviations.
            low_quantile, median = np.quantile(episode_distances, (0.3, 0.5))
            # NaN distances discard nothing, so that the next fit reports the divergence.
            is_outlier = episode_distances > max(self.settings.dissent, 8 * low_quantile, median)
            step_indices.append(np.flatnonzero(~is_outlier))
        return step_indices


def estimate_mode(values: Tensor) -> Tensor:
    """Return the middle value of the shortest interval that holds more than half of `values` along axis 1."""
    sorted_values = values.sort(1).values
    half = values.shape[1] // 2
    start = (sorted_values[:, half:] - sorted_values[:, : values.shape[1] - half]).argmin(1, keepdim=True)
    return sorted_values.gather(1, start + half // 2)


class CategoricalMixtureBC(CategoricalCloner, MixtureBC):
    """A mixture of the policy, state-independent categorical noise and the previous action, all learned jointly."""

    @fused
    def loss(self, batch: Tensor) -> Tensor:
        """Return -E[log p(a|s)] under the mixture. Its gradient is that of cloning weighted by P(a is not noise)."""
        states, actions = self.pairs[batch]
        policy_probability = self.policies.log_prob(states, actions).exp()
        noise_probability = ((_LOGIT_LR_MULTIPLIER * self.noise_logits).softmax(1) * actions).sum(1, keepdim=True)
        is_repeated = self._is_repeated[self.pairs.to_flat_indices(batch)][:, None]
        components = torch.cat((policy_probability, noise_probability, is_repeated), 1)
        mixture = ((_LOGIT_LR_MULTIPLIER * self.weight_logits).softmax(1) * components).sum(1, keepdim=True)
        # The average with the policy keeps its mixture weight above one half.
        return -((policy_probability + mixture) / 2).log().mean((1, 2))

    def build_model(self, extra_input_dim: int = 0) -> dict[str, Tensor]:
        run_count, actions = len(self.runs), self.pairs.actions
        self._is_repeated = (actions * self.get_previous_actions()).sum(1)
        self.weight_logits = torch.zeros(run_count, 3, 1, device=self.device, requires_grad=True)
        self.noise_logits = torch.zeros(run_count, self.pairs.action_dim, 1, device=self.device, requires_grad=True)
        self.policies = self.create_policies(self.rngs)
        return self.policies.parameters | {"weight_logits": self.weight_logits, "noise_logits": self.noise_logits}

    def filter_episodes(self, settings: MixtureBCSettings, progress_callback: ProgressCallback) -> list[Array]:
        cloner = CategoricalMixtureBC(self.pairs, self.runs, settings)
        cloner.fit(progress_callback)
        return [_select_agreeing_steps(cloner.export_policy(index), data) for index, data in enumerate(self.pairs.data)]


def _select_agreeing_steps(policy: NetworkPolicy, data: Demonstrations) -> Array:
    """Return the steps of episodes whose error rate under `policy` is at most two standard errors above the median."""
    chunks = np.array_split(data.observations, math.ceil(len(data) / 2_048))
    lengths = find_episode_lengths(data)
    error_rates = sum_per_episode(data, np.concatenate(list(map(policy, chunks))) != data.actions) / lengths
    median_rate = np.median(error_rates.repeat(lengths))
    # The term 1 / lengths allows one error per episode, which keeps the margin above 0 on clean data.
    margins = 2 * np.sqrt((median_rate * (1 - median_rate) + 1 / lengths) / lengths)
    return np.flatnonzero((error_rates <= median_rate + margins).repeat(lengths))


DEFAULTS = MixtureBCSettings().model_dump() | CHUNK_DEFAULTS
imitate_seeds = add_chunk_settings(MixtureBC.imitator(MixtureBCSettings, CategoricalMixtureBC))

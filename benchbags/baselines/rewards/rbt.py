"""RBT: Tang, Cai, Ding, Wu, Liu and Sugiyama, "Reinforcement Learning from Bagged Reward", TMLR 2025.

A transformer (`transformer.py`) learns step rewards whose sums match the bag rewards, and predicts the next state.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, ignore_progress
from benchbags.baselines.nn.adam import Adam, compute_cosine_factor
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.baselines.rewards.learned import (
    Blocks,
    LearnedRewardModel,
    LearnedRewardSettings,
    compute_bag_sums,
    round_up_capacity,
)
from benchbags.baselines.rewards.step_table import StepTable
from benchbags.baselines.rewards.transformer import MAX_POSITIONS, RewardTransformer, TransformerSettings
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable
from benchbags.errors import BenchbagsError
from benchbags.tracks.run import Run

# Gradients are accumulated over chunks of about this many steps, which bounds the memory use.
_CHUNK_SIZES = {"cpu": 3_000, "cuda": 48_000}
_MIN_STD = 0.1  # A lower value would inflate inputs that are nearly always 0, such as contact forces.
MAX_BAG_LENGTH = 32_000


class RBTSettings(TransformerSettings, LearnedRewardSettings):
    model_updates: int = Field(default=10_000, ge=1)
    first_round_updates: int = Field(default=100, ge=1)
    round_updates: int = Field(default=10, ge=1)
    fit_interval: int | None = Field(default=1_000, ge=1)
    model_learning_rate: float = Field(default=1e-3, gt=0, description="the peak of the schedule")
    lowest_rate: float = Field(default=0.1, ge=0, le=1, description="initial and final fraction of the peak")
    model_warm_up: int = Field(default=100, ge=1, description="updates over which the learning rate rises")
    decay_updates: int = Field(default=2_000, ge=1, description="online, the update at which the decay ends")
    weight_decay: float = Field(default=1e-4, ge=0)
    window: int = Field(default=500, ge=1, le=MAX_POSITIONS, description="steps that the transformer reads at once")
    windows_a_sample: int = Field(default=1, ge=1, le=1_000, description="doubled until the longest bag fits")
    batch_steps: int = Field(default=32_000, ge=1, le=1_000_000, description="steps per batch, in complete samples")
    next_state_loss: bool = Field(default=True, description="false is the paper's second ablation")


class SmallRBTSettings(RBTSettings):
    model_updates: int = Field(default=2_000, ge=1)
    first_round_updates: int = Field(default=1_500, ge=1)
    round_updates: int = Field(default=100, ge=1)
    fit_interval: int | None = Field(default=4_000, ge=1)
    decay_updates: int = Field(default=6_000, ge=1)
    model_learning_rate: float = Field(default=5e-3, gt=0)
    lowest_rate: float = Field(default=0.0, ge=0, le=1)
    model_width: int = Field(default=32, ge=1, le=4_096)
    layers: int = Field(default=1, ge=1, le=64)
    heads: int = Field(default=1, ge=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    window: int = Field(default=50, ge=1, le=MAX_POSITIONS)
    windows_a_sample: int = Field(default=10, ge=1, le=1_000)
    batch_steps: int = Field(default=500, ge=1, le=1_000_000)


def compute_reward_loss(r_hat: Tensor, bag_length: Tensor, bag_reward: Tensor) -> Tensor:
    """Return L_r, the squared error between the sum of r_hat over a bag and its reward R, at each bag's last step."""
    return (compute_bag_sums(r_hat, bag_length) - bag_reward).square()


def compute_state_loss(s_hat: Tensor, next_states: Tensor) -> Tensor:
    """Return L_s, the mean squared error of the predicted next state, for each step."""
    return (s_hat - next_states).square().mean(3)


class RBT(LearnedRewardModel[RBTSettings]):
    """The reward bag transformer, on normalized states and rewards.

    A sample is a sequence of consecutive steps that contains at least one complete bag. Batches have the shape
    (run, row, step, ...). A row has the length of the longest sample of any run, and holds one or more samples.
    """

    settings_type = RBTSettings
    online_defaults: ClassVar[dict[str, Any]] = {"model_warm_up": 200}

    def __init__(self, settings: RBTSettings, runs: Sequence[Run], observation_dim: int, action_dim: int) -> None:
        super().__init__(settings, runs, observation_dim, action_dim)
        seeds = [int(rng.spawn(1)[0].integers(2**63)) for rng in self.make_rngs(0)]
        self.network = RewardTransformer(settings, observation_dim, action_dim, seeds, runs[0].device)
        self.optimizer = Adam(self.network.parameters, settings.model_learning_rate, settings.weight_decay)
        self.normalizers = [RunningNormalizer(observation_dim, self.device, _MIN_STD) for _ in runs]
        self._tables = [StepTable(observation_dim, action_dim, self.device) for _ in runs]
        self._chunk_size = _CHUNK_SIZES.get(self.device.type, _CHUNK_SIZES["cuda"])
        self._decay_updates = settings.decay_updates
        self._row_length = settings.window * settings.windows_a_sample

    def run_update(self, *batch: Tensor) -> Tensor:
        """Replace a batch's step indices with normalized states, actions and next states, and update on it."""
        steps, *targets = batch
        inputs = []
        for table, normalizer, run_steps in zip(self._tables, self.normalizers, steps, strict=True):
            states, actions, next_states = table.gather(run_steps)
            inputs.append((normalizer(states), actions, normalizer(next_states)))
        return super().run_update(*map(torch.stack, zip(*inputs, strict=True)), *targets)

    def update(self, *batch: Tensor) -> Tensor:
        """Make one step on L_r + beta L_s, accumulating the gradients over chunks of runs and rows."""
        run_count, row_count, row_length, _ = batch[0].shape
        runs_per_chunk = max(1, self._chunk_size // (row_count * row_length))
        rows_per_chunk = max(1, self._chunk_size // row_length)
        losses, gradients = torch.zeros(run_count, device=self.device), []
        for start in range(0, run_count, runs_per_chunk):
            runs = slice(start, start + runs_per_chunk)
            params = {name: tensor[runs].detach().requires_grad_() for name, tensor in self.network.parameters.items()}
            for chunk in zip(*(field[runs].split(rows_per_chunk, 1) for field in batch), strict=True):
                loss = self.compute_loss(params, *chunk)
                loss.sum().backward()
                losses[runs] += loss.detach()
            gradients.append([tensor.grad for tensor in params.values()])
        self.optimizer.step([torch.cat(parts) for parts in zip(*gradients, strict=True)], self._get_lr_factor())
        return losses

    @fused
    def compute_loss(self, params: dict[str, Tensor], *chunk: Tensor) -> Tensor:
        """Return one chunk's contribution to each run's L_r + beta L_s."""
        states, actions, next_states, bag_length, bag_reward, dropout_keys, loss_weights = chunk
        states, actions = (x.reshape(len(x), -1, self.settings.window, x.shape[3]) for x in (states, actions))
        r_hat, s_hat = self.network.forward(params, states, actions, dropout_keys.flatten(1))
        reward_loss = compute_reward_loss(r_hat.view_as(bag_reward), bag_length, bag_reward)
        state_loss = compute_state_loss(s_hat.view_as(next_states), next_states)
        window_losses = torch.stack((reward_loss, state_loss), 3).unflatten(2, (-1, self.settings.window)).sum(3)
        return (loss_weights * window_losses).sum((1, 2, 3))

    def assign_credit(self, data: Data | Sequence[Data], progress: ProgressCallback) -> list[Array]:
        self._decay_updates = self.settings.model_updates
        return super().assign_credit(data, progress)

    def fit(self, data: Sequence[Data], update_count: int, progress: ProgressCallback = ignore_progress) -> None:
        if update_count:
            self._row_length = max(self._get_sample_length(BagTable.from_data(run_data)) for run_data in data)
            for run_index, run_data in enumerate(data):
                self._update_normalization(run_index, run_data)
                self._tables[run_index].extend(run_data)
        super().fit(data, update_count, progress)

    def sample_batches(self, run_index: int, data: Data, rng: np.random.Generator, update_count: int) -> Blocks:
        """Yield one batch per block, since the batches are large."""
        settings, bags = self.settings, BagTable.from_data(data)
        mean, scale = self.compute_reward_scaling(run_index, data)
        bags = bags._replace(rewards=(bags.rewards - mean * bags.lengths) / scale)
        length = self._get_sample_length(bags)
        sample_count = max(1, settings.batch_steps // length)
        # Both losses are means over steps. L_r is also divided by the typical bag length, or it would dominate L_s.
        loss_weights = np.empty((sample_count, length // settings.window, 2), np.float32)
        loss_weights[:] = 1 / np.average(bags.lengths, weights=bags.lengths), settings.next_state_loss
        loss_weights /= sample_count * length
        for starts in draw_sample_starts(bags, length, (update_count, sample_count), rng):
            dropout_keys = rng.integers(-(2**31), 2**31, loss_weights.shape[:2], np.int32)
            steps = _get_window_indices(starts, length, data)
            batch = steps, *get_bag_targets(bags, starts, length), dropout_keys, loss_weights
            yield [_join_samples(array, self._row_length // length)[None] for array in batch]

    def predict_normalized_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        return self._predict_runs(slice(run_index, run_index + 1), [data], steps)[0]

    def predict_stack(self, data: Sequence[Data]) -> Array:
        return self._predict_runs(slice(0, len(data)), data, slice(0, len(data[0])))

    @torch.no_grad()
    def _predict_runs(self, runs: slice, data: Sequence[Data], steps: slice) -> Array:
        """Predict in non-overlapping windows that are aligned to the first step of the runs' equally long `data`."""
        window = self.settings.window
        starts = np.arange(steps.start // window * window, steps.stop, window)
        windows_per_chunk, chunks = -(-self._chunk_size // (window * len(data))), []
        for first in range(0, len(starts), windows_per_chunk):
            indices = _get_window_indices(starts[first : first + windows_per_chunk], window, data[0])
            observations = torch.from_numpy(np.stack([part.observations[indices] for part in data])).to(self.device)
            states = torch.stack([scale(x) for scale, x in zip(self.normalizers[runs], observations, strict=True)])
            actions = torch.from_numpy(np.stack([part.actions[indices] for part in data])).to(states)
            chunks.append(self.network(runs, states, actions)[0].flatten(1))
        rewards = torch.cat(chunks, 1).cpu().numpy()
        return rewards[:, steps.start - starts[0] : steps.stop - starts[0]].astype(np.float64)

    def _get_sample_length(self, bags: BagTable) -> int:
        if (max_length := bags.lengths.max()) > MAX_BAG_LENGTH:
            raise BenchbagsError(f"RBT needs bags of at most {MAX_BAG_LENGTH:,} steps, but a bag has {max_length:,}.")
        return round_up_capacity(self.settings.window * self.settings.windows_a_sample, max_length)

    def _update_normalization(self, run_index: int, data: Data) -> None:
        """Normalize by all of `data`, and rescale the network so that its predictions are preserved."""
        normalizer = self.normalizers[run_index]
        old_count, old_mean, old_scale = normalizer.count, normalizer.mean.clone(), normalizer.scale.clone()
        old_reward_mean, old_reward_scale = self.compute_reward_scaling(run_index, data)
        normalizer.add(data.observations[old_count:])
        if old_count:
            reward_mean, reward_scale = self.compute_reward_scaling(run_index, data)
            state_map = normalizer.scale / old_scale, (normalizer.mean - old_mean) / old_scale
            reward_map = reward_scale / old_reward_scale, (reward_mean - old_reward_mean) / old_reward_scale
            self.network.rescale(run_index, state_map, reward_map)

    def _get_lr_factor(self) -> Tensor:
        """Return the learning rate relative to its peak: one linear warm-up and one cosine decay per run."""
        step, warm_up, min_factor = self.optimizer.step_count, self.settings.model_warm_up, self.settings.lowest_rate
        decay = compute_cosine_factor(((step - warm_up) / max(1, self._decay_updates - warm_up)).clamp(0, 1))
        return min_factor + (1 - min_factor) * torch.minimum(step / warm_up, decay)


class SmallRBT(RBT):
    """RBT at a size that a CPU can train."""

    settings_type = SmallRBTSettings
    online_defaults: ClassVar[dict[str, Any]] = {"model_learning_rate": 2e-3, "lowest_rate": 0.1, "batch_steps": 1_000}


def draw_sample_starts(bags: BagTable, length: int, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw bags in proportion to their lengths, and for each a random sample of `length` steps that contains it.

    A start may be negative, since the data is read cyclically.
    """
    bag_indices = rng.choice(len(bags.starts), shape, p=bags.lengths / bags.lengths.sum())
    return rng.integers(bags.stops[bag_indices] - length, bags.starts[bag_indices], endpoint=True)


def get_bag_targets(bags: BagTable, starts: Array, length: int) -> tuple[Array, Array]:
    """Return (sample, step) arrays with each bag's length and reward at its last step, and 0 elsewhere.

    As in the authors' script for fixed lengths, a bag that the sample truncates gets its even-split reward.
    """
    bag_length, bag_reward = np.zeros((len(starts), length), np.int64), np.zeros((len(starts), length), np.float32)
    for sample, start in enumerate(starts.tolist()):
        # Of several overlapping bags that reach the sample's last step, only the first can be complete.
        stop = min(bags.starts.searchsorted(start + length), bags.stops.searchsorted(start + length) + 1)
        overlapping = slice(bags.stops.searchsorted(start, "right"), stop)
        bag_starts, bag_stops = bags.starts[overlapping] - start, bags.stops[overlapping] - start
        stops = bag_stops.clip(max=length)
        lengths = stops - bag_starts.clip(0)
        bag_length[sample, stops - 1] = lengths
        bag_reward[sample, stops - 1] = bags.rewards[overlapping] * lengths / (bag_stops - bag_starts)
    return bag_length, bag_reward


def _get_window_indices(starts: Array, length: int, data: Data) -> Array:
    """Return (window, step) indices. They wrap around at both ends of `data`, so no padding is needed."""
    return (starts[:, None] + np.arange(length)) % len(data)


def _join_samples(samples: Array, samples_per_row: int) -> Array:
    """Concatenate consecutive samples of a (sample, step, ...) array into rows. Zeros pad the last row."""
    if padding := -len(samples) % samples_per_row:
        samples = np.concatenate((samples, np.zeros((padding, *samples.shape[1:]), samples.dtype)))
    return samples.reshape(len(samples) // samples_per_row, -1, *samples.shape[2:])

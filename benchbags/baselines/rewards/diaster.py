"""Diaster: Lin et al., "Episodic Return Decomposition by Difference of Implicitly Assigned Sub-Trajectory Reward".

A GRU learns the return of a sub-trajectory. An MLP is regressed on its first differences, and gives the step rewards.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.nn.adam import Adam, compute_cosine_factor
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.rewards.learned import Blocks, LearnedRewardSettings, round_up_capacity
from benchbags.baselines.rewards.markovian import StackedMarkovianRewardModel
from benchbags.datasets.data import Data
from benchbags.datasets.segments import BagTable
from benchbags.tracks.run import Run

_MIN_STD = 0.1


class DiasterSettings(LearnedRewardSettings):
    model_updates: int = Field(default=1_000, ge=1)
    first_round_updates: int = Field(default=300, ge=1)
    round_updates: int = Field(default=10, ge=1)
    model_learning_rate: float = Field(default=5e-3, gt=0)
    model_width: int = Field(default=64, ge=1, le=4_096, description="units in each hidden layer of the MLP")
    gru_width: int = Field(default=32, ge=1, le=4_096)
    batch_bags: int = Field(default=16, ge=1, le=4_096, description="bags in a batch")


class StackedGRU:
    """One GRU with a scalar output for each generator in `rngs`."""

    def __init__(self, input_size: int, width: int, rngs: Sequence[np.random.Generator], device: torch.device) -> None:
        self._input, self._recurrent = (StackedMLP((n, 3 * width), "relu", rngs, device) for n in (input_size, width))
        self._output = StackedMLP((width, 1), "relu", rngs, device)
        layers = {"input": self._input, "recurrent": self._recurrent, "output": self._output}
        self.parameters = prefix_keys(**{name: layer.parameters for name, layer in layers.items()})
        # A return is a long sum, so the units start with time constants of 150 to 8,000 steps. A unit is then a moving
        # average, and its product with the time constant is a running sum.
        log_time_constants = torch.linspace(5, 9, width, device=device)[:, None]
        self._gains = log_time_constants.exp()
        with torch.no_grad():
            self._input.biases[0][:, width : 2 * width] = log_time_constants
            self._output.weights[0].zero_()

    def __call__(self, inputs: Tensor, resets: Tensor) -> Tensor:
        """Map (run, feature, step, sequence) to (run, step, sequence). The state is 0 before a step in `resets`."""
        weight, bias = self._recurrent.weights[0], self._recurrent.biases[0]
        width, shape = weight.shape[2], inputs.shape[2:]
        gate_inputs, candidate_inputs = self._input(inputs.flatten(2)).unflatten(2, shape).split(2 * width, 1)
        state, states = inputs.new_zeros(len(inputs), width, shape[1]), []
        for gate_input, candidate_input, keep_mask in zip(
            gate_inputs.unbind(2), candidate_inputs.unbind(2), (~resets)[:, None].to(inputs).unbind(2), strict=True
        ):
            state = _step_gru(state, gate_input, candidate_input, keep_mask, weight, bias)
            states.append(state)
        return self._output(self._gains * torch.stack(states, 2).flatten(2))[:, 0].unflatten(1, shape)


@fused
def _step_gru(
    state: Tensor, gate_input: Tensor, candidate_input: Tensor, keep_mask: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """Return the next state. Only one step is fused, because compiling would unroll the loop over a bag's steps."""
    state = state * keep_mask
    gate_state, candidate_state = torch.baddbmm(bias, weight, state).split(2 * weight.shape[2], 1)
    reset_gate, update_gate = (gate_input + gate_state).sigmoid().chunk(2, 1)
    return torch.addcmul(candidate_input, reset_gate, candidate_state).tanh().lerp(state, update_gate)


class Diaster(StackedMarkovianRewardModel[DiasterSettings]):
    """Diaster on normalized rewards. Batches are (run, step, bag, ...), and padded after each bag's end."""

    settings_type = DiasterSettings
    reward_dtype = np.float32

    def __init__(self, settings: DiasterSettings, runs: Sequence[Run], observation_dim: int, action_dim: int) -> None:
        super().__init__(settings, runs, observation_dim, action_dim)
        input_size, width = observation_dim + action_dim, settings.model_width
        rngs = [rng.spawn(1)[0] for rng in self.make_rngs(0)]
        self.gru = StackedGRU(input_size, settings.gru_width, rngs, self.device)
        self.mlp = StackedMLP((input_size, width, width, 1), "relu", rngs, self.device)
        parameters = prefix_keys(gru=self.gru.parameters, mlp=self.mlp.parameters)
        self.optimizer = Adam(parameters, settings.model_learning_rate)
        self.normalizers = [RunningNormalizer(input_size, torch.device("cpu"), _MIN_STD) for _ in runs]

    def update(self, inputs: Tensor, lengths: Tensor, cuts: Tensor, rewards: Tensor, progress: Tensor) -> Tensor:
        """Make one step on the return loss and the step loss. Each bag is split before its step `cuts`."""
        steps = torch.arange(inputs.shape[1], device=self.device)[:, None]
        inputs, is_cut = inputs.permute(0, 3, 1, 2), steps == cuts[:, None]
        # One GRU pass covers both the split bags and the complete bags.
        returns = self.gru(inputs.repeat(1, 1, 1, 2), torch.cat((is_cut, torch.zeros_like(is_cut)), 2))
        loss = self.compute_loss(returns, inputs, lengths, cuts, rewards)
        return self.optimizer.minimize(loss, compute_cosine_factor(progress[0]))

    @fused
    def compute_loss(self, returns: Tensor, inputs: Tensor, lengths: Tensor, cuts: Tensor, rewards: Tensor) -> Tensor:
        """Return the return loss plus the step loss, given the GRU's `returns` on the split and the complete bags."""
        steps = torch.arange(returns.shape[1], device=self.device)[:, None]
        partial_returns, full_returns = returns.chunk(2, 2)
        is_last, is_valid = steps == lengths[:, None] - 1, steps < lengths[:, None]
        predicted = (partial_returns * (is_last | (steps == cuts[:, None] - 1))).sum(1)
        return_loss = (predicted - rewards).square().mean(1) / lengths.square().sum(1) * lengths.shape[1]

        full_returns = torch.where(is_last, rewards[:, None], full_returns.detach())
        differences = full_returns.diff(dim=1, prepend=torch.zeros_like(full_returns[:, :1]))
        errors = self.mlp(inputs.flatten(2)).view_as(differences) - differences
        step_loss = (errors.square() * is_valid).sum((1, 2)) / lengths.sum(1)
        return return_loss + step_loss

    def predict_runs(self, run_indices: slice, data: Sequence[Data], steps: slice) -> Tensor:
        pairs = zip(self.normalizers[run_indices], data, strict=True)
        inputs = torch.stack([normalize(_get_inputs(run_data, steps)) for normalize, run_data in pairs])
        return self.mlp(inputs.to(self.device).mT, run_indices)[:, 0]

    def sample_batches(self, run_index: int, data: Data, rng: np.random.Generator, update_count: int) -> Blocks:
        bags, normalizer = BagTable.from_data(data), self.normalizers[run_index]
        normalizer.add(_get_inputs(data, slice(normalizer.count, len(data))))
        mean, scale = self.compute_reward_scaling(run_index, data)
        rewards = ((bags.rewards - mean * bags.lengths) / scale).astype(np.float32)
        steps = np.arange(round_up_capacity(32, bags.lengths.max()))[:, None]
        for index, bag_indices in enumerate(rng.integers(len(rewards), size=(update_count, self.settings.batch_bags))):
            lengths = bags.lengths[bag_indices]
            inputs = normalizer(_get_inputs(data, bags.starts[bag_indices] + np.minimum(steps, lengths - 1))).numpy()
            progress = np.array(index / update_count, np.float32)
            cuts = rng.integers(lengths) + 1
            yield [array[None] for array in (inputs, lengths, cuts, rewards[bag_indices], progress)]


def _get_inputs(data: Data, steps: Array | slice) -> Array:
    return np.concatenate((data.observations[steps], data.actions[steps]), -1)

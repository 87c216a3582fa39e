"""`flow-bc`: flow matching (Lipman et al., 2023) over the action chunks of Diffusion Policy (Chi et al., 2023).

The flow models the residual of a linear regression from the state to the chunk. Its network predicts the clean
residual, and not the velocity, which a network narrower than the chunk could not represent.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.cloning.chunks import MAX_CHUNK_LENGTH, ChunkSettings, stack_actions
from benchbags.baselines.cloning.linear_fits import fit_linear_base, fit_state_encoder
from benchbags.baselines.nn.adam import Adam, compute_cosine_factor
from benchbags.baselines.nn.cuda_graphs import capture_method
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.gated_networks import StackedGatedNetwork
from benchbags.baselines.nn.sampling import sample_minibatches
from benchbags.baselines.nn.training_loop import check_finite, run_updates
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.tasks.actions import ActionRange, check_continuous
from benchbags.tasks.flow_policy import FlowPolicy
from benchbags.tracks.run import Run

_WARM_UP_FRACTION = 0.05
_MAX_NOISE_BLOCK_SIZE = 2**22  # random numbers that are copied to the device together


class FlowSettings(ChunkSettings):
    chunk_length: int = Field(default=16, ge=1, le=MAX_CHUNK_LENGTH, description="actions predicted at a time")
    flow_steps: int = Field(default=3, ge=1, le=1_000, description="Euler steps from noise to a chunk")
    state_noise: float = Field(default=0.02, ge=0, description="the std of the noise on standardized training states")
    updates: int = Field(default=4_000, ge=1)
    batch_size: int = Field(default=256, ge=1, le=65_536)
    learning_rate: float = Field(default=6e-3, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    width: int = Field(default=128, ge=1, le=4_096)
    blocks: int = Field(default=3, ge=1, le=64, description="residual blocks of the network")


class FlowBC:
    """One stacked flow policy for each run. Tensors are (run, example, feature)."""

    def __init__(self, draws: Sequence[Demonstrations], runs: Sequence[Run], settings: FlowSettings) -> None:
        self.runs, self.settings, self.device = runs, settings, torch.device(runs[0].device)
        self.rngs = [np.random.default_rng(run.seed) for run in runs]
        chunked_draws = [stack_actions(draw, settings.chunk_length) for draw in draws]
        self.bounds = ActionRange.from_space(chunked_draws[0].action_space)
        self.encoders = [fit_state_encoder(draw) for draw in draws]
        states = [encoder(draw.observations) for encoder, draw in zip(self.encoders, draws, strict=True)]
        chunks = [self.bounds.to_unit(draw.actions) for draw in chunked_draws]
        self.bases = list(map(fit_linear_base, states, chunks))

        self.states, self.chunks = self._stack_on_device(states), self._stack_on_device(chunks)
        self.base_weight, self.base_bias, self.residual_scale = map(
            self._stack_on_device, zip(*self.bases, strict=True)
        )
        self._run_indices = torch.arange(len(runs), device=self.device)[:, None]
        self.state_dim, self.chunk_dim = self.states.shape[2], self.chunks.shape[2]

        sizes = self.state_dim + self.chunk_dim + 1, settings.width, self.chunk_dim
        self.network = StackedGatedNetwork(sizes, settings.blocks, self.rngs, self.device)
        self.optimizer = Adam(self.network.parameters, settings.learning_rate, settings.weight_decay)
        self._update = capture_method(self._train_step, self.device)

    @fused
    def loss(self, batch: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        """Return each run's squared error in the residual, estimated from a point on the line to it from noise."""
        state_noise, chunk_noise = noise.split((self.state_dim, self.chunk_dim), 2)
        # The chunk is not perturbed with the state, so the policy learns to return to the demonstration.
        states = self.states[self._run_indices, batch] + self.settings.state_noise * state_noise
        base_chunks = torch.baddbmm(self.base_bias, states, self.base_weight)
        residuals = (self.chunks[self._run_indices, batch] - base_chunks) / self.residual_scale
        noisy_residuals = chunk_noise.lerp(residuals, times)
        estimates = self.network(torch.cat((states, times * noisy_residuals, 2 * times - 1), 2))
        return (estimates - residuals).square().mean((1, 2))

    def train(self) -> list[FlowPolicy]:
        losses = run_updates(self._update, self._sample_blocks(), self.device)
        check_finite(losses, self.runs, "flow matching", "at update {:,}")
        for run, loss in zip(self.runs, losses[-len(losses) // 10 :].mean(0).tolist(), strict=True):
            run.log({"step": len(losses), "flow_loss": loss})
        return [self.export_policy(run_index) for run_index in range(len(self.runs))]

    def export_policy(self, run_index: int) -> FlowPolicy:
        return FlowPolicy(
            self.settings.chunk_length,
            self.settings.executed_steps,
            self.encoders[run_index],
            self.bases[run_index],
            self.network.export_network(run_index),
            self.bounds,
            self.settings.flow_steps,
            self.runs[run_index].seed,
        )

    def _sample_blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the inputs of `loss` for several updates. Each input has its own stream, whatever the block size."""
        settings, noise_dim = self.settings, self.state_dim + self.chunk_dim
        time_rngs, noise_rngs = zip(*(rng.spawn(2) for rng in self.rngs), strict=True)
        subsets = [np.arange(self.states.shape[1])] * len(self.runs)
        block_size = max(1, _MAX_NOISE_BLOCK_SIZE // (len(self.runs) * settings.batch_size * noise_dim))
        progress_callback = self.runs[0].progress
        for (batches,) in sample_minibatches(
            subsets, self.rngs, settings.batch_size, settings.updates, progress_callback
        ):
            for block in np.split(batches, range(block_size, len(batches), block_size)):
                shape = len(block), settings.batch_size
                times = np.stack([rng.random((*shape, 1), np.float32) for rng in time_rngs], 1)
                noise = np.stack([rng.standard_normal((*shape, noise_dim), np.float32) for rng in noise_rngs], 1)
                yield block, times, noise

    def _train_step(self, batch: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        progress = (self.optimizer.step_count + 0.5) / self.settings.updates
        lr_factor = (progress / _WARM_UP_FRACTION).clamp(max=1) * compute_cosine_factor(progress)
        return self.optimizer.minimize(self.loss(batch, times, noise), lr_factor)

    def _stack_on_device(self, arrays: Sequence[Array]) -> Tensor:
        return torch.from_numpy(np.stack(arrays, dtype=np.float32)).to(self.device)


def imitate_seeds(data: Demonstrations | list[Demonstrations], runs: Sequence[Run]) -> list[FlowPolicy]:
    draws = list_draws(data, len(runs))
    check_continuous(draws[0].action_space, "flow-bc")
    return FlowBC(draws, runs, FlowSettings.from_params(runs[0].params)).train()


imitate_seeds.takes_draws = True  # type: ignore[attr-defined]
DEFAULTS = FlowSettings().model_dump()

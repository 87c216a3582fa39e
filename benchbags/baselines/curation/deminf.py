"""DemInf: Hejna et al., "Robot Data Curation with Mutual Information Estimators", 2025.

A step's score is its contribution to a k-nearest-neighbor estimate of the mutual information between states and
actions, each of which is embedded by a beta-VAE.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, scale_progress
from benchbags.baselines.nn.adam import Adam
from benchbags.baselines.nn.cuda_graphs import capture_cuda_graph
from benchbags.baselines.nn.networks import StackedMLP
from benchbags.baselines.nn.normalization import RunningNormalizer
from benchbags.baselines.nn.sampling import gather_batch, sample_minibatches
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.nn.training_loop import check_finite, run_updates
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Demonstrations
from benchbags.datasets.segments import find_episode_lengths, sum_per_episode
from benchbags.tracks.run import Run

_NEIGHBOR_COUNTS = 5, 6, 7
_ESTIMATOR_BATCH_SIZE = 1_024
_PASS_COUNT = 4
_CLIP_PERCENTILES = 1, 99


class DemInfSettings(Settings):
    state_latents: int = Field(default=8, ge=1, le=1_024)
    action_latents: int = Field(default=3, ge=1, le=1_024)
    beta: float = Field(default=0.2, ge=0, description="the weight of each VAE's KL term")
    updates: int = Field(default=300, ge=1, description="gradient updates of each VAE")
    batch_size: int = Field(default=256, ge=1, le=65_536)
    learning_rate: float = Field(default=3e-3, gt=0)
    width: int = Field(default=64, ge=1, le=4_096)
    by_episode: bool = Field(default=False, description="whether each step gets its episode's mean, as in the paper")


DEFAULTS = DemInfSettings().model_dump()


def score_steps(data: Demonstrations, run: Run) -> Array:
    settings, rng = DemInfSettings.from_params(run.params), np.random.default_rng(run.seed)
    inputs = (data.observations, settings.state_latents), (data.one_hot().actions, settings.action_latents)
    states, actions = (
        embed_samples(samples, latent_dim, settings, rng, run, scale_progress(run.progress, index / 2, 1 / 2))
        for index, (samples, latent_dim) in enumerate(inputs)
    )
    scores = np.zeros(len(data))
    for _ in range(_PASS_COUNT):
        for batch in np.array_split(rng.permutation(len(data)), math.ceil(len(data) / _ESTIMATOR_BATCH_SIZE)):
            scores[batch] += estimate_information(states[batch], actions[batch]) / _PASS_COUNT
    scores = scores.clip(*np.percentile(scores, _CLIP_PERCENTILES))
    lengths = find_episode_lengths(data)
    return (sum_per_episode(data, scores) / lengths).repeat(lengths) if settings.by_episode else scores


def estimate_information(states: Tensor, actions: Tensor) -> Array:
    """Return each pair's term of the Kraskov-Stoegbauer-Grassberger estimator, up to a constant."""
    distances = torch.cdist(states, states).fill_diagonal_(0), torch.cdist(actions, actions).fill_diagonal_(0)
    # Column 0 is the pair itself, so column k is the distance to its k-th neighbor in the joint space.
    joint_distances = torch.maximum(*distances).topk(min(max(_NEIGHBOR_COUNTS) + 1, len(states)), largest=False).values
    radii = [joint_distances[:, min(count, len(states) - 1), None] for count in _NEIGHBOR_COUNTS]
    # Each count includes the pair itself, which is the estimator's "+ 1".
    counts = np.array([np.count_nonzero(each.numpy() < radius.numpy(), 1) for each in distances for radius in radii])
    return -torch.from_numpy(counts.clip(min=1)).digamma().sum(0).numpy() / len(radii)


def embed_samples(
    samples: Array,
    latent_dim: int,
    settings: DemInfSettings,
    rng: np.random.Generator,
    run: Run,
    progress: ProgressCallback,
) -> Tensor:
    """Train a beta-VAE on `samples`, and return their mean latents on the CPU, of shape (steps, latent_dim)."""
    device, input_dim, hidden = torch.device(run.device), samples.shape[1], (settings.width, settings.width)
    inputs = RunningNormalizer.from_samples(samples, device)(samples)
    encoder = StackedMLP((input_dim, *hidden, 2 * latent_dim), "relu", [rng], device)
    decoder = StackedMLP((latent_dim, *hidden, input_dim), "relu", [rng], device)
    optimizer = Adam(prefix_keys(encoder=encoder.parameters, decoder=decoder.parameters), settings.learning_rate)

    def update(batch: Tensor, noise: Tensor) -> Tensor:
        targets = gather_batch(inputs, batch)
        mean, log_variance = encoder(targets).chunk(2, 1)
        errors = decoder(mean + (log_variance / 2).exp() * noise) - targets
        kl_divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return optimizer.minimize((errors.square().sum(1) + settings.beta * kl_divergence).mean(1))

    def sample_blocks() -> Iterator[tuple[Array, Array]]:
        steps = [np.arange(len(samples))]
        for (block,) in sample_minibatches(steps, [rng], settings.batch_size, settings.updates, progress):
            yield block, rng.standard_normal((len(block), 1, latent_dim, settings.batch_size), np.float32)

    losses = run_updates(capture_cuda_graph(update, device), sample_blocks(), device)
    check_finite(losses, [run], "the VAE", "in update {:,}")
    with torch.no_grad():
        return torch.cat([encoder(chunk.T[None])[0, :latent_dim].T for chunk in inputs.split(2_048)]).cpu()

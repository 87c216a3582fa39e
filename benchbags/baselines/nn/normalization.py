"""Running normalization of observations and returns."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.nn.training_loop import copy_to_device

# A feature with a smaller std is not scaled. Otherwise a contact that never occurs in the data would be huge later.
_MIN_STD = 1e-3
_CHUNK_SIZE = 65_536
_SPARSE_FRACTION = 0.25
SPARSE_DIVISOR = 4
MAX_SCALED_RETURN = 5.0
_MIN_RETURN_SCALE = 1e-8


class RunningNormalizer:
    """Normalization by the mean and the standard deviation (at least `floor`) of all samples added so far."""

    def __init__(self, feature_count: int, device: torch.device, floor: float = 0.0) -> None:
        self._floor = floor
        self.mean, self.scale = torch.zeros(feature_count, device=device), torch.ones(feature_count, device=device)
        self._moments = torch.zeros(3, feature_count, dtype=torch.float64)  # the sums of x**0, x and x**2

    @classmethod
    def from_samples(cls, samples: Array, device: torch.device) -> Self:
        normalizer = cls(samples.shape[1], device)
        normalizer.add(samples)
        return normalizer

    @property
    def state(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "scale": self.scale, "moments": self._moments}

    @property
    def count(self) -> int:
        return int(self._moments[0, 0])

    def add(self, samples: Array) -> None:
        self.accumulate(samples)
        for tensor, values in zip((self.mean, self.scale), self.compute_statistics(), strict=True):
            tensor.copy_(torch.from_numpy(values))

    def accumulate(self, samples: Array) -> None:
        """Add `samples` to the sums on the host, without changing `mean` and `scale`."""
        count, total, squares = self._moments.numpy()
        for start in range(0, len(samples), _CHUNK_SIZE):
            chunk = samples[start : start + _CHUNK_SIZE].astype(np.float64)
            count += len(chunk)
            total += chunk.sum(0)
            squares += np.square(chunk).sum(0)

    def compute_statistics(self) -> tuple[Array, Array]:
        """Return the mean and the scale of the accumulated samples."""
        count, total, _ = self._moments.numpy()
        return total / count, self._compute_scale()

    def __call__(self, samples: Array | Tensor) -> Tensor:
        return (torch.as_tensor(samples).to(self.mean) - self.mean).div_(self.scale)

    def _compute_scale(self) -> Array:
        std = _compute_std(*self._moments.numpy()).clip(min=self._floor)
        return np.where(std < _MIN_STD, 1, std)


class SparseAwareNormalizer(RunningNormalizer):
    """A normalizer that divides each sparse feature by a multiple of its largest magnitude instead.

    Divided by their std, many features that are mostly 0, such as contact forces, would dominate the first layer. A
    feature stays sparse once it has been exactly 0 in more than `_SPARSE_FRACTION` of the samples.
    """

    def __init__(self, feature_count: int, device: torch.device, floor: float = 0.0) -> None:
        super().__init__(feature_count, device, floor)
        # Each feature's count of zeros, largest fraction of zeros so far, and largest magnitude.
        self._sparsity = torch.zeros(3, feature_count, dtype=torch.float64)

    @property
    def state(self) -> dict[str, Tensor]:
        return super().state | {"sparsity": self._sparsity}

    def accumulate(self, samples: Array) -> None:
        zero_count, max_zero_fraction, max_magnitude = self._sparsity.numpy()
        zero_count += (samples == 0).sum(0)
        np.maximum(max_zero_fraction, zero_count / (self.count + len(samples)), out=max_zero_fraction)
        np.maximum(max_magnitude, abs(samples).max(0), out=max_magnitude)
        super().accumulate(samples)

    def _compute_scale(self) -> Array:
        _, max_zero_fraction, max_magnitude = self._sparsity.numpy()
        sparse_scale = (SPARSE_DIVISOR * np.where(max_magnitude > 0, max_magnitude, 1)).clip(min=self._floor)
        return np.where(max_zero_fraction > _SPARSE_FRACTION, sparse_scale, super()._compute_scale())


class ReturnScaler:
    """Statistics of G, the discounted sum of rewards since the start of an episode, in each environment of each run."""

    def __init__(self, run_count: int, num_envs: int) -> None:
        self._returns = np.zeros((run_count, num_envs))
        self._moments = np.zeros((run_count, 3))  # the sums of G**0, G and G**2
        self._max_magnitudes = np.zeros(run_count)

    @property
    def state(self) -> dict[str, Tensor]:
        arrays = {"returns": self._returns, "moments": self._moments, "max_magnitudes": self._max_magnitudes}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def add(self, run_index: int, rewards: Array, env_indices: Array, episode_ends: Array, discount: float) -> None:
        """Add steps of one run. Each environment's steps must be in chronological order."""
        order = env_indices.argsort(kind="stable")
        env_indices, continues, returns = env_indices[order], ~episode_ends[order], rewards[order].astype(np.float64)
        is_first = np.diff(env_indices, prepend=-1) > 0
        returns[is_first] += discount * self._returns[run_index, env_indices[is_first]]
        # A parallel prefix scan: after the pass with a given `shift`, each sum covers the last 2 * shift steps.
        weights, shift = discount * (np.roll(continues, 1) & ~is_first), 1
        while weights.any():
            returns[shift:] += weights[shift:] * returns[:-shift]
            weights[shift:] *= weights[:-shift]
            shift *= 2
        is_last = np.roll(is_first, -1)
        self._returns[run_index, env_indices[is_last]] = (returns * continues)[is_last]
        self._moments[run_index] += len(returns), returns.sum(), np.square(returns).sum()
        self._max_magnitudes[run_index] = abs(returns).max(initial=self._max_magnitudes[run_index])

    def reset(self, run_index: int) -> None:
        """Discard everything that has been added for one run."""
        for array in (self._returns, self._moments, self._max_magnitudes):
            array[run_index] = 0

    def get_scale(self, run_index: int) -> float:
        """Return max(std G, max |G| / MAX_SCALED_RETURN), or 1 while every reward has been 0."""
        std = _compute_std(*self._moments[run_index])
        scale = max(std, self._max_magnitudes[run_index] / MAX_SCALED_RETURN)
        return float(scale) if scale > _MIN_RETURN_SCALE else 1.0


def _compute_std(count: Array, total: Array, squares: Array) -> Array:
    return np.sqrt(np.maximum(squares / count - np.square(total / count), 0))


class StackedNormalizer:
    """One `RunningNormalizer` for each run, applied to (run, feature, example) tensors."""

    def __init__(
        self,
        run_count: int,
        feature_count: int,
        device: torch.device,
        floor: float = 0.0,
        normalizer_type: type[RunningNormalizer] = RunningNormalizer,
    ) -> None:
        self._mean = torch.zeros(run_count, feature_count, 1, device=device)
        self._scale = torch.ones(run_count, feature_count, 1, device=device)
        self._normalizers = [normalizer_type(feature_count, device, floor) for _ in range(run_count)]
        for run_index, normalizer in enumerate(self._normalizers):
            normalizer.mean, normalizer.scale = self._mean[run_index, :, 0], self._scale[run_index, :, 0]

    @property
    def state(self) -> dict[str, Tensor]:
        return prefix_keys(**{str(index): normalizer.state for index, normalizer in enumerate(self._normalizers)})

    def accumulate(self, run_index: int, observations: Array) -> None:
        """Add one run's `observations` on the host. They take effect at the next `sync_statistics`."""
        self._normalizers[run_index].accumulate(observations)

    def sync_statistics(self) -> None:
        """Copy the statistics of all runs to the device together. Every run must have samples."""
        statistics = np.array([normalizer.compute_statistics() for normalizer in self._normalizers], np.float32)
        mean, scale = copy_to_device(statistics, self._mean.device)[..., None].unbind(1)
        self._mean.copy_(mean)
        self._scale.copy_(scale)

    def add_new_samples(self, run_index: int, observations: Array) -> None:
        """Add the entries of `observations`, an append-only array, that earlier calls have not added."""
        normalizer = self._normalizers[run_index]
        normalizer.add(observations[normalizer.count :])

    def export_statistics(self, run_indices: slice) -> tuple[Array, Array]:
        """Return NumPy copies of the means and the scales, each as (run, 1, feature)."""
        mean, scale = (tensor[run_indices].mT.numpy(force=True).copy() for tensor in (self._mean, self._scale))
        return mean, scale

    def __call__(self, states: Tensor) -> Tensor:
        return (states - self._mean).div_(self._scale)

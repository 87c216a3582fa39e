"""Policy files: the built-in demonstrators (three per task and generation) and users' files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from benchbags._util.arrays import Array
from benchbags._util.files import write_atomically
from benchbags.errors import BenchbagsError
from benchbags.tasks import LATEST_GENERATION, get_generation_directory
from benchbags.tasks.actions import UNIT_RANGE, ActionRange, ActionSpace, Choices
from benchbags.tasks.policies import NetworkPolicy

LEVELS = ("weak", "medium", "expert")


class Demonstrator:
    """A network with actions in [-1, 1].

    It runs in float64, so that differences between BLAS builds and batch sizes vanish when actions are quantized.
    """

    def __init__(self, tensors: dict[str, Array]) -> None:
        network = NetworkPolicy.from_arrays(tensors)
        self._network = replace(network, weights=[weight.astype(np.float64) for weight in network.weights])
        self.dims = network.weights[0].shape[1], network.weights[-1].shape[2]

    @classmethod
    def load_builtin(cls, task: str, level: str, generation: int = LATEST_GENERATION) -> "Demonstrator":
        return cls.from_file(get_generation_directory(generation) / f"{task}-{level}.safetensors")

    @classmethod
    def from_file(cls, path: Path) -> "Demonstrator":
        try:
            demonstrator = cls(load_file(path))
            if not np.isfinite(demonstrator(np.zeros((1, demonstrator.dims[0])))).all():
                raise ValueError("its weights are not finite")
        except (SafetensorError, OSError, KeyError, IndexError, ValueError, TypeError) as error:
            raise BenchbagsError(
                f"{path} is not a policy file of `benchbags train-demonstrator` or `train` ({error})."
            ) from error
        return demonstrator

    def __call__(self, observations: Array) -> Array:
        return self._network.compute_unit_actions(observations)

    def to_policy(self, space: ActionSpace, observation_dim: int) -> NetworkPolicy:
        """Return the policy for a task, or raise a ValueError that describes the mismatch."""
        choices = Choices.from_space(space) if isinstance(space, Discrete) else None
        if self.dims != (dims := (observation_dim, choices.n if choices else space.shape[0])):
            raise ValueError(f"maps {self.dims[0]} observations to {self.dims[1]} actions, not {dims[0]} to {dims[1]}")
        if self._network.choices not in (None, choices):
            raise ValueError(f"acts with {self._network.choices}")
        if choices:
            return replace(self._network, choices=choices)
        return self.scale_to_bounds(ActionRange.from_space(space))

    def scale_to_bounds(self, bounds: ActionRange) -> NetworkPolicy:
        """Return the policy scaled to `bounds`, unless the file has its own bounds, as one from `train` does."""
        has_unit_bounds = np.array_equal(self._network.bounds, UNIT_RANGE)
        return replace(self._network, bounds=bounds) if has_unit_bounds else self._network


def write_policy_file(path: Path, tensors: dict[str, Array], task_key: str) -> None:
    """Write a network's tensors, given in any supported layout, in the newest format."""
    arrays = NetworkPolicy.from_arrays(tensors).to_arrays()
    write_atomically(path, save(arrays, {"format_version": "2", "task": task_key}))

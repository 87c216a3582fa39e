"""Behavior cloning of several runs at once. Each method subclasses `Cloner` and defines its own `loss`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback
from benchbags.baselines.nn.adam import Adam, compute_cosine_factor
from benchbags.baselines.nn.cuda_graphs import capture_method
from benchbags.baselines.nn.demonstration_tensors import DemonstrationTensors
from benchbags.baselines.nn.fusion import fused
from benchbags.baselines.nn.gaussians import StackedGaussians
from benchbags.baselines.nn.sampling import sample_minibatches
from benchbags.baselines.nn.training_loop import check_finite, run_updates
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.tasks.policies import Activation, NetworkPolicy
from benchbags.tracks.run import Run

_MAX_LOGGED_ERROR_STEPS = 2_000


class CloningSettings(Settings):
    """The settings of a `Cloner`. The defaults are those of `bc-large`."""

    epochs: int = Field(default=100, ge=1, description="passes of each network over its data")
    batch_size: int = Field(default=256, ge=1, le=65_536)
    learning_rate: float = Field(default=3e-3, gt=0)
    schedule: Literal["constant", "cosine"] = "cosine"
    weight_decay: float = Field(default=0.1, ge=0)
    width: int = Field(default=128, ge=1, le=4_096, description="units in each of the two hidden layers")
    activation: Activation = "relu"
    squashed: bool = Field(default=True, description="whether tanh is applied to the mean action")

    @property
    def effective_learning_rate(self) -> float:
        return self.learning_rate

    def count_updates(self, step_count: float) -> int:
        return math.ceil(self.epochs * step_count / self.batch_size)


SettingsT = TypeVar("SettingsT", bound=CloningSettings)


class Cloner(Generic[SettingsT]):
    """Maximum-likelihood behavior cloning, with one stacked policy for each run."""

    pairs_type = DemonstrationTensors

    def __init__(self, pairs: DemonstrationTensors, runs: Sequence[Run], settings: SettingsT) -> None:
        self.pairs = pairs
        self.runs = runs
        self.settings = settings
        self.device = pairs.states.device
        self.rngs = [np.random.default_rng(run.seed) for run in runs]
        self.update_count = settings.count_updates(pairs.step_count)
        self.optimizer = Adam(self.build_model(), settings.effective_learning_rate, settings.weight_decay)
        self._update = capture_method(self._train_step, self.device)

    @classmethod
    def imitator(
        cls, settings: type[SettingsT], discrete: "type[Cloner[Any]] | None" = None, **fixed: Any
    ) -> Callable[..., list[NetworkPolicy]]:
        """Return an agent's `imitate_seeds` function that trains this class.

        Args:
            settings: The class that validates `run.params`.
            discrete: The class to train if the actions are discrete. Without it, such data is refused.
            **fixed: Settings that `run.params` cannot change.
        """

        def imitate_seeds(data: Demonstrations | list[Demonstrations], runs: Sequence[Run]) -> list[NetworkPolicy]:
            space = list_draws(data)[0].action_space
            cloner_type = discrete if discrete and isinstance(space, Discrete) else cls
            pairs = cloner_type.pairs_type(data, len(runs), runs[0].device)
            return cloner_type(pairs, runs, settings.from_params(runs[0].params | fixed)).train()

        imitate_seeds.takes_draws = True  # type: ignore[attr-defined]
        return imitate_seeds

    @fused
    def loss(self, batch: Tensor) -> Tensor:
        """Return each run's loss, of shape (run,). The default is -E[log pi(a|s)].

        Args:
            batch: Step indices, of shape (run, example). `self.pairs[batch]` gives their normalized states and their
                actions in [-1, 1], each of shape (run, feature, example).
        """
        return -self.policies.log_prob(*self.pairs[batch]).mean((1, 2))

    def build_model(self) -> dict[str, Tensor]:
        """Create the model, and return its trainable parameters by name."""
        self.policies = self.create_policies(self.rngs)
        return self.policies.parameters

    def get_layer_sizes(self, extra_input_dim: int, output_dim: int) -> tuple[int, ...]:
        return self.pairs.observation_dim + extra_input_dim, self.settings.width, self.settings.width, output_dim

    def create_policies(self, rngs: Sequence[np.random.Generator], extra_input_dim: int = 0) -> StackedGaussians:
        sizes = self.get_layer_sizes(extra_input_dim, self.pairs.action_dim)
        return StackedGaussians(sizes, self.settings.activation, rngs, self.device, self.settings.squashed)

    def export_policy(self, run_index: int) -> NetworkPolicy:
        members = slice(run_index, run_index + 1)
        return self.policies.export_policy(members, self.pairs.normalizers[run_index], self.pairs.bounds)

    def train(self) -> list[NetworkPolicy]:
        self.fit(self.runs[0].progress)
        return self.finish_training()

    def fit(self, progress_callback: ProgressCallback, step_indices: Sequence[Array] | None = None) -> None:
        """Make `update_count` updates. Each network samples from its entry of `step_indices`, or from all steps."""
        subsets = step_indices or [np.arange(self.pairs.step_count)] * len(self.runs)
        batches = sample_minibatches(subsets, self.rngs, self.settings.batch_size, self.update_count, progress_callback)
        run_updates(self._update, batches, self.device)

    def finish_training(self) -> list[NetworkPolicy]:
        """Return each run's policy, after checking and logging its mean absolute error on a sample of the data."""
        policies = [self.export_policy(run_index) for run_index in range(len(self.runs))]
        for run, policy, data in zip(self.runs, policies, self.pairs.data, strict=True):
            sample = data[:: len(data) // _MAX_LOGGED_ERROR_STEPS + 1]
            error = float(np.abs(policy(sample["observations"]) - sample["actions"]).mean())
            check_finite(torch.tensor([error]), [run], "cloning", "within {:,} updates", self.update_count)
            run.log({"step": self.update_count, "action_error": error})
        return policies

    def _train_step(self, batch: Tensor) -> Tensor:
        is_cosine = self.settings.schedule == "cosine"
        lr_factor = compute_cosine_factor(self.optimizer.step_count / self.update_count) if is_cosine else None
        return self.optimizer.minimize(self.loss(batch), lr_factor)

"""The interface between a reward model and the three tracks that use one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import torch
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback, ignore_progress
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Data, list_draws
from benchbags.tracks.run import Run

SettingsType = TypeVar("SettingsType", bound=Settings)
Phase: TypeAlias = Literal["dataset", "first round", "later round"]
Labeler: TypeAlias = Callable[[Data], Array]
"""A map from some steps of one run to the learner's reward for each."""


class RewardModel(ABC, Generic[SettingsType]):
    """One reward model per run. Online, a run's data ends with its last closed bag, and is only ever appended to."""

    settings_type: ClassVar[type[Settings]] = Settings
    online_defaults: ClassVar[dict[str, Any]] = {}
    """The settings whose defaults differ between the online track and a dataset."""
    needs_closed_bags: ClassVar[bool] = True
    """Whether a step can be labeled only once its bag's reward is known."""

    def __init__(self, settings: SettingsType, runs: Sequence[Run], observation_dim: int, action_dim: int) -> None:
        self.settings = settings
        self.runs = runs
        self.device = torch.device(runs[0].device)

    @abstractmethod
    def predict_rewards(self, run_index: int, data: Data, steps: slice) -> Array:
        """Estimate step rewards with the model of `runs[run_index]`.

        Args:
            run_index: The index into `runs`.
            data: All of that run's data.
            steps: The steps of `data` to label, with an explicit start and stop.

        Returns:
            The rewards, of shape (step,) and in the task's units.
        """

    def fit(self, data: Sequence[Data], update_count: int, progress: ProgressCallback = ignore_progress) -> None:
        """Continue training each run's model on its entry of `data`."""

    def get_update_budget(self, phase: Phase) -> int:
        """Return the number of updates in one fit."""
        return 0

    def count_updates(self, start: int, stop: int) -> int:
        """Return the updates due after collecting the steps from `start` to `stop`, counted from the warm-up's end."""
        return 0

    def to_learner_rewards(self, data: Data, rewards: Array) -> Array:
        """Convert the labels `rewards` of all of one run's `data` into the rewards that a learner trains on."""
        return rewards

    def compute_absorbing_reward(self, run_index: int, data: Data, rewards: Array) -> float:
        """Return the reward per step after a termination. The online loops subtract it from the learner's `rewards`."""
        return 0.0

    def create_labeler(self, run_index: int, data: Data) -> Labeler | None:
        """Return a labeler for the steps that arrive after `data`, or None if labeling them needs all of the data.

        It is valid until the next fit, and its cost must not depend on the size of `data`. It is given complete bags if
        `needs_closed_bags`, and otherwise steps without any bag.
        """
        return None

    def apply_labelers(self, labelers: Sequence[Any], steps: Sequence[Data]) -> list[Array]:
        """Apply each run's result of `create_labeler` to its entry of `steps`. The entries must be equally long."""
        return [labeler(run_steps) for labeler, run_steps in zip(labelers, steps, strict=True)]

    @property
    def relabel_limit(self) -> int | None:
        """The number of oldest labels that an online round recomputes, or None for all."""
        return None

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint saves and restores in place."""
        return {}

    def assign_credit(self, data: Data | Sequence[Data], progress: ProgressCallback) -> list[Array]:
        """Fit each run's model to a fixed dataset, shared or one per run, and return each run's (step,) rewards."""
        datasets = list_draws(data, len(self.runs))
        self.fit(datasets, self.get_update_budget("dataset"), progress)
        return [self.predict_dataset_rewards(run_index, dataset) for run_index, dataset in enumerate(datasets)]

    def predict_dataset_rewards(self, run_index: int, data: Data) -> Array:
        """Return the (step,) rewards of the fixed dataset to which the run's model has been fitted."""
        return self.predict_rewards(run_index, data, slice(0, len(data)))


RewardModelFactory: TypeAlias = Callable[[Sequence[Run], int, int], RewardModel[Any]]
"""A constructor that takes the runs, the observation dimension and the action dimension."""

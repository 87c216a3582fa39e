"""The online loop of `norm-sac`: short rounds, in which a step reaches the learner as soon as it has a reward.

A round is collected with the actor from before the previous round's updates, so a GPU makes them meanwhile.
Apart from the periodic relabeling, the cost of a round does not depend on the size of the buffer.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from benchbags._util.arrays import Array
from benchbags.baselines.learners.base import LearnerSpec, OnlineLearner
from benchbags.baselines.learners.loop import OnlineLoop, OnlineSettings
from benchbags.baselines.learners.rollout_buffer import RolloutBuffer
from benchbags.baselines.learners.streaming_labels import StreamingLabels
from benchbags.baselines.learners.streaming_replay import StreamingReplayBuffer
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.rewards.base import RewardModelFactory
from benchbags.baselines.rewards.nonparametric import Oracle
from benchbags.datasets.data import Data
from benchbags.errors import BenchbagsError
from benchbags.tasks.scoring import Policy
from benchbags.tracks.run import Run

_REPORTS_PER_RUN = 100


class StreamingSettings(OnlineSettings):
    round_steps: int = Field(default=200, ge=1, description="steps between two rounds of updates")
    relabel_interval: int = Field(
        default=4_000, ge=1, description="steps between two relabelings by a reward model that has no fit_interval"
    )


class StreamingLearner(OnlineLearner):
    discounts: Tensor
    """Each run's discount, as (run, 1, 1). It may change in place."""

    @abstractmethod
    def observe_steps(self, run_index: int, steps: Data) -> None:
        """Update one run's statistics on the host from its new steps."""

    @abstractmethod
    def observe_rewards(
        self, run_index: int, rewards: Array, env_indices: Array, episode_ends: Array, is_relabeled: bool
    ) -> None:
        """Add the rewards of new steps, or all rewards if `is_relabeled`, in time order within each environment."""

    @abstractmethod
    def sync_statistics(self) -> None:
        """Copy the statistics of all runs to the device, where `update` uses them."""

    @abstractmethod
    def sync_host_actor(self) -> None:
        """Copy the current actor to the host, where `act` uses it until the next call."""


def learn_online(
    envs: Any, runs: Sequence[Run], settings: StreamingSettings, spec: LearnerSpec, create_model: RewardModelFactory
) -> list[Policy]:
    if settings.round_steps < settings.environments:
        raise BenchbagsError(
            f"round_steps={settings.round_steps} must be at least environments={settings.environments}, since a round "
            "steps every environment."
        )
    return StreamingLoop(envs, runs, settings, spec, create_model).run()


class StreamingLoop(OnlineLoop[StreamingSettings, RolloutBuffer]):
    buffer_type = RolloutBuffer
    _learner: StreamingLearner
    _replay: StreamingReplayBuffer

    def run(self) -> list[Policy]:
        if self._runs[0].resumed:
            self._replay.rebuild_tables()
            if self._labels:
                self._labels.bags.rebuild_tables()
        return super().run()

    def collect_steps(self, step_count: int, is_warm_up: bool) -> None:
        super().collect_steps(step_count, is_warm_up)
        self._learner.sync_host_actor()

    def relabel_steps(self, steps_before: int) -> None:
        rollouts = self._buffer
        labels, is_relabeled = self._label_steps(steps_before)
        if not any(len(indices) for indices, _ in labels):
            return
        new_indices = self._replay.set_rewards(labels)
        for run_index, (indices, rewards) in enumerate(labels):
            if not len(indices):
                continue
            if len(new_indices[run_index]):
                self._learner.observe_steps(run_index, rollouts.get_steps(run_index, new_indices[run_index]))
            episode_ends = rollouts.get_episode_ends(run_index, indices)
            self._learner.observe_rewards(run_index, rewards, indices % rollouts.num_envs, episode_ends, is_relabeled)
        self._learner.sync_statistics()

    def report_round(self, steps_before: int) -> None:
        """Report only the first round, the last, and one per 1% of the budget. A report waits for the updates."""
        before, now = (_REPORTS_PER_RUN * steps // self._budget for steps in (steps_before, self._buffer.steps))
        if not steps_before or now > before or self._is_finished():
            super().report_round(steps_before)

    def _label_steps(self, steps_before: int) -> tuple[list[tuple[Array, Array]], bool]:
        """Return each run's newly labeled rollout indices with their rewards, and whether those are all its labels."""
        steps, run_indices = self._buffer.steps, range(len(self._runs))
        if not self._labels:
            indices = np.arange(steps_before, steps)
            return [(indices, self._buffer.get_true_rewards(run_index)[indices]) for run_index in run_indices], False
        update_count, interval = self._count_model_updates(steps_before), self._settings.relabel_interval
        is_periodic = not self._model.get_update_budget("later round") and steps // interval > steps_before // interval
        if steps_before and not update_count and not is_periodic:
            return self._labels.label_new_steps(steps_before), False
        self._model.fit(self._labels.update_closed_bags(), update_count)
        return [self._labels.relabel_steps(run_index) for run_index in run_indices], True

    def _create_buffers(self) -> dict[str, Tensor]:
        self._replay = StreamingReplayBuffer(self._buffer, self._settings.n_step, self._learner.discounts)
        self._labels = None if isinstance(self._model, Oracle) else StreamingLabels(self._model, self._buffer)
        return prefix_keys(replay=self._replay.state, labels=self._labels.state if self._labels else {})

    def _get_mean_reward(self, run_index: int) -> float:
        """Return the mean over as many steps as the warm-up has, since a round may hold no bag's reward."""
        steps = self._buffer.steps
        rewards = self._buffer.columns["rewards" if self._labels else "true_rewards"]
        return float(rewards[run_index, max(0, steps - self._settings.warm_up) : steps].mean())

    def _count_learner_updates(self) -> int:
        settings = self._settings
        steps_per_round = settings.round_steps // settings.environments * settings.environments
        round_count = 1 + math.ceil((self._budget - settings.warm_up) / steps_per_round)
        return round_count * settings.count_updates(settings.round_steps)

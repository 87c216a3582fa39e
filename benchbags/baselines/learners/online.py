"""The online loop of `sac` and `lean-sac`, which train on finished episodes and relabel after every round."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from benchbags.baselines.learners.base import LearnerSpec
from benchbags.baselines.learners.episode_buffer import EpisodeBuffer
from benchbags.baselines.learners.loop import OnlineLoop, OnlineSettings
from benchbags.baselines.learners.replay_buffer import ReplayBuffer
from benchbags.baselines.learners.reward_cache import RewardCache
from benchbags.baselines.nn.state_dict import prefix_keys
from benchbags.baselines.rewards.base import RewardModelFactory
from benchbags.tasks.scoring import Policy
from benchbags.tracks.run import Run


def learn_online(
    envs: Any, runs: Sequence[Run], settings: OnlineSettings, spec: LearnerSpec, create_model: RewardModelFactory
) -> list[Policy]:
    return EpisodicLoop(envs, runs, settings, spec, create_model).run()


class EpisodicLoop(OnlineLoop[OnlineSettings, EpisodeBuffer]):
    buffer_type = EpisodeBuffer
    _replay: ReplayBuffer

    def collect_steps(self, step_count: int, is_warm_up: bool) -> None:
        super().collect_steps(step_count, is_warm_up)
        if self._is_reward_free:
            self._buffer.truncate_episodes()

    def relabel_steps(self, steps_before: int) -> None:
        datasets = [self._buffer.get_completed_steps(run_index) for run_index in range(len(self._runs))]
        self._model.fit(datasets, self._count_model_updates(steps_before))
        for run_index, data in enumerate(datasets):
            rewards = self._reward_cache.relabel_rewards(run_index, data)
            self._learner.observe_data(run_index, data, rewards)
            self._replay.extend(run_index, data, rewards)
            logged_rewards = rewards if self._is_reward_free else data.rewards
            self._mean_rewards[run_index] = float(logged_rewards[-self._settings.round_steps :].mean())

    def _create_buffers(self) -> dict[str, Tensor]:
        self._reward_cache = RewardCache(self._model, self._budget)
        self._replay = ReplayBuffer(self._buffer, self._settings.n_step, self._settings.discount, self._context.device)
        self._mean_rewards = [0.0] * len(self._runs)
        return prefix_keys(labels=self._reward_cache.state)

    def _get_mean_reward(self, run_index: int) -> float:
        """Return the mean over the last round of the environment's rewards or, where it has none, of the labels."""
        return self._mean_rewards[run_index]

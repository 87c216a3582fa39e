"""Replaying a dataset's episodes, to compare them with the current behavior of its environment."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets import hdf5
from benchbags.datasets.data import LabeledEpisode
from benchbags.datasets.read import read_episodes, read_labeled_episodes, read_spaces
from benchbags.datasets.store import Dataset
from benchbags.tasks.gymnasium_simulator import ValidatedEnv
from benchbags.tasks.simulator import Simulator

_SAMPLED_EPISODES = 10
ROUNDING_TOLERANCE = 1e-5
MAX_FIRST_STEP_ERROR = 1e-2
_RECORDED_REWARD_TOLERANCE = 1e-3


class _StepErrors(NamedTuple):
    """The differences between a replayed step and the stored one."""

    observation: float
    reward: float = 0
    termination: bool = False
    early_truncation: bool = False


def find_env_mismatch(dataset: Dataset, simulator: Simulator) -> str | None:
    """Describe how the environment differs from the dataset's spaces, time limit or first episodes, if it does."""
    card, env = dataset.card, simulator.env
    if not simulator.matches_spaces(*read_spaces(dataset), wider_actions=bool(card.recipe.source)):
        return "its observation or action space differs"
    if json.loads(dataset.metadata["env_spec"]).get("max_episode_steps") not in (None, simulator.horizon):
        return "its time limit differs"
    # Only release 0.1 stored `inputs`. It took a source's mean return as the expert's, whatever the episodes were.
    if card.recipe.source and card.recipe.inputs:
        too_long = any(len(episode.actions) > simulator.horizon for episode in read_episodes(dataset))
        if too_long or card.returns.min == card.returns.max == 0:
            return "the expert's return comes from episodes that pass the time limit or have no rewards"
    episodes = read_labeled_episodes(dataset) if (dataset.path / hdf5.TRUTH_FILE).exists() else ()
    for index, labeled in enumerate(itertools.islice(episodes, _SAMPLED_EPISODES)):
        if card.recipe.source:
            mismatch = _find_recording_mismatch(env, labeled, card.actions_executed)
        else:
            mismatch = find_replay_mismatch(env, labeled)
        if mismatch:
            return f"in episode {index}, {mismatch}"
    return None


def find_replay_mismatch(
    env: ValidatedEnv, episode: LabeledEpisode, tolerance: float = ROUNDING_TOLERANCE
) -> str | None:
    """Describe the first step at which a replay differs from the episode. `tolerance` applies to the observations."""
    if episode.seed is None:
        return "it has no reset seed"
    for step, errors in enumerate(_replay_episode(env, episode)):
        flags_differ = errors.termination or errors.early_truncation
        if errors.observation > tolerance or errors.reward > ROUNDING_TOLERANCE or flags_differ:
            return f"step {step} differs" if step else "its first observation differs"
    return None


def _find_recording_mismatch(env: ValidatedEnv, labeled: LabeledEpisode, actions_executed: bool) -> str | None:
    """Describe a large error in the first step, or a different reward or termination at a matching observation.

    Later observation errors are ignored: imported actions are rounded to float32, so a correct replay may diverge.
    """
    for step, errors in enumerate(_replay_episode(env, labeled) if labeled.seed is not None else ()):
        if step and not actions_executed and labeled.truth.corrupted[step - 1]:
            break
        if errors.observation > ROUNDING_TOLERANCE:
            return "the first step leads elsewhere" if step == 1 and errors.observation > MAX_FIRST_STEP_ERROR else None
        if errors.reward > _RECORDED_REWARD_TOLERANCE or errors.termination:
            return f"the {'termination' if errors.termination else 'reward'} of step {step} differs"
        if errors.early_truncation:
            break
    return None


def _replay_episode(env: ValidatedEnv, labeled: LabeledEpisode) -> Iterator[_StepErrors]:
    """Yield the errors of the reset, and then those of each step."""
    episode = labeled.episode
    yield _StepErrors(compute_relative_error(env.reset(seed=labeled.seed)[0], episode.observations[0]))
    for step, action in enumerate(episode.actions):
        observation, reward, terminated, truncated, _ = env.step(action)
        # An import repeats the previous observation where the log lacks an episode's last one.
        is_repeated = step + 1 == len(episode.actions) and np.array_equal(*episode.observations[-2:])
        yield _StepErrors(
            0 if is_repeated else compute_relative_error(observation, episode.observations[step + 1]),
            compute_relative_error(reward, labeled.truth.rewards[step]),
            terminated != episode.terminations[step],
            truncated and step + 1 < len(episode.actions),
        )


def compute_relative_error(replayed: Array | float, stored: Array) -> float:
    return float(np.max(abs(replayed - stored) / (1 + abs(stored))))

"""Detects that a user's environment has changed since a saved run was trained in it."""

from contextlib import suppress
from typing import Any

import numpy as np

from benchbags.datasets.sources import REFERENCE_EPISODES, measure_random_return
from benchbags.errors import AgentError, BenchbagsError
from benchbags.tasks import ReferenceReturns, get_task
from benchbags.tasks.rollouts import run_episodes
from benchbags.tasks.scoring import Policy, make_validated_actor
from benchbags.tasks.seeds import get_scoring_seeds
from benchbags.tracks.track import Cell

_SCORE_TOLERANCE = 0.1  # in points of the normalized score
_REPLAYED_EPISODES = 3


def is_same_scale(old: tuple[float, float] | None, new: tuple[float, float] | None) -> bool:
    """Return whether two pairs of reference returns differ only by rounding."""
    if old is None or new is None:
        return old == new
    return bool(abs(ReferenceReturns(*old).to_score(np.array(new)) - (0, 100)).max() <= _SCORE_TOLERANCE)


def record_episodes(cell: Cell, policy: Policy) -> list[dict[str, Any]]:
    """Return the actions and the return of a few of the policy's episodes, if the environment is a user's.

    These episodes reach rewards that random actions miss, such as that of a sparse goal.
    """
    if not get_task(cell.task).is_builtin:
        # Scoring reports a broken policy later. An error here would lose the training.
        with suppress(AgentError, BenchbagsError):
            return [_record_episode(cell, policy, seed) for seed in get_scoring_seeds("curve", 0, _REPLAYED_EPISODES)]
    return []


def _record_episode(cell: Cell, policy: Policy, seed: int) -> dict[str, Any]:
    simulator, actions, total_reward = get_task(cell.task).make_simulator(1, 1), [], 0.0
    for step in run_episodes(simulator, [seed], make_validated_actor(policy, simulator, 1, cell.name)):
        actions.append(step.actions[0].tolist())
        total_reward += float(step.result.rewards[0])
    return {"seed": int(seed), "actions": actions, "return": total_reward}


def check_episodes_unchanged(cell: Cell, episodes: list[dict[str, Any]]) -> None:
    """Raise if a user's environment no longer gives the cell's random return, or the returns of `episodes`."""
    task, references = get_task(cell.task), cell.references
    if task.is_builtin or references is None:
        return
    returns = [("random actions", references[0], measure_random_return(task.make_simulator(REFERENCE_EPISODES, 1)))]
    for episode in episodes:
        returns.append(("the policy's recorded actions", episode["return"], _replay_episode(cell, episode)))
    for description, expected, actual in returns:
        if not 100 * abs(actual - expected) <= _SCORE_TOLERANCE * (references[1] - references[0]):
            raise BenchbagsError(
                f"{task.env_id} has changed since this run was trained: {description} return {actual:,.6g}, not "
                f"{expected:,.6g}. The run's reference returns would give a wrong score. Restore the environment, or "
                "train again."
            )


def _replay_episode(cell: Cell, episode: dict[str, Any]) -> float:
    """Replay the recorded actions and return their return. A longer episode repeats the last action."""
    actions = iter(episode["actions"])
    return _record_episode(cell, lambda _: [next(actions, episode["actions"][-1])], episode["seed"])["return"]

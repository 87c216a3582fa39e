"""Uniformly random actions, whose return defines a score of 0."""

from typing import Any

from benchbags.tasks.scoring import Policy, make_random_policy
from benchbags.tracks.run import Run


def imitate(data_or_env: Any, run: Run) -> Policy:
    return make_random_policy(data_or_env.action_space, run.seed)


learn_online = learn_offline = imitate

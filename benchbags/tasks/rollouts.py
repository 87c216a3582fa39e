"""The batched rollout loop, shared by dataset generation and policy evaluation."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from benchbags._util.arrays import Array
from benchbags.tasks.simulator import Simulator, StepResult

Actor: TypeAlias = Callable[[int, Array, Array], Array]
"""Maps the timestep, the indices of the running environments and their float32 observations to their actions."""


class RolloutStep(NamedTuple):
    timestep: int
    env_indices: Array
    observations: Array
    actions: Array
    result: StepResult


def run_episodes(simulator: Simulator, seeds: Sequence[int], actor: Actor) -> Iterator[RolloutStep]:
    """Run one episode per reset seed in lockstep, yielding each step. Environment i is reset with `seeds[i]`."""
    env_indices, timestep = np.arange(len(seeds)), 0
    observations = simulator.reset(env_indices, seeds).astype(np.float32)
    while len(env_indices):
        actions = actor(timestep, env_indices, observations)
        result = simulator.step(env_indices, actions)
        yield RolloutStep(timestep, env_indices, observations, actions, result)
        observations, timestep = result.observations.astype(np.float32), timestep + 1
        ended = result.terminations | result.truncations
        if ended.any():
            env_indices, observations = env_indices[~ended], observations[~ended]

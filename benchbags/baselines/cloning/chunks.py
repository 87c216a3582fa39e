"""Action chunks: a policy predicts several consecutive actions from one observation."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from benchbags._util.arrays import Array
from benchbags.baselines.settings import Settings
from benchbags.datasets.data import Demonstrations, list_draws
from benchbags.datasets.segments import find_episode_stops
from benchbags.tasks.actions import check_continuous
from benchbags.tasks.chunk_policy import RegressionChunkPolicy
from benchbags.tasks.policies import NetworkPolicy
from benchbags.tasks.scoring import Policy
from benchbags.tracks.run import Run

MAX_CHUNK_LENGTH = 128


class ChunkSettings(Settings):
    chunk_length: int = Field(default=1, ge=1, le=MAX_CHUNK_LENGTH, description="actions predicted at a time")
    executed_fraction: float = Field(default=0.5, gt=0, le=1, description="the part of each chunk that is executed")

    @property
    def executed_steps(self) -> int:
        return max(1, round(self.executed_fraction * self.chunk_length))


CHUNK_DEFAULTS = ChunkSettings().model_dump()


def get_neighbor_indices(data: Demonstrations, offsets: Array) -> Array:
    """Return each step's index plus each of `offsets`, clipped to the step's episode. Shape (steps, offsets)."""
    stops = find_episode_stops(data)
    lengths = np.diff(stops, prepend=0)
    first, last = (bound.repeat(lengths)[:, None] for bound in (stops - lengths, stops - 1))
    return (np.arange(len(data))[:, None] + offsets).clip(first, last)


def stack_actions(data: Demonstrations, chunk_length: int) -> Demonstrations:
    """Return `data` with each action replaced by the flat chunk that it starts. An episode's last action is held."""
    space = data.action_space
    check_continuous(space, f"chunk_length={chunk_length}")
    chunks = data.actions[get_neighbor_indices(data, np.arange(chunk_length))].reshape(len(data), -1)
    chunk_space = Box(np.tile(space.low, chunk_length), np.tile(space.high, chunk_length), dtype=space.dtype)
    return replace(data, actions=chunks, action_space=chunk_space)


def add_chunk_settings(imitate_seeds: Callable[..., list[NetworkPolicy]]) -> Callable[..., Sequence[Policy]]:
    """Wrap a cloner's `imitate_seeds` so that it also takes the settings in `CHUNK_DEFAULTS`."""

    @functools.wraps(imitate_seeds)
    def imitate_chunks(data: Demonstrations | list[Demonstrations], runs: Sequence[Run]) -> Sequence[Policy]:
        params = dict(runs[0].params)
        settings = ChunkSettings.from_params({key: params.pop(key) for key in CHUNK_DEFAULTS if key in params})
        cloner_runs, length = [replace(run, params=params) for run in runs], settings.chunk_length
        if length == 1:
            return imitate_seeds(data, cloner_runs)
        chunked = [stack_actions(draw, length) for draw in list_draws(data)]
        networks = imitate_seeds(chunked, cloner_runs)
        return [RegressionChunkPolicy(length, settings.executed_steps, network) for network in networks]

    return imitate_chunks

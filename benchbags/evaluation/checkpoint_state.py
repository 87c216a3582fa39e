"""The arrays of a checkpoint: the agent's state and the track's, each under its own prefix."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.errors import BenchbagsError
from benchbags.tracks.track import Track

_AGENT_PREFIX, _TRACK_PREFIX = "agent/", "stage/"


def collect_state(get_state: Any, track: Track) -> dict[str, Array]:
    """Return the arrays of `get_state`, which is the argument of `run.checkpoint`, and those of `track`."""
    parts = {_AGENT_PREFIX: _validate_state(get_state), _TRACK_PREFIX: track.export_state()}
    return {prefix + key: array for prefix, part in parts.items() for key, array in part.items()}


def split_state(arrays: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the values of `Run.resumed` and `Track.resumed_state`."""
    return _select_prefix(arrays, _AGENT_PREFIX), _select_prefix(arrays, _TRACK_PREFIX)


def _validate_state(get_state: Any) -> dict[str, Array]:
    if not callable(get_state) or not isinstance(state := get_state(), Mapping):
        raise BenchbagsError('run.checkpoint takes a function that returns a dict, as in lambda: {"weights": weights}.')
    arrays = {
        str(name): value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)
        for name, value in state.items()
    }
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise BenchbagsError(f"run.checkpoint saves only numeric arrays, but {name!r} has dtype {array.dtype}.")
    return arrays


def _select_prefix(arrays: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

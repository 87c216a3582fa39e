"""Lean SAC on true rewards, with snapshots of its policy in the demonstrators' file format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags._util.progress import ProgressCallback
from benchbags.baselines import composition
from benchbags.supervision.bags import BagConfig
from benchbags.tasks import Task
from benchbags.tasks.policies import LAYERS, NetworkPolicy
from benchbags.tracks.online import Online
from benchbags.tracks.run import PrivilegedRun
from benchbags.tracks.track import Cell

_AGENT = composition.compose_baseline("oracle", "lean-sac")
DEFAULTS = _AGENT.DEFAULTS
_SNAPSHOT_COUNT = 32


def train_snapshots(
    task: Task, step_count: int, seed: int, settings: Mapping[str, Any], threads: int, progress: ProgressCallback
) -> list[dict[str, Array]]:
    """Train one run, and return snapshots of its policy. They are denser at the start, where the weak one lies."""
    run = PrivilegedRun(seed, "cpu", dict(settings), step_count, progress=progress, task=task.key)
    track = Online(Cell.from_task(task.key, BagConfig.parse("episode")), None, True, 1, threads)
    (envs,) = track.prepare_inputs([run], True)
    snapshots: dict[int, NetworkPolicy] = {}

    def store_snapshot(policy: Any) -> None:
        snapshots[int(_SNAPSHOT_COUNT * track.get_budget_fraction() ** 0.5)] = policy

    run.report_policy = store_snapshot
    _AGENT.learn_online_seeds(envs, [run])
    return [_to_demonstrator_tensors(policy) for policy in snapshots.values()]


def _to_demonstrator_tensors(policy: NetworkPolicy) -> dict[str, Array]:
    """Fold the input normalization into the first layer, because the file format has no field for it."""
    weights = [weight[0].T for weight in policy.weights]
    biases = [bias[0, 0] for bias in policy.biases]
    weights[0] = weights[0] / np.ravel(policy.input_scale)
    biases[0] = biases[0] - weights[0] @ np.ravel(policy.input_mean)
    tensors: dict[str, Array] = {}
    for name, weight, bias in zip(LAYERS, weights, biases, strict=True):
        tensors |= {f"{name}.weight": np.ascontiguousarray(weight), f"{name}.bias": bias}
    return tensors

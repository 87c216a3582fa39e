"""Estimates how many of a baseline's runs fit in the memory of a GPU and its host."""

import math
import os
from contextlib import suppress
from pathlib import Path

from benchbags._util.devices import count_gpus
from benchbags.datasets.store import Dataset
from benchbags.evaluation.evaluation import Evaluation
from benchbags.evaluation.options import EvaluationOptions
from benchbags.tasks import get_task
from benchbags.tracks import TRACKS
from benchbags.tracks.online import Online
from benchbags.tracks.track import Cell

_GIB = 2**30
# Networks, optimizer states and minibatches. RBT at its defaults has the largest.
_FIXED_BYTES_PER_RUN = _GIB // 4
# The remainder is for activations, libraries and the copies that a checkpoint makes.
_USABLE_FRACTION = 0.5
_RAY_WORKER_BYTES = 16 * _GIB
_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def count_fitting_runs(evaluation: Evaluation, cell: Cell, dataset: Dataset | None, options: EvaluationOptions) -> int:
    """Return the number of runs like those of `cell` that one process can stack. It is at least 1."""
    if not get_task(cell.task).is_builtin:
        return evaluation.seeds
    step_count = dataset.card.recipe.steps if dataset else 0
    if issubclass(TRACKS[evaluation.suite.track], Online):
        step_count += evaluation.steps or 0
    simulator = get_task(cell.task).make_simulator(1, 1)
    # A replay buffer reserves two observations per step, and a reward model's table holds two more.
    run_bytes = _FIXED_BYTES_PER_RUN + 4 * step_count * (4 * simulator.observation_dim + 2 * simulator.action_dim + 16)
    return max(1, int(_USABLE_FRACTION * _get_process_memory(evaluation.device, options) // run_bytes))


def _get_process_memory(device: str, options: EvaluationOptions) -> float:
    """Return the lower of a process's shares of the GPU's and the host's total memory, in bytes."""
    if options.ray is not None:
        return _RAY_WORKER_BYTES
    import torch

    devices = [f"cuda:{index}" for index in range(count_gpus())] if device == "cuda" else [device]
    gpu_bytes = min(torch.cuda.get_device_properties(name).total_memory for name in devices)
    return min(gpu_bytes / math.ceil(options.process_count / len(devices)), _get_host_memory() / options.process_count)


def _get_host_memory() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):  # Without a limit, the file is missing or contains "max".
        limits.append(int(_CGROUP_LIMIT_PATH.read_text(encoding="ascii")))
    return min(limits)

"""Pickles a user's policy, which can be any Python object. Loading the pickle executes its code."""

import hashlib
import io
import pickle
import platform
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from benchbags._util.agent_boundary import wrap_agent_errors
from benchbags._util.arrays import Array
from benchbags.datasets import store
from benchbags.errors import BenchbagsError
from benchbags.tracks.bagged_envs import BaggedEnv, BaggedVectorEnv
from benchbags.tracks.run import Run


class _PolicyPickler(cloudpickle.Pickler):
    """Strips the simulators and open files from the `run` and `env` that a policy's closure often holds."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Run):
            return Run, (obj.seed, obj.device, obj.params, obj.steps), {"state": obj.state}
        if isinstance(obj, BaggedEnv | BaggedVectorEnv):
            return SimpleNamespace, (), {name: value for name, value in vars(obj).items() if name.endswith("_space")}
        return super().reducer_override(obj)


def pickle_policy(policy: Any, modules: Iterable[ModuleType]) -> Array:
    """Pickle `policy` with the code that it uses from `modules`, so that later edits do not change it."""
    file = io.BytesIO()
    with ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _PolicyPickler(file).dump(policy)
    array = np.frombuffer(file.getbuffer(), np.uint8)
    _get_trust_marker_path(array).touch()
    return array


def unpickle_policy(array: Array, directory: Path, trust: bool, python_version: str) -> Any:
    """Load a pickle that `python_version` wrote. It holds bytecode, which would crash another minor version."""
    if python_version.split(".")[:2] != list(platform.python_version_tuple()[:2]):
        raise BenchbagsError(
            f"The policy in {directory} was pickled by Python {python_version}, and Python {platform.python_version()} "
            "cannot run its code. Load it with the same minor version."
        )
    if not trust and not _get_trust_marker_path(array).exists():
        raise BenchbagsError(
            f"The policy in {directory} is a pickle from another machine, and reading it runs its code. If you trust "
            "it, add --trust, or in Python trust=True."
        )
    with wrap_agent_errors(str(directory), "Reading the policy"):
        return pickle.loads(array.tobytes())


def _get_trust_marker_path(array: Array) -> Path:
    """Return the marker of a locally made pickle. It is outside the run directory, so a download cannot forge it."""
    return store.get_cache_path(hashlib.sha256(array.data).hexdigest(), ".pickled")

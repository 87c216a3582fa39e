"""Restores the process's global state after a run, so that every run starts from the same state."""

import importlib.util
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import numpy as np

from benchbags._util.agent_boundary import seed_libraries
from benchbags._util.system_info import limit_threads
from benchbags.evaluation.agents.source_hash import is_library


@contextmanager
def isolate_process_state(seed: int, threads: int) -> Iterator[None]:
    """Seed the global generators, limit the threads and redirect stdout to stderr within the block.

    Afterwards, restore the working directory, the environment variables, `sys.path`, and the settings of
    multiprocessing, NumPy and torch.
    """
    with chdir(Path.cwd()), np.errstate(), redirect_stdout(sys.stderr), ExitStack() as stack:
        stack.callback(_restore_environment_variables, dict(os.environ))
        stack.callback(_restore_search_path, list(sys.path))
        stack.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(allow_none=True), force=True)

        def prepare_torch(torch: Any) -> None:
            torch.manual_seed(seed)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(min(threads, torch.get_num_threads()))
            for getter, setter in _list_torch_settings(torch):
                with suppress(RuntimeError):  # torch cannot report a precision that was set through two APIs.
                    stack.callback(_restore_setting, getter, setter, getter())

        if "torch" in sys.modules:
            prepare_torch(sys.modules["torch"])
        else:
            # Importing torch takes over a second, so it is configured only if the agent imports it.
            sys.meta_path.insert(0, hook := _TorchImportHook(prepare_torch))
            stack.callback(sys.meta_path.remove, hook)
        seed_libraries(seed)
        with limit_threads(threads):
            yield


class _TorchImportHook:
    def __init__(self, callback: Callable[[Any], None]) -> None:
        self._callback = callback
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        spec: Any = importlib.util.find_spec(name)
        self._searching = False
        if spec is not None:
            spec.loader.exec_module = partial(self._execute_module, spec.loader.exec_module)
        return spec

    def _execute_module(self, exec_module: Callable[[Any], None], torch: Any) -> None:
        exec_module(torch)
        self._callback(torch)


def _list_torch_settings(torch: Any) -> Iterator[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """Yield the getter and the setter of each global setting that can change a result."""
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.get_default_device, lambda device: torch.set_default_device(None if device.type == "cpu" else device)
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    yield lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal
    for name in ("enabled", "benchmark", "deterministic", "allow_tf32"):
        yield partial(getattr, torch.backends.cudnn, name), partial(setattr, torch.backends.cudnn, name)


def _restore_setting(getter: Callable[[], Any], setter: Callable[[Any], Any], value: Any) -> None:
    # Some setters are slow, so only a changed setting is written.
    with suppress(RuntimeError):
        if getter() == value:
            return
    setter(value)


def _restore_environment_variables(original: dict[str, str]) -> None:
    for name in os.environ.keys() - original.keys():
        del os.environ[name]
    os.environ.update(original.items() - os.environ.items())


def _restore_search_path(original: list[str]) -> None:
    # A library stays imported, so the library directories that it added are kept.
    sys.path[:] = original + [entry for entry in sys.path if entry not in original and is_library(entry)]

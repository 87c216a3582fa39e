"""Provenance (package versions and git commit) and thread limits."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from threadpoolctl import threadpool_limits

from benchbags._util.files import PACKAGE_DATA_DIRECTORY
from benchbags._util.parsing import parse_count

SIMULATION_PACKAGES = ("benchbags", "mujoco", "dm_control", "gymnasium", "shimmy", "numpy")


def get_package_versions(*packages: str) -> dict[str, str]:
    """Return the versions of the installed simulation packages, of `packages`, and of Python and the platform."""
    installed_names = filter(importlib.util.find_spec, (*SIMULATION_PACKAGES, *packages))
    versions = {name: importlib.metadata.version(name) for name in installed_names}
    return versions | {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}


@functools.cache
def get_git_commit() -> str | None:
    """Return this package's commit, or None if unknown. The suffix `-dirty` marks uncommitted changes."""
    if not (PACKAGE_DATA_DIRECTORY / ".git").exists():
        # pip records the commit when it installs from a git URL.
        origin = importlib.metadata.distribution("benchbags").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    # Check only the code and the catalog, because every evaluation in a checkout rewrites its leaderboards.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "benchbags", "datasets"]
    with suppress(OSError):
        status = subprocess.run(command, cwd=PACKAGE_DATA_DIRECTORY, capture_output=True).stdout
        if head := re.search(rb"# branch.oid (\w+)", status):
            return head[1].decode() + ("-dirty" if re.search(rb"(?m)^[^#]", status) else "")
    return None


def get_thread_count(limit: int | None = None) -> int:
    """Return the number of CPUs available to this process, at most `limit`."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cpu_count if limit is None else min(cpu_count, parse_count("threads", limit, 1, 100_000))


def set_openmp_spin_count() -> None:
    """Shorten the busy-waiting of torch's threads. This has an effect only before torch is imported.

    The default of several milliseconds slows small updates many times over when another process occupies a core.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Limit the threads of BLAS and, if it is imported, torch.

    It never raises torch's thread count, because torch deliberately leaves hyper-threads unused.
    """
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, previous_count := torch.get_num_threads())
            torch.set_num_threads(threads := min(threads, previous_count))
        stack.enter_context(threadpool_limits(threads, user_api="blas"))
        yield

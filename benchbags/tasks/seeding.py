"""Seeding of a user's stochastic demonstrator, so that a recipe is reproducible."""

import functools
import inspect
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from benchbags._util.agent_boundary import seed_libraries
from benchbags.tasks.scoring import Policy


def bind_rng(policy: Policy, rng: np.random.Generator) -> Policy:
    """Bind `rng` to the policy's parameter of that name, if it has one."""
    with suppress(ValueError, TypeError):  # Compiled functions may have no signature.
        if "rng" in inspect.signature(policy).parameters:
            bound_policy: Any = functools.partial(policy, rng=rng)  # type: ignore[call-arg]
            if hasattr(policy, "reset"):
                bound_policy.reset = policy.reset
            return bound_policy
    return policy


@contextmanager
def use_global_seed(seed: int) -> Iterator[None]:
    """Seed the global generators, and restore their previous states on exit."""
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_state = torch.get_rng_state() if torch else None
    seed_libraries(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        if torch:
            torch.set_rng_state(torch_state)

"""Utilities for calling an agent's code and converting its outputs."""

import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchbags._util.arrays import Array
from benchbags.errors import AgentError, BenchbagsError


@contextmanager
def wrap_agent_errors(context: str, component: str = "The agent") -> Iterator[None]:
    """Re-raise an exception from the agent's code as an `AgentError` that holds the agent's traceback."""
    try:
        yield
    except (BenchbagsError, AgentError):
        raise
    # SystemExit is included, so that an agent's sys.exit(0) does not look like a successful evaluation.
    except (Exception, SystemExit) as error:
        agent_error = AgentError(f"{component} crashed on {context}.")
        agent_error.agent_traceback = _format_agent_traceback(error)
        raise agent_error from error


def _format_agent_traceback(error: BaseException) -> str:
    """Format the traceback from the agent's first frame onward, omitting the harness's frames."""
    package_directory = Path(__file__).parents[1]
    frames = error.__traceback__
    while frames:
        file = Path(frames.tb_frame.f_code.co_filename)
        if not file.is_relative_to(package_directory) or file.is_relative_to(package_directory / "baselines"):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def seed_libraries(seed: int) -> None:
    """Seed the global generators of Python, NumPy and, if it is imported, torch."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def to_float_array(output: Any, shape: tuple[int, ...]) -> Array:
    """Convert an agent's output to a float64 array of `shape`, or raise a ValueError that describes the output."""
    if hasattr(output, "detach"):  # a torch tensor
        output = output.detach().cpu().double().numpy()
    try:
        array = np.asarray(output, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"a {type(output).__name__} that is not an array of numbers") from error
    if array.shape != shape:
        raise ValueError("None" if output is None else f"shape {array.shape}")
    return array


def validate_step_values(output: Any, step_count: int, caller: str, noun: str, limit: float = np.inf) -> Array:
    """Return an agent's `output` as one float64 below `limit` per step, or raise an error that starts with `caller`."""
    expected = f"Expected one finite {noun} per step, of shape ({step_count},)."
    try:
        values = to_float_array(output, (step_count,))
    except ValueError as error:
        raise BenchbagsError(f"{caller} returned {error}. {expected}") from error
    if not (is_valid := abs(values) < limit).all():
        step = int(is_valid.argmin())
        value = "NaN" if np.isnan(values[step]) else values[step]
        raise BenchbagsError(f"{caller} returned {value} for step {step}. {expected}")
    return values

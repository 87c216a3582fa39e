"""Progress reporting on stderr: a bar on a terminal, and periodic lines otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeAlias

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

ProgressCallback: TypeAlias = Callable[[float], None]
"""Receives the completed fraction of the work, from 0 to 1."""

_LOG_INTERVAL_SECONDS = 20


def ignore_progress(fraction: float) -> None:
    """Discard a progress update."""


def scale_progress(callback: ProgressCallback, start: float, width: float) -> ProgressCallback:
    """Return a callback that maps a subtask's progress from [0, 1] to [start, start + width]."""
    return lambda fraction: callback(start + width * min(max(float(fraction), 0.0), 1.0))


@contextmanager
def show_progress(label: str, show: bool = True) -> Iterator[ProgressCallback]:
    console = Console(stderr=True)
    if not show:
        yield ignore_progress
    elif console.is_terminal or console.is_jupyter:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        # The speed is estimated over an hour, because an agent may report only once per run.
        with Progress(
            *columns, TimeRemainingColumn(), "left", console=console, transient=True, speed_estimate_period=3600
        ) as bar:
            task = bar.add_task(label, total=1)
            bar.advance(task, 0)
            yield _throttle_callback(lambda fraction: bar.update(task, completed=fraction), 0.1)
    else:
        start_time = time.monotonic()

        def print_line(fraction: float) -> None:
            remaining = timedelta(seconds=round((time.monotonic() - start_time) * (1 - fraction) / fraction))
            console.out(f"{label}: {fraction:.0%}, {remaining} left", highlight=False)

        console.out(label, highlight=False)
        yield _throttle_callback(print_line, _LOG_INTERVAL_SECONDS)


def _throttle_callback(callback: ProgressCallback, interval_seconds: float) -> ProgressCallback:
    next_call_time = time.monotonic() + interval_seconds

    def call_if_due(fraction: float) -> None:
        nonlocal next_call_time
        if fraction > 1e-9 and time.monotonic() >= next_call_time:
            next_call_time = time.monotonic() + interval_seconds
            callback(fraction)

    return call_if_due

"""`run.log`: validates an agent's metrics, collects them, and with `--log` writes them for TensorBoard."""

import itertools
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from benchbags._util.agent_boundary import to_float_array
from benchbags.errors import BenchbagsError

Row: TypeAlias = dict[str, float]

MAX_RESULT_ROWS = 1_000


class RunLog:
    """Holds at most `max_rows` evenly spaced rows per set of keys, and the last row. TensorBoard gets every row."""

    def __init__(self, max_rows: int, directory: Path | None) -> None:
        self._max_rows = max_rows
        self._directory = directory
        self._writer: Any = None
        self._series: dict[frozenset[str], _Series] = {}
        self._row_count = 0

    def __call__(self, metrics: Mapping[str, Any]) -> None:
        row = validate_row(metrics)
        series = self._series.setdefault(frozenset(row), _Series())
        step = row.get("step", math.nan)
        self._write_scalars(int(step) if abs(step) < 2**63 else series.count, row)
        series.add(self._row_count, row, self._max_rows)
        self._row_count += 1

    @property
    def rows(self) -> list[Row]:
        rows = {index: row for series in self._series.values() for index, row in (*series.samples, series.last)}
        return [rows[index] for index in sorted(rows)]

    def write_curve(self, curve: Iterable[tuple[int, float]]) -> None:
        for steps, mean_return in curve:
            self._write_scalars(steps, {"true_return": mean_return})

    def _write_scalars(self, step: int, row: Row) -> None:
        if self._directory is None:
            return
        if self._writer is None:
            from tensorboard.summary import Writer

            self._writer = Writer(str(_create_unique_directory(self._directory)))
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = self._directory = None


class _Series:
    """Every `stride`-th row with one set of keys. The stride doubles whenever the samples reach `max_rows`."""

    def __init__(self) -> None:
        self.count, self._stride = 0, 1
        self.samples: list[tuple[int, Row]] = []

    def add(self, index: int, row: Row, max_rows: int) -> None:
        if len(self.samples) == max_rows and self.count % self._stride == 0:
            self.samples, self._stride = self.samples[::2], 2 * self._stride
        self.last = index, row
        if self.count % self._stride == 0:
            self.samples.append(self.last)
        self.count += 1


def validate_row(metrics: Any) -> Row:
    if not isinstance(metrics, Mapping):
        raise BenchbagsError(f'run.log takes a dict, as in run.log({{"loss": 0.5}}), not a {type(metrics).__name__}.')
    row = {}
    for name, value in metrics.items():
        try:
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            row[str(name)] = value if is_number else to_float_array(value, (1,) * getattr(value, "ndim", 0)).item()
        except ValueError:
            raise BenchbagsError(f"run.log takes one number for each name, but {name!r} is {value!r:.60}.") from None
    return row


def replace_nonfinite(rows: list[Row]) -> list[dict[str, float | None]]:
    """Replace NaN and infinity, which JSON cannot represent, with None."""
    return [{name: value if math.isfinite(value) else None for name, value in row.items()} for row in rows]


def _create_unique_directory(directory: Path) -> Path:
    """Create `directory`, with a numeric suffix if it exists: TensorBoard draws all runs in a directory as one line."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    candidate, suffixes = directory, itertools.count(2)
    while True:
        with suppress(FileExistsError):
            candidate.mkdir()
            return candidate
        candidate = directory.with_name(f"{directory.name}.{next(suffixes)}")

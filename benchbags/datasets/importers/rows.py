"""The rows of a log in memory, as one array for each role."""

import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from benchbags._util.arrays import Array
from benchbags.datasets.importers.columns import LABEL_ROLES, VECTOR_ROLES, RoleColumns, format_names, get_marker_kind
from benchbags.datasets.importers.layouts import END_FLAGS

Rows: TypeAlias = dict[str, Any]
"""An array for each role. A label is a list of columns in a batch, and one value in an episode."""


def gather_rows(roles: RoleColumns, arrays: Mapping[str, Array]) -> Rows:
    """Join the columns of each role. Where the observations have one more row, the others get a row of NaN."""
    rows: Rows = {}
    row_count = len(arrays[roles["observations"][0]])
    for role, names in roles.items():
        parts = [arrays[name] for name in names]
        if role not in VECTOR_ROLES and any(part.size != len(part) for part in parts):
            if role != "markers":
                raise ValueError(f"{format_names(names)} must have one value for each step, to be the {role}")
            parts = [part if part.size == len(part) else np.full(len(part), np.nan) for part in parts]
        if role in LABEL_ROLES:
            rows[role] = [np.append(part, part[-1]) if len(part) < row_count else part.ravel() for part in parts]
            continue
        if role == "markers":
            parts = list(map(_encode_marker, names, parts))
        with np.errstate(over="ignore"):  # Values that overflow float32 become infinite, and are refused later.
            parts = [part.reshape(len(part), -1) for part in parts]
            values = np.concatenate(parts, 1, dtype=np.float32 if role in VECTOR_ROLES else np.float64)
        if len(values) < row_count:
            values = np.concatenate((values, np.full_like(values[:1], np.nan)))
        rows[role] = values if role in (*VECTOR_ROLES, "markers") else values[:, 0]
    return rows


def select_rows(rows: Rows, indices: slice | Array) -> Rows:
    """Return the rows of one episode at `indices`."""
    return {role: values if role in LABEL_ROLES else values[indices] for role, values in rows.items()}


def concatenate_rows(parts: list[Rows]) -> Rows:
    return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]} if parts[1:] else parts[0]


def find_flagged_rows(rows: Rows, flags: Iterable[str] = END_FLAGS) -> Array:
    """Return whether any of `flags` is set in each row."""
    is_flagged = np.zeros(len(rows["actions"]), bool)
    for role in rows.keys() & flags:
        is_flagged |= rows[role] == 1
    return is_flagged


def find_jumps(next_observations: Array, observations: Array) -> Array:
    """Return whether each row of `observations` differs from that of `next_observations` by more than rounding."""
    is_jump = (next_observations != observations).any(1)
    if is_jump.any():
        is_jump[is_jump] = ~np.isclose(next_observations[is_jump], observations[is_jump], 1e-3, 1e-4, True).all(1)
    return is_jump


def find_run_starts(columns: Iterable[Array]) -> Array:
    """Return the index of the first row, and of each row in which any of `columns` changes."""
    return np.flatnonzero(np.append(True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns])))


def normalize_label(cell: Any) -> Any:
    """Return the same value for `3`, `3.0` and `" 3"`, or for `Ann` and `ann`. An empty cell gives None."""
    if isinstance(cell, bytes | str):
        text = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell).strip().casefold()
        text = unicodedata.normalize("NFC", text)
        digits, _, fraction = text.replace(",", ".").partition(".")
        return int(digits) if digits.removeprefix("-").isdecimal() and not fraction.strip("0") else text or None
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell if cell == cell else None
    return cell


def _encode_marker(name: str, cells: Array) -> Array:
    """Return a marker's cells as numbers, with a checksum in place of any text but true and false."""
    if cells.dtype.kind in "biuf":
        return cells
    if get_marker_kind(name) == "counter":
        return cells.astype("datetime64[us]").astype(np.int64) if cells.dtype.kind == "M" else np.zeros(len(cells))
    starts, numbers = find_run_starts([cells := cells.ravel()]), []
    for label in map(normalize_label, cells[starts].tolist()):
        number = {"true": 1, "yes": 1, "false": 0, "no": 0, None: np.nan}.get(label, label)
        numbers.append(number if isinstance(number, int | float) else zlib.crc32(str(number).encode()))
    return np.repeat(np.array(numbers, float), np.diff(starts, append=len(cells)))

"""Parses `--set` against an agent's `DEFAULTS`, and converts settings to JSON."""

import inspect
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchbags._util.parsing import parse_count
from benchbags.errors import BenchbagsError, resolve_name

MAX_COMBINATIONS = 1_000

_BOOLEAN_VALUES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def resolve_overrides(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes that differ from the defaults. A string is parsed as the type of its default."""
    values = {}
    for raw_key, value in changes.items():
        key = resolve_name("setting", raw_key, defaults)
        values[key] = _parse_setting(key, value, defaults[key]) if isinstance(value, str) else value
    return {key: value for key, value in sorted(values.items()) if not _is_equal(value, defaults[key])}


def expand_sweeps(all_defaults: Sequence[Mapping[str, Any]], changes: Mapping[str, str]) -> list[list[dict[str, Any]]]:
    """Return, for each agent's defaults, the overrides of every combination of values for the keys that it has."""
    known = {key: value for defaults in all_defaults for key, value in defaults.items()}
    texts = {resolve_name("setting", raw_key, known): text for raw_key, text in changes.items()}
    values = {key: _split_values(key, text, known[key]) for key, text in texts.items()}
    if (total := math.prod(map(len, values.values()))) > MAX_COMBINATIONS:
        raise BenchbagsError(f"--set gives {total:,} combinations, which is over the limit of {MAX_COMBINATIONS:,}.")
    sweeps = []
    for defaults in all_defaults:
        options = [[(key, text) for text in values[key]] for key in values if key in defaults]
        sweep = (resolve_overrides(defaults, dict(combination)) for combination in itertools.product(*options))
        sweeps.append(list({repr(overrides): overrides for overrides in sweep}.values()))
    return sweeps


def _split_values(key: str, text: str, default: Any) -> list[str]:
    """Split at commas, except inside JSON brackets or quotes, and in a number such as 10,000."""
    if text.startswith(("[", "{", '"')):
        with suppress(ValueError):
            return [item if isinstance(item, str) else json.dumps(item) for item in json.loads(f"[{text}]")]
    parts = [part.strip() for part in text.split(",")]
    if not re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        return parts
    if ",0" in text:
        return [text]
    # A number over 100 times the default is an unlikely value, so `width=64,128` is a list.
    if not isinstance(default, int | float) or 0 < 100 * default < int("".join(parts)):
        return parts
    raise BenchbagsError(
        f"--set {key}={text} could be one number or several. Write {key}={''.join(parts)} for one, or "
        f"'{key}={', '.join(parts)}' for a sweep."
    )


def is_json_serializable(value: Any) -> bool:
    """Return whether `to_json_value` is lossless for `value`. It is not for a function or an arbitrary object."""
    if type(value) in (dict, list, tuple):
        return all(map(is_json_serializable, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic | np.ndarray | Path)


def _is_equal(value: Any, default: Any) -> bool:
    is_comparable = is_json_serializable([value, default])
    return value is default or (is_comparable and to_json_value(value) == to_json_value(default))


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. A value that JSON cannot represent becomes a string."""
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist())
    if isinstance(value, set | frozenset):
        return sorted(map(to_json_value, value), key=str)
    if inspect.isfunction(value) and value.__closure__:
        # Two functions from one factory, such as `linear(0.0)` and `linear(1.0)`, differ only in their closures.
        closure = inspect.getclosurevars(value).nonlocals
        arguments = ", ".join(f"{key}={item!r}" for key, item in closure.items() if is_json_serializable(item))
        return f"{value.__qualname__}({arguments})"
    # A memory address would differ between processes.
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _parse_setting(key: str, text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return _BOOLEAN_VALUES[resolve_name(f"value of {key}", text, _BOOLEAN_VALUES)]
    if isinstance(default, int):
        return parse_count(key, text, -(2**63), 2**63)
    try:
        value = float(text) if isinstance(default, float) else json.loads(text)
    except ValueError:
        if default is None:
            return text
        expected = "a number" if isinstance(default, float) else f"JSON, such as {json.dumps(to_json_value(default))}"
        raise BenchbagsError(f"{key} must be {expected}, not {text!r}.") from None
    if isinstance(default, list | tuple):
        items = value if isinstance(value, list) else [value]
        return tuple(items) if isinstance(default, tuple) else items
    return value

"""The names, JSON layout and checksums of result files."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import pydantic_core

from benchbags.errors import BenchbagsError
from benchbags.scores.migrations import FORMAT_VERSION


def to_file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text.replace("/", "--")).strip("-")[:200] or "unnamed"


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def parse_file_id(path: Path) -> str | None:
    """Return the hash that ends a result file's name. A user may have removed it, or replaced it with a date."""
    match = re.search(r"-(?!20\d\d[01]\d[0-3]\d)([0-9a-f]{8})$", path.stem)
    return match[1] if match else None


def serialize_result(stored: dict[str, Any]) -> str:
    indented = pydantic_core.to_json(stored | {"checksum": _compute_checksum(stored)}, indent=1).decode()
    # Put each list of numbers on one line. No string can match, because JSON escapes newlines in strings.
    return re.sub(r"\[\n[-+.e\d,\s]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), indented) + "\n"


def parse_result(path: Path, text: str) -> dict[str, Any]:
    stored = pydantic_core.from_json(text)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int) or version < 1:
        raise BenchbagsError(f"{path} is not a result file: it has no valid format_version.")
    if version > FORMAT_VERSION:
        raise BenchbagsError(f"{path} was written by a newer benchbags (format_version={version}). Upgrade to read it.")
    return dict(stored)


def verify_checksum(path: Path, text: str, stored: dict[str, Any]) -> None:
    """Check the checksum inside the file or, since format version 1 has none, the hash in the file's name."""
    if stored["format_version"] > 1:
        if stored.get("checksum") != _compute_checksum(stored):
            raise BenchbagsError(f"{path} is damaged or was edited: it does not match its checksum.")
    elif (file_id := parse_file_id(path)) and file_id != compute_short_hash(text):
        raise BenchbagsError(
            f"{path} is damaged or was edited: it does not match the hash in its name. "
            f"If you only renamed or reformatted it, remove '-{file_id}' from its name."
        )


def _compute_checksum(stored: dict[str, Any]) -> str:
    """Hash the values and not the layout, so that a file may be renamed or reindented."""
    values = {key: value for key, value in stored.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

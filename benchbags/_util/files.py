"""The package's data directory, and utilities for reading and writing small files."""

import hashlib
import importlib
import os
import sys
import tempfile
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchbags.errors import BenchbagsError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
LFS_POINTER_PREFIX = b"version https://git-lfs."
# A wheel has `datasets/` and `leaderboards/reference/` inside the package. A checkout has them beside it.
PACKAGE_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "_shipped" if (_PACKAGE_DIRECTORY / "_shipped").is_dir() else _PACKAGE_DIRECTORY.parent
)

_added_directories: list[str] = []


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BenchbagsError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise BenchbagsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise BenchbagsError(f'{path} is not valid TOML: {error}. Quote strings, as in steps = "10k".') from error


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_write_path(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(directory: Path) -> None:
    """Raise if results cannot be written to `directory`. It is called before training and creates nothing."""
    try:
        nearest_existing = next(path for path in (directory.absolute() / "x").parents if path.exists())
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise BenchbagsError(f"Cannot write results to {directory}: {error.strerror}. Choose another --out.") from error


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    """Call fsync, so that a power failure cannot persist a later rename without the contents."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def add_to_sys_path(directory: Path | None = None) -> None:
    """Add `directory` (default: the working directory) to `sys.path`.

    It precedes the directories added earlier and follows the libraries, which users' files must not shadow.
    """
    name = str(directory or Path.cwd())
    if name in _added_directories or name not in sys.path:
        _added_directories[:] = dict.fromkeys((name, *_added_directories))
        sys.path[:] = [entry for entry in sys.path if entry not in _added_directories] + _added_directories
    importlib.invalidate_caches()

"""Observes, through Python's audit events, which of the user's files a run executes and reads."""

import functools
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from benchbags._util.files import compute_sha256
from benchbags.datasets import store
from benchbags.evaluation.agents.source_hash import is_library, read_source

_MAX_INPUT_FILES = 100
_CACHED_FILE_BYTES = 2**20
_DIGEST_LENGTH = 16
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "runpy")

_active_audits: list["FileAudit"] = []
_executed_digests: dict[Path, str | None] = {}
_hook_state = threading.local()


class FileAudit:
    """A record of file accesses. Reads count only under `directories`, since libraries read many files elsewhere."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self.executed_files: set[Path] = set()
        """The files that the user's code has imported or executed."""
        self._directories = [directory for directory in directories if directory != directory.parent]
        self._read_files: dict[Path, str | None] = {}
        self._written_files: set[Path] = set()
        self._start_time = 0

    @contextmanager
    def observe(self) -> Iterator[None]:
        _install_audit_hook()
        self._start_time = time.time_ns()
        _active_audits.append(self)
        try:
            yield
        finally:
            _active_audits.remove(self)

    def record_open(self, path: Path, for_writing: bool) -> None:
        if for_writing:
            self._written_files.add(path)
        elif path not in self._read_files and len(self._read_files) < _MAX_INPUT_FILES and self._is_watched(path):
            self._read_files[path] = read_digest(path)

    def get_input_digests(self) -> dict[Path, str | None]:
        """Return the digest that each file had when it was first read."""
        return {path: digest for path, digest in dict(self._read_files).items() if self._is_input(path)}

    def _is_watched(self, path: Path) -> bool:
        relative_paths = [path.relative_to(root).parts for root in self._directories if path.is_relative_to(root)]
        is_visible = any(not any(part.startswith((".", "__pycache__")) for part in parts) for parts in relative_paths)
        return is_visible and path.is_file() and not path.is_relative_to(store.get_root_directory().resolve())

    def _is_input(self, path: Path) -> bool:
        """Return whether the run did not write the file. The mtime is needed because torch raises no audit event."""
        with suppress(OSError):
            return path not in self._written_files and path.stat().st_mtime_ns <= self._start_time
        return False


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def read_digest(path: Path) -> str | None:
    """Return a file's digest, or None if it is unreadable. A source file's digest ignores its line endings."""
    with _pause_hook(), suppress(OSError, SyntaxError, UnicodeError):
        if not path.is_file():
            return None
        if path.suffix == ".py":
            return hash_text(read_source(path))
        if (stat := path.stat()).st_size > _CACHED_FILE_BYTES:
            return _hash_large_file(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return compute_sha256(path)[:_DIGEST_LENGTH]
    return None


def get_executed_digest(path: Path) -> str | None:
    """Return the digest that a module's file had when it was executed, or else when this was first called."""
    if path not in _executed_digests:
        _executed_digests[path] = read_digest(path)
    return _executed_digests[path]


@functools.lru_cache(_MAX_INPUT_FILES)
def _hash_large_file(path: Path, *cache_key: int) -> str:
    return compute_sha256(path)[:_DIGEST_LENGTH]


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (event != "exec" and (event != "open" or not _active_audits)) or getattr(_hook_state, "paused", False):
        return
    file = arguments[0] if event == "open" else getattr(arguments[0], "co_filename", None)
    if not isinstance(file, str | bytes | os.PathLike) or is_library(name := os.fsdecode(file)):
        return
    with suppress(OSError, ValueError, RuntimeError):
        caller, path = sys._getframe().f_back, Path(name).resolve()
        if event == "exec" and path.is_file():
            _executed_digests[path] = read_digest(path)
            for audit in _active_audits if _is_called_by_user(caller) else ():
                audit.executed_files.add(path)
        # Warnings and tracebacks read source lines through tokenize.
        elif event == "open" and caller and caller.f_globals.get("__name__") != "tokenize":
            for audit in _active_audits:
                audit.record_open(path, bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


def _is_called_by_user(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith(_IMPORT_MACHINERY):
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code.co_filename)


@contextmanager
def _pause_hook() -> Iterator[None]:
    _hook_state.paused = True
    try:
        yield
    finally:
        _hook_state.paused = False

"""Records the user's modules and files that a run depends on, and checks later whether they have changed.

Static analysis cannot find every import, so imports are observed while the run executes. A record maps `KIND:NAME` to
a digest, and is stored among a result's `versions`. NAME is never an absolute path, so that a record can be checked on
another machine.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from benchbags.evaluation.agents.auditing import FileAudit, get_executed_digest, hash_text, read_digest
from benchbags.evaluation.agents.module_loader import AgentModule, find_module_file
from benchbags.evaluation.agents.source_hash import (
    find_import_root,
    hash_sources,
    is_library,
    list_imported_names,
    list_module_files,
)

_SOURCE_KEY = "agent:source"
_DYNAMIC_IMPORT = re.compile(r"importlib|__import__|runpy|sys\.path|\bexec\(")


def select_dependencies(versions: Mapping[str, str]) -> dict[str, str]:
    """Return the record among a result's `versions`, without the versions of libraries."""
    return {key: digest for key, digest in versions.items() if ":" in key}


def describe_dependency(key: str) -> str:
    kind, _, name = key.partition(":")
    return "the agent's source" if key == _SOURCE_KEY else f"the {'module' if kind == 'module' else 'file'} {name}"


class Dependencies:
    """An agent's dependencies. `code` is None for an object or a baseline, and `agent_hash` for a baseline."""

    def __init__(self, code: AgentModule | None, agent_hash: str | None) -> None:
        self._agent_hash = agent_hash
        self._texts = code.texts if code else {}
        self._hashed_files = code.hashed_files if code else set()
        agent_file = code.path if code and code.path and not is_library(code.path) else None
        working_directory = Path.cwd().resolve()
        self._directories = {
            "agent_directory": agent_file.parent if agent_file else working_directory,
            "working_directory": working_directory,
        }
        package_root = [find_import_root(agent_file)] if agent_file else []
        self._search_path = [*sys.path, *map(str, (*self._directories.values(), *package_root))]
        self._audit = FileAudit(self._directories.values())

    @contextmanager
    def observe(self) -> Iterator[None]:
        """Observe one run. The digests of the loaded modules are taken first, since the user may edit them."""
        for path in self._list_loaded_modules().values():
            get_executed_digest(path)
        with self._audit.observe():
            yield

    def collect(self) -> dict[str, str]:
        """Return the record so far. The run's modules must still be loaded."""
        record, files = self._collect_static(), set(self._audit.executed_files)
        for name, path in self._list_loaded_modules().items():
            if path not in self._hashed_files and find_module_file(name, self._search_path) == path:
                record[f"module:{name}"] = self._get_executed_digest(path)
                files.discard(path)
            else:
                files.add(path)
        digests = self._audit.get_input_digests() | {path: self._get_executed_digest(path) for path in files}
        # The agent's code may build a path from either directory, so the file is recorded relative to both.
        for kind, directory in self._directories.items():
            for path in digests.keys() - self._hashed_files:
                with suppress(ValueError):  # Windows has no relative path to another drive.
                    record[f"{kind}:{Path(os.path.relpath(path, directory)).as_posix()}"] = digests[path]
        return {key: digest for key, digest in sorted(record.items()) if digest}

    def hash_executed_source(self) -> str | None:
        """Return `agent_hash`, extended by the helper modules that the run imported after the agent was loaded."""
        loaded = self._texts.keys() & self._list_loaded_modules().values()
        lazy_texts = {path: self._texts[path] for path in sorted(loaded - self._hashed_files)}
        return hash_sources({Path(): self._agent_hash or "", **lazy_texts}) if lazy_texts else self._agent_hash

    def find_change(self, record: Mapping[str, str], recorded_hash: str | None) -> str | None:
        """Describe a dependency that differs from `record`, or return None if all agree.

        `recorded_hash` is the stored run's source hash, which is all that release 0.2.0 recorded.
        """
        if self._agent_hash and _SOURCE_KEY not in record:
            if any(_DYNAMIC_IMPORT.search(self._texts[path]) for path in self._hashed_files):
                return "a dynamic import, which an earlier release did not record"
            record = {**record, _SOURCE_KEY: recorded_hash or ""}
        current = self._collect_static()
        for key in sorted(record.keys() | current.keys()):
            if record.get(key) != (current[key] if key in current else self._get_current_digest(key)):
                return describe_dependency(key)
        return None

    def _collect_static(self) -> dict[str, str | None]:
        """Return the digests of the modules that the source imports, so that a newly available one is a change."""
        record: dict[str, str | None] = {_SOURCE_KEY: self._agent_hash} if self._agent_hash else {}
        names = {name for path in self._hashed_files for name in list_imported_names(self._texts[path])}
        for name in names - sys.stdlib_module_names:
            path = find_module_file(name, self._search_path)
            if path and not is_library(path) and path not in self._hashed_files:
                record[f"module:{name}"] = self._get_current_digest(f"module:{name}")
        return record

    def _get_current_digest(self, key: str) -> str | None:
        kind, _, name = key.partition(":")
        if kind == "module":
            path = find_module_file(name, self._search_path)
        else:
            path = (self._directories[kind] / name).resolve() if kind in self._directories else None
        if path is None:
            return None
        return hash_text(self._texts[path]) if path in self._texts else read_digest(path)

    def _get_executed_digest(self, path: Path) -> str | None:
        return hash_text(self._texts[path]) if path in self._texts else get_executed_digest(path)

    def _list_loaded_modules(self) -> dict[str, Path]:
        """Return the files of the user's loaded modules, by module name."""
        files, modules = list_module_files(), {}
        for name, file in files.items():
            if not isinstance(file, str) or is_library(file) or name in ("__main__", "__mp_main__"):
                continue
            # torch generates modules, both inside its own package and in temporary directories.
            path, package_file = Path(file), files.get(name.partition(".")[0]) or file
            if path.is_file() and not is_library(package_file) and not self._is_temporary(path.parent):
                modules[name] = path.resolve()
        return modules

    def _is_temporary(self, directory: Path) -> bool:
        is_generated = directory.parent == Path(tempfile.gettempdir()) and re.fullmatch(r"tmp\w{8}", directory.name)
        return bool(is_generated) and directory.resolve() not in self._directories.values()

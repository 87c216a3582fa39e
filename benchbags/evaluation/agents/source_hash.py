"""Finds the files of an agent's source, and hashes them."""

import ast
import functools
import hashlib
import inspect
import itertools
import sys
import sysconfig
import tokenize
from contextlib import suppress
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
_STDLIB = Path(sysconfig.get_path("stdlib"))
_LIBRARY_DIRECTORIES = tuple(f"{path.as_posix()}/" for path in (_PACKAGE_DIRECTORY, _STDLIB, _STDLIB.resolve()))


def hash_sources(texts: dict[Path, str]) -> str | None:
    return hashlib.sha256("\0".join(texts.values()).encode()).hexdigest() if texts else None


def is_library(file: str | Path) -> bool:
    """Return whether a file belongs to Python, an installed package or benchbags, and not to the user."""
    name = str(file).replace("\\", "/")
    return "/site-packages/" in name or "/dist-packages/" in name or name.startswith(_LIBRARY_DIRECTORIES)


def find_import_root(path: Path) -> Path:
    """Return the directory from which a file, or its top-level package, is imported."""
    return next(directory for directory in path.parents if not (directory / "__init__.py").is_file())


def read_sources(code: Any) -> dict[Path, str]:
    """Return the text of the file that defines `code`, which may be a path, and of the local modules it imports."""
    owner = code if inspect.ismodule(code) or inspect.isroutine(code) or inspect.isclass(code) else type(code)
    texts: dict[Path, str] = {}
    with suppress(TypeError, OSError, SyntaxError, UnicodeError):
        path = code if isinstance(code, Path) else Path(inspect.getfile(owner)).resolve()
        if path.is_file() and path.suffix == ".py":
            # A baseline or an installed agent has libraries beside it, so only its package is searched.
            root = find_import_root(path)
            parent = _PACKAGE_DIRECTORY if path.is_relative_to(_PACKAGE_DIRECTORY) else root
            _collect_sources(
                path, root, parent / path.relative_to(parent).parts[0] if is_library(path) else root, texts
            )
        else:
            texts[path] = inspect.getsource(owner)  # A notebook cell has no file.
    return texts


def list_module_files() -> dict[str, Any]:
    """Return the `__file__` of each entry of `sys.modules`, without triggering a lazy module's `__getattr__`."""
    return {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}


def read_source(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


@functools.lru_cache(1024)
def list_imported_names(text: str) -> frozenset[str]:
    """Return the top-level name of each module that an absolute import statement in `text` names."""
    names: list[str] = []
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return frozenset(name.partition(".")[0] for name in names)


def _collect_sources(path: Path, root: Path, scope: Path, texts: dict[Path, str]) -> None:
    texts[path] = read_source(path)
    for imported in _list_import_candidates(texts[path], path, root):
        is_in_scope = imported.is_relative_to(scope) and is_library(imported) == is_library(path)
        if is_in_scope and imported not in texts and imported.is_file():
            _collect_sources(imported, root, scope, texts)


@functools.lru_cache(1024)
def _list_import_candidates(text: str, path: Path, root: Path) -> list[Path]:
    """Return every path at which a module that `text` imports could be."""
    candidates: dict[str, None] = {}
    with suppress(SyntaxError):  # A module that is never executed may be invalid.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                bases, names = [root, path.parent], [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                bases = list(path.parents)[node.level - 1 : node.level] if node.level else [root, path.parent]
                names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            else:
                continue
            for base, name in itertools.product(bases, names):
                parts = itertools.accumulate(filter(None, name.split(".")), "{}/{}".format)
                candidates |= {f"{base}/{part}{suffix}": None for part in parts for suffix in (".py", "/__init__.py")}
    return [Path(candidate) for candidate in candidates]

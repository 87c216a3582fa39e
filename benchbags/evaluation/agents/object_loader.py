"""Isolates an agent that is a Python object. It has no file to execute again, so each run gets a copy of its state."""

import copy
import dis
import enum
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from benchbags.evaluation.agents.source_hash import hash_sources, is_library, read_sources

_ABSENT = object()
_CachedFunction = type(functools.cache(len))


class AgentObject:
    """An agent object, and the variables that its code uses: globals, closure variables and class attributes."""

    def __init__(self, code: Any) -> None:
        self.code = code
        self.hash = hash_sources(read_sources(code))
        seen: dict[int, Any] = {}
        self._variables = list(_find_variables(code, seen))
        module_names = {obj.__module__ for obj in seen.values() if isinstance(obj, FunctionType | type)}
        reached = {name for name, module in list(sys.modules.items()) if id(module) in seen or name in module_names}
        self.modules = {sys.modules[name] for name in reached if _is_user_defined(sys.modules[name])}
        """The user's modules that define the reachable code."""
        self._caches = [f for f in seen.values() if type(f) is _CachedFunction and _is_user_defined(f.__wrapped__)]
        values = [_read_variable(*variable) for variable in self._variables]
        self._collections = {id(value): (value, value.copy()) for value in values if type(value) in (list, dict)}
        """Each of the caller's lists and dicts, with a shallow copy of its initial contents."""

    def __reduce__(self) -> Any:
        return AgentObject, (self.code,), {"hash": self.hash}

    @contextmanager
    def isolate(self) -> Iterator[Any]:
        """Yield a copy of the object, and replace the variables by copies until the block ends.

        Items that the run adds to a list or dict are then added to the caller's, which may collect the runs' logs.
        """
        for function in self._caches:
            function.cache_clear()
        copies = {key: initial.copy() for key, (_, initial) in self._collections.items()}
        for key, (_, initial) in self._collections.items():
            for index in range(len(initial)) if isinstance(initial, list) else initial:
                copies[key][index] = _copy_value(initial[index], copies)
        originals = [(owner, name, _read_variable(owner, name)) for owner, name in self._variables]
        try:
            for owner, name, value in originals:
                _write_variable(owner, name, _copy_value(value, copies))
            yield _copy_value(self.code, copies)
        finally:
            for owner, name, value in originals:
                _write_variable(owner, name, value)
            for key, (original, initial) in self._collections.items():
                if isinstance(initial, list):
                    original.extend(copies[key][len(initial) :])
                else:
                    original.update({name: item for name, item in copies[key].items() if name not in initial})


def _find_variables(obj: Any, seen: dict[int, Any]) -> Iterator[tuple[Any, str]]:
    """Yield the owner and the name of each variable that the user's code in `obj` can reach."""
    if id(obj) in seen:
        return
    seen[id(obj)] = obj
    variables: list[tuple[Any, str]] = []
    children: list[Any] = []
    if isinstance(obj, FunctionType | _CachedFunction):
        children = [getattr(obj, "__wrapped__", None)]
        if isinstance(obj, FunctionType) and _is_user_defined(obj):
            variables = [(obj.__globals__, name) for name in _list_global_names(obj.__code__)]
            variables += [(cell, "cell_contents") for cell in obj.__closure__ or ()]
    elif isinstance(obj, MethodType | staticmethod | classmethod):
        children = [obj.__func__, getattr(obj, "__self__", None)]
    elif isinstance(obj, functools.partial):
        children = [obj.func]
    elif _is_user_defined(obj):
        members = {name: value for name, value in vars(obj).items() if not hasattr(type(value), "__get__")}
        variables = [(obj, name) for name in members if not name.startswith(("__", "_abc_"))]
        children = [value for value in vars(obj).values() if hasattr(type(value), "__get__")]
        children += getattr(obj, "__bases__", ())
    elif _is_user_defined(type(obj)):
        children = [type(obj), *getattr(obj, "__dict__", {}).values()]
    yield from variables
    for child in [*children, *(_read_variable(*variable) for variable in variables)]:
        yield from _find_variables(child, seen)


def _is_user_defined(obj: Any) -> bool:
    """Return whether `obj` is a user's module, function or class. A notebook is a `__main__` without a file."""
    if isinstance(obj, type) and not issubclass(obj, enum.Enum):
        methods = [value for value in vars(obj).values() if isinstance(value, FunctionType)]
        return any(map(_is_user_defined, [sys.modules.get(obj.__module__), *methods]))
    if not isinstance(obj, FunctionType | ModuleType):
        return False
    names = obj.__globals__ if isinstance(obj, FunctionType) else vars(obj)
    return not is_library(names["__file__"]) if names.get("__file__") else names.get("__name__") == "__main__"


def _list_global_names(code: CodeType) -> set[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname.endswith("_GLOBAL")}
    return names.union(*(_list_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _copy_value(value: Any, copies: dict[int, Any], retry_by_attribute: bool = True) -> Any:
    """Return a deep copy that shares the parts that cannot be copied, such as an open file."""
    if type(value) is object or isinstance(value, ModuleType):
        return value
    with suppress(Exception):
        # A failed deepcopy leaves incomplete copies in its memo, so it gets a separate one.
        value_copy = copy.deepcopy(value, memo := dict(copies))
        copies.update(memo)
        return value_copy
    copies[id(value)] = value
    if retry_by_attribute and _is_user_defined(type(value)):
        for child in getattr(value, "__dict__", {}).values():
            _copy_value(child, copies)
        del copies[id(value)]
        return _copy_value(value, copies, retry_by_attribute=False)
    return value


def _read_variable(owner: Any, name: str) -> Any:
    with suppress(KeyError, AttributeError, ValueError):
        return owner[name] if isinstance(owner, dict) else getattr(owner, name)
    return _ABSENT


def _write_variable(owner: Any, name: str, value: Any) -> None:
    if value is _read_variable(owner, name):
        return
    if isinstance(owner, dict):
        owner[name] = value
        if value is _ABSENT:
            del owner[name]
    elif value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)

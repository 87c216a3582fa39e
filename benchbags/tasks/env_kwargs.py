"""Keyword arguments for `gymnasium.make` in a task's name, as in `Pendulum-v1(g=9.81, max_episode_steps=100)`.

They are part of the task's identity in recipes, cells and trust records.
"""

import ast
from typing import Any

from benchbags.errors import BenchbagsError


def split_env_kwargs(name: str) -> tuple[str, dict[str, Any]]:
    """Return the environment id and its keyword arguments. These must be literals, so parsing runs no code."""
    env_id, parenthesis, argument_text = name.partition("(")
    if not parenthesis:
        return name, {}
    try:
        call: Any = ast.parse(f"make({argument_text.strip()}", mode="eval").body
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if call.args or not isinstance(call.func, ast.Name) or None in kwargs or len(kwargs) < len(call.keywords):
            raise ValueError("each argument needs one name")
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise BenchbagsError(
            f"Cannot read the arguments of {name}. Give each a name and a Python literal, with strings quoted, as in "
            "\"MyEnv-v0(gravity=9.81, sparse=True, terrain='flat')\"."
        ) from None
    return env_id.strip(), kwargs


def join_env_kwargs(env_id: str, kwargs: dict[str, Any]) -> str:
    """Return the canonical task name, with the keyword arguments sorted."""
    formatted = ", ".join(f"{key}={value!r}" for key, value in sorted(kwargs.items()))
    return f"{env_id}({formatted})" if kwargs else env_id

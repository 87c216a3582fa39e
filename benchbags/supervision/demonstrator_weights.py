"""Weighted mixtures of demonstrators, such as `expert:3,weak:1`. Names may be policy files or `module:object`."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from benchbags.errors import BenchbagsError, resolve_name
from benchbags.tasks import GENERATIONS, LATEST_GENERATION
from benchbags.tasks.demonstrators import LEVELS

_MAX_DEMONSTRATORS = 100
_BUILTIN_NAME_PATTERN = re.compile(
    rf"(^\s*|,\s*)({'|'.join(LEVELS)}|mixed)(?:[-_]v(\d+))?(?=\s*(?::\s*[-.\d]|,|$))", re.IGNORECASE
)


def split_generation(value: object) -> tuple[str, int]:
    """Return a mixture (a string, list or dict) without generation suffixes such as `-v0`, and its generation.

    A built-in name without a suffix means the latest generation.
    """
    if isinstance(value, Mapping):
        value = [f"{name}:{weight}" for name, weight in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    generations = {int(match[3] or LATEST_GENERATION) for match in _BUILTIN_NAME_PATTERN.finditer(text)} or {
        LATEST_GENERATION
    }
    if len(generations) > 1 or not generations <= set(GENERATIONS):
        suffixes = ", ".join(f"-v{generation}" for generation in GENERATIONS)
        raise BenchbagsError(f"The demonstrators {text} must all be of one generation, which is one of {suffixes}.")
    return _BUILTIN_NAME_PATTERN.sub(r"\1\2", text), generations.pop()


def add_generation(mixture: str, generation: int) -> str:
    return _BUILTIN_NAME_PATTERN.sub(rf"\1\2-v{generation}", mixture)


def parse_weights(text: str) -> dict[str, Fraction]:
    """Return each demonstrator's weight. The built-in demonstrators come first, from weakest to strongest."""
    weights: dict[str, Fraction] = {}
    for item in LEVELS if text.strip().lower() == "mixed" else text.split(","):
        name, colon, weight = (part.strip() for part in item.rpartition(":"))
        # The text after the last colon may also be an object's name or the rest of a Windows path.
        if not colon or (name.lower() not in LEVELS and re.match(r"[^\W\d]|[\\/]", weight)):
            name, weight = item.strip(), "1"
        if not re.search(r"[:./\\]", name):
            name = resolve_name("demonstrator", name, LEVELS)
        if name in weights:
            raise BenchbagsError(f"demonstrator names {name} twice. Give it a weight instead, as in {name}:2.")
        if not (re.fullmatch(r"\d*\.?\d+", weight) and float(weight) > 0):
            raise BenchbagsError(f"The weight of demonstrator {name} must be a positive number, not {weight!r}.")
        weights[name] = Fraction(weight)
    if len(weights) > _MAX_DEMONSTRATORS:
        raise BenchbagsError(
            f"demonstrator names {len(weights)} policies, which is over the limit of {_MAX_DEMONSTRATORS}."
        )
    return {name: weights[name] for name in (*LEVELS, *weights) if name in weights}


def format_weights(weights: Mapping[str, Fraction]) -> str:
    """Return the canonical form: only names if the weights are equal, and otherwise the smallest integer weights."""
    if len(set(weights.values())) == 1:
        return ",".join(weights)
    fractions = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    scale = math.lcm(*(fraction.denominator for fraction in fractions.values()))
    return ",".join(f"{name}:{fraction * scale}" for name, fraction in fractions.items())

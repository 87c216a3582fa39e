"""Parsing and formatting of integers with suffixes, such as `10k`."""

import re
from decimal import Decimal

from benchbags.errors import BenchbagsError

_SUFFIX_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}
_COUNT_PATTERN = re.compile(r"(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e\+?\d{1,2})?) ?([km]?)")


def parse_count(name: str, value: object, minimum: int, maximum: int) -> int:
    """Parse `10000`, `10,000`, `10k`, `1.5M` or `1e4` as the setting `name`, and check its inclusive range."""
    match = _COUNT_PATTERN.fullmatch(str(value).strip().lower().replace("_", ""))
    number = Decimal(match[1].replace(",", "")) * _SUFFIX_MULTIPLIERS[match[2]] if match else None
    # Reject "10.000", which means ten thousand in many locales.
    if number is None or number != int(number) or re.fullmatch(r"\d+\.\d{3}", str(value).strip()):
        raise BenchbagsError(f"{name} must be a whole number, such as 25 or 10k, not {value!r}.")
    if number < minimum:
        raise BenchbagsError(f"{name} must be at least {minimum:,}, not {value}.")
    if number > maximum:
        raise BenchbagsError(f"{name} is {value}, which is over the limit of {maximum:,}.")
    return int(number)


def format_count(count: int) -> str:
    """Return the short form used in dataset names: `10k`, `3m` or `2500`."""
    suffix = next(suffix for suffix in ("m", "k", "") if count % _SUFFIX_MULTIPLIERS[suffix] == 0)
    return f"{count // _SUFFIX_MULTIPLIERS[suffix]}{suffix}"

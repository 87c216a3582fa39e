"""Default paths of output files."""

import itertools
from pathlib import Path


def find_unused_path(stem: str, suffix: str = "") -> Path:
    """Return `stem` + `suffix` in the working directory, or if that exists, the first free `stem-2`, `stem-3`, ..."""
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for candidate in stems if not (path := Path(candidate + suffix)).exists())

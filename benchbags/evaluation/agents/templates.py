"""Writes the agent file of `new-agent`."""

import re
from pathlib import Path

from benchbags.baselines import BASELINES
from benchbags.errors import BenchbagsError, resolve_name
from benchbags.tracks import TRACKS


def write_agent_template(name: str, track: str) -> Path:
    text = TRACKS[resolve_name("track", track, TRACKS)].starter_source
    stem = name.removesuffix(".py")
    if not re.fullmatch(r"\w[-\w]{0,99}", stem):
        raise BenchbagsError(f"Invalid agent name {name!r}. Use up to 100 letters, digits, _ and -, as in my_agent.")
    if stem.lower().replace("_", "-") in BASELINES:
        raise BenchbagsError(f"{stem} is the name of a baseline. Choose another, such as my_{stem}.")
    path = Path(f"{stem}.py")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BenchbagsError(f"{path} already exists, and was not modified. Choose another name.") from None
    return path

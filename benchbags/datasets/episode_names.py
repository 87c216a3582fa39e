"""The names that episodes had in their log, which an imported dataset stores in its metadata."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from benchbags.datasets.store import CorruptDatasetError, Dataset

METADATA_KEY = "episode_names"
"""Its value is a list of strings. An empty list means that each episode's name is its index."""

_MAX_BYTES = 8 * 2**20  # `pull` refuses metadata of twice this size.


def make_episode_names(origins: Sequence[tuple[str | None, str | None]]) -> list[str] | None:
    """Name each episode from its (file, label): by the label if labels are unique, and else by the file as well."""
    labels = [label for _, label in origins if label is not None]
    if len(set(labels)) == len(origins):
        return labels
    if not (files := [Path(file) for file, _ in origins if file]):
        return None
    root = os.path.commonpath({file.parent for file in files})
    paths = (file.relative_to(root).as_posix() for file in files)
    return [path if label is None else f"{path}:{label}" for path, (_, label) in zip(paths, origins, strict=True)]


def serialize_episode_names(names: Sequence[str] | None) -> dict[str, list[str]]:
    """Return the metadata entry of `names`, or no entry if they are unknown or over `_MAX_BYTES`."""
    if names is None:
        return {}
    stored = [] if all(name == str(index) for index, name in enumerate(names)) else list(names)
    return {METADATA_KEY: stored} if len(json.dumps(stored)) <= _MAX_BYTES else {}


def read_episode_names(dataset: Dataset) -> list[str] | None:
    """Return each episode's name, which for a simulated one is its index, or None if the import stored no names."""
    names = dataset.metadata.get(METADATA_KEY, None if dataset.card.recipe.source else [])
    if names is None:
        return None
    if not isinstance(names, list) or len(names) not in (0, dataset.episodes) or set(map(type, names)) - {str}:
        raise CorruptDatasetError(dataset.id, f"{METADATA_KEY} does not have one string per episode")
    return names or list(map(str, range(dataset.episodes)))

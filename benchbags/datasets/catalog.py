"""The catalog: the recipes and fingerprints of the published datasets, in one TOML file for each task."""

import functools
import re
from typing import Any, NamedTuple

from benchbags._util.files import PACKAGE_DATA_DIRECTORY, read_toml
from benchbags.datasets.metadata import DatasetCard
from benchbags.supervision.recipes import Recipe

CATALOG_DIRECTORY = PACKAGE_DATA_DIRECTORY / "datasets"


class CatalogEntry(NamedTuple):
    id: str
    recipe: Recipe
    fingerprint: str
    truth_fingerprint: str
    built_with: dict[str, str]

    def matches_card(self, card: DatasetCard) -> bool:
        return (card.recipe, card.fingerprint, card.truth_fingerprint) == self[1:4]


@functools.cache
def list_catalog_ids() -> tuple[str, ...]:
    # Most commands need the ids alone, and finding the table headers is much faster than parsing the files.
    ids = [
        f"benchbags/{path.stem}/{name}"
        for path in CATALOG_DIRECTORY.glob("*.toml")
        for name in re.findall(r"^\[(.+)\]$", path.read_text(encoding="utf-8"), re.MULTILINE)
    ]
    return tuple(sorted(ids))


@functools.cache
def read_task_catalog(task: str) -> dict[str, Any]:
    """Return a task's TOML file, which has one table per dataset."""
    return read_toml(CATALOG_DIRECTORY / f"{task}.toml")


def get_catalog_entry(dataset_id: str) -> CatalogEntry:
    _, task, name = dataset_id.split("/")
    stored = read_task_catalog(task)[name]
    recipe = Recipe.parse(stored["recipe"])
    return CatalogEntry(dataset_id, recipe, stored["fingerprint"], stored["truth_fingerprint"], stored["built_with"])

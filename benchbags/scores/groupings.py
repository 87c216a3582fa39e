"""Groups cells by noise, epsilon, jitter, data size or bag length, with everything else held equal."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from benchbags.scores.records import CellResult
from benchbags.supervision.demonstrator_weights import split_generation
from benchbags.supervision.recipes import BAG_KEYS
from benchbags.tracks.suites import Suite, shorten_cell_name

SMALL_BREAKDOWN_CELL_COUNT = 3

_NOISE_TYPE_KEYS = ("noise", "noise_span", "sigma")


class CellGroup(NamedTuple):
    """Cells of one task that differ in only one facet, such as epsilon."""

    facet: str
    fixed: dict[str, Any]
    """The recipe keys that the cells have in common."""
    groups: dict[str, list[str]]
    """The cell names for each value of the facet."""

    @property
    def cells(self) -> list[str]:
        return [name for names in self.groups.values() for name in names]

    @property
    def noise_type(self) -> str | None:
        """The noise type of a group by epsilon. Epsilon's meaning depends on it, so types are never merged."""
        return self.fixed["noise"] if self.facet == "epsilon" else None


class Breakdown(NamedTuple):
    """The union of the cell groups that have the same values of a facet."""

    facet: str
    scope: str
    """The description of the cells that it covers."""
    groups: dict[str, list[str]]
    """The cell names for each value of the facet, in ascending order of value."""


def _get_noise_label(recipe: dict[str, Any]) -> str:
    return recipe.get("noise") or ("mixed demonstrators" if "," in recipe.get("demonstrator", "") else "none")


def _get_bag_label(recipe: dict[str, Any]) -> str | None:
    return f"{recipe['bag']} gapped" if "bag_gap" in recipe else recipe.get("bag")


# For each facet: the function that reads its value from a recipe, and the keys that may vary with it.
_FACETS: dict[str, tuple[Callable[[dict[str, Any]], Any], set[str]]] = {
    "noise": (_get_noise_label, {*_NOISE_TYPE_KEYS, "epsilon", "demonstrator"}),
    "epsilon": (lambda recipe: recipe.get("epsilon"), {"epsilon"}),
    "jitter": (lambda recipe: recipe.get("jitter", 0.0), {"jitter"}),
    "data size": (lambda recipe: recipe.get("steps"), {"steps"}),
    "bag length": (_get_bag_label, {"bag", "bag_gap"}),
}
FACETS = tuple(_FACETS)


def group_cells(suite: Suite, cells: Iterable[CellResult]) -> Iterator[CellGroup]:
    """Yield the groups. A cell is in a group for each facet that it has, possibly alone."""
    recipes = get_recipes(suite, cells)
    for facet, (get_value, varying_keys) in _FACETS.items():
        groups: dict[Any, CellGroup] = {}
        for name, recipe in _add_zero_epsilon_recipes(recipes) if facet == "epsilon" else recipes.items():
            if (value := get_value(recipe)) is not None:
                fixed = {key: recipe[key] for key in sorted(recipe.keys() - {*varying_keys, "seed"})}
                group = groups.setdefault(repr(fixed), CellGroup(facet, fixed, {}))
                group.groups.setdefault(str(value), []).append(name)
        yield from groups.values()


def find_breakdowns(suite: Suite, cells: Sequence[CellResult]) -> Iterator[Breakdown]:
    """Yield the breakdowns. Tasks share one only if they have the same values, so that all columns are comparable."""
    tasks = {cell.name: cell.task for cell in cells}
    pools = defaultdict(list)
    for group in group_cells(suite, cells):
        if len(group.groups) > 1:
            shape = frozenset((value, len(names)) for value, names in group.groups.items())
            pools[group.facet, group.noise_type, shape].append(group)
    for facet, noise_type, shape in sorted(pools, key=lambda key: (FACETS.index(key[0]), -len(key[2]))):
        groups = merge_groups(pools[facet, noise_type, shape])
        names = dict.fromkeys(name for cell_names in groups.values() for name in cell_names)
        scope = f"{len(names)} cells of {', '.join(dict.fromkeys(tasks[name] for name in names))}"
        if facet == "noise" and len(names) <= SMALL_BREAKDOWN_CELL_COUNT:
            # Each noise type has its own epsilon, which only the cell's name shows.
            scope = ", ".join(map(shorten_cell_name, names))
        yield Breakdown(facet, f"{scope}, with {noise_type} noise" if noise_type else scope, groups)


def merge_groups(groups: Sequence[CellGroup]) -> dict[str, list[str]]:
    """Return the cell names for each value of the groups' facet, in ascending order of value."""
    values = sorted({value for group in groups for value in group.groups}, key=_get_sort_key)
    return {value: [name for group in groups for name in group.groups.get(value, ())] for value in values}


def get_recipes(suite: Suite, cells: Iterable[CellResult]) -> dict[str, dict[str, Any]]:
    """Return the recipes by cell name. For a cell without a dataset, the recipe is its task and bag settings."""
    suite_cells = {cell.name: cell for cell in suite.cells}
    recipes = {}
    for cell in cells:
        if cell.dataset:
            # Drop the generation, which is the same throughout a suite and is missing in results of release 0.1.
            demonstrator = split_generation(cell.dataset.recipe.get("demonstrator", ""))[0]
            recipes[cell.name] = cell.dataset.recipe | {"task": cell.task, "demonstrator": demonstrator}
        elif cell.name in suite_cells:
            recipes[cell.name] = suite_cells[cell.name].model_dump(include={"task", *BAG_KEYS}, exclude_none=True)
    return recipes


def _add_zero_epsilon_recipes(recipes: dict[str, dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each noisy recipe once, and each clean one with epsilon 0 once for each noise type."""
    noisy = (recipe for recipe in recipes.values() if "noise" in recipe)
    noise_types = dict.fromkeys(tuple((key, r[key]) for key in _NOISE_TYPE_KEYS if key in r) for r in noisy)
    for name, recipe in recipes.items():
        if "noise" in recipe:
            yield name, recipe
        else:
            yield from ((name, recipe | dict(noise_type, epsilon=0.0)) for noise_type in noise_types)


def _get_sort_key(value: str) -> tuple[int, float, str]:
    """Order numbers first, then ranges, then words."""
    if re.fullmatch(r"[\d.]+(e-\d+)?", value):
        return 0, float(value), value
    number = re.match(r"\d+", value)
    return (1, float(number[0]), value) if number else (2, 0, value)

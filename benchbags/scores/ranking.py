"""Which results get a leaderboard row, which rows are comparable, and which of those get a rank."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchbags.baselines import BASELINES, BaselineSpec, get_baseline_spec
from benchbags.scores.result import CellResult, Result


@dataclass
class LeaderboardRow:
    """A result in a leaderboard. `rank_rows` sets the fields that depend on the other rows."""

    result: Result
    shipped: bool
    """Whether the result is distributed with benchbags."""
    rank: int | None = None
    name: str = ""
    """The agent's label. If another row has the same label, the baseline's version or the result's id is appended."""
    title: str = ""
    """The name for display, with a baseline's title in place of its id."""
    caveats: list[str] = field(default_factory=list)
    incomparable_cells: set[str] = field(default_factory=set)
    """The cells whose comparison key differs from the leaderboard's."""
    comparable: bool = False
    """Whether the result has exactly the leaderboard's cells, and none of them is incomparable."""
    has_other_suite_version: bool = False
    origins: tuple[str, ...] = ()
    """In the leaderboard of a user's suite, the built-in suites from whose results the cells were taken."""
    style_index: int | None = None
    """The index of a user's method in all figures. None for an unchanged baseline, and negative for a variant."""

    @property
    def notes(self) -> str:
        origin = f"shipped with {', '.join(self.origins)}" if self.origins else "shipped"
        return "; ".join([*self.caveats, origin] if self.shipped else self.caveats)

    @property
    def method(self) -> BaselineSpec | None:
        """The baseline's spec, or None for a user's agent."""
        agent = self.result.agent
        return get_baseline_spec(agent.name) if agent.version and agent.name in BASELINES else None

    @property
    def uses(self) -> str:
        uses = self.result.agent.uses
        return "" if uses is None else ", ".join(uses) or "data only"

    @property
    def selection_key(self) -> tuple[Any, ...]:
        """The order of rows with one label: by completeness, then current version, then time, and never by score."""
        result = self.result
        return not self.incomparable_cells, result.ranked, result.scores.shape, not result.is_outdated, result.created

    @property
    def identity(self) -> tuple[str, str | None]:
        """The agent's label and version. Results that differ in either never share a row."""
        return self.result.agent.label, self.result.agent.version


def get_comparison_key(result: Result, cell: CellResult) -> dict[str, Any]:
    """Return the values that must be equal for two results' scores on a cell to be comparable."""
    return {
        "data": cell.dataset and (cell.dataset.fingerprint, cell.dataset.rebuilt),
        "reference returns": cell.returns and cell.references,
        "steps": result.steps,
        "statistic": (result.suite.ranked_by, result.suite.floor),
    }


def rank_rows(candidates: list[LeaderboardRow]) -> list[LeaderboardRow]:
    """Drop duplicates, name and rank the rows in place, and return them: comparable rows first, by score."""
    rows = sorted(_drop_duplicates(candidates), key=_get_priority_key)
    _assign_names(rows)
    standard = rows[-1].result
    expected_keys = {cell.name: get_comparison_key(row.result, cell) for row in rows for cell in row.result.cells}
    ranked_scores: list[float] = []
    for row in sorted(rows, key=lambda row: -row.result.score):
        result = row.result
        row.caveats = result.caveats
        for cell in result.cells:
            actual, expected = get_comparison_key(result, cell), expected_keys[cell.name]
            if mismatches := [f"other {name}" for name in actual if actual[name] != expected[name]]:
                row.incomparable_cells.add(cell.name)
                row.caveats = list(dict.fromkeys(row.caveats + mismatches))
        row.comparable = not row.incomparable_cells and result.cell_scores.keys() == standard.cell_scores.keys()
        row.has_other_suite_version = result.official and result.suite != standard.suite
        if row.has_other_suite_version:
            row.caveats.append("another version of the suite")
        elif row.comparable and result.ranked:
            ranked_scores.append(result.score)
            row.rank = ranked_scores.index(result.score) + 1
    return sorted(rows, key=lambda row: (not row.comparable, -len(row.result.cells), -row.result.score, row.name))


def _assign_names(rows: list[LeaderboardRow]) -> None:
    label_counts = Counter(row.result.agent.label for row in rows)
    identity_counts = Counter(row.identity for row in rows)
    for row in rows:
        label, version = row.identity
        if label_counts[label] == 1:
            row.name = row.title = label
        elif version and identity_counts[row.identity] == 1:
            row.name, row.title = f"{label}@v{version}", f"{label} v{version}"
        else:
            row.name = row.title = f"{label}@{row.result.id}"
        if row.method:
            row.title = row.title.replace(row.result.agent.name, row.method.title, 1)


def _get_priority_key(row: LeaderboardRow) -> tuple[Any, ...]:
    """Return a sort key. The last row defines the leaderboard's cells and comparison keys."""
    result, ranked = row.result, row.result.ranked
    follows_protocol = not result.rebuilt and result.steps == result.suite.steps
    return ranked and row.shipped, ranked, follows_protocol, len(result.cells), row.shipped, result.created


def _drop_duplicates(rows: list[LeaderboardRow]) -> Iterator[LeaderboardRow]:
    """Omit each result whose runs are all contained in one other result of the same agent and version."""

    def get_sort_key(row: LeaderboardRow) -> tuple[Any, ...]:
        # A result with extra seeds has no rank, so it must not hide one with the suite's seed count.
        return row.result.seeds == row.result.suite.seeds, row.result.scores.size, _get_priority_key(row)

    seen_runs: dict[tuple[str, str | None], list[set[Any]]] = defaultdict(list)
    for row in sorted(rows, key=get_sort_key, reverse=True):
        runs = set()
        for cell in row.result.cells:
            cell_key = cell.name, *get_comparison_key(row.result, cell).values()
            measurements = map(tuple, cell.returns or (sorted(metrics.items()) for metrics in cell.metrics or ()))
            runs |= {(cell_key, run) for run in enumerate(measurements)}
        if not any(runs <= other_runs for other_runs in seen_runs[row.identity]):
            seen_runs[row.identity].append(runs)
            yield row

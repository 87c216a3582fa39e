"""Writing, checking and comparing leaderboards."""

import shlex
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from benchbags._util.files import write_atomically
from benchbags.errors import BenchbagsError, require_module, resolve_name
from benchbags.evaluation.suite_resolution import load_named_suite
from benchbags.reports.latex import to_latex
from benchbags.reports.tables import build_paper_table
from benchbags.reports.text_export import render_leaderboard_files
from benchbags.reports.validation import validate_results
from benchbags.scores.intervals import estimate_probability_of_improvement
from benchbags.scores.leaderboards import Leaderboard, collect_leaderboards
from benchbags.scores.ranking import get_comparison_key
from benchbags.scores.result import Result, read_result
from benchbags.scores.selection import find_row
from benchbags.scores.statistics import Estimate
from benchbags.scores.storage import to_file_name
from benchbags.tracks.suites import list_all_suite_names


class Comparison(NamedTuple):
    """Two agents' results on one suite, restricted to the cells that both ran under the same conditions."""

    suite: str
    first: Result
    second: Result
    cells: int
    """The number of those cells."""
    probability_of_improvement: Estimate
    """The probability that a run of `first` outscores a run of `second` on a random cell."""
    names: tuple[str, str]

    @property
    def difference(self) -> Estimate:
        """The score of `first` minus that of `second`, with its 95% interval paired by seed."""
        return self.first.sample.estimate_difference(self.second.sample, self.first.suite.ranked_by)

    @property
    def tied(self) -> bool:
        """Whether the difference is not statistically significant."""
        return self.first.sample.is_tied_with(self.second.sample, self.first.suite.ranked_by)


def leaderboard(
    suite: str | Path | None = None, *, out: str | Path = "leaderboards", html: bool = False, latex: bool = False
) -> list[Leaderboard]:
    """Rank the shipped results and yours, and write the tables as Markdown, CSV and JSON.

    Args:
        suite: A suite's name, or the path of a TOML file. By default all suites that have results.
        out: The output directory, whose `results/` holds your results.
        html: Also write the site, with the figures and all tables of every suite.
        latex: Also write each table as LaTeX.

    Returns:
        The leaderboard of each requested suite.
    """
    directory = Path(out).expanduser()
    for module in ("matplotlib", "jinja2") if html else ():
        require_module(module, "reports", "--html")
    (directory / "results").mkdir(parents=True, exist_ok=True)
    # Without the lock, a concurrent evaluation could overwrite the tables with ones that lack a newer result.
    with FileLock(directory / "results" / ".lock"):
        loaded, requested = _collect_leaderboards(suite, directory, load_all=html)
        for table in loaded.values() if html else requested:
            for name, text in render_leaderboard_files(table).items():
                write_atomically(directory / name, text)
            if latex or html:
                write_atomically(directory / f"{to_file_name(table.name)}.tex", to_latex(*build_paper_table(table)))
    if html:
        from benchbags.reports.site import write_site

        write_site(loaded, directory)
    return requested


def check_leaderboard(suite: str | Path | None, out: str | Path) -> None:
    """Raise an error that lists the invalid results and stale tables of `suite`, or with None of all suites."""
    suite_name = None if suite is None else load_leaderboards(suite, out)[0].name
    if problems := list(validate_results(Path(out).expanduser(), suite_name)):
        raise BenchbagsError("\n".join([f"The check of {out} failed.", *problems]))


def compare(
    first: str | Path, second: str | Path, suite: str | Path | None = None, *, out: str | Path = "leaderboards"
) -> list[Comparison]:
    """Compare two agents on the cells that both ran with the same data, reference returns and budget.

    Args:
        first: A row's name in the leaderboard, an agent's name if only one row has it, or the path of a result file.
        second: The agent to compare it with, in the same form.
        suite: A suite's name, or the path of a TOML file. By default all suites on which both have results.
        out: The directory whose `results/` holds your results.

    Returns:
        One comparison per suite, with `difference`, `tied` and `probability_of_improvement`.
    """
    leaderboards = load_leaderboards(suite, out)
    first_results, second_results = (_find_agent_results(str(agent), leaderboards) for agent in (first, second))
    comparisons = []
    for suite_name in sorted(first_results.keys() & second_results.keys()):
        (name_a, a), (name_b, b) = first_results[suite_name], second_results[suite_name]
        keys = {cell.name: get_comparison_key(b, cell) for cell in b.cells}
        cells = [cell.name for cell in a.cells if get_comparison_key(a, cell) == keys.get(cell.name)]
        if cells and (suite is None or suite_name == leaderboards[0].name):
            a, b = a.select_cells(cells), b.select_cells(cells)
            probability = estimate_probability_of_improvement(a.sample, b.sample)
            comparisons.append(Comparison(suite_name, a, b, len(cells), probability, (name_a, name_b)))
    if not comparisons:
        raise BenchbagsError(f"{first} and {second} have no results on the same cells, data and budget.")
    return comparisons


def load_leaderboards(suite: str | Path | None, out: str | Path) -> list[Leaderboard]:
    """Return the leaderboard of `suite`, or with None all that have results, without writing any file."""
    return _collect_leaderboards(suite, Path(out).expanduser())[1]


def _collect_leaderboards(
    suite: str | Path | None, directory: Path, load_all: bool = False
) -> tuple[dict[str, Leaderboard], list[Leaderboard]]:
    """Return the leaderboards that were loaded, by name, and those that `suite` selects."""
    user_suite = load_named_suite(suite) if suite is not None and str(suite).lower().endswith(".toml") else None
    loaded = collect_leaderboards(directory, user_suite=user_suite, only="" if load_all else str(suite or ""))
    if suite is None:
        return loaded, list(loaded.values())
    name = user_suite.name if user_suite else resolve_name("suite", str(suite), {*loaded, *list_all_suite_names()})
    if name not in loaded:
        command = shlex.join(["benchbags", "eval", "AGENT", "--suite", str(suite) if user_suite else name])
        raise BenchbagsError(f"{directory} has no results on {name}. Run `{command}`.")
    return loaded, [loaded[name]]


def _find_agent_results(agent: str, leaderboards: list[Leaderboard]) -> dict[str, tuple[str, Result]]:
    """Return the agent's row name and result by suite name."""
    if agent.lower().endswith(".json"):
        result = read_result(Path(agent).expanduser())
        return {result.suite.name: (f"{result.agent.label}@{result.id}", result)}
    all_rows = [row for table in leaderboards for row in table.rows]
    known_names = {name for row in all_rows for name in (row.name, row.result.agent.label, row.result.agent.name)}
    name, rows = resolve_name("agent in the results", agent, known_names), []
    for table in leaderboards:
        if matches := [row for row in table.rows if name in (row.name, row.result.agent.label)]:
            rows.append(find_row(matches, name))
        elif len(matches := [row for row in table.rows if row.result.agent.name == name]) == 1:
            rows += matches
    if not rows:
        choices = sorted({repr(row.name) for row in all_rows if row.result.agent.name == name})
        raise BenchbagsError(f"{name} has several rows with other settings. Choose from: {', '.join(choices)}.")
    return {row.result.suite.name: (row.name, row.result) for row in rows}

"""Selects a leaderboard's rows and tasks for a table or a figure."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from benchbags.errors import BenchbagsError, resolve_name
from benchbags.scores.leaderboards import Leaderboard
from benchbags.scores.ranking import LeaderboardRow

RowSelection = str | Iterable[str] | Mapping[str, str] | None


def select_rows(leaderboard: Leaderboard, rows: RowSelection, tasks: str | Iterable[str] | None) -> Leaderboard:
    """Return a view of `leaderboard`. `rows` lists `NAME` or `NAME=TITLE` in order, or maps names to titles."""
    if isinstance(rows, Mapping):
        selected = [_set_title(find_row(leaderboard.rows, name), title) for name, title in rows.items()]
    else:
        selected = [_parse_row(leaderboard.rows, text) for text in _to_list(rows)]
    titles = [row.title for row in selected]
    if repeated := [title for title in titles if titles.count(title) > 1]:
        raise BenchbagsError(f"Two rows would be called {repeated[0]!r}. Leave one out, or rename it with NAME=TITLE.")
    known_tasks = leaderboard.get_columns(by_task=True)
    requested = {resolve_name(f"task with results on {leaderboard.name}", t, known_tasks) for t in _to_list(tasks)}
    all_tasks = {cell.task for cell in leaderboard.suite.cells}
    view = replace(leaderboard, tasks=() if requested == all_tasks else tuple(requested))
    absent = [row.name for row in selected or view.rows if view.cells.keys().isdisjoint(row.result.cell_scores)]
    if selected and absent:
        raise BenchbagsError(f"{absent[0]} was not run on {' or '.join(sorted(requested))}.")
    return replace(view, rows=selected or [row for row in view.rows if row.name not in absent])


def find_row(rows: Sequence[LeaderboardRow], query: str) -> LeaderboardRow:
    """Return the row whose name, agent label or title is `query`. Of several, the greatest `selection_key` wins."""
    rows = sorted(rows, key=lambda row: row.selection_key)
    by_name = {name: row for row in rows for name in (row.result.agent.label, row.name)}
    title_matches = [row for row in rows if row.title == query and query not in by_name]
    return title_matches[-1] if title_matches else by_name[resolve_name("agent in the results", query, by_name)]


def _parse_row(rows: Sequence[LeaderboardRow], text: str) -> LeaderboardRow:
    """Parse `NAME` or `NAME=TITLE`. Either part may contain `=`, as in `bc (epochs=5)`."""
    for end in reversed([index for index, character in enumerate(f"{text}=") if character == "="]):
        with suppress(BenchbagsError):
            return _set_title(find_row(rows, text[:end].strip()), text[end + 1 :])
    name, _, title = text.partition("=")
    return find_row(rows, text if "(" in name or not title else name)


def _set_title(row: LeaderboardRow, title: str) -> LeaderboardRow:
    return replace(row, title=str(title).strip() or row.title)


def _to_list(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())

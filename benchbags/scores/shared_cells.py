"""Rows for the leaderboard of a user's suite, from shipped results on the cells that it shares with built-in suites."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from benchbags.scores.ranking import LeaderboardRow, get_comparison_key
from benchbags.scores.result import CellResult, Result
from benchbags.tracks.suites import Suite


def find_shared_rows(suite: Suite, rows: Sequence[LeaderboardRow], shipped: Sequence[Result]) -> list[LeaderboardRow]:
    """Return the rows to add to `rows`, which is the output of `rank_rows` for the user's results."""
    steps, official = (rows[0].result.steps, rows[0].result.official) if rows else (suite.steps, True)
    expected_data = {
        cell.name: get_comparison_key(row.result, cell)["data"]
        for row in rows
        for cell in row.result.cells
        if cell.name not in row.incomparable_cells
    }
    matches: dict[tuple[tuple[str, str | None], str], dict[str, tuple[Result, CellResult]]] = defaultdict(dict)
    # If two results have a cell, the one with more runs overwrites the other.
    for result in sorted(shipped, key=lambda result: (result.seeds, result.episodes, result.created)):
        if (result.suite.track, result.suite.dev, result.steps) == (suite.track, suite.dev, steps):
            agent, shared_names = result.agent, {cell.name for cell in set(suite.cells) & set(result.suite.cells)}
            for cell in result.cells:
                data = get_comparison_key(result, cell)["data"]
                if cell.name in shared_names and expected_data.get(cell.name, data) == data:
                    matches[(agent.label, agent.version), repr(agent.settings)][cell.name] = result, cell
    return [
        _join_cells(suite, official, [cells[cell.name] for cell in suite.cells if cell.name in cells])
        for (identity, _), cells in matches.items()
        if not any(row.identity == identity and cells.keys() <= row.result.cell_scores.keys() for row in rows)
    ]


def _join_cells(suite: Suite, official: bool, parts: list[tuple[Result, CellResult]]) -> LeaderboardRow:
    """Keep the first seeds and scoring episodes. All suites number them alike, so `suite` would run the same ones."""
    sources = [result for result, _ in parts]
    seed_count = min(suite.seeds, *(source.seeds for source in sources))
    episode_count = min(suite.episodes, *(source.episodes for source in sources))
    cells = []
    for _, cell in parts:
        truncated: dict[str, Any] = {key: value[:seed_count] for key, value in cell if isinstance(value, list)}
        if cell.returns:
            truncated["returns"] = [returns[:episode_count] for returns in cell.returns[:seed_count]]
        cells.append(cell.model_copy(update=truncated))
    agent = sources[0].agent
    if any(source.agent.source_hash != agent.source_hash for source in sources):
        agent = agent.model_copy(update={"source_hash": None})
    changes = {"agent": agent, "suite": suite, "official": official, "seeds": seed_count, "episodes": episode_count}
    result = Result.model_validate(dict(sources[0], **changes, cells=cells))
    return LeaderboardRow(result, shipped=True, origins=tuple(sorted({source.suite.name for source in sources})))

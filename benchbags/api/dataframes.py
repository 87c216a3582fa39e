"""Results as tidy DataFrames."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchbags.api.leaderboards import load_leaderboards
from benchbags.errors import require_module
from benchbags.scores.groupings import get_recipes
from benchbags.scores.result import CellResult, Result

if TYPE_CHECKING:
    import pandas as pd

_RUN_COLUMNS = ["suite", "agent", "cell", "task", "seed"]
_RECIPE_COLUMNS = ["demonstrator", "noise", "epsilon", "jitter", "data_size", "bag", "bag_gap"]
_ENTRY_COLUMNS = ["track", "label", "title", "uses", "steps", "episodes", "rank", "comparable", "reference", "shipped"]
_ENTRY_COLUMNS += ["notes", "version", "outdated", "tied_with_leader", "draw"]


def results(suite: str | Path | None = None, *, out: str | Path = "leaderboards") -> "pd.DataFrame":
    """Return the score of every run in the shipped results and in yours.

    Args:
        suite: A suite's name, or the path of a TOML file. By default all suites.
        out: The directory whose `results/` holds your results.

    Returns:
        One row per agent, cell and seed, with `score`, `raw_score`, the track's metrics and the cell's recipe.
    """
    require_module("pandas", "reports", "benchbags.results")
    records, metric_names = [], dict.fromkeys(["score", "raw_score"])
    for columns, result, cell in _iterate_cells(suite, out):
        for index, (score, raw) in enumerate(zip(result.runs[cell.name], cell.scores.tolist(), strict=True)):
            metrics = dict(cell.metrics[index]) if cell.metrics else {}
            metrics.pop(cell.ranked_metric or "", None)  # equal to raw_score
            if cell.returns:
                metrics["mean_return"] = sum(cell.returns[index]) / result.episodes
            metric_names |= dict.fromkeys(metrics)
            records.append(columns | metrics | _identify_run(result, cell, index) | {"score": score, "raw_score": raw})
    return _create_dataframe(records, list(metric_names))


def curves(suite: str | Path | None = None, *, out: str | Path = "leaderboards") -> "pd.DataFrame":
    """Return the learning curves in the shipped results and in yours.

    Args:
        suite: A suite's name, or the path of a TOML file. By default all suites.
        out: The directory whose `results/` holds your results.

    Returns:
        One row per point, with `step`, `score`, `mean_return` and the columns that describe its run in `results`.
    """
    require_module("pandas", "reports", "benchbags.curves")
    runs: list[dict[str, Any]] = []
    points = []
    for columns, result, cell in _iterate_cells(suite, out):
        for index, curve in enumerate(cell.curves or ()):
            scores = result.apply_floor(cell.references.to_score(np.array([y for _, y in curve]))).tolist()
            points += [(len(runs), step, score, y) for (step, y), score in zip(curve, scores, strict=True)]
            runs.append(columns | _identify_run(result, cell, index))
    # Indexing a frame of runs is much faster than building a record for each point.
    run_indices, *values = zip(*points, strict=True) if points else [()] * 4
    frame = _create_dataframe(runs, []).iloc[list(run_indices)].reset_index(drop=True)
    for offset, (name, column) in enumerate(zip(("step", "score", "mean_return"), values, strict=True)):
        frame.insert(len(_RUN_COLUMNS) + offset, name, list(column))
    return frame


def _iterate_cells(suite: str | Path | None, out: str | Path) -> Iterator[tuple[dict[str, Any], Result, CellResult]]:
    """Yield each cell of each leaderboard row, after the column values that its runs share."""
    for leaderboard in load_leaderboards(suite, out):
        for row in leaderboard.rows:
            result, agent, recipes = row.result, row.result.agent, get_recipes(row.result.suite, row.result.cells)
            entry = {"suite": leaderboard.name, "track": leaderboard.suite.track, "agent": row.name, "rank": row.rank}
            entry |= {"title": row.title, "uses": row.uses, "shipped": row.shipped, "notes": row.notes}
            entry |= {"label": agent.label, "reference": agent.reference, "version": result.agent.version}
            entry |= {"steps": result.steps, "episodes": result.episodes, "outdated": result.is_outdated}
            entry |= {"tied_with_leader": row.name in leaderboard.tied_names}
            entry |= {f"set_{key}": value for key, value in agent.overrides.items()}
            for cell in result.cells:
                recipe = recipes[cell.name]
                columns = entry | ({"noise": "none", "epsilon": 0.0, "jitter": 0.0} if cell.dataset else {})
                columns |= {key: recipe[key] for key in _RECIPE_COLUMNS if key in recipe}
                columns |= {"cell": cell.name, "task": cell.task, "data_size": recipe.get("steps")}
                yield columns | {"comparable": cell.name not in row.incomparable_cells}, result, cell


def _identify_run(result: Result, cell: CellResult, index: int) -> dict[str, int | None]:
    seed = index if result.checkpoint_seed is None else result.checkpoint_seed
    return {"seed": seed, "draw": seed % (cell.draw_count or 1) if cell.dataset else None}


def _create_dataframe(records: list[dict[str, Any]], metric_names: list[str]) -> "pd.DataFrame":
    import pandas as pd

    settings = sorted({key for record in records for key in record if key.startswith("set_")})
    frame = pd.DataFrame(records, columns=[*_RUN_COLUMNS, *metric_names, *_RECIPE_COLUMNS, *_ENTRY_COLUMNS, *settings])
    dtypes = dict.fromkeys(("data_size", "steps", "rank", "draw"), "Int64") | {"epsilon": float, "jitter": float}
    return frame.astype(dtypes)

"""Splits earlier results into single runs, and merges single runs into a result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from benchbags.errors import BenchbagsError
from benchbags.evaluation.agents.dependencies import describe_dependency, select_dependencies
from benchbags.evaluation.evaluation import Evaluation
from benchbags.scores.leaderboards import REFERENCE_RESULTS
from benchbags.scores.result import CellResult, Result, read_result
from benchbags.scores.storage import to_file_name
from benchbags.tracks.track import Cell


def read_earlier_results(output_directory: Path, agent_name: str) -> Iterator[Result]:
    """Yield the agent's results in `output_directory`, then its shipped ones."""
    # Shipped files are named after their agent, so the others need not be parsed. A user may rename a file.
    shipped_paths = REFERENCE_RESULTS.rglob(f"{to_file_name(agent_name)[:60]}-*.json")
    for path in (*(output_directory / "results").rglob("*.json"), *shipped_paths):
        with suppress(BenchbagsError):  # the leaderboard reports a damaged file
            if (result := read_result(path)).agent.name == agent_name:
                yield result


def split_runs(result: Result, cell: CellResult) -> Iterator[Result]:
    """Yield a single-run result for each seed of `cell`, which is one of `result.cells`."""
    seconds = cell.seconds / result.seeds
    for index in range(result.seeds):
        entries = {key: values[index : index + 1] for key, values in vars(cell).items() if isinstance(values, list)}
        run = cell.model_copy(update={**entries, "seconds": seconds})
        yield Result.model_validate(dict(result, seeds=1, cells=[run], seconds=seconds))


def merge_results(evaluation: Evaluation, runs_by_cell: Mapping[Cell, Sequence[Result]]) -> Result:
    """Merge single-run results, given in the order of their seeds, into the result of `evaluation`."""
    cells = [_concatenate_seeds(cell.name, [run.cells[0] for run in runs]) for cell, runs in runs_by_cell.items()]
    runs = [run for cell_runs in runs_by_cell.values() for run in cell_runs]
    dependencies = _merge_dependencies(runs)
    packages = dict.fromkeys(name for run in runs for name in run.versions if name not in dependencies)
    source_hash = evaluation.agent.source_hash and _join_unique(run.agent.source_hash for run in runs)
    merged_fields = {
        "agent": evaluation.agent.model_copy(update={"source_hash": source_hash}),
        "seeds": evaluation.seeds,
        "cells": cells,
        "versions": {name: _join_unique(run.versions.get(name) for run in runs) for name in packages} | dependencies,
        "commit": _join_unique(run.commit for run in runs) if any(run.commit for run in runs) else None,
        "device": _join_unique(run.device for run in runs),
        "hardware": _join_unique(run.hardware for run in runs),
        "threads": max(run.threads for run in runs),
        "seconds": round(sum(cell.seconds for cell in cells), 2),
        "created": max(run.created for run in runs),
    }
    return Result.model_validate(evaluation.get_protocol_fields() | merged_fields)


def _concatenate_seeds(cell_name: str, runs: Sequence[CellResult]) -> CellResult:
    if len({run.dataset and run.dataset.fingerprint for run in runs}) > 1:
        raise BenchbagsError(f"The seeds of {cell_name} were run on different data. Run it again with --fresh.")
    if any(run.logs for run in runs):
        runs = [run.model_copy(update={"logs": run.logs or [[]]}) for run in runs]
    keys = [key for key, value in vars(runs[0]).items() if isinstance(value, list)]
    lists_by_seed = {key: [entry for run in runs for entry in getattr(run, key)] for key in keys}
    # The time of runs that several cells share is counted once, on their canonical cell.
    seconds = round(sum(run.seconds for run in runs), 2) if runs[0].name == cell_name else 0.0
    return runs[0].model_copy(update={**lists_by_seed, "name": cell_name, "seconds": seconds})


def _merge_dependencies(runs: Sequence[Result]) -> dict[str, str]:
    digests: dict[str, str] = {}
    for run in runs:
        for key, digest in select_dependencies(run.versions).items():
            if digests.setdefault(key, digest) != digest:
                raise BenchbagsError(
                    f"The runs of {run.agent.label} were not merged, because {describe_dependency(key)} changed "
                    "between them. Add --resume to repeat those that used an earlier version of it."
                )
    return digests


def _join_unique(values: Iterable[str | None]) -> str:
    """Join the distinct values with " | ", so that a result shows where its runs differ."""
    return " | ".join(dict.fromkeys(part for value in values for part in (value or "unknown").split(" | ")))

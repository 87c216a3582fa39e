"""The run cache, which answers "has this run been done?" by cell and seed.

It has two sources, and compares both by `RunIdentity`: the files of single runs in `<out>/pieces/`, and with `--resume`
the cells of earlier results. An *attempt* is one pass over a cell, which all shards of a command share. `--fresh`
begins a new attempt, and the runs of two attempts are never merged.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel

from benchbags._util.files import write_atomically
from benchbags._util.system_info import get_package_versions
from benchbags.datasets import catalog, store
from benchbags.errors import BenchbagsError
from benchbags.evaluation.agents.dependencies import select_dependencies
from benchbags.evaluation.agents.module_loader import AgentModule
from benchbags.evaluation.agents.source_hash import is_library
from benchbags.evaluation.batch_checkpoints import CheckpointStore
from benchbags.evaluation.evaluation import Evaluation
from benchbags.evaluation.identity import RunIdentity, RunKey
from benchbags.evaluation.merging import read_earlier_results, split_runs
from benchbags.evaluation.runner import RunResults
from benchbags.scores.result import CellResult, DataRecord, Result, get_utc_now, read_result
from benchbags.tracks.track import Cell

_logger = logging.getLogger(__name__)

ResumeFlag = Literal["fresh", "resume", "none"]


class _Attempt(BaseModel):
    since: AwareDatetime
    flag: ResumeFlag
    """The flag of the command that began the attempt."""
    begun: set[int] = set()
    """The seeds that a command has claimed."""


class _AttemptsFile(BaseModel):
    format_version: Literal[1] = 1
    cells: dict[str, _Attempt] = {}


class RunCache:
    """The finished runs of one evaluation. The scheduler calls the public methods in the order of their definition."""

    def __init__(self, evaluation: Evaluation, output_directory: Path, flag: ResumeFlag, reuses_results: bool) -> None:
        self.evaluation = evaluation
        self.lock = FileLock(output_directory / "pieces" / ".lock")
        self._output_directory = output_directory
        self._flag = flag
        self._reuses_results = reuses_results
        self._attempts_path = output_directory / "pieces" / f"{_get_file_prefix(evaluation, output_directory)}.attempts"
        self.checkpoints = CheckpointStore(self._attempts_path.with_suffix(".checkpoints"))
        self._dependencies = evaluation.create_dependencies()
        self._selected_runs = list(
            dict.fromkeys(run for cell in evaluation.cells for run in evaluation.list_runs(cell))
        )
        self._shard_runs = [run for batch in evaluation.batches for run in batch.runs]
        self._attempt_start_times: dict[str, datetime] = {}
        self._stored_runs: RunResults = {}
        self._result_runs: RunResults = {}

    def check_resume_flag(self) -> None:
        """Require `--resume` or `--fresh` if an evaluation of a user's agent is unfinished.

        No hash covers all inputs of a user's agent, so only the user can say whether its stored runs are still valid.
        """
        if self.evaluation.loader.is_baseline or self._flag != "none":
            return
        stored, claimed = self._scan_runs(self._read_attempts())
        if not claimed.isdisjoint(self._shard_runs) and (stored or not claimed.issubset(self._shard_runs)):
            raise BenchbagsError(
                f"An unfinished evaluation of {self.evaluation.agent.label} on {self.evaluation.suite.name} is in "
                f"{self._attempts_path.parent}, with {len(stored)} runs stored. Add --resume to continue it, if "
                "nothing that the agent reads has changed, or --fresh to discard it."
            )

    def begin_attempt(self) -> None:
        """Join the attempt that other shards have begun, or discard it and begin a new one."""
        cell_names = [cell.name for cell in self.evaluation.cells]
        with self.lock:
            attempts = self._read_attempts()
            stored, claimed = self._scan_runs(attempts)
            is_restart = not claimed.isdisjoint(self._shard_runs)
            if self._flag == "fresh":
                can_join = all(name in attempts and attempts[name].flag == "fresh" for name in cell_names)
                # Stored runs with other inputs belong to an abandoned attempt, and not to this command's other shards.
                discard = is_restart or not can_join or not all(map(self._read_run_file, stored))
            else:
                discard = is_restart and not (stored or self._flag == "resume" or self.evaluation.loader.is_baseline)
            for run in stored if discard else ():
                self._get_run_path(run).unlink()
            self.checkpoints.remove_overlapping(self._selected_runs if discard else ())
            for name in cell_names:
                if discard or name not in attempts:
                    attempts[name] = _Attempt(since=get_utc_now(), flag=self._flag)
                self._attempt_start_times[name] = attempts[name].since
            for run in self._shard_runs:
                attempts[run.cell.name].begun.add(run.seed)
            self._write_attempts(attempts)

    def find_finished_runs(self) -> set[RunKey]:
        """Return the runs that need not be executed. `--dry-run` calls this without `begin_attempt`."""
        attempts = self._read_attempts()
        is_dry_run, owned_cells = not self._attempt_start_times, self._get_owned_cells(attempts)
        self._load_run_files(run for run in self._shard_runs if is_dry_run or run.cell.name in owned_cells)
        if self._reuses_results:
            # An attempt that was begun to replace the earlier results must not take its missing runs from them.
            flags = ("fresh",) if self.evaluation.loader.is_baseline else ("fresh", "none")
            replaced_cells = {name for name, attempt in attempts.items() if attempt.flag in flags}
            runs = self._read_result_runs()
            self._result_runs = {run: result for run, result in runs.items() if run.cell.name not in replaced_cells}
        return self._stored_runs.keys() | self._result_runs.keys()

    def add(self, results: RunResults) -> None:
        self._stored_runs |= results
        with self.lock:
            owned_cells = self._get_owned_cells(self._read_attempts())
            for run, result in results.items():
                if run.cell.name in owned_cells:
                    write_atomically(self._get_run_path(run), result.to_json())
                else:
                    _logger.warning("%s is not stored, because another command has begun a new attempt.", run)
            self.checkpoints.remove_overlapping(run for run in results if run.cell.name in owned_cells)

    def collect_runs(self) -> dict[Cell, list[Result]] | None:
        """Return the runs of each complete cell of the suite, or None while runs of other shards are missing."""
        owned_cells = self._get_owned_cells(self._read_attempts())
        self._load_run_files(run for run in self._selected_runs if run.cell.name in owned_cells)
        runs_by_cell = {}
        for cell in self.evaluation.suite.cells:
            runs = self.evaluation.list_runs(cell)
            # The seeds of a cell come from one source, and the newer one is preferred.
            if sources := [source for source in (self._stored_runs, self._result_runs) if source.keys() >= set(runs)]:
                runs_by_cell[cell] = [sources[0][run] for run in runs]
            elif cell in self.evaluation.cells:
                return None
        return runs_by_cell

    def end_attempt(self) -> None:
        """Close the attempt after its result is saved. Only a baseline's runs stay stored for later commands."""
        attempts = self._read_attempts()
        owned_cells = self._get_owned_cells(attempts)
        for run in self._selected_runs:
            if run.cell.name in owned_cells and not self.evaluation.loader.is_baseline:
                self._get_run_path(run).unlink(missing_ok=True)
        self.checkpoints.remove_overlapping(run for run in self._selected_runs if run.cell.name in owned_cells)
        self._write_attempts({name: attempt for name, attempt in attempts.items() if name not in owned_cells})

    def _select_runs(self, result: Result, first_seed: int) -> RunResults:
        """Return the runs in `result` that have the identity of one of this evaluation's runs."""
        evaluation = self.evaluation
        runs: RunResults = {}
        shared_cells = {cell.name: cell for cell in set(evaluation.suite.cells) & set(result.suite.cells)}
        for scored in result.cells:
            if cell := shared_cells.get(scored.name):
                stored = self._get_stored_identity(result, scored, first_seed)
                fingerprint, references = _get_current_fingerprint(cell, scored.dataset), cell.get_reference_returns()
                requested = RunIdentity(
                    evaluation.agent, evaluation.suite, cell.name, fingerprint, references, first_seed, evaluation.steps
                )
                if not requested.find_difference(stored):
                    runs |= {RunKey(cell, seed): run for seed, run in enumerate(split_runs(result, scored), first_seed)}
        return runs

    def _get_stored_identity(self, result: Result, scored: CellResult, seed: int) -> RunIdentity:
        # A result's source hash also covers lazy imports, so `_find_changed_dependency` compares the source.
        agent = result.agent.model_copy(update={"source_hash": self.evaluation.agent.source_hash})
        fingerprint = scored.dataset.fingerprint if scored.dataset else None
        references = None if scored.random_return is None else scored.references
        return RunIdentity(agent, result.suite, scored.name, fingerprint, references, seed, result.steps)

    def _find_changed_dependency(self, result: Result) -> str | None:
        return self._dependencies.find_change(select_dependencies(result.versions), result.agent.source_hash)

    def _load_run_files(self, runs: Iterable[RunKey]) -> None:
        for run in runs:
            if run not in self._stored_runs and self._get_run_path(run).exists():
                self._stored_runs |= self._read_run_file(run)

    def _read_run_file(self, run: RunKey) -> RunResults:
        """Return the file's runs if they are still valid. A file of release 0.2.0 may hold the following seeds too."""
        try:
            result = read_result(self._get_run_path(run))
        except BenchbagsError as error:
            _logger.warning("%s That run counts as missing.", error)
            return {}
        if change := self._find_changed_dependency(result):
            _logger.warning("The stored run %s is not used: it differs in %s.", run, change)
            return {}
        return self._select_runs(result, run.seed)

    def _read_result_runs(self) -> RunResults:
        """Return each run from the newest earlier result that has it, preferring the results of this suite."""
        evaluation, suite = self.evaluation, self.evaluation.suite
        expected = evaluation.official, evaluation.seeds, evaluation.episodes
        results = [
            result
            for result in read_earlier_results(self._output_directory, evaluation.agent.name)
            if (result.official, result.seeds, result.episodes) == expected
            and (result.suite == suite or evaluation.loader.is_baseline)  # a baseline reads no untracked inputs
            and not self._find_changed_dependency(result)
        ]
        runs: RunResults = {}
        for result in sorted(results, key=lambda result: (result.suite == suite, result.created), reverse=True):
            candidates = self._select_runs(result, first_seed=0)
            repeated = candidates.keys() & runs.keys() if result.suite == suite else ()
            if any(candidates[run].cells[0].scores != runs[run].cells[0].scores for run in repeated):
                name = result.get_path(self._output_directory).name
                _logger.warning("%s is left out, since a newer result has other scores on one of its cells.", name)
            else:
                runs = candidates | runs
        return runs

    def _get_run_path(self, run: RunKey) -> Path:
        return self._attempts_path.with_name(f"{self._attempts_path.stem}-{_hash_json(run.cell.name)}-{run.seed}.json")

    def _scan_runs(self, attempts: dict[str, _Attempt]) -> tuple[set[RunKey], set[RunKey]]:
        """Return the selected runs that have a file, and those that have a file or are claimed."""
        stored = {run for run in self._selected_runs if self._get_run_path(run).exists()}
        claimed = {(name, seed) for name, attempt in attempts.items() for seed in attempt.begun}
        return stored, stored | {run for run in self._selected_runs if (run.cell.name, run.seed) in claimed}

    def _get_owned_cells(self, attempts: dict[str, _Attempt]) -> set[str]:
        """Return the names of the cells whose current attempt is the one that this command began or joined."""
        return {name for name, attempt in attempts.items() if attempt.since == self._attempt_start_times.get(name)}

    def _read_attempts(self) -> dict[str, _Attempt]:
        with suppress(FileNotFoundError, ValueError):
            return _AttemptsFile.model_validate_json(self._attempts_path.read_bytes()).cells
        return {}

    def _write_attempts(self, attempts: dict[str, _Attempt]) -> None:
        if attempts:
            write_atomically(self._attempts_path, _AttemptsFile(cells=attempts).model_dump_json())
        else:
            self._attempts_path.unlink(missing_ok=True)


def _get_current_fingerprint(cell: Cell, data: DataRecord | None) -> str | None:
    """Return the fingerprint that the dataset `data.id` has now, or None if `cell` would not use it. Build nothing."""
    if data is None:
        return None
    if data.id in catalog.list_catalog_ids():
        return catalog.get_catalog_entry(data.id).fingerprint
    is_superseded = data.rebuilt and store.dataset_exists(cell.name)
    return store.open_dataset(data.id).fingerprint if store.dataset_exists(data.id) and not is_superseded else None


def _get_file_prefix(evaluation: Evaluation, output_directory: Path) -> str:
    """Return the prefix that separates this evaluation's files in `pieces/`. Changing it orphans the stored runs."""
    agent, source = evaluation.agent, evaluation.loader.source
    other_inputs: Any = None
    if evaluation.loader.is_baseline:
        other_inputs = {name: version for name, version in get_package_versions("torch").items() if name != "benchbags"}
    elif isinstance(source, AgentModule) and source.path and not is_library(source.path):
        # Two copies of an agent's directory may hold different files beside the same source.
        other_inputs = os.path.relpath(source.path, output_directory.resolve())
    agent_fields = agent.model_dump(mode="json", exclude={"source_hash" if agent.version else "version"})
    records = agent_fields, evaluation.suite.model_dump(mode="json")
    counts = evaluation.seeds, evaluation.episodes, evaluation.steps
    return _hash_json(records, counts, evaluation.device.partition(":")[0], other_inputs)


def _hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]

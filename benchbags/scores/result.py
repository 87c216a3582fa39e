"""A result with its statistics, and how it is read from and written to a JSON file."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from benchbags._util.arrays import Array
from benchbags._util.files import write_atomically
from benchbags.errors import BenchbagsError
from benchbags.scores import statistics, storage
from benchbags.scores.clusters import find_clusters
from benchbags.scores.eligibility import UnrankedReason, find_unranked_reasons
from benchbags.scores.interval_notes import describe_interval_scope, explain_missing_interval
from benchbags.scores.intervals import Sample
from benchbags.scores.migrations import migrate_result
from benchbags.scores.records import AgentRecord, CellResult, DataRecord, FrozenModel, ResultRecord
from benchbags.scores.reproduction_command import format_reproduction_command
from benchbags.scores.storage import to_file_name
from benchbags.tracks.curation import AUROC_TITLES

__all__ = ["AgentRecord", "CellResult", "DataRecord", "FrozenModel", "Result", "get_utc_now", "read_result"]


class Result(ResultRecord):
    """One agent's evaluation on one suite: the raw measurements, their provenance and their statistics.

    Scores are normalized so that 0 is a random policy and 100 is the expert. On the credit track, 0 is an even split
    of each bag's reward and 100 is the true rewards.
    """

    def __repr__(self) -> str:
        return f"<Result of {self.agent.label} on {self.suite.name}: {self.score:.1f}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from benchbags.reports.notebook import render_result_html

        return render_result_html(self)

    @cached_property
    def scores(self) -> Array:
        """Each run's score, of shape (cells, seeds), clipped at the suite's floor."""
        return self.apply_floor(np.stack([cell.scores for cell in self.cells]))

    def apply_floor(self, scores: Array) -> Array:
        return scores if self.suite.floor is None else scores.clip(min=self.suite.floor)

    @cached_property
    def cell_scores(self) -> dict[str, float]:
        """The mean score over seeds, by cell name."""
        return dict(zip((cell.name for cell in self.cells), self.scores.mean(1).tolist(), strict=True))

    @cached_property
    def runs(self) -> dict[str, list[float]]:
        """Each seed's score, by cell name."""
        return dict(zip(self.cell_scores, self.scores.tolist(), strict=True))

    @cached_property
    def aurocs(self) -> dict[str, float]:
        """The curation track's `step_auroc` and `episode_auroc`, each averaged over the runs where it is defined."""
        runs = [metrics for cell in self.cells for metrics in cell.metrics or ()]
        values = {name: [value for run in runs if (value := run.get(name)) is not None] for name in AUROC_TITLES}
        return {name: float(np.mean(defined)) for name, defined in values.items() if defined}

    @cached_property
    def _cell_indices(self) -> dict[str, int]:
        return {cell.name: index for index, cell in enumerate(self.cells)}

    @cached_property
    def _sample_cache(self) -> dict[tuple[str, ...], Sample]:
        return {}

    def select_sample(self, cell_names: Sequence[str]) -> Sample | None:
        """Return the runs on the named cells, or None if the result lacks one of them."""
        if not all(name in self._cell_indices for name in cell_names):
            return None
        if (key := tuple(cell_names)) not in self._sample_cache:
            self._sample_cache[key] = self._make_sample([self._cell_indices[name] for name in key])
        return self._sample_cache[key]

    def _make_sample(self, indices: list[int]) -> Sample:
        tasks, draw_counts = zip(*((self.cells[i].task, self.cells[i].draw_count) for i in indices), strict=True)
        return Sample(self.scores[indices], find_clusters(tasks, draw_counts, self.seeds))

    @cached_property
    def sample(self) -> Sample:
        return self._make_sample(list(range(len(self.cells))))

    def estimate_mean(self, cell_names: Sequence[str]) -> statistics.Estimate | None:
        """Return the mean score on the named cells with its interval, or None if the result lacks one of them."""
        sample = self.select_sample(cell_names)
        return sample.estimate("mean") if sample else None

    @cached_property
    def estimates(self) -> dict[str, statistics.Estimate]:
        """The value and 95% interval of each statistic, under the keys "iqm", "mean" and "median"."""
        return {name: self.sample.estimate(name) for name in statistics.STATISTIC_NAMES}

    @cached_property
    def score(self) -> float:
        """The statistic of `scores` by which the suite is ranked."""
        return float(statistics.compute_statistic(self.suite.ranked_by, self.scores))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `score`, or None if there is one seed or no variation between seeds."""
        return self.estimates[self.suite.ranked_by].interval

    @property
    def interval_note(self) -> str:
        """The limitations of `interval`, or the reason why it is None."""
        return " ".join(describe_interval_scope([self])) if self.interval else explain_missing_interval(self.sample)

    @property
    def statistic(self) -> str:
        """The description of the statistic that `score` is."""
        return statistics.describe_statistic(self.suite)

    @property
    def command(self) -> str:
        """The shell command that reproduces this result."""
        return format_reproduction_command(self)

    @cached_property
    def unranked_reasons(self) -> dict[UnrankedReason, str]:
        """Each reason why the result cannot be ranked, with the note that tables show for it."""
        return find_unranked_reasons(self)

    @property
    def unranked_reason(self) -> str | None:
        return "; ".join(self.unranked_reasons.values()) or None

    @property
    def ranked(self) -> bool:
        """Whether the result is eligible for a rank."""
        return not self.unranked_reasons

    @property
    def caveats(self) -> list[str]:
        """The notes of `unranked_reasons`, followed by those that do not prevent a rank."""
        notes = {UnrankedReason.REBUILT.value: self.rebuilt, f"outdated version {self.agent.version}": self.is_outdated}
        return list(dict.fromkeys([*self.unranked_reasons.values(), *filter(notes.get, notes)]))

    def select_cells(self, cell_names: list[str]) -> Self:
        """Return a result with only the named cells, in the given order."""
        return self.model_validate(dict(self, cells=[self.cells[self._cell_indices[name]] for name in cell_names]))

    def summarize(self) -> dict[str, Any]:
        """Return the statistics that `eval --json` and a leaderboard's JSON file contain."""
        cells = [
            {
                "name": cell.name,
                "task": cell.task,
                "score": self.cell_scores[cell.name],
                "scores": scores.tolist(),
                "fingerprint": cell.dataset and cell.dataset.fingerprint,
                **({} if self.suite.floor is None else {"raw_scores": cell.scores.tolist()}),
            }
            for cell, scores in zip(self.cells, self.scores, strict=True)
        ]
        other_statistics = statistics.get_secondary_statistic(self.suite), "mean", "median"
        return {
            "agent": self.agent.label,
            "suite": self.suite.name,
            "statistic": self.statistic,
            "score": self.score,
            "interval": self.interval and list(self.interval),
            "interval_note": self.interval_note,
            **{name: self.estimates[name]._asdict() for name in other_statistics},
            "worst_cell": min(self.cell_scores.values()),
            **self.aurocs,
            "ranked": self.ranked,
            "notes": "; ".join(self.caveats),
            "rebuilt": self.rebuilt,
            "seeds": self.seeds,
            "episodes": self.episodes,
            "steps": self.steps,
            "version": self.agent.version,
            "outdated": self.is_outdated,
            "source_hash": self.agent.source_hash,
            **({} if self.agent.uses is None else {"uses": list(self.agent.uses)}),
            "command": self.command,
            "cells": cells,
        }

    def to_json(self) -> str:
        """Return the text of the result file, in the newest format."""
        return storage.serialize_result(json.loads(self.model_dump_json(exclude_none=True)))

    _migrated_file_id: str | None = None

    @property
    def id(self) -> str:
        """The hash of the file's contents, which ends its name. A migrated result keeps that of its original file."""
        return self._migrated_file_id or storage.compute_short_hash(self.to_json())

    def get_path(self, output_directory: Path) -> Path:
        """Return the path of the result file under `output_directory`, which is the `--out` directory."""
        file_name = f"{to_file_name(self.agent.name)[:60]}-{self.id}.json"
        return output_directory / "results" / to_file_name(self.suite.name) / file_name

    def save(self, output_directory: Path) -> None:
        """Write the result file to `get_path(output_directory)`."""
        write_atomically(self.get_path(output_directory), self.to_json())


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def read_result(path: Path) -> Result:
    """Read a result file of any format version, verify its checksum, and upgrade it to the newest format in memory."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        stored = storage.parse_result(path, text)
        result = Result.model_validate(migrate_result(stored))
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc']))} {first_error['msg']}".strip()
        raise BenchbagsError(f"{path} is not a valid result file ({cause}).") from error
    except (OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise BenchbagsError(f"{path} cannot be read as a result file ({type(error).__name__}: {error}).") from error
    storage.verify_checksum(path, text, stored)
    if stored["format_version"] < result.format_version:
        result._migrated_file_id = storage.parse_file_id(path) or storage.compute_short_hash(text)
    return result

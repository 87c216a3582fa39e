"""The public function that scores a dataset's episodes, and stores the best ones."""

import importlib.util
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from benchbags._util.arrays import Array
from benchbags._util.files import atomic_write_path, check_writable, write_atomically
from benchbags._util.progress import show_progress
from benchbags.api.loading import get_dataset
from benchbags.datasets.derivation import make_derived_slug, store_subset
from benchbags.datasets.episode_names import read_episode_names
from benchbags.datasets.read import read_data
from benchbags.datasets.segments import find_episode_stops
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError
from benchbags.evaluation.standalone import StandaloneAgent
from benchbags.reports.tables import Table
from benchbags.reports.text_export import to_csv
from benchbags.supervision.recipes import parse_number
from benchbags.tracks.curation import sort_steps, validate_scores


class EpisodeScore(NamedTuple):
    """One episode's row of `episodes.csv`.

    Attributes:
        name: Its name in the log: an integer if all episodes' names are integers, and otherwise a string.
        score: The mean percentile rank of its steps' scores among all steps, from 0 to 100. Higher is better.
        kept: Whether it is among the best `keep_fraction` of the episodes.
        dataset_index: Its index in the scored dataset.
        first_step: The index of its first step in `step_scores`, and in the arrays of `load`.
        step_count: Its length.
    """

    name: int | str
    score: float
    kept: bool
    dataset_index: int
    first_step: int
    step_count: int


@dataclass(frozen=True, eq=False)
class CurationResult:
    """The result of `curate_dataset`.

    Attributes:
        episodes: Every episode's score, worst first.
        step_scores: The agent's score for each step, shape (steps,).
        dataset: The new dataset of the kept episodes, or None without `keep_fraction`.
    """

    episodes: list[EpisodeScore] = field(repr=False)
    step_scores: Array = field(repr=False)
    dataset: Dataset | None

    @property
    def keep(self) -> list[int | str]:
        """The names of the kept episodes, in the dataset's order."""
        return self._list_names(kept=True)

    @property
    def drop(self) -> list[int | str]:
        """The names of the other episodes, in the dataset's order."""
        return self._list_names(kept=False)

    def _list_names(self, kept: bool) -> list[int | str]:
        return [row.name for row in sorted(self.episodes, key=lambda row: row.dataset_index) if row.kept == kept]


def curate_dataset(
    agent: Any,
    dataset: str | Dataset,
    *,
    keep_fraction: float | str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    seed: int | str = 0,
    params: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> CurationResult:
    """Score a dataset's episodes with a curation agent, and optionally store the best. This is `benchbags curate`.

    Args:
        agent: A curation baseline such as `"knn-agreement"`, or an agent with `score_steps` in any form that `evaluate`
            accepts.
        dataset: An id, or a `Dataset`. It needs neither rewards nor an answer key.
        keep_fraction: The fraction of the episodes to store as a new dataset, above 0 and at most 1.
        name: The name in the new id, `local/<task>/<name>-v<N>`. By default it is the dataset's and the agent's.
        out: The directory for the scores, the lists of episodes and the plot. With None, no file is written.
        seed: The seed of the agent, and of the order of episodes with equal scores.
        params: Overrides of the agent's `DEFAULTS`, as `--set` gives them.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default is CUDA if it is available.
        threads: The maximum number of CPU threads.
        progress: Whether to show progress on stderr.

    Returns:
        The scores of the episodes and of the steps, the names to `keep` and to `drop`, and the new dataset.
    """
    fraction = 1.0 if keep_fraction is None else parse_number("keep-fraction", keep_fraction)
    if not 0 < fraction <= 1:
        raise BenchbagsError(f"keep-fraction must be above 0 and at most 1, such as 0.8, not {keep_fraction}.")
    if name is not None and keep_fraction is None:
        raise BenchbagsError("--name is for the new dataset, which needs --keep-fraction.")
    if directory := None if out is None else Path(out).expanduser():
        check_writable(directory)
    model = StandaloneAgent(agent, "curation", seed, params, device, threads)
    parent = get_dataset(dataset, allow_rebuilt=True, progress=progress)
    names, slug = _get_names(parent), make_derived_slug(parent, name, f"{model.name}-keep{100 * fraction:.3g}")

    with show_progress(f"Scoring {parent.id} with {model.name}", progress) as callback:
        data = read_data(parent).to_demonstrations()
        stops = find_episode_stops(data)
        step_scores = validate_scores(model.run_entry_point(data, parent.id, callback), parent.steps, parent.id)
    # Ranks make an episode's score independent of the agent's scale, and robust to a few extreme steps.
    percentiles, lengths = 100 * (rankdata(step_scores) - 0.5) / parent.steps, np.diff(stops, prepend=0)
    scores = (np.add.reduceat(percentiles, stops - lengths) / lengths).round(9)  # Rounding preserves ties.
    best_first, is_kept = sort_steps(scores, model.seed), np.zeros(len(scores), bool)
    is_kept[best_first[: max(1, round(fraction * len(scores)))]] = True
    columns = scores, is_kept, np.arange(len(scores)), stops - lengths, lengths
    rows = list(map(EpisodeScore, names, *(column.tolist() for column in columns)))

    subset = None
    if keep_fraction is not None:
        command = model.format_command("curate", parent.id, f"--keep-fraction={fraction!r}")
        subset = store_subset(parent, is_kept, int(lengths[is_kept].sum()), slug, command, progress)
    curation = CurationResult([rows[index] for index in best_first[::-1]], step_scores, subset)
    if directory:
        _write_files(directory, curation, percentiles, f"{model.name} on {parent.id}")
    return curation


def _get_names(dataset: Dataset) -> list[int] | list[str]:
    if (names := read_episode_names(dataset)) is None:
        logging.getLogger(__name__).warning(
            f"{dataset.id} does not store its log's episode names, so episodes are named by their index in the "
            "dataset, which may differ from the log's numbering. To store the names, import the log again."
        )
        return list(range(dataset.episodes))
    return list(map(int, names)) if all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in names) else names


def _write_files(directory: Path, curation: CurationResult, percentiles: Array, title: str) -> None:
    write_atomically(directory / "episodes.csv", to_csv(Table.from_rows([EpisodeScore._fields, *curation.episodes])))
    write_atomically(directory / "keep.json", json.dumps(curation.keep) + "\n")
    write_atomically(directory / "drop.json", json.dumps(curation.drop) + "\n")
    with atomic_write_path(directory / "step_scores.npy") as path, path.open("wb") as file:
        np.save(file, curation.step_scores)
    if importlib.util.find_spec("matplotlib"):
        from benchbags.reports.dataset_plots import write_score_plot

        extremes = {"worst": curation.episodes[0], "best": curation.episodes[-1]}
        traces = {
            f"{key}: {row.name}": percentiles[row.first_step :][: row.step_count] for key, row in extremes.items()
        }
        scores = np.array([row.score for row in curation.episodes])
        write_score_plot(directory / "scores.png", title, scores, len(curation.drop), traces)

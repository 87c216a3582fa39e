"""Scores a saved run."""

import time
from pathlib import Path
from typing import Any

from benchbags._util.system_info import get_thread_count
from benchbags.datasets import store
from benchbags.datasets.verify import check_env_unchanged
from benchbags.errors import BenchbagsError
from benchbags.evaluation.agents.isolation import isolate_process_state
from benchbags.evaluation.checkpointing.environments import check_episodes_unchanged
from benchbags.evaluation.checkpointing.run_directory import deserialize_policy, read_policy, read_record
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.runner import create_cell_result
from benchbags.evaluation.suite_resolution import select_cells
from benchbags.scores.result import Result, get_utc_now
from benchbags.tracks import TRACKS
from benchbags.tracks.suites import resolve_run_counts

_ALLOWED_OPTIONS = {
    "episodes",
    "threads",
    "task",
    "jobs",
    "shard",
    "resume",
    "fresh",
    "out",
    "log",
    "trust",
    "progress",
}


def describe_run(directory: Path, options: EvaluationOptions) -> dict[str, Any]:
    """Return the row of `--dry-run` for a saved run."""
    _check_options(directory, options)
    record = read_record(directory)
    read_policy(directory)  # raises if the run is unfinished or damaged
    (cell,) = select_cells(record.suite, options)
    names = {"agent": record.agent.label, "suite": record.suite.name, "cell": cell.name}
    return names | {"seeds": [record.seed], "stored": False}


def score_run(directory: Path, options: EvaluationOptions) -> Result:
    """Score the run's policy on the episodes that `eval` uses for its seed."""
    _check_options(directory, options)
    record, (arrays, notes) = read_record(directory), read_policy(directory)
    suite = record.suite
    (cell,) = select_cells(suite, options)  # also checks that the environment of a downloaded run is trusted
    if record.dataset and store.dataset_exists(record.dataset.id):
        check_env_unchanged(store.open_dataset(record.dataset.id))
    check_episodes_unchanged(cell, notes.get("episodes", []))
    episodes = resolve_run_counts(suite.track, vars(options), suite)["episodes"]
    track = TRACKS[suite.track](cell, None, suite.dev, episodes, get_thread_count(options.threads))
    start_time = time.perf_counter()
    if len(returns := notes.get("returns", ())) != episodes:
        with isolate_process_state(record.seed, track.threads):
            policy = deserialize_policy(arrays, notes, directory, options.trust)
            returns = track.measure_output(policy, record.seed)["returns"]
    measurement = {"returns": returns} | ({"curves": notes["curve"]} if notes["curve"] else {})
    scored = create_cell_result(track, measurement, record.dataset, notes["seconds"] + time.perf_counter() - start_time)
    versions = record.circumstances["versions"] | notes.get("dependencies", {})
    result = Result(
        agent=record.agent.model_copy(update={"overrides": record.agent.overrides | {"seed": record.seed}}),
        suite=suite,
        official=False,
        seeds=1,
        episodes=episodes,
        steps=record.steps,
        cells=[scored],
        seconds=scored.seconds,
        created=get_utc_now(),
        **record.circumstances | {"versions": versions},
    )
    if options.output_directory:
        result.save(options.output_directory)
    return result


def _check_options(directory: Path, options: EvaluationOptions) -> None:
    for name, value in vars(options).items():
        if value and name not in _ALLOWED_OPTIONS:
            flag = "set" if name == "params" else name.replace("_", "-")
            raise BenchbagsError(f"The run in {directory} is already trained, so --{flag} cannot apply. Leave it out.")

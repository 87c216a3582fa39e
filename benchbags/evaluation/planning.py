"""Turns agents and options into validated evaluations."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchbags._util.devices import resolve_device
from benchbags._util.system_info import get_thread_count
from benchbags.datasets import hdf5
from benchbags.datasets.dataset_ids import format_make_command, get_recipe, resolve_or_download_id
from benchbags.datasets.read import check_truth_available
from benchbags.datasets.remotes.resolution import get_or_build_dataset
from benchbags.datasets.store import Dataset
from benchbags.datasets.verify import check_env_unchanged
from benchbags.errors import BenchbagsError, require_module, resolve_name
from benchbags.evaluation.agents.loading import Agent, AgentLoader
from benchbags.evaluation.agents.params import expand_sweeps, is_json_serializable, resolve_overrides, to_json_value
from benchbags.evaluation.batching import is_stacking_enabled
from benchbags.evaluation.evaluation import Evaluation
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.reference_returns import add_reference_returns
from benchbags.evaluation.suite_resolution import load_named_suite, load_quick_suite, resolve_suite, select_cells
from benchbags.scores.result import AgentRecord
from benchbags.tasks import find_task
from benchbags.tracks import TRACKS
from benchbags.tracks.suites import Suite, resolve_run_counts
from benchbags.tracks.track import Cell


def plan_evaluations(specs: Sequence[Any], options: EvaluationOptions, sweep: bool = False) -> list[Evaluation]:
    """Return an evaluation for each agent, and for each track that it enters unless an option selects one.

    With `sweep`, each value of `options.params` is a string that lists values, and every combination is evaluated.
    """
    loaded = []
    for spec in specs:
        loader = AgentLoader(spec, options.learner)
        with loader.load(0, get_thread_count(options.threads)) as agent:
            # The device is chosen here, since an agent may set CUDA_VISIBLE_DEVICES as it is imported.
            loaded.append((loader, agent, resolve_device(options.device, options.ray is not None)))
    defaults = [agent.defaults for _, agent, _ in loaded]
    params = options.params or {}
    if sweep and specs:
        overrides_by_agent = expand_sweeps(defaults, params)
    else:
        overrides_by_agent = [[resolve_overrides(agent_defaults, params)] for agent_defaults in defaults]
    if options.log_directory is not None:
        require_module("tensorboard", "logs", "--log")
        try:
            options.log_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BenchbagsError(f"Cannot write to {options.log}: {error.strerror}. Choose another --log.") from error

    @functools.cache
    def get_suite(track: str) -> tuple[Suite, bool]:
        suite, official = resolve_suite(track, options)
        return add_reference_returns(suite, options), official

    evaluations = [
        _create_evaluation(loader, agent, device, overrides, track, options, get_suite)
        for (loader, agent, device), combinations in zip(loaded, overrides_by_agent, strict=True)
        for overrides in combinations
        for track in _select_tracks(agent, options)
    ]
    # The batches are numbered across all evaluations, so that the shards have equal sizes.
    batch_numbers = itertools.count(1)

    def assign_shard(evaluation: Evaluation) -> Evaluation:
        batches = evaluation.create_batches(evaluation.cells)
        return replace(
            evaluation, batches=tuple(batch for batch in batches if options.is_in_shard(next(batch_numbers)))
        )

    return list(map(assign_shard, evaluations))


def load_cell_dataset(evaluation: Evaluation, cell: Cell, progress: bool) -> Dataset | None:
    """Build or download the cell's dataset if necessary, and check that the track can use it."""
    track = TRACKS[evaluation.suite.track]
    if not track.uses_datasets:
        return None
    dataset = get_or_build_dataset(cell.name, evaluation.threads, progress)
    agent = evaluation.agent
    reads_truth = agent.reference and agent.name != "expert"
    if reads_truth or not track.scores_policy or {"confidence", "ranks"}.intersection(agent.uses or ()):
        check_truth_available(dataset, f"{agent.name} on the {evaluation.suite.track} track")
    if track.scores_policy:
        check_env_unchanged(dataset)
    elif not (dataset.path / hdf5.TRUTH_FILE).exists():
        raise BenchbagsError(
            f"{dataset.id} has no answer key ({hdf5.TRUTH_FILE}), which the {evaluation.suite.track} track needs. "
            f"Make a copy that has one: {format_make_command(dataset.id, name='with-key')}"
        )
    return dataset


def _create_evaluation(
    loader: AgentLoader,
    agent: Agent,
    device: str,
    overrides: Mapping[str, Any],
    track: str,
    options: EvaluationOptions,
    get_suite: Callable[[str], tuple[Suite, bool]],
) -> Evaluation:
    track_class = TRACKS[track]
    if not track_class.supports_agent(agent.code):
        raise BenchbagsError(f"{agent.name} does not enter the {track} track. Define {track_class.format_signature()}.")
    suite, official = get_suite(track)
    record = AgentRecord(
        name=agent.name,
        version=agent.version,
        source_hash=agent.source_hash,
        settings=to_json_value({**agent.defaults, **overrides}),
        overrides=to_json_value(overrides),
        reference=agent.reference,
        uses=track_class.get_auxiliary_inputs(agent.code),
    )
    return Evaluation(
        loader=loader,
        agent=record,
        settings={key: value for key, value in agent.defaults.items() if is_json_serializable(value)} | dict(overrides),
        # A user's reward model is written for one seed, so each seed needs its own copy of the module.
        batches_seeds=track_class.has_batched_entry_point(agent.code) and (loader.is_baseline or not loader.learner),
        takes_draws=track_class.takes_draws(agent.code),
        stacks_cells=loader.is_baseline and track_class.supports_stacking(agent.code) and is_stacking_enabled(device),
        suite=suite,
        official=official,
        **resolve_run_counts(track, vars(options), suite),
        cells=select_cells(suite, options),
        device=device,
        threads=get_thread_count(options.threads),
        log_directory=options.log_directory,
    )


def _select_tracks(agent: Agent, options: EvaluationOptions) -> list[str]:
    requested = None if options.track is None else resolve_name("track", options.track, TRACKS)
    if options.suite is not None:
        suite = load_named_suite(options.suite)
        if requested not in (None, suite.track):
            raise BenchbagsError(f"{suite.name} is on the {suite.track} track, not on {requested}.")
        return [suite.track]
    if requested:
        return [requested]
    entered = [name for name, track in TRACKS.items() if track.has_entry_point(agent.code)]
    if options.dataset is not None:
        has_bags = get_recipe(resolve_or_download_id(options.dataset)).bag is not None

        def get_priority(name: str) -> tuple[bool, ...]:
            """Prefer a track that matches whether the dataset has bags, then one that needs no simulation."""
            return not TRACKS[name].uses_datasets, TRACKS[name].needs_bags != has_bags, TRACKS[name].scores_policy

        return [min(entered, key=get_priority)]
    if options.bag is not None:
        return [next(name for name in (*entered, *TRACKS) if not TRACKS[name].uses_datasets)]
    task = options.task and find_task(options.task, any_env=True).key
    with_task = [name for name in entered if any(cell.task == task for cell in load_quick_suite(name).cells)]
    return with_task or entered

"""Evaluating agents, and training a saved run."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from benchbags.api.leaderboards import leaderboard
from benchbags.datasets.store import Dataset
from benchbags.errors import BenchbagsError, make_unknown_name_error
from benchbags.evaluation.agents.loading import AgentLoader
from benchbags.evaluation.checkpointing.run_directory import is_run_directory
from benchbags.evaluation.checkpointing.scoring import describe_run, score_run
from benchbags.evaluation.checkpointing.trainer import train_with_checkpoints
from benchbags.evaluation.options import EvaluationOptions
from benchbags.evaluation.planning import plan_evaluations
from benchbags.evaluation.scheduler import list_batches, run_evaluations
from benchbags.scores.result import Result

P = ParamSpec("P")
T = TypeVar("T")


def _suggest_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make the error for an unknown keyword argument name the closest valid one."""

    @functools.wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> T:
        parameters = inspect.signature(function).parameters
        for name in kwargs.keys() - parameters:
            raise make_unknown_name_error("argument", name, parameters)
        return function(*args, **kwargs)

    return call_checked


@_suggest_keywords
def evaluate(
    agent: Any,
    suite: str | Path | None = None,
    *,
    dataset: str | Dataset | None = None,
    track: str | None = None,
    task: str | None = None,
    cell: str | Sequence[str] | None = None,
    bag: int | str | None = None,
    bag_gap: int | str | None = None,
    aggregate: str | None = None,
    demonstrator: str | Path | None = None,
    expert_return: float | str | None = None,
    learner: str | None = None,
    dev: bool = False,
    seeds: int | str | None = None,
    episodes: int | str | None = None,
    steps: int | str | None = None,
    params: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    jobs: int | str | None = None,
    ray: str | None = None,
    shard: str | None = None,
    resume: bool = False,
    fresh: bool = False,
    out: str | Path | None = "leaderboards",
    log: str | Path | None = None,
    trust: bool = False,
    progress: bool = True,
) -> Result:
    """Train and score an agent, save its result, and update the leaderboard. This is `benchbags eval`.

    Args:
        agent: A baseline's name, a file, a module's name, `"module:object"`, a Python module, class, object or
            function, or the directory of a saved run.
        suite: A suite's name or TOML file. The default is the track's quick suite.
        dataset: One dataset to use in place of a suite.
        track: By default the agent's first of imitation, online, offline, credit, interactive and curation.
        task: Selects the suite's cells of this task. With `bag`, it may be any Gymnasium id.
        cell: One or more globs that select cells of the suite, such as `"ant/zero*-10k"`.
        bag: On the online track, a bag length in steps, a range such as `"25-200"`, or `"episode"`.
        bag_gap: The steps between bags, such as `"-10..10"`. A negative gap is an overlap.
        aggregate: How a bag combines its rewards: `"sum"` (the default), `"max"`, `"sum-square"` or `"square-sum"`.
        demonstrator: Online in your own environment, the policy file or `"module:object"` that scores 100.
        expert_return: Online in your own environment, the return that scores 100.
        learner: The RL algorithm that trains on the agent's rewards: `"norm-sac"`, `"lean-sac"`, `"sac"` or `"iql"`.
        dev: Whether to use the validation split, which has other data and other scoring episodes.
        seeds: The number of runs per cell. The default is the suite's, as for `episodes` and `steps`.
        episodes: The number of scoring episodes per run.
        steps: The training budget, in environment steps or in offline updates. A string such as `"100k"` is allowed.
        params: Overrides of the agent's `DEFAULTS`, as `--set` gives them.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default is CUDA if it is available.
        threads: The maximum number of CPU threads.
        jobs: The number of worker processes. The default is 1, or 2 for baselines that simulate and train on a GPU.
        ray: The address of a Ray cluster that executes the runs.
        shard: `"I/N"` executes every Nth batch of runs. All shards but the last to finish raise `BenchbagsError`.
        resume: Whether to reuse stored runs and the cells of earlier results.
        fresh: Whether to discard the stored runs.
        out: The directory of results and leaderboards. With None, nothing is saved.
        log: The directory for TensorBoard's event files.
        trust: Whether to load a saved run's pickled policy from another machine, which executes its code.
        progress: Whether to show progress on stderr.

    Returns:
        The result, with the overall `score`, its `interval`, and `scores` of shape `(cells, seeds)`.
    """
    options = EvaluationOptions(
        suite=suite,
        dataset=dataset,
        track=track,
        task=task,
        cell=cell,
        bag=bag,
        bag_gap=bag_gap,
        aggregate=aggregate,
        demonstrator=demonstrator,
        expert_return=expert_return,
        learner=learner,
        dev=dev,
        seeds=seeds,
        episodes=episodes,
        steps=steps,
        params=params,
        device=device,
        threads=threads,
        jobs=jobs,
        ray=ray,
        shard=shard,
        resume=resume,
        fresh=fresh,
        out=out,
        log=log,
        trust=trust,
        progress=progress,
    )
    if results := list(evaluate_all([agent], options, sweep=False)):
        return results[0]
    raise BenchbagsError("This shard is done, but others are missing. The last shard to finish returns the result.")


def evaluate_all(agents: Sequence[Any], options: EvaluationOptions, sweep: bool = True) -> Iterator[Result]:
    """Yield the result of each saved run and of each evaluation, after updating its leaderboard."""
    run_directories, agents = _split_saved_runs(agents)
    saved_run_results = (score_run(directory, options) for directory in run_directories)
    for result in itertools.chain(saved_run_results, run_evaluations(agents, options, sweep)):
        if options.output_directory:
            leaderboard(result.suite.name, out=options.output_directory)
        yield result


def list_all_batches(agents: Sequence[str], options: EvaluationOptions) -> list[dict[str, Any]]:
    """Return the rows of `--dry-run`."""
    run_directories, agents = _split_saved_runs(agents)
    return [*(describe_run(directory, options) for directory in run_directories), *list_batches(agents, options)]


@_suggest_keywords
def train(
    agent: Any,
    *,
    out: str | Path,
    seed: int | str = 0,
    dataset: str | Dataset | None = None,
    track: str | None = None,
    task: str | None = None,
    bag: int | str | None = None,
    bag_gap: int | str | None = None,
    aggregate: str | None = None,
    demonstrator: str | Path | None = None,
    expert_return: float | str | None = None,
    learner: str | None = None,
    dev: bool = False,
    steps: int | str | None = None,
    params: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    log: str | Path | None = None,
    progress: bool = True,
) -> Path:
    """Train one seed of an agent on one cell, and save its policy, metrics and checkpoint. This is `benchbags train`.

    `dataset`, or online `task` and `bag`, choose the cell. The keywords that are not listed below have the same
    meaning as in `evaluate`.

    Args:
        agent: An agent, in any form that `evaluate` accepts except a saved run.
        out: The run directory. If it holds an unfinished run with the same settings, training continues from its
            checkpoint.
        seed: The training seed.

    Returns:
        The run directory, which `evaluate` and `load_policy` accept.
    """
    # A run directory may have the name of its agent, as in `train bcnd --out bcnd`.
    if is_run_directory(agent) and not AgentLoader(agent).has_source:
        raise BenchbagsError(f"{agent} is a saved run, not an agent. To continue it, give its agent and --out {agent}.")
    options = EvaluationOptions(
        dataset=dataset,
        track=track,
        task=task,
        bag=bag,
        bag_gap=bag_gap,
        aggregate=aggregate,
        demonstrator=demonstrator,
        expert_return=expert_return,
        learner=learner,
        dev=dev,
        seeds=1,
        steps=steps,
        params=params,
        device=device,
        threads=threads,
        log=log,
        progress=progress,
    )
    directory = Path(out).expanduser()
    train_with_checkpoints(plan_evaluations([agent], options)[0], seed, directory, progress)
    return directory


def _split_saved_runs(agents: Sequence[Any]) -> tuple[list[Path], list[Any]]:
    run_directories = [Path(agent).expanduser() for agent in agents if is_run_directory(agent)]
    return run_directories, [agent for agent in agents if not is_run_directory(agent)]

"""`score`."""

from pathlib import Path
from typing import Annotated

import typer

from benchbags.cli.options import JsonOutput, Threads, make_option
from benchbags.cli.output import print_json


def score_policy(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY", help="module:object, a saved run, a Stable-Baselines3 .zip or a torch.export .pt2 file."
        ),
    ],
    task: Annotated[str, make_option("NAME", "A built-in task, or any Gymnasium id.")],
    episodes: Annotated[str, make_option("N", "The number of episodes.")] = "100",
    seed: Annotated[str, make_option("N", "Use the episodes on which eval scores this training seed.")] = "0",
    dev: Annotated[bool, typer.Option("--dev", help="Use the episodes of the validation split.")] = False,
    expert_return: Annotated[
        str | None, make_option("X", "In your own environment, the return that scores 100.")
    ] = None,
    vec_normalize: Annotated[Path | None, make_option("FILE", "The VecNormalize file of a .zip policy.")] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Load a .zip, a .pt2 or another machine's run, which can execute code.")
    ] = False,
    threads: Threads = None,
    as_json: JsonOutput = False,
) -> None:
    """Score a trained policy on the benchmark's episodes and scale."""
    from benchbags.api import scoring

    result = scoring.score_policy(
        policy,
        task,
        episodes=episodes,
        seed=seed,
        dev=dev,
        expert_return=expert_return,
        vec_normalize=vec_normalize,
        trust=trust,
        threads=threads,
    )
    if as_json:
        print_json(result.summarize())
        return
    seeds = result.reset_seeds
    print(f"{policy} on {result.task}: {len(seeds):,} episodes, with the reset seeds {seeds[0]} to {seeds[-1]}")
    print(f"Return: {_format_estimate(result.mean_return, result.return_interval, ',.6g')}")
    if result.score is None or result.references is None:
        print("This environment has no scale. For a score, give the return that scores 100 as --expert-return.")
        return
    print(f"Score: {_format_estimate(result.score, result.interval, 'z,.1f')}")
    print("A return of {:,.6g} scores 0, and {:,.6g} scores 100.".format(*result.references))


def _format_estimate(value: float, interval: tuple[float, float] | None, spec: str) -> str:
    if interval is None:
        return f"{value:{spec}} (no interval, since the returns do not vary)"
    return f"{value:{spec}} (95% interval over episodes {interval[0]:{spec}} to {interval[1]:{spec}})"

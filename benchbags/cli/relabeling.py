"""`relabel`."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from benchbags.cli import options
from benchbags.cli.datasets import print_dataset
from benchbags.cli.options import make_option, parse_settings
from benchbags.cli.output import print_json, print_table

if TYPE_CHECKING:
    from benchbags.api.relabeling import HoldoutCheck


def relabel_dataset(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="A reward model such as bagfit, or your own agent.")],
    dataset: Annotated[str, make_option("ID", "A dataset with bags. It needs no answer key.")],
    name: options.DatasetName = None,
    check: Annotated[
        bool, typer.Option(help="Fit again with the bags of a fifth of the episodes hidden, and predict those.")
    ] = True,
    plot: Annotated[Path | None, make_option("FILE", "The .png, .svg or .pdf plot; by default relabel.png.")] = None,
    episode: Annotated[str, make_option("N", "The index of the plotted episode.")] = "0",
    seed: options.AgentSeed = "0",
    settings: options.Settings = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Store a copy of a bagged dataset with an agent's estimated step rewards."""
    from benchbags.api import relabeling
    from benchbags.api.output_paths import find_unused_path

    if plot is None and importlib.util.find_spec("matplotlib"):
        plot = find_unused_path("relabel", ".png")
    result = relabeling.relabel_dataset(
        agent,
        dataset,
        name=name,
        check=check,
        plot=plot,
        episode=episode,
        seed=seed,
        params=parse_settings(settings),
        device=device,
        threads=threads,
    )
    if as_json:
        paths = {"path": str(result.dataset.path), "plot": plot and str(plot.expanduser().absolute())}
        print_json({"id": result.dataset.id, "check": result.check and result.check._asdict()} | paths)
        return
    print_dataset(result.dataset, as_json=False)
    if result.check:
        _print_check(agent, result.check)
    elif check:
        print("There is no held-out check, since fewer than two episodes have bags.")
    print(f"Plot of episode {episode}: {plot}" if plot else "There is no plot, which needs the extra 'reports'.")


def _print_check(agent: str, check: "HoldoutCheck") -> None:
    rows = [[agent, f"{check.error:,.4g}"], ["mean reward per step", f"{check.mean_reward_error:,.4g}"]]
    title = f"Held-out check on {check.bag_count:,} bags of {len(check.episodes):,} episodes"
    print_table([["Step rewards", "RMS error of the bags' sums"], *rows], title)
    if check.error >= 0.999 * check.mean_reward_error:  # The margin covers the rounding error of equal estimates.
        print(f"{agent} predicts the hidden bags no better than a constant reward. Do not rely on its step rewards.")

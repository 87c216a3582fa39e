"""`curate`."""

from pathlib import Path
from typing import Annotated

import typer

from benchbags.cli import options
from benchbags.cli.datasets import print_dataset
from benchbags.cli.options import make_option, parse_settings
from benchbags.cli.output import print_json, print_table

_MAX_PRINTED_EPISODES = 20


def curate_dataset(
    agent: Annotated[
        str, typer.Argument(metavar="AGENT", help="A curation baseline such as knn-agreement, or your own agent.")
    ],
    dataset: Annotated[str, make_option("ID", "A dataset of demonstrations. It needs no rewards or answer key.")],
    keep_fraction: Annotated[
        str | None, make_option("F", "Store this fraction of the episodes, the best ones, as a new dataset.")
    ] = None,
    name: options.DatasetName = None,
    out: Annotated[
        Path | None, make_option("DIR", "The directory for the scores and the plot; by default curation.")
    ] = None,
    seed: options.AgentSeed = "0",
    settings: options.Settings = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Score a dataset's episodes, list the worst, and store the best."""
    from benchbags.api import curating
    from benchbags.api.output_paths import find_unused_path

    out = out or find_unused_path("curation")
    result = curating.curate_dataset(
        agent,
        dataset,
        keep_fraction=keep_fraction,
        name=name,
        out=out,
        seed=seed,
        params=parse_settings(settings),
        device=device,
        threads=threads,
    )
    if as_json:
        record = {"id": result.dataset and result.dataset.id, "out": str(out.expanduser().absolute())}
        print_json(record | {"drop": result.drop, "episodes": [row._asdict() for row in result.episodes]})
        return
    rows = [
        [str(row.name), f"{row.score:.1f}", f"{row.step_count:,}", "" if row.kept else "dropped"]
        for row in result.episodes[:_MAX_PRINTED_EPISODES]
    ]
    print_table(
        [["Episode", "Score", "Steps", ""], *rows], f"The worst {len(rows)} of {len(result.episodes):,} episodes"
    )
    print("An episode's score is the mean percentile rank of its steps, so 50 is average.")
    print(f"Scores of all episodes and steps: {out}")
    if result.dataset:
        print_dataset(result.dataset, as_json=False)
    else:
        print("To drop the worst episodes and store the others, add --keep-fraction, as in --keep-fraction 0.8.")

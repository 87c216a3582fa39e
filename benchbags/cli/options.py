"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from benchbags.errors import BenchbagsError


def make_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


JsonOutput = Annotated[bool, typer.Option("--json", help="Print one JSON object per line, and nothing else.")]
OutputDirectory = Annotated[Path, make_option("DIR", "The directory of results and leaderboards.")]
TrustedTask = Annotated[
    str | None, make_option("ID", "The environment of a downloaded dataset. Naming it allows its code to run.")
]
Threads = Annotated[int | None, make_option("N", "Use at most this many CPU threads.")]
Device = Annotated[str | None, make_option("NAME", "cpu, cuda or cuda:N; by default CUDA if it is available.")]
Dataset = Annotated[str | None, make_option("ID", "One dataset, from the catalog or your own.")]
AgentSeed = Annotated[str, make_option("N", "The agent's training seed.")]
DatasetName = Annotated[str | None, make_option("TEXT", "Store the new dataset as local/<task>/<name>-v<N>.")]
Dev = Annotated[bool, typer.Option("--dev", help="Use the validation split, with other data and scoring episodes.")]
Steps = Annotated[str | None, make_option("N", "The budget: environment steps, or offline updates.")]
Bag = Annotated[str | None, make_option("N", "A bag length, a range such as 25-200, or 'episode'.")]
BagGap = Annotated[str | None, make_option("N", "The steps between bags, as in -10..10; negative is overlap.")]
Aggregate = Annotated[str | None, make_option("KIND", "sum (the default), max, sum-square or square-sum.")]
TrackName = Annotated[str | None, make_option("NAME", "imitation, online, offline, credit, interactive or curation.")]
Learner = Annotated[str | None, make_option("NAME", "Train norm-sac, lean-sac, sac or iql on the reward model.")]
Demonstrator = Annotated[
    str | None,
    make_option("POLICY", "Online in your own environment, the policy file or module:object that scores 100."),
]
ExpertReturn = Annotated[str | None, make_option("X", "Online in your own environment, the return that scores 100.")]
LogDirectory = Annotated[Path | None, make_option("DIR", "The directory for each run's TensorBoard metrics.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; for eval, 1,3,5 is a sweep. Repeatable."),
]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BenchbagsError(f"--set takes KEY=VALUE, as in --set epochs=100, not {pair!r}.")
        settings[key] = value
    return settings

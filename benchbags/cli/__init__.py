"""The command line: it parses and prints. Commands import lazily, to keep `--help` fast."""

import importlib.metadata
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from benchbags.cli import curating, datasets, evaluation, export, leaderboards, relabeling, remotes, scoring
from benchbags.cli.output import report_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "make-dataset": datasets.make_dataset,
    "list": datasets.list_datasets,
    "show": datasets.show,
    "verify": remotes.verify,
    "publish": remotes.publish,
    "pull": remotes.pull,
    "new-agent": evaluation.new_agent,
    "eval": evaluation.evaluate,
    "train": evaluation.train,
    "train-demonstrator": evaluation.train_demonstrator,
    "score": scoring.score_policy,
    "relabel": relabeling.relabel_dataset,
    "curate": curating.curate_dataset,
    "leaderboard": leaderboards.leaderboard,
    "compare": leaderboards.compare,
    "table": export.table,
    "figure": export.figure,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(report_errors(_command))


def _print_version(requested: bool) -> None:
    if requested:
        print(importlib.metadata.version("benchbags"))
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _add_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """The benchmark for learning control from noisy demonstrations and bagged rewards."""


def main() -> None:
    logging.getLogger("benchbags").addHandler(logging.StreamHandler())
    logging.getLogger("benchbags").propagate = False
    # Only `sys.stdout` writes to the real stdout. The output of an agent's C code or child processes goes to stderr.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace", buffering=1)
    os.dup2(2, 1)
    try:
        app(prog_name="benchbags")
    finally:
        sys.stdout = sys.stderr  # for an agent's exit handlers

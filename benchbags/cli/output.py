"""Prints tables, JSON and errors."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import typer

from benchbags.errors import AgentError, BenchbagsError

Parameters = ParamSpec("Parameters")


def report_errors(command: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Make a command print an expected error as one message, without a traceback of ours, and exit with status 1."""

    @functools.wraps(command)
    def run_command(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # as from `| head`; Typer exits quietly
        except (BenchbagsError, AgentError, OSError) as error:
            if isinstance(error, AgentError):
                print(error.agent_traceback, end="", file=sys.stderr)
            print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
            raise typer.Exit(1) from None

    return run_command


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record))


def print_table(lines: Sequence[Sequence[str]], title: str | None = None) -> None:
    """Print `lines`, of which the first is the header."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Text objects, so that brackets and colons in users' names are not read as markup.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    body = lines[1:]
    for index, name in enumerate(lines[0]):
        is_numeric = all(line[index].lstrip("-")[:1].isdigit() or not line[index] for line in body)
        table.add_column(Text(name.replace("/", "/\n")), justify="right" if is_numeric else "left")
    for line in body:
        table.add_row(*map(Text, line))
    # Wider than any terminal: a table that Rich squeezes to fit loses digits.
    console = Console(width=10_000)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)

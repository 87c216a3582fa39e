"""The commands `table` and `figure`."""

from pathlib import Path
from typing import Annotated

import typer

from benchbags.cli.options import OutputDirectory, make_option

SuiteArgument = Annotated[str, typer.Argument(metavar="SUITE", help="A name or a TOML file.")]
RowsOption = Annotated[list[str] | None, make_option("NAME[=TITLE]", "Only these rows, in this order. Repeatable.")]
TasksOption = Annotated[list[str] | None, make_option("NAME", "Only these tasks. Repeatable.")]


def table(
    suite: SuiteArgument,
    row: RowsOption = None,
    by: Annotated[
        str, make_option("KIND", "The columns: task, cell, suite, noise, epsilon, jitter, data-size or bag-length.")
    ] = "task",
    task: TasksOption = None,
    save: Annotated[Path | None, make_option("FILE", "A .tex or .md file; by default LaTeX is printed.")] = None,
    out: OutputDirectory = Path("leaderboards"),
) -> None:
    """Write a table for a paper, with intervals and the best scores in bold."""
    from benchbags.api import export

    text = export.table(suite, rows=row, by=by, task=task, save=save, out=out)
    print(f"Wrote {save}." if save else text.rstrip())


def figure(
    suite: SuiteArgument,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[FIGURE]", help="Such as epsilon, bag-length, learning-curves, profile or rewards."),
    ] = None,
    row: RowsOption = None,
    task: TasksOption = None,
    save: Annotated[Path | None, make_option("FILE", "A .pdf, .png or .svg file; by default SUITE-FIGURE.pdf.")] = None,
    out: OutputDirectory = Path("leaderboards"),
) -> None:
    """Draw a figure for a paper."""
    from benchbags.api import export

    drawn = export.figure(suite, name, rows=row, task=task, save=save, out=out)
    if save is None:
        drawn.savefig(save := Path(f"{drawn.get_label()}.pdf"))
    print(f"Wrote {save}.")

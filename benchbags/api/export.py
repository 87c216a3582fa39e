"""Tables and figures for a paper."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from benchbags._util.files import write_atomically
from benchbags.api.leaderboards import load_leaderboards
from benchbags.errors import BenchbagsError, require_module, resolve_name
from benchbags.reports.latex import to_latex
from benchbags.reports.tables import GROUPINGS, build_paper_table
from benchbags.reports.text_export import to_markdown
from benchbags.scores.selection import RowSelection, select_rows
from benchbags.scores.storage import to_file_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def table(
    suite: str | Path,
    *,
    rows: RowSelection = None,
    by: str = "task",
    task: str | Iterable[str] | None = None,
    save: str | Path | None = None,
    out: str | Path = "leaderboards",
) -> str:
    """Format a suite's scores as a table, with 95% intervals and the best score of each column in bold.

    Args:
        suite: A suite's name, or the path of a TOML file.
        rows: Row names in display order, or a mapping from row names to titles. By default all rows.
        by: The columns: `task`, `cell`, `suite`, `noise`, `epsilon`, `jitter`, `data-size` or `bag-length`.
        task: The task or tasks to include. By default all.
        save: A `.tex` or `.md` file to write.
        out: The directory whose `results/` holds your results.

    Returns:
        Markdown if `save` is a `.md` file, and otherwise a LaTeX `tabular`.
    """
    path = _validate_save_path(save, (".tex", ".md"))
    by = resolve_name("kind of column", by.replace(" ", "-"), GROUPINGS)
    (leaderboard,) = load_leaderboards(suite, out)
    render = to_markdown if path and path.suffix.lower() == ".md" else to_latex
    text = render(*build_paper_table(select_rows(leaderboard, rows, task), by))
    if path:
        write_atomically(path, text)
    return text


def figure(
    suite: str | Path,
    name: str | None = None,
    *,
    rows: RowSelection = None,
    task: str | Iterable[str] | None = None,
    save: str | Path | None = None,
    out: str | Path = "leaderboards",
) -> "Figure":
    """Draw one of a suite's figures.

    Args:
        suite: A suite's name, or the path of a TOML file.
        name: The figure, such as `learning-curves`, `epsilon` or `profile`. By default the first that has data.
        rows: Row names in display order, or a mapping from row names to titles. By default all rows.
        task: The task or tasks to include. By default all.
        save: A `.pdf`, `.png` or `.svg` file to write.
        out: The directory whose `results/` holds your results.

    Returns:
        A matplotlib figure with one axes per panel, labeled `SUITE-NAME`. It is not registered with pyplot.
    """
    require_module("matplotlib", "reports", "A figure")
    from benchbags.reports.canvas import FIGURE_FORMATS, render_figure
    from benchbags.reports.charts import draw_chart
    from benchbags.reports.figures import build_charts

    path = _validate_save_path(save, FIGURE_FORMATS)
    (leaderboard,) = load_leaderboards(suite, out)
    charts = {chart.name: chart for chart in build_charts(select_rows(leaderboard, rows, task))}
    name = resolve_name("figure of these rows", name.replace(" ", "-"), charts) if name else next(iter(charts))
    drawn = draw_chart(charts[name])
    # Constrained layout adapts the margins when the caller changes the size or the fonts.
    drawn.set(label=f"{to_file_name(leaderboard.name)}-{name}", layout_engine="constrained")
    if path:
        write_atomically(path, render_figure(drawn, path.suffix[1:].lower()))
    return drawn


def _validate_save_path(save: str | Path | None, suffixes: tuple[str, ...]) -> Path | None:
    if save is not None and Path(save).suffix.lower() not in suffixes:
        raise BenchbagsError(f"--save takes a {' or '.join(suffixes)} file, not {str(save)!r}.")
    return None if save is None else Path(save).expanduser()

"""A chart, which is a grid of line plots with a shared legend, and how matplotlib draws it."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETDOWN, CARETUP
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from benchbags.reports.canvas import RC_PARAMS, ReportFigure
from benchbags.reports.styles import LineStyle
from benchbags.reports.tables import to_single_line

_MARKERS = "os^Dv"
# Names are not mathtext. Ligatures are off, because they make matplotlib 3.11 embed the font twice, which is slow.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False}
if matplotlib.__version_info__ >= (3, 11):
    _PLAIN_TEXT["fontfeatures"] = ["-liga"]
# Estimates for 7.5-point text, in inches.
_CHARACTER_WIDTH, _LINE_HEIGHT = 0.06, 0.13


class Series(NamedTuple):
    label: str
    style: LineStyle
    x: Sequence[float]
    y: Sequence[float]
    bounds: tuple[Sequence[float], Sequence[float]] | None = None
    """The lower and upper bound at each x."""


class Panel(NamedTuple):
    title: str
    series: list[Series]
    ticks: Mapping[float, str] | None = None
    """The labels of a discrete x axis. With them, bounds are drawn as error bars, and otherwise as bands."""
    boundaries: Sequence[float] = ()
    """The x values of dashed vertical lines."""


class Chart(NamedTuple):
    name: str
    title: str
    caption: str
    x_label: str
    y_label: str
    panels: list[Panel]


def draw_chart(chart: Chart) -> Figure:
    """Return a figure with an axes for each panel."""
    figure = ReportFigure()
    with matplotlib.rc_context(RC_PARAMS):
        for index, panel in enumerate(chart.panels):
            _draw_panel(figure.add_subplot(len(chart.panels), 1, index + 1), panel)
    arrange_chart(figure, chart)
    return figure


@matplotlib.rc_context(RC_PARAMS)
def arrange_chart(figure: Figure, chart: Chart, narrow: bool = False) -> None:
    """Lay out the axes, titles and legend for the width of a page, or with `narrow` of a phone.

    Margins are estimated from character counts, because constrained layout would triple the site's build time.
    """
    count = len(chart.panels)
    columns = min(count, 2 if narrow else 3 if count in (5, 6, 9) else 4)
    rows = math.ceil(count / columns)
    width = 3.75 if narrow else 4.75 if count == 1 else 7
    left, x_gap = 0.55, 0.42
    axes_width = (width - left - 0.15 + x_gap) / columns - x_gap
    axes_height = min(axes_width * (1 if rows == 1 else 0.75), 2.3)
    title = _wrap_text(chart.title, (width - 0.2) / 1.2)
    panel_titles = [_wrap_text(panel.title, axes_width + 0.3) for panel in chart.panels]
    title_height = max(map(_estimate_height, panel_titles)) + 0.06
    tick_labels = [label for panel in chart.panels for label in (panel.ticks or {}).values()]
    longest_tick = max(map(len, tick_labels), default=0) * _CHARACTER_WIDTH
    is_rotated = longest_tick * len(set(tick_labels)) > axes_width * 1.1
    tick_height = 0.2 + 0.55 * longest_tick * is_rotated
    top = 1.2 * _estimate_height(title) + 0.12 + title_height
    bottom = _add_legend(figure, chart, width) + 0.2 + tick_height
    y_gap = tick_height + title_height + 0.04
    height = top + rows * (axes_height + y_gap) - y_gap + bottom

    figure.set_size_inches(width, height)
    figure.suptitle(title, fontsize="large", **_PLAIN_TEXT).set_y(1 - 0.06 / height)
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.15 / width, 1 - top / height)
    figure.subplots_adjust(wspace=x_gap / axes_width, hspace=y_gap / axes_height)
    grid = figure.add_gridspec(rows, columns)
    for index, axes in enumerate(figure.axes):
        axes.set_subplotspec(grid[index])
        axes.set_title(panel_titles[index], y=1, pad=4, **_PLAIN_TEXT)
        axes.set_xlabel(chart.x_label if index + columns >= count else "", labelpad=2, **_PLAIN_TEXT)
        axes.set_ylabel("" if index % columns else chart.y_label, labelpad=2, **_PLAIN_TEXT)
        if ticks := chart.panels[index].ticks:
            rotation, alignment = (40, "right") if is_rotated else (0, "center")
            axes.set_xticks(list(ticks), ticks.values(), rotation=rotation, ha=alignment, rotation_mode="anchor")


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.tick_params(labelsize=6.5, length=2, width=0.5, pad=2, left=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(lambda value, _: _format_tick(value))
    # Error bars from a few seeds are long and would flatten the lines, so they do not extend the y limits.
    y_values = [y for series in panel.series for y in (series.y, *(() if panel.ticks else series.bounds or ()))]
    x_values = [list(panel.ticks)] if panel.ticks else [series.x for series in panel.series]
    axes.set_xlim(_compute_limits(x_values, 0.08 if panel.ticks else 0.02))
    axes.set_ylim(_compute_limits([[0], *y_values], 0.07))
    if panel.boundaries:
        axes.vlines(panel.boundaries, *axes.get_ylim(), "gray", "dashed", linewidth=0.5)
    count = len(panel.series)
    for index, series in enumerate(panel.series):
        color, marker_index, width, is_dashed = series.style
        marker, linestyle = _MARKERS[marker_index % len(_MARKERS)], "--" if is_dashed else "-"
        (line,) = axes.plot(series.x, series.y, color=color, lw=width, ls=linestyle, marker=marker)
        line.set(label=series.label, markersize=2.2 + 1.4 * width, markeredgewidth=0)
        if panel.ticks:
            # A horizontal offset of up to 3 points separates the error bars at one x.
            offset = (index - (count - 1) / 2) * min(1, 6 / count)
            line.set_transform(axes.transData + ScaledTranslation(offset / 72, 0, axes.figure.dpi_scale_trans))
            _draw_error_bars(axes, series, color=color, transform=line.get_transform())
            continue
        # Each curve has one marker, at another x than the other curves.
        line.set_markevery([(2 * index + 1) * len(series.x) // (2 * count)])
        if series.bounds:
            outline = np.column_stack([[*series.x, *series.x[::-1]], [*series.bounds[0], *series.bounds[1][::-1]]])
            axes.add_artist(Polygon(outline, facecolor=color, alpha=0.1))


def _draw_error_bars(axes: Axes, series: Series, **properties: Any) -> None:
    """Draw the bounds of `series`. A bar that exceeds the y limits ends in an arrowhead."""
    x, bounds = np.array(series.x), np.array(series.bounds or (series.y, series.y))
    clipped = bounds.clip(*axes.get_ylim())
    # One line with NaN separators draws much faster than `errorbar`.
    axes.plot(x.repeat(3), np.column_stack([*clipped, x * np.nan]).ravel(), lw=0.6, alpha=0.5, **properties)
    for ends, is_clipped, caret in zip(clipped, clipped != bounds, (CARETDOWN, CARETUP), strict=True):
        if is_clipped.any():
            axes.plot(x[is_clipped], ends[is_clipped], ls="", marker=caret, ms=3, mew=0, alpha=0.6, **properties)


def _add_legend(figure: Figure, chart: Chart, width: float) -> float:
    """Replace the legend, whose title is the caption, and return its estimated height in inches."""
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    names = list(dict.fromkeys(series.label for panel in chart.panels for series in panel.series))
    entry_width = max(map(len, names)) * _CHARACTER_WIDTH + 0.3
    columns = max(1, min(int(width / entry_width), len(names)))
    labels = [_wrap_text(name, width - 0.5) for name in names]
    caption = _wrap_text(chart.caption, (width - 0.2) * 1.2)
    figure.legends.clear()
    handles = [lines[name] for name in names]
    # The labels are set afterwards, because matplotlib 3.9 drops those that start with an underscore.
    legend = figure.legend(handles, [""] * len(names), loc="outside lower left", ncols=columns, alignment="left")
    legend.set_title(caption)
    legend.get_title().set(color="#59636e", fontsize=6.5, **_PLAIN_TEXT)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_PLAIN_TEXT)
    tallest_column = labels[: math.ceil(len(labels) / columns)]
    return sum(_estimate_height(text) + 0.01 for text in (caption, *tallest_column)) + 0.15


def _wrap_text(text: str, width: float) -> str:
    return textwrap.fill(to_single_line(text), int(width / _CHARACTER_WIDTH))


def _estimate_height(text: str) -> float:
    return len(text.splitlines()) * _LINE_HEIGHT


def _compute_limits(sequences: Sequence[Sequence[float]], margin: float) -> tuple[float, float]:
    low, high = min(map(min, sequences)), max(map(max, sequences))
    padding = margin * (high - low) if high - low > 1e-12 else 1
    return low - padding, high + padding


def _format_tick(value: float) -> str:
    """Format 200000 as `200k`."""
    unit, suffix = (1e6, "M") if 1e6 <= abs(value) < 1e9 else (1e3, "k") if 1e3 <= abs(value) < 1e6 else (1, "")
    return f"{round(value / unit, 14):zg}{suffix}".replace("-", "\N{MINUS SIGN}")

"""The matplotlib style and the export settings of every figure. Nothing here uses pyplot."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

FIGURE_FORMATS = (".pdf", ".png", ".svg")
RC_PARAMS: Any = {
    "text.usetex": False,
    "font.size": 7.5,
    "axes.titlesize": "medium",
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
}
_EXPORT_RC_PARAMS: Any = {
    "svg.hashsalt": "benchbags",  # the default salt is random
    "svg.fonttype": "none",  # text elements instead of glyph outlines
    "pdf.fonttype": 42,  # TrueType, because conferences reject Type 3 fonts
}
_METADATA_WITHOUT_DATE = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


class ReportFigure(Figure):
    """A figure that saves reproducibly, and that a notebook displays without pyplot's inline backend."""

    def savefig(self, fname: Any, **kwargs: Any) -> None:
        suffix = Path(fname).suffix[1:] if isinstance(fname, str | os.PathLike) else ""
        metadata = _METADATA_WITHOUT_DATE.get((kwargs.get("format") or suffix).lower())
        kwargs = {"metadata": metadata, "dpi": 150} | kwargs
        with matplotlib.rc_context(_EXPORT_RC_PARAMS):
            super().savefig(fname, **kwargs)

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png")


@contextmanager
def create_subplots(count: int, columns: int, size: tuple[float, float]) -> Iterator[tuple[Figure, list[Any]]]:
    """Yield a figure and its `count` axes, with `RC_PARAMS` active. `size` is one subplot's, in inches."""
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(RC_PARAMS):
        figure = ReportFigure((size[0] * columns, size[1] * rows + 0.7), layout="constrained")
        yield figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def render_figure(figure: Figure, file_format: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=file_format)
    return buffer.getvalue()

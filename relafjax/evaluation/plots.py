"""The report's charts, each as an SVG data URL."""

import base64
import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relafjax.evaluation.metrics import Counts
from relafjax.tables import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")  # Okabe and Ito's, for any eyes
STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "relafjax",
    "text.parse_math": False,  # a $ in a name stays a $
    "axes.spines.top": False,
    "axes.spines.right": False,
}
ROC_POINTS = 400

Line = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]


class Chart(NamedTuple):
    title: str
    url: str


def roc(title: str, curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Chart:
    """`curves` maps each name to its labels and scores."""
    with _axes("False-positive rate", "True-positive rate") as axes:
        axes.plot((0, 1), (0, 1), ":", color="#999999", linewidth=1)
        thinned = {}
        for name, (labels, scores) in curves.items():
            false, true = Counts.of(labels, scores).roc()
            # Evenly along the curve, with both ends of each step, so that a million points draw like a few hundred.
            ends = np.searchsorted(false + true, np.linspace(0, 2, ROC_POINTS)).clip(1, len(false) - 1)
            kept = np.unique([ends - 1, ends])
            thinned[name] = false[kept], true[kept]
        _draw(axes, thinned, "")
        return _finish(title, axes)


def histogram(title: str, labels: np.ndarray, scores: np.ndarray) -> Chart:
    with _axes("Score", "Share of the class") as axes:
        for label, name in enumerate(("real", "fake")):
            counts, edges = np.histogram(scores[labels == label], 25, (0, 1))
            axes.stairs(counts / max(1, counts.sum()), edges, fill=True, alpha=0.6, color=COLOURS[label], label=name)
        axes.legend(frameon=False)
        return _finish(title, axes)


def lines(title: str, across: str, up: str, named: Mapping[str, Line]) -> Chart:
    with _axes(across, up) as axes:
        _draw(axes, named, "o" if max(len(x) for x, _ in named.values()) < 30 else "")
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
        return _finish(title, axes)


def _draw(axes: Axes, named: Mapping[str, Line], marker: str) -> None:
    styles = itertools.cycle(itertools.product(("-", "--", "-."), COLOURS))
    handles = [
        axes.plot(x, y, dashes, color=colour, marker=marker, markersize=3.5, linewidth=1.5)[0]
        for (x, y), (dashes, colour) in zip(named.values(), styles, strict=False)
    ]
    if len(named) > 1:
        names = [printable(name if len(name) <= 44 else "…" + name[-43:]) for name in named]
        axes.legend(handles, names, frameon=False, fontsize=8)


@contextlib.contextmanager
def _axes(across: str, up: str) -> Iterator[Axes]:
    # The browser draws the text, so it does not matter which glyphs Matplotlib's own font lacks.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(3.7, 2.9))
        yield figure.add_axes((0.16, 0.16, 0.8, 0.8), xlabel=across, ylabel=up)


def _finish(title: str, axes: Axes) -> Chart:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return Chart(title, "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode())

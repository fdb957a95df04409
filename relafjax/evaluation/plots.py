"""The report's charts, each as an SVG data URL."""

import base64
import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relafjax.evaluation.metrics import Counts

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")  # Okabe and Ito's, for any eyes
STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "relafjax",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
ROC_POINTS = 400

Line = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]
Legend = list[tuple[str, str, str]]  # each line's name, dashes and colour


class Chart(NamedTuple):
    title: str
    url: str
    legend: Legend  # for the page to set, where a long name can wrap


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
        return _finish(title, axes, _draw(axes, thinned, ""))


def histogram(title: str, labels: np.ndarray, scores: np.ndarray) -> Chart:
    with _axes("Score", "Share of the class") as axes:
        for label, name in enumerate(("real", "fake")):
            counts, edges = np.histogram(scores[labels == label], 25, (0, 1))
            axes.stairs(counts / max(1, counts.sum()), edges, fill=True, alpha=0.6, color=COLOURS[label], label=name)
        axes.legend(frameon=False)
        return _finish(title, axes, [])


def lines(title: str, across: str, up: str, named: Mapping[str, Line]) -> Chart:
    with _axes(across, up) as axes:
        legend = _draw(axes, named, "o" if max(len(x) for x, _ in named.values()) < 30 else "")
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
        return _finish(title, axes, legend)


def _draw(axes: Axes, named: Mapping[str, Line], marker: str) -> Legend:
    styles = itertools.cycle(itertools.product(("solid", "dashed", "dotted"), COLOURS))
    legend = [(name, *style) for name, style in zip(named, styles, strict=False)]
    for name, dashes, colour in legend:
        axes.plot(*named[name], linestyle=dashes, color=colour, marker=marker, markersize=3.5, linewidth=1.5)
    return legend


@contextlib.contextmanager
def _axes(across: str, up: str) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield Figure(figsize=(3.7, 2.9)).add_axes((0.18, 0.16, 0.79, 0.8), xlabel=across, ylabel=up)


def _finish(title: str, axes: Axes, legend: Legend) -> Chart:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return Chart(title, "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(), legend)

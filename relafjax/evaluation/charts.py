"""A chart, as an image in the report or as files for a paper."""

import base64
import io
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import matplotlib
from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relafjax.errors import UserError
from relafjax.system import storage
from relafjax.system.progress import progress_bar

STYLE: Any = {
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # A name may have a `$` in it.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "relafjax",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
CREATOR = "relafjax report"
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
SHORT_NAME = 18  # A legend of such names fits under a chart in two columns.


class Key(NamedTuple):
    """One entry of a legend."""

    name: str
    colour: str
    dashes: str = "solid"


class Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], object]  # What stands for each key gets the gid `key`.
    keys: list[Key]  # for the page to set, where a long name can wrap

    def url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.render("svg", whole=False)).decode()

    def render(self, kind: str, whole: bool = True) -> bytes:
        """A `whole` chart has its legend below it, and is as large as that needs."""
        with matplotlib.rc_context(STYLE):
            figure, buffer = Figure(figsize=(3.7, 2.9)), io.BytesIO()
            axes = figure.add_axes((0.18, 0.16, 0.77, 0.8))
            self.draw(axes)
            if whole and self.keys:
                names = [key.name for key in self.keys]
                handles = [handle for handle in axes.get_children() if handle.get_gid() == "key"]
                columns = 1 if max(map(len, names)) > SHORT_NAME else 2
                place: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "markerscale": 1.5}
                axes.legend(handles, names, ncols=columns, **place)
            metadata = {"Creator": CREATOR, **UNDATED[kind]}
            figure.savefig(buffer, format=kind, metadata=metadata, bbox_inches="tight" if whole else None)
        return buffer.getvalue()


def figure_paths(charts: Mapping[str, Chart], folder: epath.PathLike, overwrite: bool) -> dict[epath.Path, Chart]:
    """A PDF and an SVG file for each, named after it. Raises if one would replace a file that we did not write."""
    folder = epath.Path(folder)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, and --figures needs a folder.")
    stems: dict[str, Chart] = {}
    for name, chart in charts.items():
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        stems[f"{stem[:100]}-{storage.digest(name)[:6]}" if stem in stems or len(stem) > 100 else stem] = chart
    paths = {folder / f"{stem}.{kind}": chart for stem, chart in stems.items() for kind in UNDATED}
    for path in paths:  # A PDF names its creator at its end.
        is_ours = path.exists() and not path.is_dir() and CREATOR.encode() in path.read_bytes()
        storage.check_replaceable(path, overwrite or is_ours)
    return paths


def write_figures(paths: Mapping[epath.Path, Chart]) -> None:
    with progress_bar("Writing figures", len(paths), "file", leave=False) as bar:
        for path, chart in paths.items():
            storage.write_bytes(path, chart.render(path.suffix[1:]))
            bar.update()

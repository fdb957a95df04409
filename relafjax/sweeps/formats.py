"""A sweep's table as Markdown, CSV and LaTeX, with our figures beside the published ones."""

import dataclasses
import re
import statistics
from collections.abc import Callable, Sequence

import tabulate
from etils import epath

from relafjax.system import storage, tables

MARK = "†"
LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    MARK: r"\dag{}",
}


@dataclasses.dataclass(frozen=True)
class Entry:
    row: str
    column: str
    values: Sequence[float]  # in percent, one for each seed that is done
    published: float | None
    caveats: Sequence[str]

    @property
    def mean(self) -> str:
        return f"{statistics.mean(self.values):.2f}" if self.values else ""

    @property
    def deviation(self) -> str:
        return f"{statistics.stdev(self.values):.2f}" if len(self.values) > 1 else ""

    @property
    def ours(self) -> str:
        return " ± ".join(filter(None, (self.mean, self.deviation))) + (MARK if self.values and self.caveats else "")

    @property
    def theirs(self) -> str:
        return "" if self.published is None else f"{self.published:.2f}"


def mean_of(row: Sequence[Entry]) -> Entry:
    """Seed by seed. Empty unless every cell has the same number of seeds."""
    even = len({len(entry.values) for entry in row}) == 1
    values = list(map(statistics.mean, zip(*(entry.values for entry in row), strict=True))) if even else []
    return Entry(row[0].row, "Mean", values, None, list(dict.fromkeys(c for entry in row for c in entry.caveats)))


def write(stem: epath.Path, title: str, entries: Sequence[Entry], notes: Sequence[str]) -> str:
    """Writes all three files, and returns the table as plain text."""
    grid, notes = _grid(entries), list(notes)
    if caveats := dict.fromkeys(caveat for entry in entries if entry.values for caveat in entry.caveats):
        notes.append(f"{MARK} Not comparable with the published figures: {'; '.join(caveats)}.")
    if any(entry.deviation for entry in entries):
        notes.append("± is the standard deviation over seeds.")

    storage.write_text(f"{stem}.md", _markdown(title, grid, notes))
    storage.write_text(f"{stem}.tex", _latex(title, grid, notes))
    header = ("row", "column", "ours", "deviation", "seeds", "published", "not_comparable")
    rows = ((e.row, e.column, e.mean, e.deviation, len(e.values), e.theirs, "; ".join(e.caveats)) for e in entries)
    tables.write(f"{stem}.csv", header, rows)
    return "\n".join([title, tables.align(grid), *notes])


def _grid(entries: Sequence[Entry]) -> list[list[str]]:
    columns = list(dict.fromkeys(entry.column for entry in entries))
    grid = [["", "", *columns]]
    for row in dict.fromkeys(entry.row for entry in entries):
        cells = {entry.column: entry for entry in entries if entry.row == row}
        grid.append([row, "ours", *(cells[column].ours if column in cells else "" for column in columns)])
        if any(entry.theirs for entry in cells.values()):
            grid.append(["", "published", *(cells[column].theirs if column in cells else "" for column in columns)])
    return grid


def _tabulated(grid: list[list[str]], escape: Callable[[str], str], style: str) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in grid)
    sides = ["left"] * 2 + ["right"] * (len(header) - 2)
    return tabulate.tabulate(rows, header, style, disable_numparse=True, colalign=sides)


def _markdown(title: str, grid: list[list[str]], notes: list[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", tables.printable(text))

    return "\n\n".join([f"# {escape(title)}", _tabulated(grid, escape, "pipe"), *map(escape, notes)]) + "\n"


def _latex(title: str, grid: list[list[str]], notes: list[str]) -> str:
    def escape(text: str) -> str:
        return "".join(LATEX_WORDS.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in tables.printable(text))

    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(' '.join([title + '.', *notes]))}}}",
        _tabulated(grid, escape, "latex_raw"),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"

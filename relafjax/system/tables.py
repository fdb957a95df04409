"""CSV files: written so that a spreadsheet shows text as text, and read as spreadsheets save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

import tabulate
from etils import epath

from relafjax.errors import UserError
from relafjax.system import storage

TITLE_ROWS = 20  # searched for the header
MAX_BYTES = 2**30

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def row_writer(file: TextIO) -> Callable[[Iterable[Any]], None]:
    writer = csv.writer(file)
    return lambda row: writer.writerow(map(escape, row))


def write(path: epath.PathLike, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with (
        storage.staged(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_row = row_writer(file)
        for row in itertools.chain([header], rows):
            write_row(row)


def read(
    path: epath.PathLike, required: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its number as a spreadsheet shows it. Column names come in lower case."""
    path = epath.Path(path)
    if not path.exists() or path.is_dir():
        raise UserError(f"{path} is not a file.")
    if path.stat().length > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB for a table.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error

    header_row, header, rows = _find_header(path, text, required, aliases or {})
    number = header_row
    try:
        for number, row in enumerate(rows, start=header_row + 1):
            cells = [unescape(cell.strip()) for cell in row]
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, row {number}: more cells than the header has. Quote any that holds a separator."
                )
            if any(cells):
                yield number, dict(zip(header, cells + [""] * len(header), strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}.") from error


def _find_header(
    path: epath.Path, text: str, required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, list[str], Iterator[list[str]]]:
    """The separator is whichever one shows the required columns."""
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):
            for number, row in enumerate(itertools.islice(rows, TITLE_ROWS), start=1):
                header = [cell.strip().lower() for cell in row]
                header = [name if aliases.get(name) in header else aliases.get(name, name) for name in header]
                if set(required) <= set(header):
                    if twice := [name for name in header if name and header.count(name) > 1]:
                        raise UserError(f"{path}, row {number}: two columns are named '{twice[0]}'.")
                    return number, header, rows
    raise UserError(f"{path} has no header row with the columns {' and '.join(required)}.")


def align(rows: Sequence[Sequence[object]]) -> str:
    """Columns for a terminal."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return tabulate.tabulate(cells, tablefmt="plain", disable_numparse=True)


def printable(text: str) -> str:
    """A name with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

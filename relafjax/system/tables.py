"""CSV files: written so that a spreadsheet shows text as text, and read as spreadsheets save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

import charset_normalizer
import tabulate
from etils import epath

from relafjax.errors import UserError
from relafjax.system import storage

TITLE_ROWS = 20  # searched for the header
MAX_BYTES = 2**30

Row = tuple[int, dict[str, str]]  # its number as a spreadsheet shows it, and its cells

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


def read(path: epath.PathLike, required: Sequence[str]) -> Iterator[Row]:
    """Of a UTF-8 file, each row that is not empty. Column names come in lower case, with `_` for spaces."""
    try:
        text = _content(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    return _rows(path, text, {name: [name] for name in required})


def read_saved(path: epath.PathLike, required: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    """As `read`, for a file that a user saved: in any encoding, and with any of several names for each column."""
    if (text := charset_normalizer.from_bytes(_content(path)).best()) is None:
        raise UserError(f"{path} is not a text file. Save it as 'CSV UTF-8'.")
    return _rows(path, str(text), required)


def _content(path: epath.PathLike) -> bytes:
    path = epath.Path(path)
    if not path.exists() or path.is_dir():
        raise UserError(f"{path} is not a file.")
    if path.stat().length > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB for a table.")
    return path.read_bytes()


def _rows(path: epath.PathLike, text: str, required: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    header_row, header, rows = _find_header(path, text, required)
    number, separator = header_row, rows.dialect.delimiter
    try:
        for number, row in enumerate(rows, start=header_row + 1):
            # A cell may have several lines, but not ones that look like rows.
            if any(line.count(separator) >= max(1, len(header) - 2) for cell in row for line in cell.splitlines()[1:]):
                raise UserError(f"{path}, row {number}: a quote is not closed, so it swallows the rows after it.")
            cells = [unescape(cell.strip()) for cell in row]
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, row {number}: more cells than the header has. Quote any that holds a separator."
                )
            if any(cells):
                yield number, dict(zip(header, cells + [""] * len(header), strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}. Is a quote not closed?") from error


def _find_header(path: epath.PathLike, text: str, required: Mapping[str, Sequence[str]]) -> tuple[int, list[str], Any]:
    """The separator is whichever one shows the required columns."""
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):
            for number, row in enumerate(itertools.islice(rows, TITLE_ROWS), start=1):
                header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row]
                if all(set(names) & set(header) for names in required.values()):
                    if twice := [name for name in header if name and header.count(name) > 1]:
                        raise UserError(f"{path}, row {number}: two columns are named '{twice[0]}'.")
                    return number, header, rows
    first = text.lstrip()[:100].splitlines() or [""]
    raise UserError(f"{path} has no header row with the columns {' and '.join(required)}. It begins: {first[0]}")


def align(rows: Sequence[Sequence[object]]) -> str:
    """Columns for a terminal."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return tabulate.tabulate(cells, tablefmt="plain", disable_numparse=True)


def printable(text: str) -> str:
    """A name with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

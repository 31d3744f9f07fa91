"""Reading and writing the cells of a CSV file of images, in the forms that spreadsheets open and save."""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import chardet

from edgesift.errors import DataError
from edgesift.files import replacing
from edgesift.images.decode.formats import has_image_suffix
from edgesift.images.decode.pixels import shown

# The headers that each column may have, best first, in lower case and without spaces or punctuation.
_HEADERS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagefile", "imagename", "photo"),
    "label": ("label", "class", "classname", "category"),
    "group": ("group", "groupid"),
    **{name: (name,) for name in ("split", "confidence", "checked", "picked", "suggested")},
}
# Unicode, and the code pages that Excel writes on Windows. Big5 is left out, since it would claim "Möwe".
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    "gb18030",
)
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
# Apostrophes count too, so that a cell which has its own reads back as it was.
_FORMULA = re.compile(r"'*[-=+@\t\r]")


class Table(NamedTuple):
    columns: list[str]
    """Known ones by their usual names, and others as the header has them."""
    rows: Iterator[tuple[int, dict[str, str]]]
    """Each with the number of its first line. A short row lacks its last columns."""
    delimiter: str


class _Layout(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    header: list[str]
    first_line: int


def open_table(path: Path) -> Table:
    data = path.read_bytes()
    if data.startswith(codecs.BOM_UTF8):
        text = data.decode("utf-8-sig", "surrogateescape")
    else:
        found = chardet.detect(data, max_bytes=max(1, len(data)), include_encodings=_ENCODINGS)
        try:
            text = data.decode(found["encoding"] or "utf-8")
        except UnicodeDecodeError:
            raise DataError(f'{shown(path)} is no folder and no text: save a table as "CSV UTF-8"') from None
    layout = _find_layout(text)
    if layout is None:
        raise DataError(f"{shown(path)} needs a header row with the columns path and label")
    known = {at: column for column, at in layout.columns.items()}
    columns: list[str] = []
    for at, name in enumerate(layout.header):
        is_free = name and name not in columns and name not in known.values()
        columns.append(known.get(at) or (name if is_free else f"column {at + 1}"))
    return Table(columns, _cells(text, layout, columns, shown(path)), layout.delimiter)


def write_table(
    path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, str]], delimiter: str = ","
) -> None:
    """Replace the file in one step. A cell that begins like a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column, "")) for column in columns] for row in rows)
    content = text.getvalue()
    with replacing(path) as file:
        # Excel needs the byte order mark to tell UTF-8, but it gets in other programs' way.
        file.write(content.encode("ascii" if content.isascii() else "utf-8-sig", "surrogateescape"))


def path_cell(table: Path, file: str | os.PathLike[str]) -> str:
    """Relative to the table, so that both can move, but for a file elsewhere that was named in full."""
    folder, name = os.path.split(file)
    cell = os.path.relpath(Path(os.path.realpath(folder), name), os.path.realpath(table.parent))
    if cell.startswith(os.pardir + os.sep) and Path(file).is_absolute():
        cell = os.fspath(file)
    return ("./" if cell[0].isspace() else "") + cell.replace(os.sep, "/")


def locate(folder: str, cell: str) -> str:
    """The file that a cell means. Systems differ in their slashes and in how they spell accented letters."""
    if "\\" in cell or not cell.isascii():
        usual = cell.replace("\\", "/")
        spellings = (usual, unicodedata.normalize("NFC", usual), unicodedata.normalize("NFD", usual), cell)
        cell = next((each for each in spellings if Path(folder, each).exists()), usual)
    return os.path.join(folder, cell)  # noqa: PTH118 - a Path for each row is slow


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _cells(text: str, layout: _Layout, columns: list[str], name: str) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        for line, row in _rows(text, layout.delimiter):
            if line < layout.first_line or row == layout.header:
                continue
            if any(row[len(columns) :]):
                advice = f"quote any cell with {layout.delimiter!r}"
                raise csv.Error(f"line {line} has more cells than the header: {advice}")
            yield line, dict(zip(columns, row, strict=False))
    except csv.Error as error:
        raise DataError(f"{name}, {error}") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell.strip() for cell in row]
            # A quote that never closes takes in the rows after it, and the reader raises no error.
            if any("\n" in cell and _holds_rows(cell, delimiter) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def _holds_rows(cell: str, delimiter: str) -> bool:
    names = re.split(f'[\n"{_DELIMITERS}]', cell)
    return delimiter in cell.partition("\n")[2] and any(map(has_image_suffix, names))


def _find_layout(text: str) -> _Layout | None:
    """The delimiter is the one under which a header appears. Without one, two columns are path and label."""
    headerless = None
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            for position, (line, row) in enumerate(islice(_rows(text, delimiter), _TITLE_ROWS)):
                columns = _named_columns(row)
                if "path" in columns and "label" in columns:
                    return _Layout(delimiter, columns, row, line + 1)
                if position == 0 and len(row) == 2 and has_image_suffix(row[0]):
                    headerless = _Layout(delimiter, {"path": 0, "label": 1}, ["", ""], line)
    return headerless


def _named_columns(row: list[str]) -> dict[str, int]:
    headers = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    columns: dict[str, int] = {}
    for column, names in _HEADERS.items():
        for header in (name + plural for name in names for plural in ("", "s")):
            if header in headers:
                columns.setdefault(column, headers.index(header))
    return columns

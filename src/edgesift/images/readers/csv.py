"""A CSV file of paths and labels, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import chardet

from edgesift.errors import DataError
from edgesift.images.decode.formats import has_image_suffix
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.index import PART_NAMES, Example, Index, Part, class_name

# The headers that each column may have, best first, in lower case and without spaces or punctuation.
_HEADERS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagefile", "imagename", "photo"),
    "label": ("label", "class", "classname", "category"),
    "group": ("group", "groupid"),
    "split": ("split",),
}
# Unicode, and the code pages that Excel writes on Windows. Big5 is left out, since it would claim "Möwe".
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    "gb18030",
)
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50


class _Layout(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    header: list[str]
    first_line: int


def read_table(path: Path) -> Index:
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=max(1, len(data)), include_encodings=_ENCODINGS)["encoding"]
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise DataError(f'{shown(path)} is no folder and no text: save a table as "CSV UTF-8"') from None
    layout = _find_layout(text)
    if layout is None:
        raise DataError(f"{shown(path)} needs a header row with the columns path and label")
    index, name, folder = Index(), shown(path), str(path.parent)
    try:
        for line, row in _rows(text, layout.delimiter):
            if line >= layout.first_line and row != layout.header:
                _add_row(index, row, layout, folder, f"{name}, line {line}")
    except csv.Error as error:
        raise DataError(f"{name}, {error}") from None
    return index


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # A quote that never closes takes in the rows after it, and the reader raises no error.
            if any(delimiter in cell.partition("\n")[2] and _names_image(cell) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def _names_image(text: str) -> bool:
    return any(map(has_image_suffix, re.split(f'[\n"{_DELIMITERS}]', text)))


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


def _add_row(index: Index, row: list[str], layout: _Layout, folder: str, place: str) -> None:
    if any(row[len(layout.header) :]):
        raise DataError(f"{place} has more cells than the header: quote any cell with {layout.delimiter!r}")
    cells = {column: row[at] for column, at in layout.columns.items() if at < len(row)}
    for column in ("path", "label"):
        if not cells.get(column):
            index.skipped.append(f"{place}: no {column}")
            return
    part = PART_NAMES.get(cells["split"].lower()) if cells.get("split") else Part.TRAIN
    if part is None:
        raise DataError(f"{place}: the split must be train, validation or test, not {cells['split']!r}")
    group = class_name(cells.get("group", ""))
    index.examples.append(Example(_locate(folder, cells["path"]), class_name(cells["label"]), part, group))


def _locate(folder: str, written: str) -> str:
    """The file that a cell means. macOS and other systems spell accented letters differently."""
    written = written.replace("\\", "/")
    if not written.isascii():
        spellings = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
        written = next((each for each in spellings if Path(folder, each).exists()), written)
    return os.path.join(folder, written)  # noqa: PTH118 - a Path for each row is slow

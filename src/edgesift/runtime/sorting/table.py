"""The table of a card's answers. No row is checked, so `train` and `label` take its labels as a model's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.files import check_writable
from edgesift.images.capture import time_in_name
from edgesift.images.readers.csv import COLUMNS, YES
from edgesift.images.readers.table import path_cell, write_table
from edgesift.runtime.sorting.answers import Answer

_MORE_COLUMNS = "captured", "time_from", "second_guess", "second_confidence", "unfamiliar"
_WHERE_USED = "video", "offset", "copy"


@contextmanager
def new_table(path: Path) -> Iterator[list[dict[str, str]]]:
    """The rows to fill, which are written if the block ends without an error."""
    check_writable(path)
    _check_unused(path)
    rows: list[dict[str, str]] = []
    yield rows
    _check_unused(path)
    used = [column for column in _WHERE_USED if any(column in row for row in rows)]
    write_table(path, [*COLUMNS, *_MORE_COLUMNS, *used], rows)


def row_for(table: Path, file: Path, answer: Answer, copies: Sequence[Path]) -> dict[str, str]:
    prediction, (clock, captured) = answer.prediction, _capture_time(file, answer)
    row = {
        "path": path_cell(table, answer.still or file),
        "label": prediction.label,
        "confidence": f"{prediction.confidence:.3f}",
        "captured": captured.isoformat(" ", "seconds"),
        "time_from": clock,
        "second_guess": answer.second[0],
        "second_confidence": f"{answer.second[1]:.3f}",
        "unfamiliar": YES if prediction.unfamiliar else "",
    }
    if answer.offset is not None:
        row |= {"video": path_cell(table, file), "offset": f"{answer.offset:.2f}"}
    if copies:
        row["copy"] = path_cell(table, copies[0])
    return row


def _check_unused(path: Path) -> None:
    # It may hold somebody's checks.
    if path.exists() and path.stat().st_size:
        raise EdgesiftError(f"{path} exists already, and is never overwritten: remove it or name another")


def _capture_time(file: Path, answer: Answer) -> tuple[str, datetime]:
    if answer.captured:
        return "camera", answer.captured
    named = time_in_name(file.name)
    start = named or datetime.fromtimestamp(file.stat().st_mtime)
    return "name" if named else "file", start + timedelta(seconds=answer.offset or 0)

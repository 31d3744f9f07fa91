import csv
import os
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgesift.errors import DataError
from edgesift.images.capture import capture_time
from edgesift.images.readers.csv import read_table
from edgesift.images.readers.stills import save_still
from edgesift.images.readers.table import open_table, path_cell, write_table

CELLS = st.text("=+-@' a,;\"é狐", max_size=5).map(str.strip)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;"))
def test_cells_read_back_as_they_were_and_none_is_a_formula(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [{"path": "a.jpg", "label": label, "=note": note} for label, note in cells]
    write_table(path, ["path", "label", "=note"], rows, delimiter)
    assert [row for _, row in open_table(path).rows] == rows
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(
            cell.startswith(tuple("=+-@")) for row in csv.reader(file, delimiter=delimiter) for cell in row
        )
    assert path.read_bytes().isascii() != path.read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize(
    "name", ["a.jpg", " a.jpg", "=a.jpg", "a\\b.jpg", os.fsdecode(b"\xff.jpg"), "../in/a.jpg"]
)
def test_a_written_path_finds_its_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for folder in ("real/out", "real/in"):
        Path(folder).mkdir(parents=True)
    Path("link").symlink_to("real/out")
    table, file = Path("link/labels.csv"), Path("real/out", name)
    file.touch()
    write_table(table, ["path", "label"], [{"path": path_cell(table, file), "label": "fox"}])
    assert file.samefile(read_table(table).examples[0].name)


def confidence(tmp_path, cells, header="confidence;checked"):
    (tmp_path / "labels.csv").write_text(f"path;label;{header}\na.jpg;fox;{cells}\n", "utf-8")
    return read_table(tmp_path / "labels.csv").examples[0].confidence


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        *((f"0.3;{yes}", 1) for yes in ("yes", "Yes", "TRUE", "x", "1", "WAHR", "✓")),
        *((f"{share};", 0.875) for share in ("0.875", "0,875", "87.5%", "87,5\u00a0%", "8.75E-01")),
        ("0.3;FALSE", 0.3),
        ("1;", 0.99),
        ("", 0.5),
    ],
)
def test_checks_and_confidences_as_spreadsheets_save_them(tmp_path, cells, expected):
    assert confidence(tmp_path, cells) == expected


def test_a_table_without_the_column_is_all_checked(tmp_path):
    assert confidence(tmp_path, "high", "confidence") == 1


@pytest.mark.parametrize(("cells", "cause"), [("0.3;maybe", "'maybe'"), ("87;", "'87'"), ("nan;", "'nan'")])
def test_unclear_cells_are_refused(tmp_path, cells, cause):
    with pytest.raises(DataError, match=f"line 2: .* not {cause}"):
        confidence(tmp_path, cells)


def test_stills_of_videos_with_one_name_stay_apart_and_keep_their_times(tmp_path):
    saved, time = [], datetime(2025, 5, 1, 6, 15, 2)
    for content in (b"first card", b"second card", b"first card"):
        (tmp_path / "CLIP.MP4").write_bytes(content)
        saved.append(save_still(tmp_path / "t.csv", tmp_path / "CLIP.MP4", 2, Image.new("RGB", (8, 8)), time))
    assert saved[0] == saved[2] != saved[1]
    assert capture_time(Image.open(saved[1])) == time

"""predict --csv and --into."""

import csv
import errno
import json
import os
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgesift.cli import run
from edgesift.images.readers.csv import read_table
from edgesift.model import save_model
from edgesift.runtime.sorting.class_folders import folder_names
from tests.cell_graphs import colour_finder

RED, GREEN, BLACK = (200, 30, 0), (0, 200, 0), (0, 0, 0)


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    """Two of its photos have one name and one class."""
    monkeypatch.chdir(tmp_path)
    save_model(colour_finder(), "model.sift")
    for folder in ("100", "101"):
        Path("card", folder).mkdir(parents=True)
    for day, (name, colour) in enumerate({"100/A": RED, "100/B": BLACK, "101/A": RED}.items(), 1):
        exif = Image.Exif()
        exif[ExifTags.Base.DateTime] = f"2024:05:0{day} 06:00:00"
        Image.new("RGB", (64, 48), colour).save(f"card/{name}.JPG", exif=exif, quality=90)
    for name in ("101/C.png", "101/D_20240607-080910.png"):
        Image.new("RGB", (64, 48), GREEN).save(f"card/{name}")
        os.utime(f"card/{name}", (0, datetime(2023, 1, 2, 3).timestamp()))


def predict(*arguments):
    return run(["predict", "model.sift", *arguments])


def rows(name="card.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def write_video(name, colours):
    """A second of each colour."""
    av = pytest.importorskip("av")
    with av.open(name, "w") as container:
        container.metadata["creation_time"] = "2024-05-01T06:00:00Z"
        stream = container.add_stream("libx264", 2, width=64, height=48)
        for colour in np.repeat(np.uint8(colours), 2, axis=0):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.tile(colour, (48, 64, 1)), "rgb24")))
        container.mux(stream.encode(None))


def test_the_table_has_times_and_second_guesses_and_reads_back_as_guesses(capsys):
    Path("card/100/cut.JPG").write_bytes(Path("card/100/A.JPG").read_bytes()[:-30])
    assert predict("card", "--csv", "card.csv") == 2
    assert "card/100/cut.JPG: damaged" in capsys.readouterr().err
    assert [(row["path"], row["label"], row["captured"], row["time_from"]) for row in rows()] == [
        ("card/100/A.JPG", "red", "2024-05-01 06:00:00", "camera"),
        ("card/100/B.JPG", "empty", "2024-05-02 06:00:00", "camera"),
        ("card/101/A.JPG", "red", "2024-05-03 06:00:00", "camera"),
        ("card/101/C.png", "green", "2023-01-02 03:00:00", "file"),
        ("card/101/D_20240607-080910.png", "green", "2024-06-07 08:09:10", "name"),
    ]
    assert [row["second_guess"] for row in rows()] == ["green", "red", "green", "empty", "empty"]
    # The logits of black are 0, 0 and 2.
    assert (rows()[1]["confidence"], rows()[1]["second_confidence"]) == ("0.787", "0.107")
    examples = read_table(Path("card.csv")).examples
    assert [each.confidence < 1 and Path(each.name).exists() for each in examples] == [True] * 5


def test_copies_replace_nothing_and_a_second_run_adds_none():
    before = files("card")
    Path("card/sorted/empty").mkdir(parents=True)
    Path("card/sorted/empty/B.JPG").write_bytes(b"mine")
    assert predict("card", "--into", "card/sorted", "--csv", "card.csv") == 0
    copies = files("card/sorted")
    assert copies.pop("empty/B.JPG") == b"mine"
    assert sorted(copies.values()) == sorted(before.values())
    for row in rows():
        source, copy = Path(row["path"]), Path(row["copy"])
        assert (copy.parent.name, copy.read_bytes()) == (row["label"], source.read_bytes())
        assert copy.stat().st_mtime_ns == source.stat().st_mtime_ns
    everything = files("card")
    assert before.items() <= everything.items()
    assert predict("card", "--into", "card/sorted", "--csv", "again.csv") == 0
    assert (files("card"), rows("again.csv")) == (everything, rows())


def test_a_table_that_exists_is_refused_before_any_work(capsys):
    Path("labels.csv").write_text("path,label\n")
    assert predict("card", "--csv", "labels.csv", "--into", "sorted") == 2
    assert "never overwritten" in capsys.readouterr().err
    assert (Path("labels.csv").read_text(), files("sorted")) == ("path,label\n", {})


def test_a_full_disk_leaves_no_part_of_a_copy(monkeypatch, capsys):
    def copyfile(source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copyfile)
    assert predict("card", "--into", "sorted") == 2
    assert "cannot copy card/100/A.JPG into sorted/red: No space" in capsys.readouterr().err
    assert files("sorted") == {}


def test_class_names_stay_text_and_inside_the_folder():
    save_model(replace(colour_finder(), classes=("=1+1", "../up", "empty")), "model.sift")
    assert predict("card", "--csv", "card.csv", "--into", "sorted") == 0
    assert (rows()[0]["label"], read_table(Path("card.csv")).examples[0].label) == ("'=1+1", "=1+1")
    assert {name.split("/")[0] for name in files("sorted")} == {"=1+1", "_._up", "empty"}
    assert len(files("sorted")) == 5


def test_each_class_has_a_folder_of_its_own_on_any_file_system():
    names = {"a/b": "a_b", "a_b": "a_b (2)", "Elk": "Elk", "elk": "elk (2)", "NUL": "_NUL", "..": "__"}
    names |= {"": "_", "Möwe 50%": "Möwe 50%", "é" * 200: "é" * 100}
    assert folder_names(list(names)) == names


def test_a_video_has_a_row_for_each_second_and_one_copy_by_its_subject(capsys):
    write_video("elk.mp4", [BLACK, RED, GREEN, GREEN, *[BLACK] * 4])
    write_video("wind.mp4", [BLACK])
    assert predict("elk.mp4", "wind.mp4", "--csv", "card.csv", "--into", "sorted", "--json") == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["offset"], line["label"], bool(line["where"])) for line in lines[:3]] == [
        *((0, "empty", False), (1, "red", True), (2, "green", True))
    ]
    assert files("sorted").keys() == {"green/elk.mp4", "empty/wind.mp4"}
    row = rows()[1]
    assert (row["video"], row["offset"], row["captured"]) == ("elk.mp4", "1.00", "2024-05-01 06:00:01+00:00")
    assert len(rows()) == 9
    with Image.open(row["path"]) as still:
        assert still.getpixel((9, 9)) == pytest.approx(RED, abs=6)


def test_without_a_background_a_video_goes_to_each_class_that_it_shows(capsys):
    save_model(replace(colour_finder(), classes=("red", "green", "dark")), "model.sift")
    write_video("elk.mp4", [BLACK, BLACK, RED, RED, BLACK])
    assert predict("elk.mp4", "--into", "sorted", "--fps", "0.5") == 0
    assert files("sorted").keys() == {"red/elk.mp4", "dark/elk.mp4"}
    times = [line.split("\t")[-1] for line in capsys.readouterr().out.splitlines()]
    assert times == ["at 0.00 s", "at 2.00 s", "at 4.00 s"]

"""Training on a table of a model's guesses."""

import json

import pytest

from edgesift.cli import run
from edgesift.images.readers.csv import COLUMNS
from edgesift.images.readers.table import write_table
from tests.learn.made_up import stripes, write_folders


@pytest.mark.parametrize("checks", [0, 24])
def test_only_checked_rows_give_figures_and_thresholds(tmp_path, capsys, checks):
    files = sorted(write_folders(stripes([40, 40]), tmp_path).glob("*/*"), key=lambda path: path.stem[::-1])
    rows = [
        {"path": str(path), "label": path.parent.name, "checked": "yes" * (at < checks)}
        for at, path in enumerate(files)
    ]
    write_table(table := tmp_path / "labels.csv", COLUMNS, rows)
    model = str(tmp_path / "m.sift")
    assert run(["train", str(table), "-o", model, "--set", "epochs=4", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["images"]["calibration"] + report["images"]["test"] == checks
    assert report["speeds"]["slow"]["validation"] is None
    assert report["speeds"]["fast"] == report["speeds"]["slow"]
    assert (report["speeds"]["slow"]["test"] is None) == (report["test_interval"] is None) == (not checks)
    if not checks:
        assert run(["eval", model, str(table)]) == 2

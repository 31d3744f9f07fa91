import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from edgesift.cli import run
from edgesift.images import open_data
from edgesift.model import save_model
from tests.report.support import Page, mirror_model, text


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Six images of each class, one of them wrong and one seen by the model, and a damaged file."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for label, name in enumerate(["no", "yes"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(6):
            pixels = np.roll(np.array([[50 + 30 * index, 0]], np.uint8), label + (index == 5))
            Image.fromarray(pixels + label).save(tmp_path / "photos" / name / f"{index}.png")
    (tmp_path / "photos/no/broken.png").write_bytes(b"not an image")
    images, _ = open_data(tmp_path / "photos").for_evaluation(mirror_model("ab").preprocessing)
    seen = images.fingerprints[images.pixels(slice(None)).max(axis=(1, 2, 3)) < 60]
    model = mirror_model(["no", "yes"], seen=seen, notes={"weights": str(tmp_path / "start.pt")})
    save_model(model, tmp_path / "m.sift")
    return tmp_path


def arguments(folder, output, data="photos"):
    return ["report", str(folder / "m.sift"), str(folder / data), "-o", str(folder / output)]


def test_the_page_has_the_images_of_eval_and_their_short_paths_and_needs_no_torch(folder, capsys):
    without_torch = "import sys; sys.modules['torch'] = None; from edgesift.cli import main; main()"
    subprocess.run([sys.executable, "-c", without_torch, *arguments(folder, "r.html")], check=True)
    assert run(["eval", str(folder / "m.sift"), str(folder / "photos"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["images"], scores["accuracy"]) == (10, 0.8)
    html = (folder / "r.html").read_bytes()
    summary = Page(html).text("summary")
    assert "right class for 8 of 10 images" in summary
    assert "made from them: 2 images. Skipped as unusable: 1 " in summary
    assert b"start.pt" in html
    assert {text(path) for path in Page(html).all("mistakes", "details/p/bdi")} == {"no/5.png", "yes/5.png"}
    assert folder.name.encode() not in html


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("missing/r.html", "its folder does not exist"),
        ("photos", "it is a folder"),
        ("m.sift", "it is one of the inputs"),
        ("link.html", "it is one of the inputs"),
        ("labels.csv", "it is one of the inputs"),
    ],
)
def test_a_bad_output_is_refused_before_the_data_is_read(folder, capsys, output, cause):
    (folder / "link.html").symlink_to(folder / "m.sift")
    (folder / "labels.csv").write_text("not a table")
    before = (folder / "m.sift").read_bytes()
    assert run(arguments(folder, output, "labels.csv")) == 2
    assert cause in capsys.readouterr().err
    assert (folder / "m.sift").read_bytes() == before


def test_a_class_that_the_model_lacks_is_named_and_the_rest_scored(folder, capsys):
    (folder / "photos/yes").rename(folder / "photos/maybe")
    assert run(arguments(folder, "r.html")) == 0
    assert "leaves out 5 images of classes that the model lacks: maybe" in capsys.readouterr().err
    assert "the model lacks their classes: 5 images" in Page((folder / "r.html").read_bytes()).text("summary")


def test_a_table_elsewhere_gives_away_no_folder_above_its_images(folder):
    (folder / "tables").mkdir()
    (folder / "photos/no/5.png").rename(folder / "tables/own.png")
    rows = ["path,label", "own.png,no", f"{folder}/photos/yes/5.png,yes", "../photos/no/4.png,no"]
    (folder / "tables/labels.csv").write_text("\n".join(rows))
    assert run(arguments(folder, "r.html", "tables/labels.csv")) == 0
    page = Page((folder / "r.html").read_bytes())
    assert {text(path) for path in page.all("mistakes", "details/p/bdi")} == {"own.png", "yes/5.png"}


def test_a_failure_keeps_the_old_page(folder, capsys):
    (folder / "photos/yes").rename(folder / "photos/maybe")
    (folder / "photos/no").rename(folder / "photos/never")
    (folder / "r.html").write_text("old")
    assert run(arguments(folder, "r.html")) == 2
    assert "knows none of the data's classes, such as 'maybe'" in capsys.readouterr().err
    assert (folder / "r.html").read_text() == "old"

"""The manual's examples, run on a few made-up photos. Only training times, the port and encoders differ."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from torch import nn

from edgesift import learn
from edgesift.cli import application, run
from edgesift.images import LabelledImages, open_data
from edgesift.images.readers.table import write_table
from edgesift.preprocessing import Preprocessing
from tests.compiler.cross import tools_for
from tests.gateway.support import Served
from tests.labelling.support import Colours, name_of, rows_of
from tests.learn.made_up import stripes, write_folders

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of each edgesift command."""
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("edgesift "):
                yield shlex.split(re.split(r" [>|] ", line)[0], comments=True)[1:]


class Bands(Colours):
    """In place of the downloaded networks: the brightness of three bands, which no name tells."""

    name = "bands"

    def pictures(self, pixels):
        return np.float32(pixels[:, :12].reshape(len(pixels), 3, -1).mean(axis=2) / 255)


def labelled(command):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgesift.labelling.encoders.Encoders", lambda *_: Bands())
        assert run([*command, "--no-page"]) == 0
    return rows_of(Path("labels.csv"))


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """A folder after the tutorial's training."""
    folder = tmp_path_factory.mktemp("birds")
    for name, count, seed in (("photos", 200, 0), ("new-photos", 5, 1)):
        images = stripes([count, count], (16, 16, 3), seed)
        named = LabelledImages.from_arrays(images.pixels(slice(None)), images.labels, ["robin", "wren"])
        write_folders(named, folder / name)
    (folder / "birds").symlink_to("photos")
    Image.fromarray(images.pixels([-1])[0]).save(folder / "wren.jpg")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        _, label, train, *_ = commands(ROOT / "docs/tutorial.md")
        Path("frames").mkdir()
        truth = {
            Path(shutil.copy(path, "frames")).name: path.parent.name for path in Path("photos").glob("*/*")
        }
        rows = labelled(label)
        for row in rows[:120]:
            row |= {"label": truth[name_of(row)], "checked": "yes"}
        write_table(Path("labels.csv"), [*rows[0]], rows)
        labelled(label)
        assert run([*train, "--set", "epochs=12"]) == 0
    return folder


@pytest.fixture
def here(birds, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(birds, tmp_path / "here", symlinks=True))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return Path.cwd()


def test_the_tutorial_ends_with_the_wrens_in_the_inbox(here, capsys):
    _, _, _, *looking, serve, subscribe, send, receive, correct, _ = commands(ROOT / "docs/tutorial.md")
    assert [run(arguments) for arguments in looking] == [0, 0, 0]
    assert "wren.jpg\twren" in capsys.readouterr().out
    with Served(serve[1], here.parent / "edgesift") as gateway:
        for name, _, *rest in (subscribe, send, receive):
            assert run([name, gateway.url, *rest]) == 0
    received = {path.read_bytes() for path in (here / "inbox").glob("*.png") if "_audit_" not in path.name}
    wrens = {path.read_bytes() for path in here.glob("new-photos/wren/*")}
    assert len(received & wrens) >= 3
    assert len(received - wrens) <= 1
    assert len(labelled(correct)) == 400 + len(list(here.glob("inbox/*.png")))


def test_the_c_page_builds_and_runs_here_and_for_arm(here):
    tools_for("neon")
    (here / "birds").unlink()
    page, path = ROOT / "docs/c.md", f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    (here / "mine.c").write_text(blocks(page, "c")[0])
    script = "".join(blocks(page, "sh")) + "cc -Wall -Werror -Ibirds -c mine.c"
    printed = subprocess.check_output(["bash", "-ec", script], env=os.environ | {"PATH": path}, text=True)
    assert len(re.findall(r"^wren [01]\.\d+$", printed, re.MULTILINE)) == 2


@pytest.mark.parametrize(
    ("page", "index"),
    [(page.name, index) for page in PAGES for index in range(len(blocks(page, "python")))],
)
def test_python_examples_run(page, index, here, monkeypatch):
    source = blocks(next(each for each in PAGES if each.name == page), "python")[index]
    short = learn.Epochs(0.6)
    for name in ("Epochs", "Seconds"):
        monkeypatch.setattr(learn, name, lambda _: short)
    for name in ("train", "search"):
        real = getattr(learn, name)
        monkeypatch.setattr(
            learn, name, lambda *given, real=real, **more: real(*given, **more | {"minutes": 0.01})
        )
    settings = Preprocessing(28, 28, 1) if "(28, 28, 1)" in source else Preprocessing(32, 32)
    splits = open_data("photos").split(settings)
    classes = 10 if "student" in source else 2
    network = partial(learn.small_network, settings.shape, classes, 32)
    given = {name: network() for name in ("network", "teacher", "small", "large")}
    if "binarize" in source:
        given["network"] = nn.Sequential()
        for name, part in zip(("stem", "body", "classifier"), (slice(1), slice(1, -1), -1), strict=True):
            given["network"].add_module(name, given["small"][part])
    if "digits.sift" in source:
        shutil.copy(ROOT / "benchmarks/models/arch1-1.sift", "digits.sift")
        given["pixels"] = np.zeros((2, 28, 28, 1), np.uint8)
    if "net.onnx" in source:
        torch.onnx.export(network().eval(), (torch.zeros(1, 3, 32, 32),), "net.onnx")
    given |= {
        "settings": settings,
        "splits": splits,
        "batches": learn.Batches(splits.train, 32),
        "Path": Path,
    }
    # A cascade's policies must fit the photos' two classes.
    exec(source.replace("large], classes=10", "large], classes=2"), given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    group = typer.main.get_command(application([]))
    for name, *arguments in commands(page):
        if "--print-recipe" not in arguments:
            parsed = group.commands[name].make_context(name, arguments).params
            if name == "train" and not parsed["recipe"].endswith(".toml"):
                learn.load_recipe(parsed["recipe"], parsed["changes"] or ())
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        linked = page.parent / (name or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_a_method_from_outside_the_package_trains_a_model(here, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "photos", "mine.sift", "--epochs", "4"])
    runpy.run_path(ROOT / "examples/mean_teacher.py", run_name="__main__")
    assert float(capsys.readouterr().out.partition("%")[0]) > 90

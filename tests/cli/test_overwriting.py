import shutil
from pathlib import Path

import pytest

from edgesift.cli import run
from edgesift.cli.training.demo import SAMPLE
from edgesift.files import check_writable
from edgesift.images.data_files import data_files
from edgesift.model import save_model
from edgesift.runtime.profiling.latency_model import Device
from tests.fpga.test_command import two_exits
from tests.graphs import with_exits
from tests.learn.made_up import stripes, write_folders

PHOTO = "data/class 0/0.png"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(stripes([2, 2]), tmp_path / "data")
    Path("labels.csv").write_text(f"path,label\n{PHOTO},a\ndata/class 1/2.png,b\n")
    Path("link.sift").symlink_to(PHOTO)
    Path("mine.toml").write_text("alpha = 0.5")
    Path("net.safetensors").write_text("weights")
    rates = {"any convolution": [1, 0, 0, 0, 0], "any other": [0, 0, 0, 0, 1]}
    Device(target="neon", kinds=rates).save(Path("box.json"))
    for name in ("m.sift", "other.sift"):
        save_model(with_exits(), name)
    save_model(two_exits(), "binary.sift")


def assert_refused(capsys, command, output):
    before = Path(output).read_bytes()
    assert run([*command.split(), output]) == 2
    assert f"cannot write {output}: it is one of the inputs" in capsys.readouterr().err
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "train {} -o",
        "search {} -o",
        "cascade m.sift --data {} -o",
        "convert net.onnx --data {} -o",
        "report m.sift {} -o",
        "bench m.sift --data {} --profile",
    ],
)
def test_no_command_writes_over_its_data(capsys, command):
    for output in ("labels.csv", PHOTO):
        assert_refused(capsys, command.format("labels.csv"), output)
    for output in (PHOTO, "link.sift"):
        assert_refused(capsys, command.format("data"), output)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("train data --recipe mine.toml -o", "mine.toml"),
        ("train data --set weights=m.sift -o", "m.sift"),
        ("train data --set teacher=m.sift -o", "m.sift"),
        ("train data --set teacher_weights=net.safetensors -o", "net.safetensors"),
        ("train data --set profile=box.json -o", "box.json"),
        ("search data --profile box.json -o", "box.json"),
        ("cascade m.sift --data data --set profile=box.json -o", "box.json"),
        ("cascade m.sift other.sift --data data -o", "other.sift"),
        ("report m.sift data -o", "m.sift"),
        ("bench m.sift --profile", "m.sift"),
    ],
)
def test_no_command_writes_over_another_input(capsys, command, output):
    assert_refused(capsys, command, output)


@pytest.mark.parametrize("kind", ["c", "verilog"])
def test_no_file_of_an_export_replaces_the_model_or_a_link_to_it(capsys, kind):
    model = Path("binary.sift")
    before = model.read_bytes()
    command = ["export", str(model), "--to", kind, "-o", "out"]
    assert run(command) == 0
    for written in list(Path("out").iterdir()):
        written.unlink()
        written.symlink_to(model.resolve())
        assert run(command) == 2
        assert f"cannot write {written}: it is one of the inputs" in capsys.readouterr().err
        written.unlink()
    assert model.read_bytes() == before


def test_a_design_does_not_replace_its_data(capsys):
    shutil.copy("labels.csv", "plan.json")
    assert run(["export", "binary.sift", "--to", "verilog", "--data", "plan.json", "-o", "."]) == 2
    assert "cannot write plan.json: it is one of the inputs" in capsys.readouterr().err


def test_files_of_records_are_inputs_but_an_earlier_output_beside_them_is_not(capsys):
    shutil.copytree(SAMPLE, "mnist")
    assert_refused(capsys, "train mnist -o", "mnist/t10k-labels-idx1-ubyte.gz")
    model = Path(shutil.copy("m.sift", "mnist"))
    assert len(data_files(Path("mnist"))) == 4
    check_writable(model, *data_files(Path("mnist")))

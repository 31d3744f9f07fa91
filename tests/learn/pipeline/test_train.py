import json
import signal
import subprocess
import sys
import time
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from edgesift import load
from edgesift.cli import run
from edgesift.images import open_data
from edgesift.learn import Checkpoint, load_recipe, train
from edgesift.learn.engine import phase
from edgesift.learn.nn import device as devices
from edgesift.preprocessing import Preprocessing
from edgesift.runtime import evaluate
from tests.learn.made_up import stripes, write_folders


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([60, 60, 60]), tmp_path_factory.mktemp("data"))


def test_the_command_saves_a_model_and_reports_on_the_saved_file(data, tmp_path, capsys):
    output = tmp_path / "m.sift"
    assert run(["train", str(data), "-o", str(output), "--set", "epochs=12", "--size", "10", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    classifier = load(output)
    splits = open_data(data).split(classifier.model.preprocessing)
    assert list(tmp_path.iterdir()) == [output]
    assert report["input_shape"] == [10, 10, 3]
    assert report["notes"]["precision"] == "int8"
    assert report["speeds"]["slow"]["test"] == evaluate(classifier, splits.test, "slow").accuracy > 0.9
    assert report["speeds"]["fast"]["mean_macs"] < report["speeds"]["slow"]["mean_macs"]
    assert splits.train.seen_in(classifier.model.seen).all()
    assert not splits.test.seen_in(classifier.model.seen).any()


@pytest.mark.parametrize(("counts", "shape"), [([3, 3], (8, 8, 1)), ([40, 4, 1], (25, 40, 3))])
def test_few_and_uneven_images_train(tmp_path, capsys, counts, shape):
    data = write_folders(stripes(counts, shape), tmp_path / "data")
    (data / "class 0" / "broken.png").write_bytes(b"no image")
    arguments = ["-o", str(tmp_path / "m.sift"), "--set", "epochs=2", "--precision", "float"]
    assert run(["train", str(data), *arguments]) == 0
    printed = capsys.readouterr()
    assert f"{len(counts)} classes, {shape[1]}×{shape[0]} px, float" in printed.out
    assert "broken.png" in printed.err
    assert "never stops early" in printed.err


def test_a_run_stopped_in_every_phase_gives_the_same_file(data, tmp_path, monkeypatch):
    recipe = load_recipe(changes=["epochs=3", "teacher=true"])
    train(data, tmp_path / "whole.sift", recipe, precision="int8")
    output = tmp_path / "resumed.sift"
    output.write_bytes(b"an older model")
    real_fit, steps = phase.fit, []

    class StopAfterOnePhase(phase.Callback):
        def after_step(self, run):
            steps.append(run.step)

        def on_end(self, run):
            if steps:
                steps.clear()
                raise KeyboardInterrupt

    def fit(module, batches, loss, length, callbacks, *settings):
        return real_fit(module, batches, loss, length, [*callbacks, StopAfterOnePhase()], *settings)

    monkeypatch.setattr(phase, "fit", fit)
    for _ in ("teacher", "student", "exit 0", "exit 1"):
        with pytest.raises(KeyboardInterrupt):
            train(data, output, recipe, precision="int8")
        assert output.read_bytes() == b"an older model"
    with pytest.raises(KeyboardInterrupt):
        train(data, output, recipe, precision="int8", seed=1)
    assert len(list(tmp_path.glob("*.checkpoint"))) == 2
    train(data, output, recipe, precision="int8")
    assert output.read_bytes() == (tmp_path / "whole.sift").read_bytes()
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1


def test_a_killed_command_resumes(data, tmp_path, capsys):
    arguments = ["train", str(data), "-o", str(tmp_path / "m.sift"), "--minutes", "0.15"]
    script = (
        "from edgesift.learn.engine import checkpoint; checkpoint._SECONDS_BETWEEN_SAVES = 0.2; "
        "from edgesift.cli import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        while process.poll() is None and not list(tmp_path.glob("*.checkpoint")):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    (path,) = tmp_path.glob("*.checkpoint")
    assert Checkpoint(path).state.keys() > {"plan"}
    assert run(arguments) == 0
    assert "resuming" in capsys.readouterr().err
    assert not path.exists()
    assert len(load(tmp_path / "m.sift").model.stages) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{data}/nothing"], "does not exist"),
        (["{empty}"], "no labelled images"),
        (["{one_class}"], "at least 2 classes"),
        (["{data}/nothing", "-o", "{empty}/no/m.sift"], "cannot write"),
        (["{data}", "-o", "{empty}"], "cannot write"),
        (["{data}", "--recipe", "best"], "'best' is neither a file nor one of: binary, default"),
        (["{data}", "--set", "depth=3"], "unknown recipe key 'depth'"),
        (["{data}", "--minutes", "0"], "minutes"),
        (["{data}", "--minutes", "nan"], "minutes"),
        (["{data}", "--size", "0"], "'size'"),
        (["{data}", "--seed", "-1"], "seed"),
        (["{data}", "--precision", "int4"], "int4"),
    ],
)
def test_a_mistake_gets_one_line_and_spares_the_old_model(data, tmp_path, capsys, arguments, message):
    (tmp_path / "empty").mkdir()
    places = {"empty": tmp_path / "empty", "one_class": write_folders(stripes([5]), tmp_path / "one")}
    output = tmp_path / "m.sift"
    output.write_bytes(b"an older model")
    assert run(["train", "-o", str(output), *(word.format(data=data, **places) for word in arguments)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert output.read_bytes() == b"an older model"


@pytest.fixture
def gpu(monkeypatch):
    accelerator = SimpleNamespace(is_available=lambda: True, current_accelerator=lambda: torch.device("cuda"))
    monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"accelerator": accelerator}))


def test_a_card_that_pytorch_has_no_kernels_for_is_named_and_left_alone(gpu, monkeypatch, caplog):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")

    monkeypatch.setattr(devices, "_works", devices._works.__wrapped__)
    devices.torch.ones = ones
    assert devices.best_device().type == "cpu"
    assert caplog.messages[0].endswith("no kernel image is available for execution on the device")


def test_the_cpu_can_be_chosen_over_a_gpu(gpu, data, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_works", lambda device: True)
    assert devices.best_device().type != "cpu"
    assert run(["train", str(data), "-o", str(tmp_path / "m.sift"), "--set", "epochs=1", "--cpu"]) == 0


def test_a_missing_torch_pruning_names_the_extra(data, tmp_path):
    script = "import sys; sys.modules['torch_pruning'] = None; from edgesift.cli import main; main()"
    command = [sys.executable, "-c", script, "train", data, "-o", tmp_path / "m.sift"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "edgesift: this command needs torch_pruning: install the extra edgesift[train]\n"


def test_a_printed_recipe_can_be_read_back(tmp_path, capsys):
    assert run(["train", "--print-recipe", "default"]) == 0
    printed = capsys.readouterr().out
    (tmp_path / "mine.toml").write_text(printed.replace("alpha = 0.8", "alpha = 0.3"))
    assert load_recipe(tmp_path / "mine.toml").alpha == 0.3


def test_the_sample_is_balanced_and_small():
    folder = files("edgesift") / "sample"
    data = open_data(folder)
    assert len(data) == 6487
    assert not data.split(Preprocessing(28, 28, 1)).skipped
    assert np.bincount(data.for_evaluation(Preprocessing(28, 28, 1))[0].labels).tolist() == [100] * 10
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 3_000_000

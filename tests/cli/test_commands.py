import io
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgesift.cli import run
from edgesift.images import open_data
from edgesift.model import costs, save_model
from edgesift.model.interpreter import interpret
from edgesift.runtime import Classifier
from tests.graphs import random_pixels, with_exits

MODEL = with_exits()
PIXELS = random_pixels(MODEL, 24)
LOGITS, EXITS = interpret(MODEL, PIXELS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A model, and class folders in which it gets all but the first six images right."""
    monkeypatch.chdir(tmp_path)
    save_model(MODEL, "model.sift")
    for index, pixels in enumerate(PIXELS):
        folder = tmp_path / "data" / MODEL.classes[(LOGITS[index].argmax() + (index < 6)) % 4]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index:02}.png")


def json_lines(capsys, *arguments, status=0):
    assert run([*arguments, "--json"]) == status
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_predict_finishes_the_other_files_before_it_fails(capsys, tmp_path):
    (tmp_path / "notes.png").write_text("no image")
    bad, missing, *good = json_lines(
        capsys, "predict", "model.sift", "notes.png", "missing.png", "data", status=2
    )
    assert (bad["path"], missing["path"]) == ("notes.png", "missing.png")
    assert "not an image" in bad["error"]
    good.sort(key=lambda line: line["path"][-6:])
    assert [line["label"] for line in good] == [MODEL.classes[index] for index in LOGITS.argmax(axis=1)]
    assert [line["exit"] for line in good] == EXITS.tolist()
    assert all(0.25 <= line["confidence"] <= 1 for line in good)


def test_predict_names_each_damaged_video_once_and_fails(capsys, tmp_path):
    (tmp_path / "data" / "IMG_0004.MP4").write_bytes(b"\0\0\0\x18ftypmp42")
    (tmp_path / "named.avi").write_bytes(b"RIFF")
    lines = json_lines(capsys, "predict", "model.sift", "data", "named.avi", status=2)
    assert len([line["label"] for line in lines[1:-1]]) == len(LOGITS)
    assert [line["path"] for line in lines if "error" in line] == ["data/IMG_0004.MP4", "named.avi"]


def test_predict_marks_only_unfamiliar_frames(capsys, monkeypatch):
    monkeypatch.setattr(Classifier, "unfamiliar", lambda self, pixels: (pixels == PIXELS[7]).all())
    assert run(["predict", "model.sift", "data"]) == 0
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [(row[0][-6:], row[4:]) for row in rows if len(row) != 4] == [("07.png", ["unfamiliar"])]


def test_a_folder_that_cannot_be_read_stops_no_other(capsys, tmp_path, monkeypatch):
    (tmp_path / "data" / "a locked one").mkdir()
    real = os.scandir

    def scandir(folder):  # No mode keeps root out.
        if "locked" in str(folder)[-12:]:
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    locked, *good = json_lines(capsys, "predict", "model.sift", "data", status=2)
    assert locked["path"] == "data/a locked one"
    assert len([line["label"] for line in good]) == len(LOGITS)


@pytest.mark.parametrize(("speed", "stage"), [("fast", 0), ("medium", 1), ("slow", 2)])
def test_speed_chooses_the_exit(capsys, speed, stage):
    assert {
        line["exit"] for line in json_lines(capsys, "predict", "model.sift", "data", "--speed", speed)
    } == {stage}
    (result,) = json_lines(capsys, "eval", "model.sift", "data", "--speed", speed)
    assert result["mean_macs"] == costs.macs(MODEL, MODEL.ops_for([stage]))


def test_eval_reports_in_all_by_class_and_by_exit(capsys):
    (result,) = json_lines(capsys, "eval", "model.sift", "data")
    assert (result["images"], result["accuracy"]) == (24, 0.75)
    assert sum(score["images"] * score["accuracy"] for score in result["classes"].values()) == pytest.approx(
        18
    )
    assert [score["images"] for score in result["exits"]] == np.unique(EXITS, return_counts=True)[1].tolist()


def test_eval_leaves_out_the_images_that_made_the_model(capsys):
    images, _ = open_data("data").for_evaluation(MODEL.preprocessing)
    save_model(replace(MODEL, seen=images.fingerprints[:20]), "model.sift")
    (result,) = json_lines(capsys, "eval", "model.sift", "data")
    assert (result["images"], result["already_seen"]) == (4, 20)
    save_model(replace(MODEL, seen=images.fingerprints), "model.sift")
    assert run(["eval", "model.sift", "data"]) == 2
    assert "cannot test it" in capsys.readouterr().err


def test_inspect(capsys):
    (facts,) = json_lines(capsys, "inspect", "model.sift")
    assert (facts["classes"], facts["input_shape"]) == (list(MODEL.classes), [12, 10, 3])
    layers = [op for op in MODEL.ops if op.kind == "conv"]
    assert facts["parameters"] == sum(
        np.count_nonzero(op.weights) + np.count_nonzero(op.bias) for op in layers
    )
    assert [[layer["op"] for layer in stage["layers"]] for stage in facts["stages"]] == [
        ["conv 3×3", "relu", "dense"]
    ] * 3


def test_bench_times_each_speed_and_each_peer(capsys):
    (result,) = json_lines(capsys, "bench", "model.sift", "--data", "data", "--peers")
    assert list(result["speeds"]) == ["auto", "fast", "medium", "slow"]
    assert set(result["peers"]) == {
        f"{name}-{kind}" for name in ("onnxruntime", "openvino") for kind in ("float", "int8")
    }
    assert min(result["latency_us"], *result["peers"].values()) > 0


def test_the_peers_run_the_same_network():
    from edgesift.exchange.baselines import baseline_workloads

    pixels = random_pixels(MODEL, 16)
    expected = interpret(MODEL, pixels, "slow")[0]
    for name, (peer, inputs) in baseline_workloads(MODEL, pixels).items():
        logits = np.concatenate([peer(value).copy() for value in inputs])
        # Their int8 multiply-add saturates on AVX2.
        assert np.linalg.norm(logits - expected) < (0.5 if "int8" in name else 0.03) * np.linalg.norm(
            expected
        ), name


@pytest.mark.parametrize(
    "command", [["predict", "model.sift", "data"], ["eval", "model.sift", "data"], ["inspect", "model.sift"]]
)
def test_class_names_stay_text_on_a_terminal(capsys, tmp_path, command):
    names = tuple(f"[red]\x1b[2J{index}" for index in range(4))
    for old, new in zip(MODEL.classes, names, strict=True):
        if (tmp_path / "data" / old).exists():
            (tmp_path / "data" / old).rename(tmp_path / "data" / new)
    save_model(replace(MODEL, classes=names), "model.sift")
    assert run(command) == 0
    output = capsys.readouterr().out
    assert "\x1b" not in output
    assert "[red]\\x1b[2J" in output


@pytest.mark.parametrize(
    ("command", "escape"),
    [("predict model.sift data", b"\\u72d0"), ("inspect model.sift", b"3\\xd73")],
)
def test_a_character_that_the_outputs_encoding_lacks_is_escaped(monkeypatch, command, escape):
    save_model(replace(MODEL, classes=tuple(f"狐{index}" for index in range(4))), "model.sift")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run(command.split()) == 0
    assert escape in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict missing.sift data", "missing.sift: No such file"),
        ("predict short.sift data", "cut short"),
        ("predict model.sift empty", "no images"),
        ("predict model.sift data --speed quick", "quick"),
        ("predict model.sift", "Missing argument"),
        ("eval model.sift missing", "missing"),
        ("eval model.sift empty", "empty"),
        ("bench model.sift --target z80", "no target 'z80'"),
        ("export model.sift --to onnx -o missing/model.onnx", "folder does not exist"),
        ("export model.sift --to onnx -o model.sift", "one of the inputs"),
        ("fly", "No such command"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(capsys, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "short.sift").write_bytes((tmp_path / "model.sift").read_bytes()[:-9])
    assert run(arguments.split()) == 2
    captured = capsys.readouterr()
    (line,) = captured.err.splitlines()
    assert cause in line
    assert not captured.out


def test_the_demo_goes_the_whole_way():
    command = [sys.executable, "-c", "from edgesift.cli import main; main()", "demo", "--minutes", "0.4"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    figures = {line.split()[0]: line.split() for line in lines if line}
    assert float(figures["slow"][1].rstrip("%")) > 60
    assert float(figures["recall:"][1].rstrip("%")) > 50
    assert float(figures["bytes"][2].rstrip("%")) > 80

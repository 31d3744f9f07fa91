import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgesift.cli import run
from edgesift.errors import EdgesiftError
from edgesift.fpga import export_verilog
from edgesift.model import IMAGE, Affine, MaxPool, Threshold, Window, save_model
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from tests.binary_graphs import normed, signs_times_signs
from tests.fpga.chains import Chain
from tests.graphs import Graph, random_pixels

HOSTILE = 'evil*/\nendmodule `include "x" $system("y"); // verilator \x1b[2J{0}é'


def two_exits():
    """Made as training makes it: in floats, with batch norms, and then quantised."""
    graph = Graph((6, 6, 3), seed=3)
    sums = graph.binary_conv(graph.normalised(), 8, padding=(1, 1, 1, 1))
    trunk = normed(graph, graph.op(MaxPool, sums, window=Window((2, 2), (2, 2))), 4)
    for is_early in (True, False):
        signs_times_signs(graph, trunk, 2, graph.shape(trunk)[:2])
        graph.op(Affine, graph.ops[-1].name, gain=graph.normal(2), offset=graph.normal(2))
        if is_early:
            graph.end_stage(stop=Threshold(0.6))
            trunk = normed(graph, *signs_times_signs(graph, trunk, 12, (2, 2)))
    model = graph.model()
    return quantize(model, random_pixels(model, 8, 1))


def with_hostile_names(model):
    def renamed(op):
        inputs = tuple(name if name == IMAGE else HOSTILE + name for name in op.inputs)
        return replace(op, name=HOSTILE + op.name, inputs=inputs)

    stages = tuple(replace(stage, ops=tuple(map(renamed, stage.ops))) for stage in model.stages)
    return replace(model, classes=(HOSTILE, "b"), stages=stages)


def test_from_a_file_and_photos_to_a_passing_bench(simulate, tmp_path, capsys):
    model, path, folder = with_hostile_names(two_exits()), tmp_path / "evil`.sift", tmp_path / "evil`out"
    save_model(model, path)
    pixels = np.random.default_rng(0).integers(256, size=(5, 6, 6, 3), dtype=np.uint8)
    (tmp_path / "photos" / "b").mkdir(parents=True)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / "photos" / "b" / f"{index}.png")
    options = ["--data", str(tmp_path / "photos"), "--rate", "100000", "--clock-mhz", "50"]
    assert run(["export", str(path), "--to", "verilog", "-o", str(folder), *options]) == 0

    printed, plan = capsys.readouterr().out, json.loads((folder / "plan.json").read_text())
    assert f"an image every {plan['cycles']} cycles" in printed and plan["cycles"] <= 500
    assert "always answers at exit 1" in printed and "\x1b" not in printed
    assert plan["classes"] == [HOSTILE, "b"] and plan["layers"][0]["name"].startswith(HOSTILE)
    for name in ("accelerator.v", "testbench.v"):
        text = (folder / name).read_text(encoding="ascii")
        assert not any(word in text for word in ("evil", str(tmp_path), ".py", "src ="))
    assert "$readmem" not in (folder / "accelerator.v").read_text()
    logits = np.frombuffer(bytes.fromhex((folder / "answers.hex").read_text()), ">f4")[1::2]
    assert (logits == interpret(model, pixels, "slow")[0].ravel()).all() and len(set(logits)) > 4
    assert simulate(folder)[:2] == (5, plan["cycles"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("binary", ["--to", "verilog"], "cannot build layer 'block.1' (add) in Verilog"),
        ("arch1-1", ["--to", "verilog", "--cycles", "10"], "an image needs 784 cycles"),
        ("arch1-1", ["--to", "verilog", "--data", "nowhere"], "nowhere does not exist"),
        ("arch1-1", ["--to", "verilog", "--target", "neon"], "--target is for --to c"),
        ("arch1-1", ["--to", "c", "--luts", "9000"], "--luts is for --to verilog"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, capsys, name, options, message):
    model = Path(__file__).parents[2] / "benchmarks" / "models" / f"{name}.sift"
    assert run(["export", str(model), "-o", str(tmp_path / "out"), *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_mistakes_from_python(tmp_path):
    model = Chain((2, 2, 1)).head(2).model()
    (tmp_path / "file").write_text("kept")
    with pytest.raises(EdgesiftError, match="it is not a folder"):
        export_verilog(model, tmp_path / "file")
    with pytest.raises(EdgesiftError, match=r"uint8 images of \(2, 2, 1\), not float64"):
        export_verilog(model, tmp_path / "out", pixels=np.zeros((1, 2, 2, 1)))
    with pytest.raises(EdgesiftError, match="no stop rules"):
        export_verilog(two_exits(), tmp_path / "out", speed="auto")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]

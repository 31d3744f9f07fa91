"""The wheel with no extras, in a new environment outside the checkout."""

import json
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from PIL import Image

from edgesift.model import save_model
from edgesift.model.interpreter import interpret
from tests.graphs import random_pixels, with_exits

pytestmark = pytest.mark.wheel


def test_the_base_install_works_without_torch_and_runs_the_demo_with_it(tmp_path):
    def call(*command, status=0):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout or result.stderr

    call(sys.executable, "-m", "pip", "wheel", "--no-deps", Path(__file__).parents[1])
    call(sys.executable, "-m", "venv", "venv")
    python, edgesift = tmp_path / "venv/bin/python", tmp_path / "venv/bin/edgesift"
    call(python, "-m", "pip", "install", next(tmp_path.glob("*.whl")))
    assert "No module named 'torch'" in call(python, "-c", "import torch", status=1)
    for packaged in ("sample/train-images-idx3-ubyte.gz", "learn/pipeline/recipes/default.toml"):
        assert list(tmp_path.glob(f"venv/lib/*/site-packages/edgesift/{packaged}"))

    model = with_exits()
    pixels = random_pixels(model)[3:4]
    label = model.classes[interpret(model, pixels)[0].argmax()]
    save_model(model, tmp_path / "model.sift")
    (tmp_path / "data" / label).mkdir(parents=True)
    Image.fromarray(pixels[0]).save(tmp_path / "data" / label / "image.png")
    assert json.loads(call(edgesift, "predict", "model.sift", "data", "--json"))["label"] == label
    assert json.loads(call(edgesift, "eval", "model.sift", "data", "--json"))["accuracy"] == 1
    call(edgesift, "report", "model.sift", "data", "-o", "report.html")
    assert "edgesift[train]" in call(edgesift, "train", "data", "-o", "new.sift", status=2)
    assert "edgesift[onnx]" in call(
        edgesift, "export", "model.sift", "--to", "onnx", "-o", "new.onnx", status=2
    )

    serve = [edgesift, "serve", "model.sift", "--listen", "localhost:0", "--state", "state"]
    with subprocess.Popen(
        serve, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as gateway:
        try:
            url = next(word for line in gateway.stdout for word in line.split() if word.startswith("http://"))
            receipt = call(
                edgesift, "send", url.rstrip(",;"), "data", "--token-file", "state/token", "--json"
            )
        finally:
            gateway.send_signal(signal.SIGTERM)
    assert json.loads(receipt)["label"] == label
    assert gateway.returncode == 0

    # PyTorch is large, so the new environment borrows this one's.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    assert str(tmp_path) in call(python, "-c", "import edgesift; print(edgesift.__file__)")
    assert "bytes saved" in call(edgesift, "demo", "--minutes", "0.2")

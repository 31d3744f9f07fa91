import json

import numpy as np
import pytest
from PIL import Image

import edgesift
from edgesift.cli import run
from tests.learn.made_up import stripes


def test_a_model_keeps_its_region_and_sees_nothing_outside_it(tmp_path, capsys):
    images, random = stripes([40, 40], (16, 16, 3)), np.random.default_rng(0)

    def frame(pixels):
        whole = random.integers(256, size=(32, 64, 3), dtype=np.uint8)
        whole[16:, 16:32] = pixels
        return whole

    for pixels, label in zip(images.pixels(slice(None)), images.labels, strict=True):
        (folder := tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame(pixels)).save(folder / f"{random.bytes(6).hex()}.png")
    first, second = str(tmp_path / "m.sift"), str(tmp_path / "n.sift")
    command = ["train", str(tmp_path / "data"), "--set", "epochs=1", "--set", "exits=[]"]
    assert run([*command, "-o", first, "--region", "0.25,.5, 0.5,1"]) == 0
    assert run([*command, "-o", second, "--set", f"weights='{first}'"]) == 0
    for path in first, second:
        assert np.array_equal(edgesift.load(path).preprocess(frame(pixels)), pixels)
    capsys.readouterr()
    assert run(["inspect", first, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["region"] == [0.25, 0.5, 0.5, 1]
    assert run(["export", first, "--to", "c", "-o", str(tmp_path / "c")]) == 0
    assert "left 0.25, top 0.5, right 0.5, bottom 1," in next((tmp_path / "c").glob("*.h")).read_text()


@pytest.mark.parametrize("command", [["train"], ["search", "--accuracy", "0.9"]])
@pytest.mark.parametrize("region", ["0,0,640,480", "0.5,0,0.5,1", "0,0,1", "left", "0,0,nan,1"])
def test_a_mistyped_region_is_explained(tmp_path, capsys, command, region):
    assert run([*command, str(tmp_path), "-o", str(tmp_path / "m.sift"), "--region", region]) == 2
    assert "left,top,right,bottom" in capsys.readouterr().err

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import edgesift
from edgesift.errors import ModelError
from edgesift.model import load_model, save_model
from edgesift.model.file import _checksum
from edgesift.model.interpreter import interpret
from tests.graphs import random_float_model, random_int8_model, random_pixels, with_exits


@pytest.fixture
def path(tmp_path):
    save_model(with_exits(), tmp_path / "model.sift")
    return tmp_path / "model.sift"


def rewrite(path, change, sign=True):
    """Change a file's header or arrays, and give it a right checksum again."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
        header, arrays = (
            json.loads(file.metadata()["edgesift"]),
            {name: file.get_tensor(name) for name in names},
        )
    change(header, arrays)
    if sign:
        header["sha256"] = _checksum(header["model"], arrays)
    save_file(arrays, path, {"edgesift": json.dumps(header)})


@pytest.mark.parametrize("make", [random_float_model, random_int8_model])
@pytest.mark.parametrize("seed", range(8))
def test_a_model_round_trips(make, seed, tmp_path):
    model = make(seed)
    names = ("007", '猫 "<b>\n', *model.classes[2:])
    model = replace(
        model, classes=names, seen=np.arange(10, dtype=np.uint8).reshape(2, 5), notes={"a": 1, "b": "2"}
    )
    save_model(model, tmp_path / "first.sift")
    loaded = load_model(tmp_path / "first.sift")
    assert (loaded.classes, loaded.notes, loaded.preprocessing) == (names, model.notes, model.preprocessing)
    np.testing.assert_array_equal(loaded.seen, model.seen)
    pixels = random_pixels(model)
    for got, expected in zip(interpret(loaded, pixels), interpret(model, pixels), strict=True):
        np.testing.assert_array_equal(got, expected)
    save_model(loaded, tmp_path / "second.sift")
    assert (tmp_path / "second.sift").read_bytes() == (tmp_path / "first.sift").read_bytes()


def test_a_file_cut_short_is_refused(path):
    content = path.read_bytes()
    for length in (0, 4, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="cut short"):
            load_model(path)


def test_any_altered_byte_is_refused(path):
    content, random = path.read_bytes(), np.random.default_rng(0)
    header_end = 8 + int.from_bytes(content[:8], "little")
    for place in [*random.integers(header_end, size=300), *random.integers(len(content), size=50)]:
        altered = bytearray(content)
        altered[place] ^= 1 << random.integers(8)
        path.write_bytes(altered)
        with pytest.raises(ModelError) as refusal:
            load_model(path)
        assert "\n" not in str(refusal.value)


def test_a_newer_version_says_to_upgrade(path):
    rewrite(path, lambda header, _: header.update(version=3), sign=False)
    with pytest.raises(ModelError, match=r"version 3, newer .* upgrade"):
        load_model(path)


def first_op(header):
    return header["model"]["stages"][0]["ops"][0]


def swap(key, change):
    return lambda header, arrays: arrays.update(
        {first_op(header)[key]: change(arrays[first_op(header)[key]])}
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, _: first_op(header).update(inputs=["nowhere"]), "not written before"),
        (lambda header, _: first_op(header).update(kind="fourier"), "fourier"),
        (lambda header, _: first_op(header).update(stride=[0, 1]), "stride"),
        (lambda header, _: first_op(header).update(padding=[-1, 0, 0, 0]), "padding"),
        (lambda header, _: first_op(header).update(groups=0), "groups"),
        (lambda header, _: first_op(header).update(centre=[0, 0, 256]), "centre"),
        (lambda header, _: first_op(header).update(weights="missing"), "no array"),
        (lambda header, _: first_op(header).update(dilation=2), "dilation"),
        (lambda header, _: header["model"]["preprocessing"].update(height=10**6), "sides"),
        (lambda header, _: header["model"]["preprocessing"].update(height=20), "logits"),
        (lambda header, _: header["model"]["classes"].append("extra"), "logits"),
        (lambda header, _: header["model"]["stages"][0].update(temperature=0), "temperature"),
        (swap("weights", lambda weights: weights[..., :2].copy()), "input channels"),
        (swap("bias", lambda bias: bias[:-1]), "bias must be"),
        (swap("bias", lambda bias: np.full_like(bias, 2**31 - 1)), "int32"),
        (swap("weight_scales", lambda scales: scales * np.nan), "finite"),
        (swap("weight_scales", lambda scales: -scales), "scales must be"),
    ],
)
def test_a_well_signed_file_is_still_checked(path, change, cause):
    rewrite(path, change)
    with pytest.raises(ModelError, match=cause):
        edgesift.load(path)


def test_other_files_are_named_for_what_they_are(tmp_path):
    save_file({"weight": np.zeros(3, np.float32)}, tmp_path / "other.safetensors")
    for name, cause in [("other.safetensors", r"not a \.sift"), ("missing", "No such file"), (".", "folder")]:
        with pytest.raises(ModelError, match=cause):
            load_model(tmp_path / name)


def test_an_interrupted_save_leaves_the_old_file_whole(path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_model(random_int8_model(0), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]

"""A network that scores each cell of a feature pyramid and answers from the strongest, end to end."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import edgesift
from edgesift.calibrate import finish
from edgesift.exchange.onnx_in import from_onnx
from edgesift.exchange.onnx_out import to_onnx
from edgesift.learn import lower
from edgesift.model import Blend, Stage, load_model
from edgesift.model.cascade import cascade_of, in_class_order, mirrored
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing
from tests.exchange.runtimes import on_onnxruntime
from tests.graphs import random_pixels, self_labelled


def block(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def class_maps(inputs):
    head = nn.Sequential(nn.Conv2d(inputs, 3, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    head[0].weight.data[0], head[0].bias.data[0] = 0, 0
    return head


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = block(3, 8, 2), block(8, 12, 2)
        self.lateral, self.top, self.norm = nn.Conv2d(8, 20, 1), nn.Conv2d(12, 20, 1), nn.BatchNorm2d(20)
        self.early, self.head = nn.Sequential(block(8, 6, 1), class_maps(6)), class_maps(20)

    def forward(self, x):
        fine = self.fine(x)
        merged = self.lateral(fine) + fn.interpolate(self.top(self.coarse(fine)), scale_factor=2)
        return self.early(fine), self.head(self.norm(merged).relu())


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return lower(Pyramid(), Preprocessing(12, 16), "abc", [0.5] * 3, [0.25] * 3)


def logits(model, pixels, speed="slow"):
    return interpret(model, pixels, speed)[0]


@pytest.mark.parametrize("speed", ["fast", "slow"])
def test_int8_keeps_the_class_maps_in_float_and_compiles(model, speed):
    pixels = random_pixels(model, 32)
    int8 = quantize(model, pixels)
    assert all(int8.tensors[stage.ops[-1].inputs[0]].encoding.is_plain_float for stage in int8.stages)
    expected, exact = logits(int8, pixels, speed), logits(model, pixels, speed)
    np.testing.assert_allclose(expected, exact, atol=0.02 * np.abs(exact).max())
    assert not expected[:, 0].any()
    np.testing.assert_array_equal(edgesift.load(int8).run(pixels, speed).logits, expected)


def test_onnx_out_and_in(model, tmp_path):
    pixels = random_pixels(model)
    int8 = quantize(model, pixels)
    exported = on_onnxruntime(to_onnx(int8, 1).SerializeToString(), pixels)
    np.testing.assert_allclose(exported, logits(int8, pixels), atol=0.01)
    (tmp_path / "m.onnx").write_bytes(to_onnx(model, 1).SerializeToString())
    again = from_onnx(tmp_path / "m.onnx", "abc", None, None)
    np.testing.assert_allclose(logits(again, pixels), logits(model, pixels), atol=1e-5)


@pytest.mark.parametrize("int8", [False, True])
def test_classes_are_reordered_and_members_blend(model, int8):
    pixels = random_pixels(model)
    model = quantize(model, pixels) if int8 else model
    reordered = in_class_order(model, ("c", "a", "b"), "it")
    for speed in ("fast", "slow"):
        expected = logits(model, pixels, speed)[:, [2, 0, 1]]
        np.testing.assert_allclose(logits(reordered, pixels, speed), expected, atol=1e-6)
    joined = cascade_of({"plain": reordered, "mirrored": mirrored(model)})
    *before, last = joined.stages
    blend = Blend(name="blend", inputs=(last.logits, before[-1].logits), weights=(0.5, 0.5))
    joined = replace(joined, stages=(*before, Stage((*last.ops, blend))))
    expected = (logits(model, pixels) + logits(model, pixels[:, :, ::-1])) / 2
    order = [model.classes.index(name) for name in joined.classes]
    np.testing.assert_allclose(
        edgesift.load(joined).run(pixels, "slow").logits, expected[:, order], atol=1e-5
    )


def test_calibration(model, tmp_path):
    splits = self_labelled(model, 60)
    finish(model, splits, "auto", tmp_path / "m.sift")
    assert load_model(tmp_path / "m.sift").scores

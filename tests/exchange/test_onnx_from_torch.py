"""Graphs as PyTorch's two exporters write them."""

from collections import Counter

import numpy as np
import pytest

from edgesift.exchange.onnx_in import from_onnx
from tests.exchange.networks import MEAN, STD, both_outputs, layers, names

torch = pytest.importorskip("torch")
nn = torch.nn


class Medley(nn.Module):
    """A block from each of the well-known families."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(), nn.MaxPool2d(3, 2, ceil_mode=True)
        )
        self.mobile = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.SiLU())
        self.gate = nn.Sequential(nn.Conv2d(8, 4, 1), nn.ReLU6(), nn.Conv2d(4, 8, 1), nn.Hardsigmoid())
        self.grow = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3, padding="same"))
        self.pool = nn.AvgPool2d(3, 2, 1)
        self.head = nn.Sequential(nn.Linear(108, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))

    def forward(self, x):
        x = self.stem(x)
        y = self.mobile(x)
        x = x + y * self.gate(y.mean((2, 3), keepdim=True))
        x = self.pool(torch.cat([x, self.grow(x)], 1))
        return self.head(x.view(x.size(0), -1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "opset_version": 11, "dynamic_axes": {"x": {0: "N"}}},
        {"dynamo": False, "opset_version": 17, "do_constant_folding": False},
        {"dynamo": True, "dynamic_shapes": {"x": {0: "N"}}},
    ],
)
def test_exporters(tmp_path, options):
    torch.manual_seed(0)
    network, path = Medley(), tmp_path / "net.onnx"
    network(torch.randn(8, 3, 24, 24))
    torch.onnx.export(network.eval(), (torch.zeros(2, 3, 24, 24),), path, input_names=["x"], **options)
    model = from_onnx(path, names(3), MEAN, STD)
    np.testing.assert_allclose(*both_outputs(path, model, batch=2), atol=1e-5)
    counts = Counter(layers(model))
    assert [counts[layer] for layer in ("affine", "silu", "hard swish", "multiply")] == [2, 1, 1, 1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("conv_mlp", "activation", "options"),
    [
        (True, "gelu", {"dynamo": False, "opset_version": 13}),
        (False, "gelu_tanh", {"dynamo": False, "opset_version": 17}),
        (False, "gelu", {"dynamo": True}),
    ],
)
def test_convnext_converts_to_the_ops_that_it_lowers_to(tmp_path, conv_mlp, activation, options):
    from timm.models import ConvNeXt

    from edgesift.learn import lower

    torch.manual_seed(0)
    sizes = {"num_classes": 3, "depths": (1, 1, 1, 1), "dims": (8, 12, 16, 20), "ls_init_value": 0.5}
    network, path = ConvNeXt(**sizes, conv_mlp=conv_mlp, act_layer=activation).eval(), tmp_path / "net.onnx"
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    torch.onnx.export(network, (torch.zeros(1, 3, 64, 64),), path, input_names=["x"], **options)
    model = from_onnx(path, names(3), MEAN, STD)
    np.testing.assert_allclose(*both_outputs(path, model), atol=1e-4)
    assert layers(model) == layers(lower(network, model.preprocessing, names(3), MEAN, STD))
    # Layer scale and every gain fold, but for the image's and the stem's, which a shortcut reads.
    assert Counter(layers(model))["affine"] == 2

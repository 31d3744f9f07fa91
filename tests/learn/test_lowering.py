import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from edgesift import ModelError
from edgesift.learn import WithExits, exit_heads, lower, small_network
from edgesift.model.interpreter import interpret
from edgesift.preprocessing import Preprocessing

INPUT = Preprocessing(12, 10)
MEAN, STD = (0.4, 0.5, 0.2), (0.2, 0.3, 0.25)
PIXELS = np.random.default_rng(1).integers(256, size=(5, *INPUT.shape), dtype=np.uint8)


class Wired(nn.Module):
    """Layers, and a function that says how to join them."""

    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring = wiring
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def lowered(module, gains=(-1, 1)):
    """The module as a model, once each stage has given the module's own logits."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine:
            nn.init.uniform_(layer.weight, *gains)
            nn.init.normal_(layer.bias)
            nn.init.normal_(layer.running_mean)
            nn.init.uniform_(layer.running_var, 0.5, 2)
    model = lower(module, INPUT, "abc", MEAN, STD)
    with torch.no_grad():
        outputs = module.eval()(torch.tensor((PIXELS / 255 - MEAN) / STD).float().permute(0, 3, 1, 2))
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    assert len(model.stages) == len(outputs)
    for speed, index in (("fast", 0), ("medium", len(outputs) // 2), ("slow", -1)):
        np.testing.assert_allclose(interpret(model, PIXELS, speed)[0], outputs[index].flatten(1), atol=2e-4)
    return model


def kinds(model):
    return [op.kind for op in model.ops]


def then_dense(*layers):
    body = nn.Sequential(*layers, nn.Flatten()).eval()
    return nn.Sequential(body, nn.Linear(body(torch.zeros(2, 3, 12, 10)).shape[1], 3))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "layers",
    [
        list,
        lambda: [nn.Conv2d(3, 6, (3, 2), (2, 1), (1, 0), groups=3), nn.ReLU6()],
        lambda: [nn.Conv2d(3, 4, (4, 3), padding="same"), nn.Conv2d(4, 4, 3, padding="valid", bias=False)],
        lambda: [nn.BatchNorm2d(3), nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4)],
        lambda: [nn.Conv2d(3, 8, 1), nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)],
        lambda: [nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(2, 1, 1, count_include_pad=False)],
        lambda: [nn.AdaptiveAvgPool2d((3, None)), nn.AdaptiveMaxPool2d((1, 2))],
        lambda: [nn.Dropout2d(), nn.Identity(), nn.BatchNorm2d(3, affine=False), nn.Dropout()],
        lambda: [nn.Flatten(), nn.ReLU(), nn.Linear(360, 7), nn.BatchNorm1d(7), nn.ReLU()],
    ],
)
def test_layers_give_the_modules_logits(layers):
    assert kinds(lowered(then_dense(*layers())))[0] == "affine"


@pytest.mark.parametrize(
    "wiring",
    [
        lambda x, conv: torch.relu(conv(x) + x).mean((2, 3)),
        lambda x, conv: torch.add(x, other=fn.relu6(conv(x))).amax(dim=[-2, -1], keepdim=True).squeeze(),
        lambda x, conv: fn.avg_pool2d(conv(x).relu(), x.shape[2:]).view(x.size(0), -1),
        lambda x, conv: torch.flatten(fn.adaptive_avg_pool2d(fn.max_pool2d(conv(x), 2), 1), 1),
        lambda x, conv: fn.conv2d(x, conv.weight * 2, stride=2).contiguous().mean((2, 3)).reshape(-1, 3),
        lambda x, conv: (fn.relu(y := conv(x), inplace=True) + y).mean((2, 3)),
        lambda x, conv: conv(conv(x).add_(x).relu_()).mean((2, 3)),
        lambda x, conv: conv(x + x.mean((2, 3), keepdim=True)).amax((2, 3)),
    ],
)
def test_functional_forms_give_the_modules_logits(wiring):
    assert "conv" in kinds(lowered(Wired(wiring, nn.Conv2d(3, 3, 3, padding=1))))


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.SiLU(inplace=True), nn.Sigmoid(), nn.Hardswish(), nn.Hardsigmoid()),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, ceil_mode=True)),
        Wired(lambda x: 2 * (x - torch.tensor([1.0, 2, 3]).view(3, 1, 1)) / 3 + 1),
        Wired(lambda x: x * x.mean((2, 3)).sigmoid().unsqueeze(2).unsqueeze(3).expand_as(x)),
        Wired(lambda x, conv: torch.cat([conv(x), x], dim=1), nn.Conv2d(3, 5, 1)),
    ],
)
def test_the_ops_of_mobile_networks(layer):
    lowered(then_dense(nn.Conv2d(3, 3, 1), layer))


def channels_last(x, norm, linear):
    y = linear(norm(x.permute(0, 2, 3, 1))) * torch.tensor([1.0, 2, 3])
    return torch.permute(fn.leaky_relu(y, inplace=True).contiguous(), (0, -1, 1, 2)) + x


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.GELU(), nn.GELU("tanh"), nn.LeakyReLU(0.2)),
        *(nn.Upsample(scale_factor=(2, 3)), nn.Upsample((24, 10), mode="nearest-exact")),
        Wired(lambda x: fn.interpolate(fn.max_pool2d(x, 2), size=x.shape[2:]) + x),
        Wired(channels_last, nn.LayerNorm(3, eps=0.01), nn.Linear(3, 3)),
        nn.Sequential(nn.Flatten(), nn.Linear(360, 20), nn.LayerNorm(20, elementwise_affine=False)),
    ],
)
def test_the_ops_of_convnext_and_of_feature_pyramids(layer):
    lowered(then_dense(nn.Conv2d(3, 3, 1), layer))


def test_batch_norm_and_relu_move_ahead_of_pooling_and_fold():
    module = then_dense(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU())
    assert kinds(lowered(module, gains=(0.1, 1))) == ["affine", "conv", "relu", "max_pool", "conv"]
    assert kinds(lowered(module)) == ["affine", "conv", "max_pool", "affine", "relu", "conv"]


def test_batch_norm_stays_apart_from_a_convolution_that_another_op_reads():
    module = Wired(
        lambda x, conv, norm: (norm(y := conv(x)) + y).mean((2, 3)), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
    )
    assert kinds(lowered(module)) == ["affine", "conv", "affine", "add", "average_pool"]


def test_each_stage_holds_the_ops_that_it_is_first_to_need():
    network = small_network(INPUT.shape, 3, 64)
    model = lowered(WithExits(network, exit_heads(network, INPUT.shape, 3, [0.2, 0.55])), gains=(0.1, 1))
    assert len(model.stages) == 3
    for index, stage in enumerate(model.stages):
        assert set(stage.ops) == set(model.ops_for([index])) - set(model.ops_for(range(index)))
    assert kinds(model).count("affine") == 1


def test_the_module_is_left_as_it_was():
    module = then_dense(nn.BatchNorm2d(3)).train()
    lower(module, INPUT, "abc", MEAN, STD)
    assert all(layer.training for layer in module.modules())
    assert not module[0][0].running_mean.any()


def hooked_norm():
    norm = nn.BatchNorm2d(3)
    calls = iter(range(1, 9))
    norm.register_forward_hook(lambda layer, inputs, output: output * next(calls))
    return norm


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Mish(), "Mish at node '_0_0' in '0.0'"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "must be 'nearest'"),
        (nn.Upsample(scale_factor=1.5), "whole factors"),
        (nn.Upsample(size=(6, 5)), "whole factors"),
        (nn.LayerNorm(10), "channels of each position"),
        (nn.LeakyReLU(-1), "slope"),
        (Wired(lambda x: x.permute(0, 1, 3, 2)), "channels to the last axis"),
        (Wired(lambda x: x.permute(0, 2, 3, 1)), "permute it back"),
        (Wired(torch.tanh), "tanh at node 'tanh' in '0.0'"),
        (Wired(lambda x: x + torch.arange(10)), "one for each channel"),
        (Wired(lambda x: 1 - x), "only a constant"),
        (Wired(lambda x: torch.cat([x, x], 2)), "along the channels"),
        (Wired(lambda x: x.mean(1)), "rows and columns"),
        (Wired(lambda x: x.reshape(-1, 3, 10, 12)), "reshape"),
        (Wired(lambda x: x[:, :2]), "getitem"),
        (Wired(lambda x: x if x.sum() > 0 else -x), "cannot trace"),
        (Wired(fn.dropout), "dropout must be off"),
        (nn.Conv2d(3, 3, 3, dilation=2), "dilation"),
        (nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect"), "pad"),
        (nn.AdaptiveAvgPool2d(5), "must divide"),
        (nn.BatchNorm2d(3, track_running_stats=False), "running statistics"),
        (nn.Linear(10, 4), "flattened"),
        (hooked_norm(), "differs from its traced graph"),
    ],
)
def test_what_cannot_be_lowered_is_named(layer, message):
    with pytest.raises(ModelError, match=message):
        lower(then_dense(layer), INPUT, "abc", MEAN, STD)


def test_wrong_classes_and_statistics_are_refused():
    with pytest.raises(ModelError, match="must end in 2"):
        lower(then_dense(), INPUT, "ab", MEAN, STD)
    with pytest.raises(ModelError, match="3 values each"):
        lower(then_dense(), INPUT, "abc", [0.5], [0.5])

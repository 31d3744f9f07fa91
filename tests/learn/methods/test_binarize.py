import json

import numpy as np
import pytest
import torch
from torch import nn

import edgesift
from edgesift.cli import run
from edgesift.errors import ModelError
from edgesift.learn import BinaryConv2d, BinaryLinear, ResidualSign, binarize, lower
from edgesift.learn.methods.warm_start import start_from
from edgesift.learn.models.registry import architecture
from edgesift.learn.nn import residual_sign
from edgesift.model import Binarize, Conv, load_model
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing
from tests.learn.made_up import stripes, write_folders


def plain_residual_sign(values, scales):
    """The paper's rule, left to autograd."""
    total = 0
    for scale in scales:
        residual = values - total
        passing = torch.where(residual.abs() <= 1, residual, residual.detach())
        total = total + scale * (torch.where(residual >= 0, 1.0, -1.0) + (passing - passing.detach()))
    return total


@pytest.mark.parametrize(
    ("levels", "steps"),
    [(1, [-64, -64, 64, 64, 64, 64]), (2, [-64, -22, 22, 22, 64, 64]), (3, [-64, -22, 0, 0, 42, 64])],
)
def test_values(levels, steps):
    values = torch.tensor([-5, -0.45, -0.0, 0.0, 43 / 64, 5])
    assert (ResidualSign(levels)(values) * 64).tolist() == steps


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_gradients_pass_where_a_residual_is_within_one(levels, monkeypatch):
    monkeypatch.setattr(residual_sign, "_VALUES_IN_CACHE", 50)
    torch.manual_seed(0)
    layer = ResidualSign(levels)
    values = (torch.randint(-160, 160, (4, 6, 5, 5)) / 64).contiguous(memory_format=torch.channels_last)
    values[0, 0, 0, :2] = torch.tensor([1, -1])
    upstream, scales = torch.randn(values.shape), (layer.steps() / 64).requires_grad_()
    values.requires_grad_()
    by_value, by_log = torch.autograd.grad(layer(values), (values, layer.log_scales), upstream)
    expected = torch.autograd.grad(plain_residual_sign(values, scales), (values, scales), upstream)
    torch.testing.assert_close((by_value, by_log / layer.scales), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scales", [(1e-9, 1e-9, 1e-9), (0.1, 0.5, 0.9), (50.0, 50.0, 50.0), (0.1, 9.0)])
def test_whatever_scales_are_learned_a_larger_input_never_gives_less(scales):
    layer = ResidualSign(len(scales))
    layer.log_scales.data = torch.tensor(scales).log()
    assert (layer(torch.linspace(-3, 3, 999)).diff() >= 0).all()
    assert layer.steps().min() >= 1
    assert layer.steps().sum() <= 127


@pytest.mark.parametrize("training", [False, True])
def test_weights_are_signs_times_one_scale(training):
    layer = BinaryLinear(4, 1).train(training)
    layer.weight.data, layer.bias.data = torch.tensor([[0.3, -0.2, 0.0, -0.0]]), torch.tensor([100.0])
    layer.log_scale.data = torch.tensor(0.5).log()
    assert layer(torch.tensor([[1.0, 2, 4, 8]])).item() == pytest.approx(100 + 0.5 * (1 - 2 + 4 + 8))


def test_gradients_reach_the_full_precision_weights_which_stay_within_one():
    layer = BinaryLinear(2, 1, bias=False)
    layer.weight.data, layer.log_scale.data = torch.tensor([[7.0, -0.2]]), torch.tensor(0.5).log()
    layer(torch.tensor([[1.0, 4]])).sum().backward()
    assert layer.weight.grad[0].tolist() == pytest.approx([0.5, 2])
    assert layer.log_scale.grad.item() == pytest.approx(0.5 * (1 - 4))
    assert layer.weight[0].tolist() == pytest.approx([1, -0.2])


@pytest.mark.parametrize("levels", [0, 4, 1.5, True])
def test_other_level_counts_are_refused(levels):
    with pytest.raises(ModelError, match=f"1 to 3 levels, not {levels}"):
        ResidualSign(levels)


def test_a_binary_network_trains_in_bf16():
    network = architecture("binary", (8, 8, 3), 5, 32, levels=3)
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(torch.randn(4, 3, 8, 8))
    logits.float().square().sum().backward()
    assert all(each.grad.abs().sum() > 0 for each in network.parameters() if each.ndim == 4)


def compiled_and_trained(network, shape, count=24, mean=0.5):
    """Both logits on noise, after batch norms have taken its statistics and gains of either sign or zero."""
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    images = torch.tensor((pixels / 255 - mean) / 0.25, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                norm.momentum = 1.0
            if type(norm) in (nn.BatchNorm1d, nn.BatchNorm2d):
                norm.weight.copy_(torch.randn_like(norm.weight) * (torch.rand_like(norm.weight) > 0.1))
                norm.bias.normal_(std=0.3)
        network.train()(images)
        trained = network.eval()(images).numpy()
    mean, std = [mean] * shape[2], [0.25] * shape[2]
    model = quantize(lower(network, Preprocessing(*shape), list("abcde"), mean, std), pixels)
    return model, edgesift.load(model).run(pixels).logits, trained


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_the_compiled_network_gives_the_trained_ones_logits(levels):
    torch.manual_seed(levels)
    network = nn.Sequential(
        *(BinaryConv2d(3, 13, 3), nn.BatchNorm2d(13), ResidualSign(levels)),
        *(BinaryConv2d(13, 33, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(33), ResidualSign(levels)),
        *(BinaryConv2d(33, 7, 3, padding=2), nn.BatchNorm2d(7), ResidualSign(levels), nn.MaxPool2d(3, 2)),
        *(nn.Flatten(), BinaryLinear(63, 20), nn.BatchNorm1d(20), ResidualSign(1), BinaryLinear(20, 5)),
    )
    model, compiled, trained = compiled_and_trained(network, (12, 12, 3))
    assert all(op.thresholds.dtype.kind == "i" for op in model.ops if isinstance(op, Binarize))
    assert len(np.unique(trained, axis=0)) > 12
    np.testing.assert_allclose(compiled, trained, atol=1e-5)


@pytest.mark.parametrize(("name", "side"), [("rebnet-arch1", 9), ("rebnet-arch2", 32), ("rebnet-arch3", 63)])
def test_the_published_networks_are_binary_throughout_and_lower_exactly(name, side):
    torch.manual_seed(0)
    model, compiled, trained = compiled_and_trained(
        architecture(name, (side, side, 3), 5, levels=1), (side, side, 3), 6, mean=120 / 255
    )
    assert all(op.is_binary for op in model.ops if isinstance(op, Conv))
    np.testing.assert_allclose(compiled, trained, atol=1e-4)


class Own(nn.Module):
    """Its layers are defined in another order than they run in."""

    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(8 * 16, 64), nn.ReLU(), nn.Linear(64, 5))
        self.body = nn.Conv2d(8, 8, 3, padding=1)
        self.stem = nn.Conv2d(3, 8, 3, 2)

    def forward(self, images):
        values = self.stem(images).relu()
        return self.head((values + self.body(values)).relu())


def test_one_call_binarizes_a_network_and_leaves_the_original():
    torch.manual_seed(0)
    original = Own()
    network = binarize(original, levels={"": 2, "head": 3, "head.3": 1})
    assert type(original.body) is nn.Conv2d
    model, compiled, trained = compiled_and_trained(network, (9, 9, 3))
    assert [len(model.input_levels(op)) for op in model.ops if isinstance(op, Conv)] == [0, 2, 3, 1]
    assert len(np.unique(trained, axis=0)) > 4
    np.testing.assert_allclose(compiled, trained, atol=1e-5)


def test_the_layers_named_stay_in_int8():
    model, _, _ = compiled_and_trained(binarize(Own(), keep=["stem", "head"]), (9, 9, 3))
    layers = [op for op in model.ops if isinstance(op, Conv)]
    assert [(op.is_binary, op.is_float) for op in layers] == [
        (False, False),
        (True, False),
        *[(False, False)] * 2,
    ]


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (nn.Conv2d(8, 8, 3, groups=8), {}, "'body' cannot be binarized: its channels are in groups"),
        (nn.Conv2d(8, 8, 3, dilation=2), {}, "'body' cannot be binarized: it has dilation"),
        (nn.ConvTranspose2d(8, 8, 3), {}, "'body' cannot be binarized: it is a ConvTranspose2d"),
        (nn.Conv2d(8, 8, 3), {"levels": {"body": 4}}, "'body': an activation may have 1 to 3 levels, not 4"),
        (nn.Conv2d(8, 8, 3), {"keep": ["bod"]}, "no layer named 'bod'"),
    ],
)
def test_what_cannot_be_binarized_is_refused_by_name(layer, options, message):
    network = Own()
    network.body = layer
    with pytest.raises(ModelError, match=message):
        binarize(network, **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([60, 60, 60]), tmp_path_factory.mktemp("data"))


def trained(data, path, capsys, *settings, recipe="default"):
    options = [part for setting in settings for part in ("--set", setting)]
    assert run(["train", str(data), "-o", str(path), "--recipe", recipe, *options, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_recipe_trains_and_another_run_starts_from_its_signs(data, tmp_path, capsys):
    first, second = tmp_path / "first.sift", tmp_path / "second.sift"
    report = trained(data, first, capsys, "epochs=10", "levels=3", recipe="rebnet-arch1")
    assert report["notes"]["precision"] == "binary"
    assert report["speeds"]["slow"]["test"] > 0.9
    still = "learning_rate=1e-9"
    trained(data, second, capsys, "epochs=1", "levels=1", f"weights={first}", still, recipe="rebnet-arch1")
    before, after = ([op for op in load_model(path).ops if isinstance(op, Conv)] for path in (first, second))
    assert all(np.array_equal(a.weights, b.weights) for a, b in zip(before, after, strict=True))
    assert load_model(second).input_levels(after[1]) == (1,)
    with pytest.raises(ModelError, match="first must hold a network with the same layers"):
        start_from(architecture("rebnet-arch1", (9, 9, 3), 3), (9, 9, 3), "abc", load_model(first), "first")


def test_a_network_starts_from_a_saved_models_int8_layers_too():
    torch.manual_seed(0)
    source, network = (architecture("binary", (8, 8, 3), 5, 32) for _ in range(2))
    pixels = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)
    model = quantize(lower(source, Preprocessing(8, 8), list("abcde"), [0.4] * 3, [0.25] * 3), pixels)
    start_from(network, (8, 8, 3), "abcde", model, "it")
    first, middle, last = ("0.0.weight", "2.branch.0.weight", "8.2.weight")
    before, after = source.state_dict(), network.state_dict()
    assert torch.cosine_similarity(before[first].flatten(1), after[first].flatten(1)).min() > 0.99
    assert torch.equal(before[middle].sign(), after[middle].sign())
    torch.testing.assert_close(before[last], after[last], rtol=0, atol=0.1 * before[last].abs().max())


def test_a_binary_student_learns_from_a_teacher_and_takes_binary_exits(data, tmp_path, capsys):
    settings = "epochs=8", "width=32", "exits=[0.3]", "exit_epochs=1"
    report = trained(data, tmp_path / "m.sift", capsys, *settings, recipe="binary")
    model = load_model(tmp_path / "m.sift")
    assert min(report["speeds"][speed]["test"] for speed in ("fast", "slow")) > 0.9
    assert report["notes"]["teacher"] == "deep"
    assert any(model.input_levels(op) for op in model.stages[0].ops if op.name.startswith("exit"))


def test_a_binary_member_leads_a_cascade(data, tmp_path, capsys):
    settings = "epochs=8", "width=64", "exits=[]", 'members=["binary:32"]', "levels=1"
    report = trained(data, tmp_path / "m.sift", capsys, *settings)
    model = load_model(tmp_path / "m.sift")
    assert [any(map(model.input_levels, stage.ops)) for stage in model.stages] == [True, False]
    assert report["speeds"]["fast"]["test"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--recipe", "rebnet-arch2", "--set", "levels=4"],
            "'levels': Input should be less than or equal to 3",
        ),
        (["--set", "levels=2"], "has no binary network"),
        (["--recipe", "rebnet-arch2", "--size", "20"], "rebnet-arch2 needs images of at least 32 pixels"),
    ],
)
def test_a_mistaken_recipe_is_refused(data, tmp_path, capsys, options, message):
    assert run(["train", str(data), "-o", str(tmp_path / "m.sift"), *options]) == 2
    assert message in capsys.readouterr().err

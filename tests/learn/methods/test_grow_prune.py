"""Grow-and-prune: each policy against a direct calculation, and then the loop."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

from edgesift.cli import run
from edgesift.errors import ModelError
from edgesift.learn import Batches, Chain, CrossEntropy, combine, load_recipe, lower, train
from edgesift.learn.engine import phase
from edgesift.learn.methods.grow_prune import callback, prune
from edgesift.learn.methods.grow_prune import grow as growth
from edgesift.learn.methods.grow_prune.statistics import probe
from edgesift.learn.models.registry import architecture
from edgesift.learn.nn.masked_conv import partial_convolution
from edgesift.model import Conv, costs, load_model
from edgesift.preprocessing import Preprocessing
from tests.learn.made_up import stripes, write_folders

SHAPE, LOSS = (12, 12, 1), CrossEntropy()


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return Batches(stripes([20, 20, 20], SHAPE), 60, device=torch.device("cpu")).at(0)


def perceptron(density=0.3):
    layers = nn.Linear(144, 20), nn.SiLU(), nn.Linear(20, 10), nn.SiLU(), nn.Linear(10, 3)
    chain = Chain(nn.Sequential(nn.Flatten(), *layers), SHAPE)
    chain.make_seed(1, density)
    return chain


def convolutional(density=0.5):
    network = nn.Sequential(
        *(nn.Conv2d(1, 5, 3, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.Conv2d(5, 6, 3, bias=False)),
        *(nn.MaxPool2d(2), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 3)),
    )
    chain = Chain(network, SHAPE, with_areas=True)
    chain.make_seed(1, density)
    return chain


def loss_of(chain, batch):
    return LOSS(chain.network(batch.images), batch).item()


def test_a_seed_is_thin_and_sparse_with_every_unit_connected():
    torch.manual_seed(0)
    chain = Chain(architecture("lenet-5", (28, 28, 1), 10), (28, 28, 1))
    chain.make_seed(0.4, 0.02)
    assert [link.width for link in chain.links] == [8, 20, 200, 10]
    assert float(chain.links[2].live.float().mean()) == pytest.approx(0.02, abs=0.003)
    for index, link in enumerate(chain.links):
        assert torch.equal(link.weight != 0, link.live)
        assert link.live.flatten(1).any(1).all()
        assert not index or chain.by_unit(index - 1, link.live).transpose(0, 1).flatten(1).any(1).all()
    assert chain.network(torch.zeros(2, 1, 28, 28)).shape == (2, 10)


def test_the_connections_grown_are_those_that_change_the_loss_most(batch):
    chain = perceptron()
    link, grads = chain.links[2], {}
    gradient = probe(chain, LOSS, [batch])[2].gradients[0]
    for place in map(tuple, (~link.live).nonzero().tolist()):
        losses = []
        for step in (0.01, -0.01, 0):
            link.weight[place] = step
            losses.append(loss_of(chain, batch))
        grads[place] = abs(losses[0] - losses[1])
    before = link.live.clone()
    growth.grow_connections(link, gradient, 4)
    assert set(map(tuple, (link.live & ~before).nonzero().tolist())) == set(sorted(grads, key=grads.get)[-4:])


def test_the_bridging_gradient_is_that_of_a_link_across_the_layer(batch):
    chain = perceptron()
    stats, network = probe(chain, LOSS, [batch]), chain.network
    bridge, pixels = torch.zeros(10, 144, requires_grad=True), batch.images.flatten(1)
    LOSS(network[4:](network[:4](batch.images) + pixels @ bridge.T), batch).backward()
    torch.testing.assert_close(
        growth.bridging_gradient(stats[0].inputs, stats[1].output_grads) * 60, bridge.grad
    )


def test_a_new_neuron_takes_the_strongest_bridges_at_its_birth_strength():
    chain = perceptron(density=1)
    first, second = chain.links[:2]
    first.live[:, 2:], first.weight[:, 2:] = False, 0
    sizes = first.weight[:, :2].abs().mean(), second.weight.abs().mean()
    bridging = torch.full((10, 144), 0.01)
    bridging[3, 7], bridging[5, 9] = 4, -1
    growth.grow_neuron(chain, 0, bridging)
    incoming, outgoing = first.weight[-1], second.weight[:, -1]
    assert [each.nonzero().flatten().tolist() for each in (incoming, outgoing)] == [[7, 9], [3, 5]]
    # Roots of 4 and 1, around a mean of α times the layer's; each product opposes its gradient.
    for weights, size in zip((incoming[[7, 9]], outgoing[[3, 5]]), sizes, strict=True):
        torch.testing.assert_close(weights.abs(), torch.tensor([4 / 3, 2 / 3]) * growth.BIRTH_STRENGTH * size)
    assert incoming[7] * outgoing[3] < 0 < incoming[9] * outgoing[5]
    assert torch.equal(first.live[-1], incoming != 0)


def test_a_new_neuron_lowers_the_loss_more_than_a_random_one(batch):
    gains = []
    for _ in range(10):
        guided = perceptron()
        blind, stats = copy.deepcopy(guided), probe(guided, LOSS, [batch])
        growth.grow_neuron(guided, 0, growth.bridging_gradient(stats[0].inputs, stats[1].output_grads))
        growth.grow_neuron(blind, 0, torch.randn(10, 144))
        gains.append(loss_of(blind, batch) - loss_of(guided, batch))
    assert np.mean(gains) > 2 * np.std(gains) / np.sqrt(10)


@pytest.mark.parametrize("index", [0, 1])
def test_of_several_random_maps_the_one_of_least_loss_stays(batch, index):
    chain, tried = convolutional(), []
    width = chain.links[index].width
    growth.grow_map(chain, index, lambda: tried.append(loss_of(chain, batch)) or tried[-1])
    assert chain.links[index].width == width + 1
    assert len(set(tried)) > 3
    assert loss_of(chain, batch) == min(tried)


def test_weights_are_ranked_with_batch_norm_folded_in():
    chain = Chain(nn.Sequential(nn.Flatten(), nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2)), (1, 2, 1))
    link, norm = chain.links[0], chain.links[0].norms[0]
    link.weight[:] = torch.tensor([[1.0, 2], [3, 40]])
    norm.weight.data[:], norm.running_var[:] = torch.tensor([-1, 0.5]), torch.tensor([1, 4])
    prune.prune_weights(link, torch.tensor([[0.0, 0], [1, 1]]), 1)
    assert link.weight.tolist() == [[1, 2], [0, 40]]
    prune.prune_weights(link, torch.tensor([[0.0, 5], [1, 5]]), 2)
    assert link.weight.tolist() == [[1, 0], [0, 0]]


def test_dead_maps_are_removed_with_their_optimiser_state_and_no_change_to_the_logits(batch):
    chain = convolutional()
    first, second, last = chain.links
    optimizer = torch.optim.Adam(chain.network.parameters(), 0.0)
    chain.optimizers = [optimizer]
    first.live[1], second.live[:, 3], second.live[2] = False, False, False
    chain.zero_dormant()
    for norm in (*first.norms, *second.norms):
        norm.bias.data[:], norm.momentum = 0.5, 1.0
    LOSS(chain.network(batch.images), batch).backward()
    optimizer.step()
    moments = optimizer.state[second.layer.weight]["exp_avg"].clone()
    stats = probe(chain, LOSS, [batch])
    before = chain.network.eval()(batch.images)
    prune.remove_dead_units(chain, stats)
    assert (first.layer.out_channels, second.layer.weight.shape[:2], last.layer.in_features) == (
        3,
        (5, 3),
        80,
    )
    torch.testing.assert_close(chain.network(batch.images), before, atol=1e-4, rtol=0)
    assert torch.equal(
        optimizer.state[second.layer.weight]["exp_avg"], moments[[0, 1, 3, 4, 5]][:, [0, 2, 4]]
    )
    LOSS(chain.network(batch.images), batch).backward()
    optimizer.step()


def test_a_partial_convolution_masks_each_pair_of_maps():
    values, weights, areas = torch.randn(3, 2, 6, 7), torch.randn(4, 2, 3, 2), torch.rand(4, 2, 4, 6) < 0.5
    expected = sum(torch.conv2d(values[:, [k]], weights[:, [k]]) * areas[:, k] for k in range(2))
    torch.testing.assert_close(partial_convolution(values, weights, None, areas), expected, atol=1e-5, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        rough = partial_convolution(values, weights, None, areas)
    torch.testing.assert_close(rough.float(), expected, atol=0.1, rtol=0)


def test_the_positions_of_least_response_are_masked_and_lowered(batch):
    chain = convolutional(density=1)
    link, images = chain.links[0], batch.images.clone()
    images[:, :, :5] = 0
    prune.mask_areas(link, images, share=0.9, most=0.3)
    assert not link.layer.areas[:, :, :3].any()
    assert link.layer.areas[:, :, 3:].all()
    model = lower(chain.network, Preprocessing(*SHAPE), list("abc"), [0.5], [0.25])
    assert costs.macs(model, [next(op for op in model.ops if isinstance(op, Conv))]) == 5 * 9 * 70


def test_a_network_with_a_shortcut_is_refused_by_name():
    with pytest.raises(ModelError, match=r"plain row.*'3\.?.*' breaks"):
        Chain(architecture("deep", (12, 12, 3), 3, 32), (12, 12, 3))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([70, 70, 70], (16, 16, 1)), tmp_path_factory.mktemp("data"))


def test_the_smallest_network_that_met_the_target_is_saved(data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(callback, "_MASKING_BEGINS", 0)
    output = tmp_path / "m.sift"
    options = ["--recipe", "nest-lenet5", "--set", "epochs=60", "--set", "accuracy=0.95", "--json"]
    assert run(["train", str(data), "-o", str(output), *options]) == 0
    report, model = json.loads(capsys.readouterr().out), load_model(output)
    (chosen,) = (each for each in model.rounds if each.chosen)
    assert report["notes"]["target"].startswith("met 95.00%")
    assert report["speeds"]["slow"]["validation"] >= 0.95
    assert chosen.parameters == min(each.parameters for each in model.rounds if each.accuracy >= 0.95)
    assert (
        0.9 * chosen.parameters
        < costs.parameters(model.ops)
        <= chosen.parameters
        < model.rounds[0].parameters / 2
    )
    assert any(op.areas is not None for op in model.ops if isinstance(op, Conv))
    assert combine([output], data, output).model.rounds == model.rounds


def test_a_run_that_misses_says_so_stays_within_its_size_and_resumes_to_the_same_file(
    tmp_path, monkeypatch, capsys
):
    images = stripes([60, 60, 60], (8, 8, 1))
    np.random.default_rng(0).shuffle(images.labels)
    data = write_folders(images, tmp_path / "data")
    recipe = load_recipe("nest-lenet300", ["epochs=50", "accuracy=0.99", "max_parameters=2000"])
    model = train(data, tmp_path / "whole.sift", recipe).model
    assert "missed 99.00%" in capsys.readouterr().err
    (chosen,) = (each for each in model.rounds if each.chosen)
    assert chosen.accuracy == max(each.accuracy for each in model.rounds)
    assert model.rounds[0].parameters < max(each.parameters for each in model.rounds) <= 2000

    class Stop(phase.Callback):
        def after_step(self, run):
            if run.step == 35:
                raise KeyboardInterrupt

    real_fit = phase.fit
    with monkeypatch.context() as patch:
        patch.setattr(phase.Resume, "before_step", lambda self, run: run.step == 33 and self._save(run))
        patch.setattr(phase, "fit", lambda *a: real_fit(*a[:4], [*a[4], Stop()], *a[5:]))
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "resumed.sift", recipe)
    train(data, tmp_path / "resumed.sift", recipe)
    assert "resuming" in capsys.readouterr().err
    assert (tmp_path / "resumed.sift").read_bytes() == (tmp_path / "whole.sift").read_bytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["grow=true"], "go together"),
        (["accuracy=0.9"], "go together"),
        (["grow=true", "accuracy=0.9", "keep=0.5"], "takes no keep"),
        (["grow=true", "accuracy=0.9", "student=resnet18"], "starts from scratch"),
        (["grow=true", "accuracy=0.9", "max_parameters=10"], "over max_parameters of 10"),
    ],
)
def test_mistaken_settings_are_refused(data, tmp_path, capsys, settings, message):
    options = [part for setting in settings for part in ("--set", setting)]
    assert run(["train", str(data), "-o", str(tmp_path / "m.sift"), *options]) == 2
    assert message in capsys.readouterr().err

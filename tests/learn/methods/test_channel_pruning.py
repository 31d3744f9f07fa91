"""Structured pruning."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from edgesift.learn import Batches, CrossEntropy, Epochs, PruneChannels, fit, load_recipe, train
from edgesift.learn.methods.channel_pruning import channel_groups, remove_channels
from edgesift.learn.models.registry import architecture
from edgesift.learn.nn.macs import total_macs
from edgesift.model import Conv, costs
from tests.learn.made_up import stripes, write_folders


class Tangled(nn.Module):
    """A shortcut, a depthwise layer, a gate, a concatenation, a grouped layer and a flattened map."""

    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(3, 12, 3), nn.Conv2d(12, 12, 3, padding=1)
        self.depthwise, self.norm = nn.Conv2d(12, 12, 3, groups=12), nn.BatchNorm2d(12)
        self.squeeze, self.excite, self.side = nn.Conv2d(12, 5, 1), nn.Conv2d(5, 12, 1), nn.Conv2d(12, 7, 1)
        self.mix, self.grouped, self.last = (
            nn.Conv2d(19, 8, 1),
            nn.Conv2d(8, 6, 1, groups=2),
            nn.Conv2d(6, 9, 1),
        )
        self.dense = nn.Linear(9 * 4, 3)

    def forward(self, images):
        values = self.stem(images).relu()
        values = self.norm(self.depthwise(values + self.branch(values))).relu()
        values = values * self.excite(self.squeeze(values.mean((2, 3), keepdim=True)).relu()).sigmoid()
        values = self.mix(torch.cat([self.side(values), values], 1))
        return self.dense(self.last(self.grouped(values)).flatten(1))


def test_removing_channels_equals_zeroing_what_reads_them():
    torch.manual_seed(0)
    network, images = Tangled().eval(), torch.randn(2, 3, 6, 6)
    groups = channel_groups(network, images)
    assert sorted(group.width for group in groups) == [5, 7, 9, 12]
    assert not network.training
    assert not network.norm.running_mean.any()
    gone = torch.tensor([1, 4])
    for group in groups:
        for layer, places, channels in group.readers():
            layer.weight.data[:, places[torch.isin(channels, gone)]] = 0
    expected = network(images)
    remove_channels([(group, gone) for group in groups])
    assert (network.depthwise.groups, network.mix.in_channels, network.dense.in_features) == (10, 15, 28)
    torch.testing.assert_close(network(images), expected)


def test_the_channels_that_matter_stay():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 3))
    network[1].bias.data[:], network[1].bias.data[::4] = -100, 0
    useful = network[1].weight.data[::4].clone()
    still = [torch.optim.SGD(network.parameters(), 0.0)]
    batches = Batches(stripes([20] * 3, (4, 4, 3)), 30)
    fit(network, batches, CrossEntropy(), Epochs(15), [PruneChannels(0.25, 8)], still)
    assert torch.equal(network[1].weight.cpu(), useful)


@pytest.mark.parametrize(("name", "epochs"), [("cifar-resnet8", 12), ("binary", 0.3)])
def test_a_network_ends_at_its_share_with_widths_that_fill_vectors(name, epochs):
    torch.manual_seed(0)
    network, shape = architecture(name, (12, 12, 3), 3, 64), (12, 12, 3)
    before, batches = total_macs(network, shape), Batches(stripes([30] * 3), 30)
    fit(network, batches, CrossEntropy(), Epochs(epochs), [PruneChannels(0.6, 8)])
    assert 0.45 < total_macs(network, shape) / before <= 0.6
    assert all(layer.out_channels % 8 == 0 for layer in network.modules() if isinstance(layer, nn.Conv2d))


def test_a_share_out_of_reach_is_reported(capsys):
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 3))
    fit(network, Batches(stripes([9] * 3, (4, 4, 3))), CrossEntropy(), Epochs(1), [PruneChannels(0.1, 8)])
    assert "pruning left 25% of the multiply-adds, not 10%" in capsys.readouterr().err


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([50] * 3, (32, 32, 3)), tmp_path_factory.mktemp("data"))


def last_exits_macs(model):
    return costs.macs(model, model.ops_for([len(model.stages) - 1]))


def test_a_recipe_prunes_its_student_and_fits_exits_to_what_is_left(data, tmp_path):
    recipe = load_recipe(changes=["epochs=10", "width=128", "size=12", "keep=0.4", "exit_epochs=1"])
    trained = train(data, tmp_path / "m.sift", recipe, precision="int8")
    assert last_exits_macs(trained.model) <= 0.4 * total_macs(
        architecture("scratch", (12, 12, 3), 3), (12, 12, 3)
    )
    assert len(trained.model.stages) > 1
    assert min(score.test for score in trained.scores.values()) > 0.9


def test_a_pretrained_student_is_pruned_through_its_depthwise_layers(data, tmp_path):
    network = timm.create_model("mobilenetv4_conv_small", num_classes=3)
    save_file(timm.create_model("mobilenetv4_conv_small").state_dict(), tmp_path / "weights.safetensors")
    changes = ["epochs=1", "keep=0.5", "exits=[]", f"weights={tmp_path / 'weights.safetensors'}"]
    model = train(data, tmp_path / "m.sift", load_recipe(changes=changes), precision="float").model
    assert 0.4 < last_exits_macs(model) / total_macs(network, (32, 32, 3)) <= 0.5
    depthwise = [len(op.weights) for op in model.ops if isinstance(op, Conv) and op.is_depthwise]
    assert sum(depthwise) < sum(each.groups for each in network.modules() if getattr(each, "groups", 1) > 1)

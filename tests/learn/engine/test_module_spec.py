import json

import pytest
import timm
import torch
from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.learn.engine.module_spec import describe, rebuild
from edgesift.learn.methods.distillation.features import FeatureRegressor
from edgesift.learn.models.blocks import classifier_of
from edgesift.learn.models.registry import architecture
from edgesift.learn.models.timm import STUDENT, as_blocks
from edgesift.learn.nn.device import place

CPU, SHAPE = torch.device("cpu"), (32, 32, 3)


@pytest.mark.parametrize(
    "name", ["deep", "binary", STUDENT, "resnet10t", "mobilenetv3_small_050", "test_efficientnet"]
)
def test_a_replica_with_the_same_values_computes_the_same(name):
    if timm.is_model(name):
        network = as_blocks(timm.create_model(name, num_classes=3), SHAPE)
    else:
        network = architecture(name, SHAPE, 3, 32)
    module = FeatureRegressor(network, classifier_of(network), 5)
    place(module, CPU)
    replica = rebuild(describe(module), CPU)
    replica.load_state_dict(module.state_dict())
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(replica(images), module(images), rtol=0, atol=0)
    assert describe(replica) == describe(module)


def test_functions_and_local_classes_have_no_description():
    class Local(nn.Module): ...

    hooked = nn.ReLU()
    hooked.register_forward_hook(print)
    assert describe(Local()) is describe(hooked) is None


@pytest.mark.parametrize(
    ("place", "name"), [("pathlib", "Path"), ("builtins", "print"), ("not_imported", "Net")]
)
def test_only_modules_are_built(place, name):
    with pytest.raises(EdgesiftError, match="needs the class"):
        rebuild(json.dumps(["module", place, name, ["dict"]]), CPU)

import pytest
import torch
from torch import nn

from edgesift.learn import Batches, CrossEntropy, Epochs, fit
from edgesift.learn.engine.precise_batch_norm import PreciseBatchNorm
from tests.learn.made_up import stripes


@pytest.mark.parametrize(("callbacks", "accuracy"), [([], 0.5), ([PreciseBatchNorm()], 1)])
def test_a_short_run_on_statistics_of_other_images_answers_as_it_trained(callbacks, accuracy):
    torch.manual_seed(0)
    images, norm = stripes([32, 32]), nn.BatchNorm2d(3)
    norm.running_mean.fill_(50)
    network = nn.Sequential(norm, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    optimizer = torch.optim.Adam(network.parameters(), 0.3)
    run = fit(network, Batches(images, 32), CrossEntropy(), Epochs(6), callbacks, [optimizer])
    assert (
        run.batches.outputs(run.module, images).argmax(1).cpu().numpy() == images.labels
    ).mean() == accuracy
    assert norm.momentum == 0.1

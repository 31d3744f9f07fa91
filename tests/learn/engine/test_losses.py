import numpy as np
import pytest
import torch
from torch import nn

from edgesift.learn import Batch, Distillation


def softmax(logits):
    odds = np.exp(logits.detach().numpy())
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("temperature", "alpha"), [(3, 0.8), (1, 1), (5, 0)])
def test_distillation_follows_its_formula_and_leaves_the_teacher_alone(temperature, alpha):
    torch.manual_seed(0)
    teacher = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    batch = Batch(5 * torch.randn(6, 4), torch.arange(6) % 3, torch.arange(6))
    logits = torch.randn(6, 3, requires_grad=True)

    loss = Distillation(teacher, temperature, alpha)(logits, batch)
    loss.backward()

    taught, learned = softmax(teacher.eval()(batch.images) / temperature), softmax(logits / temperature)
    divergence = (taught * np.log(taught / learned)).sum(axis=1).mean()
    hard = -np.log(softmax(logits)[np.arange(6), batch.labels]).mean()
    assert loss.item() == pytest.approx(alpha * temperature**2 * divergence + (1 - alpha) * hard, rel=1e-4)
    assert teacher[0].weight.grad is None
    assert not teacher[1].running_mean.any()

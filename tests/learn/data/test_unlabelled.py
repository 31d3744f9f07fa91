"""How guessed and missing labels teach."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edgesift.images import LabelledImages
from edgesift.learn import Batch, Batches, CrossEntropy
from edgesift.learn.methods.distillation.teachers import TimmFeatures, images_taught


def images(labelled, unlabelled):
    count = labelled + unlabelled
    plain = LabelledImages.from_arrays(np.zeros((count, 2, 2, 1), np.uint8), np.arange(count) % 2, ["a", "b"])
    return replace(plain, _confidence=(np.arange(count) < labelled).astype(np.float32))


def test_a_label_counts_by_its_confidence():
    logits, labels = torch.tensor([[2.0, 0], [0, 1], [9, 0]]), torch.tensor([0, 0, 1])
    each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    def loss(*confidence):
        return float(
            CrossEntropy()(logits, Batch(logits, labels, labels, confidence=torch.tensor(confidence)))
        )

    assert loss(1, 0.5, 0) == pytest.approx((each[0] + each[1] / 2) / 1.5)
    assert loss(0.0, 0, 0) == 0


@pytest.mark.parametrize(("unlabelled", "share"), [(0, 1), (30, 0.25), (600, 0.25)])
def test_labelled_images_are_a_quarter_of_an_epoch_at_least(unlabelled, share):
    batches = Batches(images(10, unlabelled), 10, device=torch.device("cpu"))
    epoch = [batches.at(step) for step in range(batches.per_epoch)]
    assert torch.cat([batch.confidence for batch in epoch]).mean() == share
    assert len(torch.cat([batch.rows for batch in epoch]).unique()) == 10 + unlabelled


def test_unlabelled_images_stay_only_as_far_as_a_teacher_reached():
    teachers = None, TimmFeatures("", torch.zeros(14, 3))
    assert [len(images_taught(teacher, images(10, 20))) for teacher in teachers] == [10, 14]

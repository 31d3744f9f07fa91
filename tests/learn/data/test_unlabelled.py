"""How guessed and missing labels teach."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edgesift import EdgesiftError
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.images import LabelledImages, Splits
from edgesift.images.readers.csv import read_table
from edgesift.learn import Batch, Batches, CrossEntropy, load_recipe, train
from edgesift.learn.methods.distillation.teachers import TimmFeatures, images_taught
from tests.graphs import Graph


def images(labelled, unlabelled):
    count = labelled + unlabelled
    plain = LabelledImages.from_arrays(np.zeros((count, 8, 8, 1), np.uint8), np.arange(count) % 2, ["a", "b"])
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


def test_a_guess_of_no_confidence_is_still_a_label(tmp_path):
    (table := tmp_path / "labels.csv").write_text("path,label,confidence,checked\na.jpg,fox,0.00,\n")
    assert read_table(table).examples[0].confidence > 0


def test_unlabelled_images_make_no_frame_familiar():
    graph, some = Graph((8, 8, 1)), images(10, 10)
    graph.dense(graph.normalised(), 2)
    some._store[10:] = 255
    familiar = with_familiarity(graph.model(), Splits(some, *[some.labelled()] * 3, [])).familiar
    assert familiar.is_unfamiliar(some.pixels([0, 10])).tolist() == [False, True]


def test_a_reward_cannot_use_unlabelled_images(tmp_path):
    recipe = load_recipe(changes=["together=1", 'members=["scratch:16"]'])
    with pytest.raises(EdgesiftError, match="need a label for every image"):
        train(tmp_path, tmp_path / "m.sift", recipe, unlabelled=tmp_path)

import numpy as np
import pytest
import torch

from edgesift.images import LabelledImages
from edgesift.learn import Batches, CrossEntropy, Epochs, fit, small_network
from edgesift.learn.engine.augmentation_schedules import (
    MirrorIfHarmless,
    SmallImagesFirst,
    mirroring_is_harmless,
)
from tests.learn.made_up import arrows, stripes

CPU = torch.device("cpu")


def numbered(count, shape=(10, 20, 3)):
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    return LabelledImages.from_arrays(pixels, np.arange(count), [str(label) for label in range(count)])


def test_batches_are_full_and_an_epoch_repeats_no_image():
    batches = Batches(numbered(17), 8, device=CPU)
    epochs = [
        [*batches.at(step).labels.tolist(), *batches.at(step + 1).labels.tolist()] for step in (0, 2, 4)
    ]
    assert [len(set(labels)) for labels in epochs] == [16, 16, 16]
    assert len(set().union(*epochs)) == 17


def test_each_image_is_mirrored_in_every_other_epoch():
    batches = Batches(numbered(8), 8, mirror=True, device=CPU)
    assert torch.equal(batches.at(0).images, batches.at(1).images.flip(3))


def test_each_image_moves_on_its_own_within_the_limit():
    images = numbered(200)
    batches = Batches(images, 200, shift=0.1, device=CPU)
    moved, still = batches.at(0).images, batches.inputs(images.pixels(slice(None)))
    counts = [
        int((moved[..., 1:9, 2:18] == still[..., top : top + 8, left : left + 16]).flatten(1).all(1).sum())
        for top in range(3)
        for left in range(5)
    ]
    assert sum(counts) == 200
    assert min(counts) > 0


def test_means_are_whole_pixel_values_and_a_flat_channel_is_harmless():
    pixels = numbered(6).pixels(slice(None))
    pixels[..., 2] = 7
    batches = Batches(LabelledImages.from_arrays(pixels, [0, 1] * 3, "ab"), device=CPU)
    assert np.array(batches.mean) * 255 == pytest.approx(np.rint(pixels.mean(axis=(0, 1, 2))))
    assert batches.at(0).images.isfinite().all()


def test_small_images_come_first():
    sizes = []
    network = small_network((24, 32, 3), 8, 32)
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    fit(network, Batches(numbered(8, (24, 32, 3))), CrossEntropy(), Epochs(4), [SmallImagesFirst(0.5)])
    assert sizes == [(18, 24), (18, 24), (24, 32), (24, 32)]


@pytest.mark.parametrize(
    ("images", "harmless"), [(stripes([64, 64], (12, 12, 1)), True), (arrows(128), False)]
)
def test_mirroring_is_taken_up_only_where_it_keeps_the_label(images, harmless):
    torch.manual_seed(0)
    held_out = np.arange(128) % 8 < 2
    batches = Batches(images.subset(~held_out), 16)
    decide = MirrorIfHarmless(images.subset(held_out), after=0.7)
    fit(small_network((12, 12, 1), 2, 32), batches, CrossEntropy(), Epochs(4), [decide])
    assert batches.mirror == harmless


def test_one_harmed_class_of_many_rules_out_mirroring():
    labels = np.arange(500) % 50
    plain, mirrored = np.random.default_rng(0).uniform(0.6, 1, (2, 500))
    assert mirroring_is_harmless(plain, mirrored, labels)
    assert not mirroring_is_harmless(plain, np.where(labels == 7, 0.1, mirrored), labels)


def test_a_network_that_has_learned_nothing_does_not_turn_on_mirroring():
    guesses = np.full(20, 0.5)
    assert not mirroring_is_harmless(guesses, guesses, np.arange(20) % 2)

"""timm networks with made-up weights in local files, so that nothing is downloaded."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import edgesift
from edgesift.cli import run
from edgesift.learn import (
    Batches,
    CrossEntropy,
    Epochs,
    WithExits,
    exit_heads,
    fit,
    load_recipe,
    lower,
    small_network,
    train,
)
from edgesift.learn.methods.distillation.features import FeatureDistillation, FeatureRegressor
from edgesift.learn.methods.warm_start import continue_from
from edgesift.learn.models.blocks import classifier_head
from edgesift.learn.models.students import Scratch, Timm
from edgesift.learn.models.timm import STUDENT, TEACHER, as_blocks
from edgesift.learn.models.trainables import Trainables
from edgesift.learn.pipeline.auto_config import choose_student, width_and_teacher
from edgesift.model import Conv
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing
from tests.graphs import random_pixels
from tests.learn.made_up import stripes, write_folders

SMALL = "mobilenetv3_small_050.lamb_in1k"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([30, 30], (72, 72, 3)), tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(timm.create_model(SMALL).state_dict(), path)
    return path


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100", STUDENT, "efficientnet_b0"])
def test_timm_networks_lower_with_exits_and_keep_their_logits(name):
    torch.manual_seed(0)
    network, settings = timm.create_model(name, num_classes=3), Preprocessing(64, 48)
    pixels = np.random.default_rng(0).integers(256, size=(8, *settings.shape), dtype=np.uint8)
    images = torch.tensor((pixels / 255 - 0.5) / 0.25).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        for layer in network.modules():
            layer.momentum = 1.0
        network(images)  # Gives batch norm statistics that keep the signal alive.
        expected = network.eval()(images).numpy()
    blocks = as_blocks(network, settings.shape)
    module = WithExits(blocks, exit_heads(blocks, settings.shape, 3, [0.5]))
    model = lower(module, settings, "abc", [0.5] * 3, [0.25] * 3)
    assert len(model.stages) == 2
    logits = edgesift.load(model).run(pixels, "slow").logits
    np.testing.assert_allclose(logits, expected, atol=0.01 * np.abs(expected).max())


def test_random_weights_fill_new_layers_and_spare_trained_ones():
    """Small weights and small variances go together. With other weights, values would leave int8's range."""
    layers = [nn.Conv2d(3, 8, 1, bias=False), nn.BatchNorm2d(8, eps=1e-12)]
    for _ in range(6):
        layers += [nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8, eps=1e-12)]
    for conv, norm in zip(layers[::2], layers[1::2], strict=True):
        conv.weight.data *= 1e-4
        norm.running_var *= 1e-8
    network = nn.Sequential(*layers, classifier_head(8, 2))
    nn.init.zeros_(network[-1][-1].weight)
    model = Trainables(
        network, [], [], Preprocessing(4, 4), "ab", ([0.5] * 3, [0.25] * 3)
    ).with_random_weights()
    assert not any(op.is_sparse for op in quantize(model, random_pixels(model)).ops if isinstance(op, Conv))


def test_photos_get_a_pretrained_student_and_with_time_a_teacher(weights):
    recipe, student = load_recipe(), Timm(SMALL, str(weights))
    assert choose_student(recipe, (32, 32, 3)) == Scratch("scratch")
    assert choose_student(recipe, (480, 640, 3)) == Timm(STUDENT)
    assert choose_student(load_recipe(changes=["width=64"]), (480, 640, 3)) == Scratch("scratch", 64)
    choices = [width_and_teacher(recipe, student, (128, 128, 3), 10, 3000, work) for work in (1e11, 1e14)]
    assert choices == [(0, ""), (0, TEACHER)]


def test_the_regressor_is_scored_against_each_images_own_features():
    batches = Batches(stripes([8, 8]), size=4)
    student = small_network(batches.images.pixels([0]).shape[1:], 2, 32)
    features, batch = torch.arange(16.0).repeat(5, 1).T, batches.at(1)
    outputs = FeatureRegressor(student, student[-1][-1], 5)(batch.images)
    loss = FeatureDistillation(lambda logits, batch: 1.0, features, weight=2.0)(outputs, batch)
    assert loss.item() == pytest.approx(1 + 2 * batch.rows.float().square().mean().item())
    assert batch.labels.tolist() == batches.images.labels[batch.rows].tolist()


def test_local_weights_train_a_student_with_a_teacher(data, weights, tmp_path, capsys):
    settings = [f"student={SMALL}", f"weights={weights}", f"teacher={SMALL}", f"teacher_weights={weights}"]
    settings += ["epochs=40", "frozen=0", "warp=0.3", "small_images_first=0"]
    arguments = [word for setting in settings for word in ("--set", setting)]
    assert (
        run(
            [
                "train",
                str(data),
                "-o",
                str(tmp_path / "m.sift"),
                "--size",
                "48",
                "--precision",
                "float",
                "--json",
                *arguments,
            ]
        )
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert (report["notes"]["student"], report["notes"]["teacher"]) == (SMALL, SMALL)
    assert report["speeds"]["slow"]["test"] > 0.8


@pytest.mark.parametrize("teacher", ["scratch", "binary", "lenet-5", "cifar-resnet8", SMALL])
@pytest.mark.parametrize("student", ["scratch", "lenet-5", "rebnet-arch1", SMALL])
def test_any_student_learns_from_any_teacher(data, weights, tmp_path, monkeypatch, student, teacher):
    def finish(model, *_):
        raise StopIteration(model.notes)

    monkeypatch.setattr("edgesift.learn.pipeline.train.finish", finish)
    changes = [f"student={student}", f"teacher={teacher}", "size=24", "epochs=2", "exits=[]"]
    changes += [f"weights={weights}"] * (student == SMALL)
    changes += [f"teacher_weights={weights}"] * (teacher == SMALL)
    with pytest.raises(StopIteration) as trained:
        train(data, tmp_path / "m.sift", load_recipe(changes=changes))
    notes = trained.value.value
    assert (notes["teacher"], notes["student epochs"]) == (teacher, 2)
    assert notes.get("teacher epochs") == (None if teacher == SMALL else 2)


@pytest.mark.parametrize(("name", "in_int8"), [(STUDENT, False), ("test_efficientnet", True)])
def test_a_pretrained_student_goes_on_from_what_a_saved_model_computes(name, in_int8):
    """Rounding alone would move the logits of a deep network with made-up weights far."""
    torch.manual_seed(0)
    settings, images = Preprocessing(64, 64), stripes([16, 16], (64, 64, 3))
    normalisation = (0.4, 0.4, 0.6), (0.2, 0.3, 0.4)
    batches, pixels = Batches(images, normalisation=normalisation), images.pixels(slice(None))
    first, second = (as_blocks(timm.create_model(name, num_classes=2), settings.shape) for _ in "ab")
    fit(first, batches, CrossEntropy(), Epochs(3), optimizers=[torch.optim.Adam(first.parameters())])
    for layer in first.modules():
        layer.momentum = 1.0
    first.train()(batches.inputs(pixels))
    model = lower(first, settings, images.classes, *normalisation)
    model = quantize(model, pixels) if in_int8 else model
    continue_from(second, settings.shape, batches, model, "m.sift")
    sizes = next(second.parameters()).detach().flatten(1).norm(dim=1)
    torch.testing.assert_close(sizes, torch.ones_like(sizes))
    expected = edgesift.load(model).run(pixels).logits
    for is_training in (False, True):
        logits = second.train(is_training)(batches.inputs(pixels)).detach().numpy()
        assert np.linalg.norm(logits - expected) < 0.03 * np.linalg.norm(expected)


def test_a_saved_model_names_its_own_student(data, weights, tmp_path):
    def trained(name, *changes):
        recipe = load_recipe(changes=["epochs=1", "exits=[]", "size=32", *changes])
        return train(data, tmp_path / name, recipe, precision="float").model

    for changes in ([f"student={SMALL}", f"weights={weights}"], ["student=scratch", "width=48"]):
        before, after = trained("a.sift", *changes), trained("b.sift", f"weights={tmp_path / 'a.sift'}")
        assert (after.notes["student"], after.notes["started from"]) == (before.notes["student"], "a.sift")
        filters = [model.ops[1].weights.ravel() for model in (before, after)]
        assert np.corrcoef(*filters)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["student=resnet17"], "no network named 'resnet17'"),
        (["student=resnet18.nonsense"], "nonsense"),
        (["weights=missing.safetensors"], "does not exist"),
        (["student=resnet18", "weights={weights}"], "does not hold the weights of resnet18"),
    ],
)
def test_a_wrong_name_or_file_is_one_line(data, weights, tmp_path, capsys, settings, cause):
    arguments = [word for setting in settings for word in ("--set", setting.format(weights=weights))]
    assert run(["train", str(data), "-o", str(tmp_path / "m.sift"), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_offline_it_says_so_and_names_the_ways_out(data, tmp_path):
    command = [
        sys.executable,
        "-c",
        "from edgesift.cli import main; main()",
        "train",
        data,
        "-o",
        tmp_path / "m.sift",
    ]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert all(words in line for words in ("offline", "weights=FILE", "student=scratch"))

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from edgesift.images import open_data
from edgesift.learn import WithExits, exit_heads, load_recipe, lower, small_network
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.pipeline.auto_config import (
    choose_preprocessing,
    choose_student,
    resolve,
    width_and_teacher,
)
from edgesift.learn.pipeline.job import Job
from edgesift.model import costs
from edgesift.preprocessing import Preprocessing
from tests.learn.made_up import stripes, write_folders


def plan(images, work, *changes):
    recipe, shape = load_recipe(changes=changes), (32, 32, 3)
    width, teacher = width_and_teacher(recipe, choose_student(recipe, shape), shape, 10, images, work)
    return SimpleNamespace(width=width, teacher=teacher)


def test_the_network_grows_with_both_data_and_time():
    assert plan(50_000, 1e11).width < plan(50_000, 2e12).width < plan(50_000, 2e13).width
    assert plan(100, 2e13).width < plan(5_000, 2e13).width < plan(50_000, 2e13).width
    assert plan(10, 0).width == 32
    assert plan(10, 0, "width=200").width == 200


def test_a_teacher_is_used_only_when_the_time_pays_for_one():
    assert not plan(50_000, 2e13).teacher
    assert plan(50_000, 2e15).teacher
    assert not plan(50_000, 2e15, "teacher=false").teacher
    assert not plan(50_000, None).teacher


@pytest.mark.parametrize(
    ("shape", "changes", "chosen"),
    [
        ((20, 9, 1), [], (20, 9, 1)),
        ((480, 640, 3), ["student=scratch"], (56, 72, 3)),
        ((480, 640, 1), [], (112, 144, 3)),
        ((480, 640, 1), ["size=32"], (32, 32, 1)),
        ((20, 9, 3), ["size=16"], (16, 16, 3)),
    ],
)
def test_the_input_suits_the_images(tmp_path, shape, changes, chosen):
    data = open_data(write_folders(stripes([1, 1], shape), tmp_path))
    recipe, typical = load_recipe(changes=changes), data.typical_shape()
    assert choose_preprocessing(recipe, choose_student(recipe, typical), typical).shape == chosen


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 1), (3, 50, 3), (25, 24, 1), (56, 72, 3), (224, 224, 3)])
def test_any_shape_gets_a_network_whose_exits_are_cheaper(shape):
    network = small_network(shape, 2, 64)
    module = WithExits(network, exit_heads(network, shape, 2, [0.2, 0.55]))
    for weights in module.parameters():
        weights.data += 1e-6  # A new layer's zeros would cost nothing.
    model = lower(module, Preprocessing(*shape), "ab", [0.5] * shape[2], [0.25] * shape[2])
    macs = [costs.macs(model, model.ops_for([index])) for index in range(len(model.stages))]
    assert len(macs) == (2 if shape == (1, 1, 1) else 3)
    assert macs == sorted(set(macs))
    assert network(torch.zeros(2, shape[2], *(round(0.75 * side) for side in shape[:2]))).shape == (2, 2)


@pytest.mark.parametrize(("has_order", "strength"), [(True, 1), (False, 0)])
def test_small_frames_of_a_camera_are_warped_and_relit_and_other_small_images_are_not(
    tmp_path, has_order, strength
):
    recipe, settings = load_recipe(), Preprocessing(16, 16)
    splits = open_data(write_folders(stripes([20, 20], settings.shape), tmp_path)).split(settings)
    student, splits = choose_student(recipe, settings.shape), replace(splits, has_order=has_order)
    job = Job(recipe, settings, splits, student, None, None, None, "auto", 0, torch.device("cpu"))
    resolved = resolve(job, math.inf, Checkpoint(tmp_path / "checkpoint"))
    assert resolved.warp == resolved.light == strength

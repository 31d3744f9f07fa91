"""The dense head and its distillation, on a made-up camera and networks with made-up weights."""

import copy
import json
import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import edgesift
from edgesift import EdgesiftError
from edgesift.calibrate.familiarity import is_fixed_camera
from edgesift.cli import run
from edgesift.images import LabelledImages, open_data
from edgesift.learn import Batches, CrossEntropy, Seconds, fit, load_recipe, train
from edgesift.learn.data.augmentation import relit, resampled, with_swapped_edges
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.distillation.patches import Patches, extract_patches
from edgesift.learn.methods.linear_probing import GentleFineTuning, probe_head
from edgesift.learn.models.students import Timm, TimmCells
from edgesift.learn.models.timm import STUDENT
from edgesift.learn.nn.linear_probe import cell_scores, fit_probe
from edgesift.learn.pipeline import head_choice
from edgesift.learn.pipeline.auto_config import background_of
from edgesift.learn.pipeline.head_choice import input_for_cells, needs_cells
from edgesift.model import MaxPool
from edgesift.preprocessing import Preprocessing
from tests.images.camera import shots, view, write

SMALL, TEACHER = "test_resnet.r160_in1k", "test_vit.r160_in1k"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("weights")
    for name in STUDENT, SMALL, TEACHER:
        network = timm.create_model(name)
        for layer in network.modules():
            layer.momentum = 1.0
            if name == SMALL and isinstance(layer, torch.nn.BatchNorm2d):
                # Nearly linear, with its residual branches on, so that a probe finds colours in it.
                for parameter in layer.parameters():
                    torch.nn.init.ones_(parameter)
        with torch.no_grad():  # Gives batch norm statistics that keep the signal alive.
            network(torch.randn(4, 3, 5, 5).repeat_interleave(32, 2).repeat_interleave(32, 3))
        save_file(network.state_dict(), folder / f"{name}.safetensors")
    return {name: str(folder / f"{name}.safetensors") for name in (STUDENT, SMALL, TEACHER)}


def noise(count, side=64):
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return LabelledImages.from_arrays(pixels, np.arange(count) % 2, ["a", "b"])


def test_a_batch_says_how_each_image_was_moved():
    coarse = torch.rand(12, 3, 6, 8, generator=torch.Generator().manual_seed(0))
    smooth = 255 * torch.nn.functional.interpolate(coarse, (48, 64), mode="bilinear")
    images = LabelledImages.from_arrays(smooth.permute(0, 2, 3, 1).byte().numpy(), [0] * 12, ["a"])
    batches = Batches(images, 12, shift=0.15, mirror=True, device=CPU)
    batches.warp = 1
    batch = batches.at(0)
    moved = resampled(batches.inputs(images.pixels(batch.rows.numpy())), batch.views, (48, 64))
    # Inside the borders, which the image has had reflected twice.
    for seen, expected in zip(batch.images[..., 12:-12, 16:-16], moved[..., 12:-12, 16:-16], strict=True):
        assert np.corrcoef(seen.flatten(), expected.flatten())[0, 1] > 0.99
    assert set(np.sign(batch.views[:, 0, 0])) == {-1, 1}


@pytest.mark.parametrize("channels", [1, 3])
def test_lighting_keeps_the_order_of_tones_and_turns_some_images_grey(channels):
    random = np.random.default_rng(0)
    ramp = np.broadcast_to(np.arange(0, 256, 8, np.uint8)[None, None, :, None], (200, 1, 32, channels))
    lit = relit(ramp, 1, random).astype(int)
    assert (np.diff(lit, axis=2) >= 0).all()
    assert lit.mean((1, 2, 3)).min() < 80 < 170 < lit.mean((1, 2, 3)).max()
    spreads = np.ptp(relit(noise(200, 8).pixels(slice(None)), 1, random), axis=3).max((1, 2))
    assert 0.1 < np.mean(spreads == 0) < 0.3


def test_neither_network_can_learn_from_a_time_stamp(weights, tmp_path):
    pixels = noise(8).pixels(slice(None))
    swapped = with_swapped_edges(pixels)
    assert np.array_equal(swapped[:, 4:-4], pixels[:, 4:-4])
    assert not any(
        np.array_equal(new[row], old[row])
        for new, old in zip(swapped, pixels, strict=True)
        for row in (3, -4)
    )
    for name, each in {"own": pixels, "others": swapped}.items():
        images = LabelledImages.from_arrays(each, [0] * 8, ["a"])
        extract_patches(TEACHER, weights[TEACHER], images, CPU, tmp_path / name, np.inf)
    assert (tmp_path / "own").read_bytes() == (tmp_path / "others").read_bytes()


def test_a_teacher_that_runs_out_of_time_covers_some_frames_with_their_own_patches(weights, tmp_path):
    images, found = noise(100), []
    for seconds in (np.inf, 0):
        path = tmp_path / str(seconds)
        shape = extract_patches(TEACHER, weights[TEACHER], images, CPU, path, seconds)
        assert path.stat().st_size == np.prod(shape)
        found.append(Patches(path, shape, images))
    whole, some = found
    assert whole.has(np.arange(100)).all()
    assert 0 < some.has(np.arange(100)).sum() == len(some.covered) < 100
    assert torch.equal(some.at(some.covered), whole.at(some.covered))


def test_a_probe_finds_the_one_cell_that_matters_from_labels_for_whole_frames():
    random = torch.Generator().manual_seed(0)
    features, labels = torch.randn(300, 50, 8, generator=random), torch.arange(300) % 3
    places = torch.randint(50, (300,), generator=random)
    features[torch.arange(300), places, labels] += 8 * (labels > 0)
    images = LabelledImages.from_arrays(np.zeros((200, 1, 1, 1), np.uint8), labels[:200], ["a", "b", "c"])
    scores = cell_scores(features[200:], fit_probe(features[:200], images, background=0))
    assert not scores[..., 0].any()
    has_subject = labels[200:] > 0
    own = scores[torch.arange(100), :, labels[200:]]
    assert (own.argmax(1) == places[200:])[has_subject].float().mean() > 0.95


def test_the_background_is_known_by_its_name_or_given():
    def background(classes, *changes):
        return background_of(load_recipe(changes=changes), classes)

    assert [background(["deer", "Empty"]), background(["open", "shut"])] == [1, None]
    assert [background(["leer", "reh"], "background=leer"), background(["empty"], 'background=""')] == [
        0,
        None,
    ]
    with pytest.raises(EdgesiftError, match="'emty' is not a class"):
        background(["empty"], "background=emty")


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    folder = tmp_path_factory.mktemp("camera")
    write(folder, shots(days=16))
    return folder


def test_only_a_fixed_camera_whose_whole_picture_is_not_enough_gets_cells(camera, weights):
    splits, student = open_data(camera).split(Preprocessing(64, 64)), Timm(STUDENT, weights[STUDENT])

    def chosen(splits=splits, typical=(480, 640, 3), changes=()):
        return needs_cells(load_recipe(changes=changes), student, typical, splits)

    def changed(change):
        parts = {name: getattr(splits, name) for name in ("train", "validation", "calibration")}
        return replace(
            splits,
            **{
                name: LabelledImages.from_arrays(change(part), part.labels, part.classes)
                for name, part in parts.items()
            },
        )

    def plain_to_see(part):
        pixels = splits.train.pixels([0] * len(part))
        pixels[np.arange(len(part)), :, :, part.labels] //= 2
        return pixels

    def mostly_hidden(part):
        hidden = random.integers(256, size=(len(part), 64, 64, 3), dtype=np.uint8)
        hidden[::3] = part.pixels(slice(None, None, 3))
        return hidden

    random = np.random.default_rng(0)
    assert chosen()
    assert not chosen(changed(plain_to_see))
    assert not chosen(changed(lambda part: random.integers(256, size=(len(part), 64, 64, 3), dtype=np.uint8)))
    assert is_fixed_camera(changed(mostly_hidden))
    assert not chosen(replace(splits, has_order=False))
    assert not chosen(typical=(96, 96, 3))
    assert not chosen(changes=["head=pooled"])


@pytest.mark.parametrize(
    ("side", "right", "chosen"),
    [
        (1000, {192: 1}, 192),
        (1000, {192: 0.9, 256: 0.5, 384: 1}, 384),
        (1000, {192: 0.9, 256: 0.9, 384: 1}, 256),
        (256, {192: 0.5}, 256),
        (150, {}, 160),
    ],
)
def test_another_input_size_needs_evidence_from_held_out_visits(monkeypatch, side, right, chosen):
    def decoded(settings):
        return SimpleNamespace(validation=noise(20, 1), train=noise(2, 1), side=settings.height)

    monkeypatch.setattr(head_choice, "_probed", lambda _, at, *__, **___: np.arange(20) < 20 * right[at.side])
    found = input_for_cells(load_recipe(), TimmCells(STUDENT), (side, side, 3), decoded)
    assert (found.height, found.width) == (chosen, chosen)


def test_cells_learn_a_camera_and_train_on_from_their_file_with_a_new_class(
    camera, weights, tmp_path, capsys
):
    settings = ["mirror=true", "light=0", "size=128"]
    first = [
        "head=cells",
        f"student={SMALL}",
        f"weights='{weights[SMALL]}'",
        f"teacher={TEACHER}",
        f"teacher_weights='{weights[TEACHER]}'",
    ]
    write(tmp_path / "card", shots(days=2, seed=1), name=lambda shot: f"NEW_{shot.number}.jpg")
    (output := tmp_path / "out" / "m.sift").parent.mkdir()
    recipe = load_recipe(changes=[*settings, *first, "epochs=0.5"])
    trained = train(camera, output, recipe, unlabelled=tmp_path / "card", precision="int8")
    model = edgesift.load(output).model
    assert trained.scores["auto"].test > 0.9
    assert model.notes["training images"] == np.count_nonzero(trained.splits.train.confidence) + 30
    assert all(isinstance(stage.ops[-1], MaxPool) for stage in model.stages)
    assert list(output.parent.iterdir()) == [output]

    # It sorts before the old classes, so each of them moves.
    shutil.copytree(camera, more := tmp_path / "more")
    write(more, [replace(shots(days=1, seed=2)[0], label="cat", pixels=view(5))], name=lambda _: "cat.jpg")
    changes = [f"--set={each}" for each in (*settings, "teacher=false", "epochs=0.1", "exits=[]")]
    changes.append("--precision=float")
    assert (
        run(["train", str(more), "-o", str(tmp_path / "n.sift"), "--from", str(output), *changes, "--json"])
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == ["cat", *model.classes]
    assert report["notes"]["student"] == f"{SMALL}, cells"
    assert report["speeds"]["auto"]["test"] > 0.9
    assert report["gain"]["low"] <= 0 <= report["gain"]["high"]


def test_fine_tuning_starts_from_a_probe_and_keeps_the_pretrained_statistics(weights):
    pixels = noise(96).pixels(slice(None)) // 4
    pixels[1::2, 16:48, 16:48, 0] = 255
    images = LabelledImages.from_arrays(pixels, np.arange(96) % 2, ["empty", "fox"])
    student, test = TimmCells(SMALL, weights[SMALL]), images.subset(slice(64, None))
    network = student.build((64, 64, 3), 2)
    batches = Batches(images.subset(slice(64)), 16, device=CPU, normalisation=student.normalisation())
    before = copy.deepcopy(dict(network.named_buffers())), next(network.parameters()).clone()
    probe_head(network, batches, background=0)
    assert np.mean(batches.outputs(network, test).argmax(1).numpy() == test.labels) > 0.9
    phase = GentleFineTuning(network, 1e-3).edit(Phase("", lambda: network, CrossEntropy(), list))
    done = fit(
        network,
        batches,
        phase.loss,
        Seconds(1000, most_epochs=0.3),
        phase.callbacks,
        phase.optimizers(network),
    )
    assert done.step == math.ceil(0.3 * batches.per_epoch)
    assert all(torch.equal(values, before[0][name]) for name, values in network.named_buffers())
    assert not torch.equal(next(network.parameters()), before[1])


def test_cells_need_a_pretrained_student(camera, tmp_path):
    with pytest.raises(EdgesiftError, match="needs one of timm's networks"):
        train(camera, tmp_path / "m.sift", load_recipe(changes=["head=cells", "student=scratch"]))

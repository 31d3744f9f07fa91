import json
from dataclasses import replace

import numpy as np
import pytest

from edgesift import load
from edgesift.calibrate import Goal
from edgesift.cli import run
from edgesift.learn import best_heads, exit_heads, load_recipe, train
from edgesift.learn.methods.early_exit import phases
from edgesift.learn.models.exit_heads import Head
from edgesift.learn.models.registry import architecture
from edgesift.learn.nn.macs import total_macs
from edgesift.model import Resize, load_model, save_model
from edgesift.model.cascade import cascade_of, networks
from tests.learn.made_up import stripes, write_folders
from tests.members import evidence, evidence_splits, member

CIFAR = (32, 32, 3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([60, 60, 60]), tmp_path_factory.mktemp("data"))


def test_the_published_networks_have_their_published_costs():
    recipe = load_recipe("resnet-cascade")
    names = [*recipe.members, recipe.student, "cifar-vgg11", "cifar-vgg19"]
    macs = [total_macs(architecture(name, CIFAR, 10), CIFAR) / 1e6 for name in names]
    assert macs == pytest.approx([12.5, 41, 69, 125, 253, 153, 398], rel=0.01)


def test_the_vgg_exits_share_three_and_five_layers():
    recipe = load_recipe("vgg-gateway")
    heads = exit_heads(architecture(recipe.student, CIFAR, 10), CIFAR, 10, recipe.exits)
    assert [head.position for head in heads] == [3, 5]


def test_the_default_recipe_has_the_default_goal():
    assert load_recipe().model_dump(include=set(Goal.model_fields)) == Goal().model_dump()


def test_the_heads_that_save_most_are_chosen():
    """Two heads at the first place, of which the second is skilled; and one more at a later place."""
    heads = [Head(1, None), Head(1, None), Head(2, None)]
    rows_and_costs = [(0, 0.002), (1, 0.003), (0, 0.01), (2, 0.05)]
    model = cascade_of({str(index): member(*settings) for index, settings in enumerate(rows_and_costs)})
    splits = evidence_splits((0.5, 2.8, 3.5))
    assert best_heads(model, heads, 1, splits, Goal()) == [1]
    assert best_heads(model, heads, 2, splits, Goal()) == [1, 2]


def test_a_recipe_selects_exits_when_it_has_the_images(data, tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "MIN_VALIDATION", 10)
    trained = train(data, tmp_path / "m.sift", load_recipe(changes=["epochs=12"]), precision="float")
    macs = [trained.scores[speed].mean_macs for speed in ("fast", "medium", "slow")]
    assert trained.model.notes["audition epochs"] > 0
    assert macs == sorted(set(macs))


def test_members_and_policies_train_together_and_stop_in_the_saved_file(data, tmp_path, capsys):
    changes = ['members=["scratch:16@8"]', "student=cifar-resnet8", "size=12", "epochs=10", "max_loss=0.3"]
    arguments = ["--recipe", "resnet-cascade", "--json", *(f"--set={change}" for change in changes)]
    assert run(["train", str(data), "-o", str(tmp_path / "m.sift"), *arguments]) == 0
    printed = capsys.readouterr()
    report, model = json.loads(printed.out), load_model(tmp_path / "m.sift")
    assert "at most 30% of images lose" in printed.err
    assert report["notes"]["together epochs"] == 1
    assert isinstance(model.ops[0], Resize)
    assert model.stages[0].stop.kind == "policy"
    assert report["speeds"]["auto"]["test"] > 0.8
    assert report["speeds"]["auto"]["mean_macs"] < report["speeds"]["slow"]["mean_macs"]


def test_the_five_wide_members_train_on_made_up_data(tmp_path):
    data = write_folders(stripes([4, 4], (8, 8, 3)), tmp_path / "data")
    recipe = load_recipe("resnet-cascade-imagenet32", ["epochs=1", "size=8"])
    model = train(data, tmp_path / "m.sift", recipe, precision="float").model
    assert networks(model) == [0, 1, 2, 3, 4]
    assert [model.tensors[stage.ops[-2].name].shape[2] for stage in model.stages] == [64, 96, 128, 192, 256]


def test_a_saved_teacher_teaches_whatever_the_order_of_its_classes(data, tmp_path):
    """The teacher calls each class by the next one's name, and the student hears only the teacher."""
    recipe = load_recipe(changes=["epochs=12", "exits=[]"])
    teacher = train(data, tmp_path / "t.sift", recipe).model
    save_model(replace(teacher, classes=(*teacher.classes[1:], teacher.classes[0])), tmp_path / "t.sift")
    recipe = recipe.model_copy(update={"teacher": str(tmp_path / "t.sift"), "alpha": 1.0})
    trained = train(data, tmp_path / "m.sift", recipe)
    images = trained.splits.test
    answers = load(trained.model).run(images.pixels(slice(None))).logits.argmax(axis=1)
    assert np.mean(answers == (images.labels + 1) % 3) > 0.9
    assert trained.model.notes["teacher"] == "t.sift"


def test_the_vgg_recipe_trains_its_teacher_first(data, tmp_path, monkeypatch):
    """Before calibration, which drops stages that have not learned in so few steps."""

    def finish(model, *_):
        raise StopIteration(model)

    monkeypatch.setattr("edgesift.learn.pipeline.train.finish", finish)
    changes = ["student=cifar-vgg11x0.1", "teacher=cifar-vgg19x0.1", "epochs=1"]
    with pytest.raises(StopIteration) as trained:
        train(data, tmp_path / "m.sift", load_recipe("vgg-gateway", changes))
    model = trained.value.value
    assert len(model.stages) == 3
    assert (model.notes["teacher"], model.notes["teacher epochs"]) == ("cifar-vgg19x0.1", 1)


def test_the_cascade_command_joins_saved_models_and_eval_shows_each_stage(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(evidence((2.0, 2.8, 3.5), 1200), tmp_path / "data")
    for name, row, cost in (("large", 2, 0.05), ("small", 0, 0.002)):
        save_model(member(row, cost), f"{name}.sift")
    command = ["cascade", "large.sift", "small.sift", "--data", "data", "-o", "both.sift"]
    assert run(command) == 0
    assert "never stops early" in capsys.readouterr().err
    assert run([*command, "--set", "max_loss=0.1", "--set", "confidence=0.9", "--mirror"]) == 0
    notes = capsys.readouterr().err
    assert "with 90% confidence, at most 10% of images" in notes
    assert not any(stage.policy for stage in load_model("both.sift").stages)
    assert "dropped 1 of the stages" in notes  # A mirror reverses these images' classes.
    assert run(["eval", "both.sift", "data", "--frontier", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    first, last = facts["exits"]
    assert first["share"] + last["share"] == pytest.approx(1)
    assert (first["macs"], last["macs"]) == (2000, 52_000)
    assert first["latency_us"] > 0
    assert facts["frontier"].keys() == {"alone", "thresholds"}
    classifier = load("both.sift")
    assert [classifier.predict(facts[kind][0]).exit for kind in ("easy", "hard")] == [0, 1]
    assert run([*command, "--set", "max_loss=0.1", "--set", "confidence=0.9", "--set", "stop=policy"]) == 0
    assert run(["eval", "both.sift", "data", "--frontier"]) == 0
    assert "million MACs  alone  thresholds  policy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cascade", "a.sift", "odd.sift"], "same classes"),
        (["cascade", "a.sift", "./a.sift"], "only once"),
        (["cascade", "a.sift", "odd.sift", "-o", "a.sift"], "one of the inputs"),
        (["cascade", "a.sift", "--set", "budget=0.001"], "the lowest that can be met is 0.002"),
        (["cascade", "a.sift", "--set", "budget=1", "--set", "cost_weight=1"], "not both"),
        (["cascade", "a.sift", "--set", "epochs=3"], "the keys are max_loss, confidence"),
        (["cascade", "a.sift", "--set", "confidence=95"], "less than 1"),
        (["train", "--set", "budget=0.0001"], "the lowest that can be met"),
        (["train", "--set", "teacher=a.sift"], "differ in the class 'ant'"),
        (["train", "--set", "student=cifar-resnet9"], "no network 'cifar-resnet9'"),
        (["train", "--set", 'members=["scratch@x"]'], "NAME:WIDTH@SIDE"),
    ],
)
def test_a_mistake_is_named_before_any_training(data, tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    save_model(member(0, 0.002), "a.sift")
    save_model(member(0, 0.004, ("ant", "bee", "cat", "eel")), "odd.sift")
    command, *rest = arguments
    place = [str(data), "--set", "epochs=1000"] if command == "train" else ["--data", str(data)]
    assert run([command, "-o", "m.sift", *place, *rest]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]

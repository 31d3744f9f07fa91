"""A fixed camera's frames, from `train` to the subscriber. Every place that says what is forwarded agrees."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgesift
from edgesift.cli import run
from edgesift.images import image_files, open_data
from edgesift.report import Origin, render_report
from edgesift.report.wording import percent
from tests.gateway.support import connected, in_loop
from tests.images.camera import shots, write
from tests.report.support import Page


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("camera")
    write(root / "known", shots(days=40, side=32))
    write(root / "later", shots(days=10, seed=1, side=32))
    settings = "--set", "epochs=4", "--set", "width=32", "--set", "exit_epochs=0.5"
    assert run(["train", str(root / "known"), "-o", str(root / "m.sift"), *settings]) == 0
    return root


def evaluated(capsys, model, data, *flags):
    capsys.readouterr()
    assert run(["eval", str(model), str(data), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "terms", "wanted"),
    [
        (["--want", "fox"], {"classes": ["fox"]}, ["fox"]),
        (["--except", "empty", "--recall", "0.8"], {"except": ["empty"], "recall": 0.8}, ["deer", "fox"]),
        (["--hold-back", "deer"], {"hold_back": ["deer"]}, ["empty", "fox"]),
    ],
)
@in_loop
async def test_eval_says_what_the_gateway_delivers(folder, tmp_path, capsys, flags, terms, wanted):
    files = list(image_files([folder / "later"]))
    async with connected(tmp_path, folder / "m.sift") as client:
        await client.subscribe("mine", **terms)
        sent = np.array([bool((await client.send(file.read_bytes())).forwarded_to) for file in files])
    is_wanted = np.isin([file.parent.name for file in files], wanted)
    facts = evaluated(capsys, folder / "m.sift", folder / "later", *flags)["forwarding"]
    assert (facts["recall"], facts["unwanted_forwarded"]) == (sent[is_wanted].mean(), sent[~is_wanted].mean())
    assert facts["recall"] >= (0 if "hold_back" in terms else terms.get("recall", 0.95))
    assert facts["unwanted_forwarded"] <= (0.05 if "hold_back" in terms else 0.6)


@in_loop
async def test_the_reply_the_report_and_the_gateway_agree_on_the_calibration_frames(folder, tmp_path):
    classifier = edgesift.load(folder / "m.sift")
    images = open_data(folder / "known").split(classifier.model.preprocessing).calibration
    rows = Page(render_report(classifier, images, Origin("m", "d"))).rows("forwarding")
    async with connected(tmp_path, classifier) as client:
        replies = [await client.subscribe(name, [name]) for name in images.classes]
        with_takers = [await client.send(Path(images.name(at)).read_bytes()) for at in range(len(images))]
    for label, (name, reply) in enumerate(zip(images.classes, replies, strict=True)):
        sent, own = np.array([name in each.forwarded_to for each in with_takers]), images.labels == label
        assert [row[-2:] for row in rows if row[0] == name] == [
            [percent(sent[own].mean()), percent(sent.mean())]
        ]
        # The file keeps the scores to a sixteenth of a nat, which can move a frame at the threshold.
        assert reply.unwanted_forwarded == pytest.approx(sent[~own].mean(), abs=2.1 / (~own).sum())


def test_the_interval_counts_visits(folder, capsys):
    facts = evaluated(capsys, folder / "m.sift", folder / "later")
    assert facts["images"] == 150 and 15 <= facts["visits"] <= 30
    # Wilson's lower end for 30 independent images, all right.
    assert facts["interval"][0] <= 0.887


def test_grey_frames_and_a_new_animal_come_through(folder, tmp_path, capsys):
    for file in image_files([folder / "later"]):
        name = file.parent.name.replace("fox", "lynx")
        (tmp_path / name).mkdir(exist_ok=True)
        Image.open(file).convert("L").save(tmp_path / name / file.name)
    facts = evaluated(capsys, folder / "m.sift", tmp_path, "--except", "empty")
    assert facts["unfamiliar"] == facts["images"] == 150 - facts["unknown_classes"]["lynx"]
    assert facts["forwarding"]["classes"]["lynx"]["wanted"] and facts["forwarding"]["recall"] == 1
    assert run(["eval", str(folder / "m.sift"), str(tmp_path), "--except", "empty"]) == 0
    assert "would forward 100.0% of the wanted images" in capsys.readouterr().out

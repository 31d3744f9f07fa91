"""What users stored must open whole in every later release. The folders here never change."""

import json
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import edgesift
from edgesift.model import Op, load_model
from tests.gateway.support import connected, grey, in_loop
from tests.stored.make import traits

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder in FOLDERS for name in expected(folder)["models"]]
)
def test_a_model_gives_the_answers_that_it_gave(folder, name):
    classifier, wanted = edgesift.load(folder / name), expected(folder)["models"][name]
    model, pixels = classifier.model, np.load((folder / name).with_suffix(".npy"))
    assert (classifier.classes, model.notes) == (wanted["classes"], wanted["notes"])
    for speed, (logits, exits) in wanted["speeds"].items():
        result = classifier.run(pixels, speed)
        tolerance = 1e-4 * np.abs(logits).max() if "float" in traits(model) else 0
        np.testing.assert_allclose(result.logits, logits, rtol=0, atol=tolerance)
        assert result.exit.tolist() == exits
    assert classifier.unfamiliar(pixels).tolist() == (wanted.get("unfamiliar") or [False] * len(pixels))
    assert list(model.preprocessing.region) == wanted.get("region", [0, 0, 1, 1])
    if wanted["thresholds"]:
        np.testing.assert_allclose(model.scores.thresholds([0], 0.9), wanted["thresholds"])


def test_the_models_hold_every_kind_of_op_weight_and_rule():
    found = set().union(*(traits(load_model(path)) for folder in FOLDERS for path in folder.glob("*.sift")))
    others = {"float", "binary", "sparse", "areas", "grouped", "threshold", "policy"}
    others |= {"gelu", "gelu_tanh", "hashes", "visits", "region"}
    assert found == {kind.kind for kind in get_args(Op)} | others


@pytest.mark.parametrize("folder", FOLDERS)
@in_loop
async def test_a_gateway_delivers_what_was_waiting_and_keeps_its_subscriptions(folder, tmp_path):
    state, waiting = shutil.copytree(folder / "state", tmp_path / "state"), expected(folder)["waiting"]
    async with connected(state, folder / "gateway.sift") as client:
        for name, frames in waiting.items():
            assert frames == [
                [frame.id, frame.label, frame.source, (await client.fetch(frame.id)).hex()]
                for frame in await client.frames(name)
            ]
        assert list((await client.send(grey(0))).forwarded_to) == ["cats"]
        assert list((await client.send(grey(255))).forwarded_to) == ["others"]

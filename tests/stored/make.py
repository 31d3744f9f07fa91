"""Writes a new folder of stored data, for a release whose formats differ from the last one's.

    python -m tests.stored.make tests/stored/NAME

Folders that are there already must never be made again or changed.
"""

import asyncio
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesift.calibrate import finish
from edgesift.images import open_data, preprocess
from edgesift.model import IMAGE, SPEEDS, Model, Round, Stage, load_model, save_model
from edgesift.model.interpreter import interpret
from edgesift.preprocessing import WHOLE, Preprocessing
from tests.binary_graphs import random_binary_model
from tests.gateway.support import connected, grey, tiny_model
from tests.graphs import (
    EXTENDED,
    Graph,
    pruned,
    random_float_model,
    random_int8_model,
    random_pixels,
    self_labelled,
)
from tests.graphs import with_a_sensitive_layer as mixed
from tests.images.camera import shots, write

SMALL_BYTES = 40_000


def traits(model):
    """What a file can hold, of which the fixtures together must have everything."""
    found = {op.kind for op in model.ops} | {stage.stop.kind for stage in model.stages if stage.stop}
    for op in (op for op in model.ops if op.kind == "conv"):
        flags = {"float": op.is_float, "binary": op.is_binary, "sparse": op.is_sparse}
        flags |= {"areas": op.areas is not None, "grouped": op.groups > 1}
        found |= {name for name, flag in flags.items() if flag}
    found |= {op.function for op in model.ops if op.kind == "activation" and "gelu" in op.function}
    extras = {
        "hashes": model.familiar and model.familiar.hashes is not None,
        "visits": model.scores and model.scores.visits is not None,
        "region": model.preprocessing.region != WHOLE,
    }
    return found | {name for name, flag in extras.items() if flag}


def write_models(folder):
    rounds = (Round(0.5, 900, 0.5, growing=True), Round(1.0, 300, 0.75, growing=False, chosen=True))
    kinds = {
        "float": random_float_model,
        "int8": random_int8_model,
        "binary": random_binary_model,
        "sparse": lambda seed: replace(pruned(random_int8_model(seed), seed), rounds=rounds),
    }
    covered = set()
    for kind, make in kinds.items():
        for seed in range(3) if kind == "float" else (*range(60), *range(EXTENDED, EXTENDED + 10)):
            model, path = make(seed), folder / f"{kind}-{seed}.sift"
            if traits(model) - covered:
                save_model(model, path)
                if path.stat().st_size > SMALL_BYTES:
                    path.unlink()
                else:
                    covered |= traits(model)
    model, _ = mixed()
    finish(model, self_labelled(model), "auto", folder / "calibrated.sift")
    write_camera_model(folder / "camera.sift")
    save_model(tiny_model(), folder / "gateway.sift")


def write_camera_model(path):
    settings = Preprocessing(64, 64, region=(0, 0.125, 1, 1))
    graph = Graph(settings.shape)
    graph.dense(graph.global_average(graph.normalised(IMAGE)), 3)
    with tempfile.TemporaryDirectory() as frames:
        write(Path(frames), shots(days=30))
        splits = open_data(frames).split(settings)
    finish(Model(settings, splits.train.classes, (Stage(tuple(graph.ops)),)), splits, "int8", path)


def answers(path):
    model = load_model(path)
    pixels = random_pixels(model, 4)
    if model.familiar and model.familiar.hashes is not None:
        pixels[:2] = [preprocess(shot.pixels, model.preprocessing) for shot in shots(days=1, seed=1)[:2]]
    np.save(path.with_suffix(".npy"), pixels)
    results = {speed: [each.tolist() for each in interpret(model, pixels, speed)] for speed in SPEEDS}
    thresholds = model.scores.thresholds([0], 0.9).tolist() if model.scores else None
    unfamiliar = model.familiar and model.familiar.is_unfamiliar(pixels).tolist()
    return {
        "unfamiliar": unfamiliar,
        "region": model.preprocessing.region,
        "classes": model.classes,
        "notes": model.notes,
        "thresholds": thresholds,
        "speeds": results,
    }


async def write_state(folder):
    async with connected(folder / "state") as client:
        await client.subscribe("cats", ["cat"], recall=0.9, quiet_seconds=0.001)
        await client.subscribe("others", ["dog", "fox"], rule="top1", speed="fast")
        for level in (0, 128, 255, 130):
            await client.send(grey(level), "Vogelhaus ü")
        await client.acknowledge("others", [(await client.frames("others"))[0].id])
        waiting = {
            name: [
                [frame.id, frame.label, frame.source, (await client.fetch(frame.id)).hex()]
                for frame in await client.frames(name)
            ]
            for name in ("cats", "others")
        }
    for name in ("address", "token", "host"):
        (folder / "state" / name).unlink(missing_ok=True)
    return waiting


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write_models(folder)
    models = {path.name: answers(path) for path in sorted(folder.glob("*.sift"))}
    expected = {"models": models, "waiting": asyncio.run(write_state(folder))}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from edgesift import EdgesiftError
from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import CostModel
from edgesift.cli import run
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import EVERY_TARGET, TARGETS
from edgesift.model import load_model
from edgesift.runtime.profiling import latency_model, synthetic
from edgesift.runtime.profiling.latency_model import Device
from tests.graphs import with_exits


def test_a_profile_recovers_the_rates_of_a_device_with_a_known_clock(monkeypatch):
    def clock(classifier, _):
        schedule = Schedule(classifier.model, TARGETS["generic"])
        return {layer: 3 + schedule.cycles.get(layer, 0) / 500 for layer in schedule.labels}

    monkeypatch.setattr(latency_model, "time_layers", clock)
    monkeypatch.setattr(latency_model, "load", lambda model, target: type("Loaded", (), {"model": model}))
    profile = Device.measure(synthetic.synthetic_models(), "generic")
    assert {"float", "depthwise", "binary count", "area means", "pooling"} < profile.kinds.keys()
    predicted, true = profile.time_layers(with_exits()), clock(latency_model.load(with_exits(), None), None)
    np.testing.assert_allclose(sum(predicted.values()), sum(true.values()), rtol=0.1)


def test_bench_writes_a_profile_that_prices_stages_for_another_cpu(tmp_path, monkeypatch):
    few = list(islice(synthetic.synthetic_models(), 2))
    monkeypatch.setattr(synthetic, "synthetic_models", lambda: few)
    path = tmp_path / "box.json"
    assert run(["bench", "--profile", str(path)]) == 0
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target": "neon"}), encoding="utf-8-sig")
    model = with_exits()
    prices = CostModel.of(model, Goal(profile=str(path)))
    assert prices.unit == "µs"
    assert (np.diff([0, *prices.alone(model)]) > 0).all()


@pytest.mark.parametrize("text", ["", "{}", '{"target": "z80", "kinds": {}}', '{"version": 2}'])
def test_any_other_file_is_refused(tmp_path, text):
    (tmp_path / "box.json").write_text(text)
    with pytest.raises(EdgesiftError, match="bench --profile"):
        Device.load(tmp_path / "box.json")


def test_bench_needs_something_to_do(capsys):
    assert run(["bench"]) == 2
    assert "give a MODEL" in capsys.readouterr().err


SAVED_KINDS = [
    "any convolution",
    "any other",
    "area means",
    "binary count",
    "binary look-up",
    "binary popcount",
    "depthwise",
    "elementwise",
    "float",
    "int8",
    "int8 Winograd",
    "int8 dot",
    "int8 dual",
    "int8 paired",
    "int8 widened",
    "pooling",
    "sparse float",
    "sparse int16",
    "sparse int8",
    "sparse int8 shuffled",
    "sparse list",
]
"""The keys in profiles that users have saved. A kernel whose kind changed would silently get its family's."""
SAVED_PREDICTIONS = {
    "avx512": 1530.507,
    "avx2-vnni": 1588.98,
    "avx2": 2205.573,
    "neon-dot": 1875.076,
    "neon": 3282.134,
    "generic": 2529.211,
    "armv7": 3356.231,
    "cortex-m4": 14705.257,
    "riscv32": 21853.293,
    "avx512 with popcount": 1531.526,
}
"""Microseconds, in all. Only a change to the planners' estimates of cycles may move them."""


@pytest.mark.parametrize("target", SAVED_PREDICTIONS)
def test_a_saved_profile_keeps_its_predictions(target, tmp_path):
    kinds = {kind: [n * 1e-4] * 4 + [n * 0.1] for n, kind in enumerate(SAVED_KINDS, 1)}
    (tmp_path / "box.json").write_text(json.dumps({"version": 1, "target": target, "kinds": kinds}))
    device, root = Device.load(tmp_path / "box.json"), Path(__file__).parents[3]
    paths = [*root.glob("tests/stored/format-1/*.sift"), root / "benchmarks/models/lenet5.sift"]
    total = 0
    for model in [*map(load_model, paths), next(synthetic.synthetic_models())]:
        used = {kernel.kind for kernel in Schedule(model, EVERY_TARGET[target]).kernels.values()}
        assert used <= kinds.keys()
        total += sum(device.time_layers(model).values())
    assert total == pytest.approx(SAVED_PREDICTIONS[target], abs=0.001)

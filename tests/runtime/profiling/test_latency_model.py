import json
from itertools import islice

import numpy as np
import pytest

from edgesift import EdgesiftError
from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import Prices
from edgesift.cli import run
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import TARGETS
from edgesift.runtime.profiling import latency_model, synthetic
from edgesift.runtime.profiling.latency_model import Device
from tests.graphs import with_exits


def test_a_profile_recovers_the_rates_of_a_device_with_a_known_clock(monkeypatch):
    def clock(classifier, _):
        schedule = Schedule(classifier.model, TARGETS["generic"])
        return {layer: 3 + schedule.cycles.get(layer, 0) / 500 for layer in schedule.labels}

    monkeypatch.setattr(latency_model, "time_layers", clock)
    monkeypatch.setattr(latency_model, "load", lambda model, target: type("Loaded", (), {"model": model}))
    profile = Device.measure(synthetic.probes(), "generic")
    assert {"float", "depthwise", "binary count", "area means", "pooling"} < profile.kinds.keys()
    predicted, true = profile.time_layers(with_exits()), clock(latency_model.load(with_exits(), None), None)
    np.testing.assert_allclose(sum(predicted.values()), sum(true.values()), rtol=0.1)


def test_bench_writes_a_profile_that_prices_stages_for_another_cpu(tmp_path, monkeypatch):
    few = list(islice(synthetic.probes(), 2))
    monkeypatch.setattr(synthetic, "probes", lambda: few)
    path = tmp_path / "box.json"
    assert run(["bench", "--profile", str(path)]) == 0
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target": "neon"}), encoding="utf-8-sig")
    model = with_exits()
    prices = Prices.of(model, Goal(profile=str(path)))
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

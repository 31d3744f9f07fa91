"""Binary layers on every target against the interpreter."""

import pytest

from edgesift.compiler.kernels.binary import BinaryPlanner
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.program import build_program
from edgesift.compiler.targets import EVERY_TARGET
from edgesift.model.quantize import quantize
from tests.binary_graphs import random_binary_model
from tests.compiler.test_agreement import assert_equal
from tests.graphs import Graph, random_pixels

pytestmark = pytest.mark.parametrize("target", EVERY_TARGET)


def always_bits(monkeypatch):
    monkeypatch.setattr(BinaryPlanner, "cycles", property(lambda _: 0, lambda *_: None), raising=False)


def one_layer(shape, outputs, levels, **settings):
    """A binary model around one layer, and that layer."""
    graph = Graph((*shape[:2], 1))
    signs = graph.binarize(graph.binary_conv(graph.normalised(), shape[2], (1, 1)), levels)
    layer = graph.binary_conv(signs, outputs, **settings)
    if graph.shape(layer)[:2] != (1, 1):
        graph.binary_conv(graph.binarize(layer, (4, 2, 1)), 3, graph.shape(layer)[:2])
    model = graph.model()
    model = quantize(model, random_pixels(model))
    return model, next(op for op in model.ops if op.name == layer)


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(target, seed, monkeypatch):
    if seed % 4:
        always_bits(monkeypatch)
    assert_equal(random_binary_model(seed), target, monkeypatch)


@pytest.mark.parametrize(("channels", "levels"), [(16, (1,)), (1009, (5, 2)), (33_000, (64, 32, 31))])
def test_counts_do_not_overflow_when_every_bit_differs(target, channels, levels, monkeypatch):
    model, layer = one_layer((1, 1, channels), 2, levels, size=(1, 1))
    model.ops[0].weights[:], layer.weights[0], layer.weights[1] = 1, 1, -1
    assert "binary" in Schedule(model, EVERY_TARGET[target]).labels[layer.name]
    assert_equal(model, target, monkeypatch)


def test_padding_too_wide_to_skip_runs_on_bytes(target, monkeypatch):
    model, layer = one_layer((5, 6, 7), 9, (1,), size=(9, 9), padding=(4, 4, 4, 4))
    assert "int8" in Schedule(model, EVERY_TARGET[target]).labels[layer.name]
    assert_equal(model, target, monkeypatch)


def test_the_machine_code_counts_with_the_targets_own_instruction(target):
    """Emulation replaces the intrinsics, so only this shows that LLVM knows their names."""
    machine = EVERY_TARGET[target].library_machine()
    model, _ = one_layer((6, 6, 64), 32, (1,))
    assembly = machine.emit_assembly(build_program(Schedule(model, EVERY_TARGET[target])).parsed(machine))
    own = {"avx512 with popcount": "vpopcntd", "neon": "cnt\t", "neon-dot": "cnt\t", "armv7": "vcnt.8"}
    assert own.get(target, "vpshufb" if "avx" in target else "") in assembly
    assert "llvm." not in assembly

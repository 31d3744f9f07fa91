"""The compute units: a matrix-vector unit of PE neurons, or max pooling.

Between units a beat is one pixel: a plane of bits for each level, the smallest level lowest.
"""

import numpy as np
from amaranth import Cat, ClockSignal, Const, Instance, Module, Mux, Signal, Value

from edgesift.fpga.hardware.library import TABLE_CYCLES, Library, as_bits
from edgesift.fpga.hardware.neuron import Neuron
from edgesift.fpga.hardware.pipeline import Beats, Counter, deserialise, flag, named, register, split
from edgesift.fpga.hardware.window import READ_CYCLES, Taps
from edgesift.fpga.layers import Matrix
from edgesift.fpga.units import Unit
from edgesift.model import Array


def multiply(m: Module, library: Library, name: str, unit: Unit, layer: Matrix, taps: Taps) -> Beats:
    """Gives pixels of codes, or in the last layer each class's total."""
    neuron, loops = Neuron(unit, layer), taps.loops
    library.add(f"{name}_neuron", neuron.module, neuron.ports)

    down, across, parts = unit.window_steps
    bits = max(1, (unit.weight_words - 1).bit_length())
    address = loops.follow(bits, part=1, across=parts, down=across * parts, fold=down * across * parts)
    address = register(m, address, READ_CYCLES - TABLE_CYCLES)
    weights = library.table(m, f"{name}_weights", _weight_words(unit, layer), address)

    due = flag(m, loops["down"].wraps, READ_CYCLES + neuron.total_cycles - TABLE_CYCLES)
    thresholds = Const(0, 1)
    if layer.thresholds is not None:
        rows = as_bits(_by_fold(unit, layer.thresholds.T), layer.total_bits)
        thresholds = library.table(m, f"{name}_thresholds", rows, Counter(m, unit.folds, due).index)

    inputs = named(m, Cat(taps.words))
    if not layer.levels:
        inputs = named(m, Cat(inputs[plane::8] for plane in range(8)))
    starts = register(m, loops.at_start("part", "across", "down"), READ_CYCLES + neuron.count_cycles)
    results = [Signal.like(neuron.result, name="result") for _ in range(unit.pe)]
    own = zip(results, split(weights, unit.simd), split(thresholds, len(neuron.thresholds)), strict=True)
    for index, (result, own_weights, own_thresholds) in enumerate(own):
        m.submodules[f"neuron_{index}"] = Instance(
            f"{name}_neuron",
            i_clk=ClockSignal(),
            i_rst=Const(0, 1),
            i_inputs=inputs,
            i_weights=own_weights,
            i_outside=Cat(taps.outside),
            i_starts=starts,
            i_thresholds=own_thresholds,
            o_result=result,
        )
    done = flag(m, due, TABLE_CYCLES + neuron.cycles - neuron.total_cycles)
    if not layer.bits:
        return Beats(done, results[0])
    return _pixels(m, unit, done, [Cat(result[bit] for result in results) for bit in range(layer.bits)])


def _weight_words(unit: Unit, layer: Matrix) -> Array:
    """A row for each step, in which each PE's weights lie together."""
    down, across, parts = unit.window_steps
    weights = _by_fold(unit, layer.weights).reshape(
        unit.folds, unit.pe, down, unit.taps[0], across, unit.taps[1], parts, unit.channels
    )
    return weights.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(unit.weight_words, -1)


def _by_fold(unit: Unit, by_output: Array) -> Array:
    """In the last fold some PEs may have no output. They get zeros, and their results are dropped."""
    spare = unit.folds * unit.pe - len(by_output)
    return np.pad(by_output.reshape(len(by_output), -1), ((0, spare), (0, 0))).reshape(unit.folds, -1)


def in_pooling_order(unit: Unit, pixels: Beats) -> Beats:
    """A pool compares whole codes, so each of its words holds every plane of a few channels."""
    planes = [split(plane, unit.channels) for plane in split(pixels.data, unit.layer.outputs)]
    return Beats(pixels.valid, Cat(zip(*planes, strict=True)))


def pool(m: Module, unit: Unit, taps: Taps) -> Beats:
    codes = split(taps.words[0], unit.pe)
    largest = [Signal(unit.pe, name="largest", reset_less=True) for _ in codes]
    larger = Const(0, unit.pe)
    for new, old in zip(codes, largest, strict=True):
        larger = named(m, new & ~old | ~(new ^ old) & larger)
    starts = register(m, taps.loops.at_start("across", "down"), READ_CYCLES)
    for new, old in zip(codes, largest, strict=True):
        m.d.sync += old.eq(Mux(starts, new, new & larger | old & ~larger))
    return _pixels(m, unit, flag(m, taps.loops["down"].wraps, READ_CYCLES + 1), largest)


def _pixels(m: Module, unit: Unit, valid: Value, planes: list[Value]) -> Beats:
    valid, planes = deserialise(m, valid, planes, unit.folds)
    outputs, flips = unit.layer.outputs, unit.layer.flips
    return Beats(valid, named(m, Cat(plane[:outputs] ^ Const(flips, outputs) for plane in planes)))

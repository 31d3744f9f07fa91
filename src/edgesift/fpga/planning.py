"""Folding, as in FINN: choosing each layer's PE and SIMD for a rate or a budget."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

from edgesift.errors import EdgesiftError
from edgesift.fpga.layers import Layer
from edgesift.fpga.lowering import Network
from edgesift.fpga.resources import Resources, ends_resources, unit_resources
from edgesift.fpga.units import Unit, units_within

MOST_CYCLES = 2**40
_PRICES = (128.0, 32.0, 512.0, 4.0, 2048.0, 1e12)
"""What a block RAM may be worth in LUTs. The first is the usual one, and the others serve uneven budgets."""


@dataclass(frozen=True)
class LayerPlan:
    name: str
    kind: str
    pe: int
    simd: int
    cycles: int
    luts: int
    block_rams: float


@dataclass(frozen=True)
class Plan:
    """A design, with its predicted `cycles` an image, `luts` and `block_rams`, in all and by `layers`."""

    network: Network
    units: tuple[Unit, ...]
    price: float = _PRICES[0]

    @cached_property
    def cycles(self) -> int:
        """From one image to the next. The input stream takes a pixel a cycle."""
        return max(_pixels(self.network), *(unit.cycles for unit in self.units))

    @cached_property
    def layers(self) -> tuple[LayerPlan, ...]:
        rows = []
        for unit in self.units:
            area, layer = unit_resources(unit, self.cycles, self.price), unit.layer
            rows.append(
                LayerPlan(layer.name, layer.kind, unit.pe, unit.simd, unit.cycles, area.luts, area.block_rams)
            )
        area = ends_resources(self.network.logits, self.price, self.cycles)
        ends = LayerPlan("", "streams and winner", 1, 1, _pixels(self.network), area.luts, area.block_rams)
        return (*rows, ends)

    @property
    def luts(self) -> int:
        return sum(layer.luts for layer in self.layers)

    @property
    def block_rams(self) -> float:
        return sum(layer.block_rams for layer in self.layers)


def fewest_cycles(network: Network) -> int:
    return max(_pixels(network), *map(_fewest_cycles, network.layers))


def smallest_plan(network: Network, cycles: int, budget: Resources) -> Plan:
    """The smallest design that takes an image every `cycles` or sooner."""
    if cycles < (fewest := fewest_cycles(network)):
        slowest = max(network.layers, key=_fewest_cycles)
        cause = "for its pixels" if fewest == _pixels(network) else f"in layer {slowest.name!r}"
        raise EdgesiftError(f"an image needs {fewest:,} cycles {cause}, but the goal allows only {cycles:,}")
    return _within_budget(network, cycles, budget, f"at {cycles:,} cycles an image")


def fastest_plan(network: Network, budget: Resources) -> Plan:
    best = _within_budget(network, MOST_CYCLES, budget, "at its slowest")
    too_few, enough = fewest_cycles(network) - 1, best.cycles
    while enough - too_few > 1:
        middle = max(too_few + 1, math.isqrt(too_few * enough))
        if plan := _fitting(network, middle, budget):
            best, enough = plan, plan.cycles
        else:
            too_few = middle
    return best


def _pixels(network: Network) -> int:
    return math.prod(network.layers[0].shape[:2])


def _fewest_cycles(layer: Layer) -> int:
    cycles = bisect_left(range(MOST_CYCLES), True, key=lambda count: any(units_within(layer, count)))
    if cycles == MOST_CYCLES:
        raise EdgesiftError(f"cannot build layer {layer.name!r} in Verilog: it is too large for one unit")
    return cycles


def _fitting(network: Network, cycles: int, budget: Resources) -> Plan | None:
    plans = (_cheapest(network, cycles, price) for price in _PRICES)
    return next(
        (plan for plan in plans if plan.luts <= budget.luts and plan.block_rams <= budget.block_rams), None
    )


def _cheapest(network: Network, cycles: int, price: float) -> Plan:
    def sort_key(unit: Unit) -> tuple[float, int]:
        return unit_resources(unit, cycles, price).cost(price), unit.cycles

    return Plan(
        network, tuple(min(units_within(layer, cycles), key=sort_key) for layer in network.layers), price
    )


def _within_budget(network: Network, cycles: int, budget: Resources, when: str) -> Plan:
    if plan := _fitting(network, cycles, budget):
        return plan
    plan = _cheapest(network, cycles, _PRICES[0])
    raise EdgesiftError(
        f"the budget is too small: {when}, the design needs about {plan.luts:,} LUTs and "
        f"{math.ceil(plan.block_rams):,} block RAMs"
    )

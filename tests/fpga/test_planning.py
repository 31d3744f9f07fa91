import math
from itertools import pairwise
from pathlib import Path

import pytest

from edgesift.errors import EdgesiftError
from edgesift.fpga import plan_accelerator
from edgesift.model import load_model
from tests.fpga.chains import Chain

MODELS = Path(__file__).parents[2] / "benchmarks" / "models"


@pytest.fixture(scope="module")
def arch2():
    return load_model(MODELS / "arch2-1.sift")


def test_a_slower_goal_takes_less_area_and_wastes_few_lanes(arch2):
    goals = (2000, 4565, 20_000, 200_000)
    plans = [plan_accelerator(arch2, cycles=goal) for goal in goals]
    assert all(0.8 * goal < plan.cycles <= goal for goal, plan in zip(goals, plans, strict=True))
    assert all(quick.luts > 1.5 * slow.luts for quick, slow in pairwise(plans))
    for layer in plans[1].layers[:2]:
        conv = next(op for op in arch2.ops if op.name == layer.name)
        work = conv.weights.size * math.prod(arch2.tensors[conv.name].shape[:2])
        assert work <= layer.pe * layer.simd * layer.cycles <= 1.1 * work


def test_each_level_is_another_pass():
    def second_layer(levels):
        model = Chain((2, 2, 1)).layer(8).signs(levels).layer(8).signs().head(2).model()
        return plan_accelerator(model).layers[1]

    one, three = second_layer((1,)), second_layer((3, 2, 1))
    assert (one.cycles - 1) * one.pe * one.simd == 8 * 8
    assert (three.cycles - 1) * three.pe * three.simd == 3 * 8 * 8


def test_a_rate_is_cycles_at_the_clock(arch2):
    assert (
        plan_accelerator(arch2, rate=40_000, clock_mhz=200).layers
        == plan_accelerator(arch2, cycles=5000).layers
    )
    assert plan_accelerator(arch2).layers == plan_accelerator(arch2, cycles=100_000).layers


def test_with_no_goal_a_large_image_gets_as_near_to_the_usual_rate_as_it_can():
    model = Chain((400, 400, 1)).layer(2, (8, 8), (100, 100)).signs().head(2).model()
    assert plan_accelerator(model).cycles == 400 * 400


def test_a_budget_is_used_and_kept(arch2):
    small, large = (plan_accelerator(arch2, luts=luts, block_rams=140) for luts in (20_000, 50_000))
    assert 17_000 < small.luts <= 20_000 and 43_000 < large.luts <= 50_000
    assert 2 * large.cycles < small.cycles
    few_blocks = plan_accelerator(arch2, cycles=small.cycles, block_rams=20)
    assert few_blocks.block_rams <= 20 < small.block_rams and few_blocks.luts > small.luts


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"cycles": 1000}, "needs 1,024 cycles for its pixels, but the goal allows only 1,000"),
        ({"rate": 1e12}, "allows only 0"),
        ({"luts": 500}, "too small: at its slowest, the design needs about"),
        ({"cycles": 5000, "luts": 9000}, "too small: at 5,000 cycles an image"),
        ({"cycles": 5000, "rate": 30}, "not both"),
        ({"cycles": 0}, "the cycles must be a number above 0"),
        ({"rate": math.nan}, "the rate must be"),
        ({"clock_mhz": math.inf}, "the clock must be"),
        ({"block_rams": -1}, "0 or more"),
    ],
)
def test_impossible_goals(arch2, goal, message):
    with pytest.raises(EdgesiftError, match=message):
        plan_accelerator(arch2, **goal)


def test_the_layer_that_limits_the_rate_is_named():
    chain = Chain((2, 2, 1)).layer(4).signs((2, 1)).head(50)
    with pytest.raises(EdgesiftError, match="needs 101 cycles in layer 'conv3'"):
        plan_accelerator(chain.model(), cycles=100)

"""The Verilog under Verilator. Its bench compares every logit's bits, with stalls at both ends."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.fpga import plan_accelerator
from edgesift.fpga.export import write_design
from edgesift.fpga.planning import fewest_cycles
from edgesift.model import Affine
from edgesift.model.interpreter import interpret
from tests.fpga.chains import Chain, random_chain
from tests.fpga.simulation import run


def check(simulate, chain, folder, slowdown, **changes):
    model = chain.model()
    cycles = slowdown * fewest_cycles(plan_accelerator(model).network)
    plan = replace(plan_accelerator(model, cycles=cycles), **changes)
    write_design(model, plan, folder, "slow", chain.pixels)
    passed = simulate(folder)
    assert passed.images == len(chain.pixels)
    assert passed.cycles == plan.cycles <= cycles
    assert len(np.unique(interpret(model, chain.pixels)[0], axis=0)) > 4, "the logits hardly vary"
    return model, plan


def test_padding_strides_pools_and_negated_channels_at_each_level_count(simulate, tmp_path):
    chain = Chain((13, 11, 3))
    chain.layer(7, (5, 3), (2, 1), (2, 1, 2, 1)).negated().pool((3, 3), (2, 2), (1, 0, 0, 0), ceil=True)
    chain.negated().signs((32, 21, 11)).layer(9, (3, 3), padding=(1, 1, 1, 1)).signs((1, 1))
    chain.layer(10, (2, 2), padding=(1, 0, 0, 1)).negated().signs().pool((2, 2), (2, 2)).head(3)
    _, plan = check(simulate, chain, tmp_path, slowdown=2)
    assert any(unit.ports > 1 and unit.layer.overhangs for unit in plan.units)
    assert any(unit.layer.outputs % unit.pe for unit in plan.units)


def test_the_winner_is_the_first_of_equal_float32_logits(simulate, tmp_path):
    chain = Chain((4, 6, 1), seed=1).layer(16).signs((2, 1)).layer(12).signs()
    chain.layer(8, weight_scales=np.float32([1, 1, 1, 1, 1, 1, 0.7, 0.3]))
    # In the first four the gain is so small that different sums round to the same logit.
    gain = np.float32([3e-8, -2e-8, 4e-8, 1e-8, 0, -1, 0.013, -0.37])
    chain.then(Affine, gain=gain, offset=np.float32([3, 3, 3, 3, 0, 0, -0.1, 1e-3]))
    model, plan = check(simulate, chain, tmp_path, slowdown=2)
    logits = interpret(model, chain.pixels)[0]
    assert ((logits == logits.max(axis=1, keepdims=True)).sum(axis=1) > 1).sum() > 4
    assert len(set(logits.argmax(axis=1))) > 2
    assert plan.units[0].channels > 1, "it should read several pixels at once"

    answers = (tmp_path / "answers.hex").read_text().split()
    assert [int(answer[:8], 16) for answer in answers[7::8]] == logits.argmax(axis=1).tolist()
    answers[-2] = f"{int(answers[-2], 16) ^ 1:016x}"
    (tmp_path / "answers.hex").write_text("\n".join(answers))
    with pytest.raises(AssertionError, match="FAIL: image 23, class 6"):
        run(tmp_path)


def test_logits_round_as_float32_does_at_every_size(simulate, tmp_path):
    chain = Chain((1, 1, 1)).layer(64)
    chain.pixels = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1)
    gain = chain.random.uniform(-2, 2, 64).astype(np.float32)
    check(simulate, chain.then(Affine, gain=gain, offset=chain.normal(64, scale=100)), tmp_path, slowdown=1)


def test_a_quick_layer_waits_for_a_slow_writer_and_skips_unread_rows(simulate, tmp_path):
    chain = Chain((8, 5, 1), seed=2).layer(2, (1, 1)).signs((3, 2, 1)).layer(6, (1, 2), (3, 3)).signs((5, 2))
    _, plan = check(simulate, chain.head(2), tmp_path, slowdown=16)
    assert plan.units[1].words > plan.units[0].steps


def test_a_random_chain_at_its_fastest_with_its_memories_in_block_ram(simulate, tmp_path):
    check(simulate, random_chain(8), tmp_path, slowdown=1, price=0)
    assert 'rom_style = "block"' in (tmp_path / "accelerator.v").read_text()

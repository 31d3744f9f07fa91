import ctypes
import mmap
import platform
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding

from benchmarks.networks import NETWORKS
from edgesift.compiler.abi import RUN, exit_control
from edgesift.compiler.backends.cpython import compile_for_python
from edgesift.compiler.ir.builder import I64, POINTER
from edgesift.compiler.passes.memory import plan_memory
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.program import build_program
from edgesift.compiler.targets import TARGETS, host_target, host_targets
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from edgesift.runtime.loader import load_functions
from edgesift.runtime.native import Native
from tests.compiler.emulation import run
from tests.graphs import random_int8_model, random_pixels, with_exits


@pytest.fixture(scope="module")
def resnet():
    model = NETWORKS["ResNet-8"]()
    return quantize(model, random_pixels(model))


def fenced(size, fill):
    """Bytes that end where an unreadable page begins, with another just before them."""
    page = mmap.PAGESIZE
    inside = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    block[:] = fill
    for offset in (0, page + inside):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + offset), page, 0) == 0
    return block[page + inside - size : page + inside]


@pytest.mark.skipif(platform.system() == "Windows", reason="needs mprotect")
@pytest.mark.parametrize("target", host_targets())
@pytest.mark.parametrize("seed", range(200, 210))
def test_code_stays_inside_its_arrays_and_ignores_stale_scratch(target, seed):
    model = random_int8_model(seed)
    schedule = Schedule(model, TARGETS[target])
    program = compile_for_python(schedule)
    image = random_pixels(model)[3:4]
    weights, pixels = fenced(len(program.weights), 0), fenced(image.size, 0)
    weights[:], pixels[:] = np.frombuffer(program.weights, np.uint8), image.ravel()
    logits, exits = fenced(4 * len(model.classes), 0).view(np.float32), fenced(4, 0).view(np.int32)
    control = exit_control(model, model.exits("auto"), stop_early=True)
    (call,) = load_functions(program, schedule.target, RUN)
    call(weights, fenced(schedule.scratch_bytes, 255), control, pixels, logits, exits)
    np.testing.assert_array_equal(logits, interpret(model, image)[0][0])


def kernels_run(model, speed):
    """How many kernels ran, counted by the compiled code itself."""
    count = np.zeros(1, np.int64)

    def tick(code):
        address = I64(count.ctypes.data).inttoptr(POINTER)
        code.store(code.ir.add(code.load(I64, address), I64(1)), address)

    compiled = compile_for_python(Schedule(model, host_target()), tick)
    run(Native(model, compiled, host_target()), model, random_pixels(model)[2:3], speed)
    return count[0] // 2


def test_an_exit_runs_only_the_kernels_that_it_needs():
    model = with_exits(thresholds=(None, None))
    calls = Schedule(model, host_target()).calls
    needed = [sum(bool(call.needed_by >> stage & 1) for call in calls) for stage in range(3)]
    assert [kernels_run(model, speed) for speed in ("fast", "medium", "slow")] == needed
    assert needed[0] < needed[1] < needed[2] < len(calls)
    assert kernels_run(with_exits(thresholds=(0.0, 0.0)), "auto") == needed[0]
    assert kernels_run(with_exits(thresholds=(1.0, 1.0)), "auto") == len(calls)


def test_a_frame_can_be_resumed_one_stage_at_a_time():
    model = with_exits()
    schedule = Schedule(model, host_target())
    program = compile_for_python(schedule)
    (call,) = load_functions(program, schedule.target, RUN)
    weights, scratch = (
        np.frombuffer(program.weights, np.uint8),
        np.zeros(schedule.scratch_bytes, np.uint8),
    )
    image = random_pixels(model)[3:4]
    logits, exits = np.empty((1, len(model.classes)), np.float32), np.empty(1, np.int32)
    for stage, speed in enumerate(("fast", "medium", "slow")):
        control = exit_control(model, range(3), stop_early=False, stages=range(stage, stage + 1))
        call(weights, scratch, control, image if stage == 0 else np.zeros_like(image), logits, exits)
        np.testing.assert_array_equal(logits, interpret(model, image, speed)[0])
        assert exits[0] == stage


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("target", "wanted", "forbidden"),
    [
        ("avx512", r"vpdpbusd\s+%zmm", "vpmaddubsw"),
        ("avx2-vnni", r"\{vex\}\s+vpdpbusd\s+%ymm", "%zmm"),
        ("avx2", "vpmaddubsw", "%zmm|vpdp"),
        ("generic", "pmaddwd", r"%ymm|\tv[a-z]"),
    ],
)
def test_each_target_uses_its_instructions_and_calls_nothing_outside(resnet, target, wanted, forbidden):
    program = build_program(Schedule(resnet, TARGETS[target]))
    assembly = TARGETS[target].machine().emit_assembly(binding.parse_assembly(str(program.module)))
    assert re.search(wanted, assembly)
    assert not re.search(forbidden, assembly)
    assert not re.search("memcpy|memset|lrint", assembly)


def test_a_residual_block_fuses_and_like_layers_share_code():
    model = NETWORKS["ResNet-20"]()
    schedule = Schedule(quantize(model, random_pixels(model)), host_target())
    assert len(schedule.labels) == 23  # 21 convolutions, the pooling and the dense layer
    assert len({call.kernel for call in schedule.calls if hasattr(call.kernel, "label")}) < 18
    assert schedule.scratch_bytes < 150_000


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 100), st.integers(0, 10), st.integers(1, 5)), min_size=1))
def test_buffers_that_live_together_never_overlap(buffers):
    sizes = {index: size for index, (size, _, _) in enumerate(buffers)}
    lives = {index: range(start, start + length) for index, (_, start, length) in enumerate(buffers)}
    offsets, total = plan_memory(sizes, lives)
    for moment in range(15):
        used = [
            byte
            for key in sizes
            if moment in lives[key]
            for byte in range(offsets[key], offsets[key] + sizes[key])
        ]
        assert len(used) == len(set(used))
        assert all(0 <= byte < total for byte in used)

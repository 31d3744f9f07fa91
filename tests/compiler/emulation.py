"""Runs a target on a CPU that lacks its instructions, by defining each x86 intrinsic in portable IR.

Tiles, packing, layouts and operand order are the target's own. The definitions follow Intel's manual.
ARM and RISC-V run their real code under QEMU.
"""

from dataclasses import replace

import numpy as np

from edgesift.compiler.backends.cpython import compile_for_python
from edgesift.compiler.ir.builder import I8, I16, I32, Code, splat, vector
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import EVERY_TARGET, _missing, host_target, host_targets
from edgesift.runtime import native
from tests.compiler.cross import FOREIGN, Emulated


def _sums_of(code, products, count):
    lanes = products.type.count
    total = code.shuffle(products, range(0, lanes, count))
    for first in range(1, count):
        total = code.ir.add(total, code.shuffle(products, range(first, lanes, count)))
    return total


def _saturate(code, value, low, high, element):
    kind, lanes = value.type.element, value.type.count
    clamped = code.minimum(code.maximum(value, splat(kind, lanes, low)), splat(kind, lanes, high))
    return code.ir.trunc(clamped, vector(element, lanes))


def _byte_products(code, unsigned, signed):
    wide = vector(I32, unsigned.type.count)
    return code.ir.mul(code.ir.zext(unsigned, wide), code.ir.sext(signed, wide))


def _word_products(code, a, b):
    wide = vector(I32, a.type.count)
    return code.ir.mul(code.ir.sext(a, wide), code.ir.sext(b, wide))


def _pack(code, a, b, low, high, element):
    """Each 128 bits of the result hold those bits of `a`, then those of `b`."""
    lanes, block = a.type.count, 128 // a.type.element.width
    order = [
        side + first + lane
        for first in range(0, lanes, block)
        for side in (0, lanes)
        for lane in range(block)
    ]
    return _saturate(code, code.shuffle(a, order, b), low, high, element)


def _shuffle(code, table, indices):
    """Each byte picks from its own 128 bits of the table, or gives zero if its top bit is set."""
    result = table.type(None)
    for entry in range(16):
        chosen = code.ir.icmp_unsigned(
            "==", code.ir.and_(indices, splat(I8, table.type.count, 0x8F)), splat(I8, table.type.count, entry)
        )
        entries = code.shuffle(table, [lane // 16 * 16 + entry for lane in range(table.type.count)])
        result = code.ir.select(chosen, entries, result)
    return result


INTRINSICS = {
    "vpdpbusd": lambda code, total, a, b: code.ir.add(total, _sums_of(code, _byte_products(code, a, b), 4)),
    "pmadd.ub.sw": lambda code, a, b: _saturate(
        code, _sums_of(code, _byte_products(code, a, b), 2), -32768, 32767, I16
    ),
    "pmadd.wd": lambda code, a, b: _sums_of(code, _word_products(code, a, b), 2),
    "pshuf.b": _shuffle,
    "packssdw": lambda code, a, b: _pack(code, a, b, -32768, 32767, I16),
    "packuswb": lambda code, a, b: _pack(code, a, b, 0, 255, I8),
}
INTRINSICS |= {"pmaddubs.w": INTRINSICS["pmadd.ub.sw"], "pmaddw.d": INTRINSICS["pmadd.wd"]}


def _emulated_call(original):
    def call(code, name, returns, *arguments):
        if not name.startswith("llvm.x86."):
            return original(code, name, returns, *arguments)
        module, emulated = code.function.module, name.replace("llvm.", "emulated.")
        if emulated not in module.globals:
            body = Code(module, emulated, returns, [argument.type for argument in arguments])
            body.ir.ret(next(rule for key, rule in INTRINSICS.items() if key in name)(body, *body.arguments))
        return original(code, emulated, returns, *arguments)

    return call


def engine_for(model, name, monkeypatch):
    """Native code for a target: the real thing where this CPU can run it."""
    target = EVERY_TARGET[name]
    if name in FOREIGN and name not in host_targets():
        return Emulated(model, name)
    with monkeypatch.context() as patch:
        if _missing(target):
            patch.setattr(Code, "call", _emulated_call(Code.call))
            target = replace(target, cpu=host_target().cpu, features=host_target().features)
        return native.Native(model, compile_for_python(Schedule(model, target)), target)


def run(engine, model, pixels, speed="auto"):
    logits, exits = np.empty((len(pixels), len(model.classes)), np.float32), np.empty(len(pixels), np.int32)
    engine.run(pixels, logits, exits, speed)
    return logits, exits

"""Links an exported library with another system's C compiler, and runs it under QEMU."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from edgesift.exchange.c_library import export_c
from edgesift.model import SPEEDS

SYSTEMS = {
    "neon": ("aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a72"),
    "neon-dot": ("aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a76"),
    "armv7": ("arm-linux-gnueabihf-gcc -marm", "qemu-arm -cpu cortex-a9"),
    "cortex-m4": (
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -Wl,-z,noexecstack "
        "-Wl,--section-start=.vectors=0,-Ttext=0x21000000",
        # A whole board, since qemu-arm 7.2 cannot start a program on an M-profile CPU.
        "qemu-system-arm -machine mps2-an386 -nodefaults -display none -semihosting -kernel",
    ),
    "riscv32": (
        "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 -Wl,--no-relax",
        "qemu-riscv32 -cpu sifive-e31",
    ),
    "generic": ("x86_64-linux-gnu-gcc", "qemu-x86_64 -cpu qemu64"),
    "avx2": ("x86_64-linux-gnu-gcc", "qemu-x86_64 -cpu max"),
}
"""For each target that QEMU can run, the C compiler and the emulator."""
FOREIGN = tuple(SYSTEMS)[:5]


def tools_for(target):
    commands = [command.split() for command in SYSTEMS[target]]
    for program, *_ in commands:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    return commands


class Emulated:
    """Stands in for `Native`."""

    def __init__(self, model, target):
        compiler, emulator = tools_for(target)
        self._folder = TemporaryDirectory()
        folder = Path(self._folder.name)
        self.exported, self.program = export_c(model, folder, "test", target), folder / "driver"
        self._command = [*emulator, self.program]
        self._reply = np.dtype(
            [
                ("exit", "i4"),
                ("confidence", "f4"),
                ("logits", "f4", (len(model.classes),)),
                ("label", "i4"),
                ("stack", "i4"),
                ("unfamiliar", "i4"),
                ("where", "f4", (len(model.classes), 4)),
            ]
        )
        flags = ["-O1", "-ffreestanding", "-nostdlib", "-static", "-fno-stack-protector", f"-I{folder}"]
        sources = [Path(__file__).with_name("driver.c"), folder / "libsift_test.a", "-lgcc"]
        subprocess.run([*compiler, *flags, *sources, "-o", self.program], check=True)

    def replies(self, pixels, speed):
        sent = np.int32(speed).tobytes() + pixels.tobytes()
        done = subprocess.run(self._command, input=sent, stdout=subprocess.PIPE, check=True, timeout=300)
        return np.frombuffer(done.stdout, self._reply)

    def check(self, pixels, unfamiliar):
        unfamiliar[:] = self.replies(pixels, 0)["unfamiliar"]

    def run(self, pixels, logits, exits, speed):
        replies = self.replies(pixels, SPEEDS.index(speed))
        logits[:], exits[:] = replies["logits"], replies["exit"]
        np.testing.assert_array_equal(replies["label"], logits.argmax(axis=1))
        assert replies["stack"].max() <= (self.exported.stack_bytes or np.inf) + 32

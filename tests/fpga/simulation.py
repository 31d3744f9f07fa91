"""Running exported test benches under Verilator."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple


class Passed(NamedTuple):
    images: int
    cycles: int
    predicted: int
    latency: int


def build(folder, optimise="-O0", runtime=None):
    """`runtime` is a folder built before, from which Verilator's own objects, the slow part, come."""
    reused = list((runtime / "obj_dir").glob("verilated*.o")) if runtime else []
    (folder / "obj_dir").mkdir(exist_ok=True)
    for path in reused:
        shutil.copy(path, folder / "obj_dir")
    flags = [f"OPT_FAST={optimise}", "OPT_GLOBAL=-O0", "VM_PARALLEL_BUILDS=0"]
    flags += [f"--old-file={path.name}" for path in reused]
    command = ["verilator", "--binary", "-MAKEFLAGS", " ".join(flags), "testbench.v", "accelerator.v"]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"MAKEFLAGS": ""}
    )
    assert done.returncode == 0, done.stderr[-3000:]


def run(folder):
    """The bench's figures. An AssertionError holds its complaint if it fails."""
    done = subprocess.run([folder / "obj_dir/Vtestbench"], cwd=folder, capture_output=True, text=True)
    verdict = re.search("PASS: .*", done.stdout)
    assert done.returncode == 0 and verdict, done.stdout + done.stderr
    return Passed(*map(int, re.findall(r"\d+", verdict[0])))

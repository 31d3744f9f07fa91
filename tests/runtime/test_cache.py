import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgesift
from edgesift.compiler.backends import cpython
from edgesift.model import save_model
from edgesift.model.interpreter import interpret
from edgesift.runtime import cache
from tests.graphs import random_pixels, with_exits


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "edgesift" / "code"


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Saves a model, loads it and checks its answers. Says whether that took the compiler."""
    calls, real = [], cpython.compile_for_python
    monkeypatch.setattr(cpython, "compile_for_python", lambda schedule: calls.append(1) or real(schedule))

    def load(model=None, target=None):
        model = model or with_exits()
        calls.clear()
        save_model(model, tmp_path / "m.sift")
        pixels = random_pixels(model)
        logits = edgesift.load(tmp_path / "m.sift", target).run(pixels).logits
        np.testing.assert_array_equal(logits, interpret(model, pixels)[0])
        return bool(calls)

    return load


def test_only_the_same_model_on_the_same_target_is_reused(folder, compiles):
    other = with_exits()
    other.ops[0].weights[0] *= -1
    assert [compiles(), compiles(), compiles(other), compiles(target="generic")] == [True, False, True, True]
    assert {path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())} == {0o700, 0o600}


def test_a_few_images_are_interpreted_until_there_is_code(folder, tmp_path, monkeypatch):
    def is_interpreted(count, target=None):
        return edgesift.load(tmp_path / "m.sift", target, expected_images=count).target == "reference"

    save_model(with_exits(), tmp_path / "m.sift")
    assert is_interpreted(4) and not folder.exists()
    assert not is_interpreted(1, "generic")
    assert [is_interpreted(5), is_interpreted(1)] == [False, False]
    shutil.rmtree(folder)
    monkeypatch.setattr("edgesift.model.costs.macs", lambda model, ops: 10**9)
    assert [is_interpreted(1), is_interpreted(2)] == [True, False]


def test_another_process_runs_the_kept_code(folder, compiles, tmp_path):
    compiles()
    script = (
        "import sys, edgesift, numpy; result = edgesift.load('m.sift').run(numpy.zeros((12, 10, 3), 'u1'));"
        "print('edgesift.compiler.kernels' in sys.modules, result.logits.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == f"False {interpret(with_exits(), np.zeros((1, 12, 10, 3), 'u1'))[0][0].tolist()}\n"


@pytest.mark.parametrize("harm", ["cut", "flipped", "open file", "open folder", "another's"])
def test_code_that_is_damaged_or_not_private_is_never_run(folder, compiles, harm, monkeypatch):
    compiles()
    (entry,) = folder.iterdir()
    content = entry.read_bytes()
    match harm:
        case "cut":
            entry.write_bytes(content[:5])
        case "flipped":
            entry.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        case "open file":
            entry.chmod(0o620)
        case "open folder":
            folder.chmod(0o777)
        case "another's":
            monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert compiles()
    assert compiles() == (harm in ("open folder", "another's"))


def test_a_folder_that_cannot_be_made_costs_only_time(folder, compiles):
    folder.parent.write_text("a file")
    assert compiles()


def test_a_user_with_no_home_compiles_every_time(compiles, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert [compiles(), compiles()] == [True, True]
    assert list(tmp_path.iterdir()) == [tmp_path / "m.sift"]


UPGRADED_WHILE_RUNNING = """
import pathlib, sys, edgesift
edgesift.load("m.sift")
with pathlib.Path(edgesift.__file__).parent.joinpath("compiler/backends/cpython.py").open("a") as source:
    source.write("# A new version.")
edgesift.load("m.sift")
try:
    edgesift.load("other.sift")
except edgesift.EdgesiftError as error:
    print(error)
"""


@pytest.mark.parametrize("has_compiled", [False, True])
def test_an_upgrade_under_a_running_process_never_mixes_two_versions(
    folder, compiles, tmp_path, has_compiled
):
    shutil.copytree(Path(edgesift.__file__).parent, tmp_path / "edgesift-copy" / "edgesift")
    compiles()
    if has_compiled:
        shutil.rmtree(folder)
    save_model(with_exits((0.75, 0.5)), tmp_path / "other.sift")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "edgesift-copy")}
    command = [sys.executable, "-P", "-c", UPGRADED_WHILE_RUNNING]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert ("restart it" in printed) == (not has_compiled)
    assert len(list(folder.iterdir())) == 1


def test_a_process_that_may_not_make_memory_executable_says_so(folder, compiles, tmp_path):
    compiles()
    script = (
        "import ctypes, sys; PR_SET_MDWE = 65\n"
        "if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))): sys.exit(77)\n"
        "from edgesift.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "bench", "m.sift"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert done.returncode == 2
    assert "MemoryDenyWriteExecute" in done.stderr


def test_the_entry_used_longest_ago_makes_room(folder, compiles, monkeypatch):
    first, second, third = (with_exits((level, 0.5)) for level in (0.6, 0.7, 0.8))
    compiles(first)
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    assert [compiles(each) for each in (second, first, third, first, second)] == [
        True,
        False,
        True,
        False,
        True,
    ]

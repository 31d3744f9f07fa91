import logging
import os
from itertools import filterfalse

import platformdirs
import pytest

from edgesift.compiler.targets import host_targets
from tests.compiler.cross import FOREIGN

# The peers report usage to their makers unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    # Downloaded networks may stay where they are.
    os.environ.setdefault("HF_HOME", str(platformdirs.user_cache_path("huggingface")))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def caplog(caplog):
    # Quieting NNCF also raises the level of pytest's own handler, for all the tests that follow.
    caplog.handler.setLevel(logging.NOTSET)
    return caplog


def pytest_addoption(parser):
    parser.addoption(
        "--every-case", action="store_true", help="Run all random graphs on emulated targets too."
    )


def pytest_collection_modifyitems(config, items):
    """Of the numbered cases, each target under QEMU takes its own fifth, and an emulated x86 one a half."""
    emulated = [name for name in ("avx512", "avx2-vnni") if name not in host_targets()]

    def is_left_out(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        number, target = given.get("seed", given.get("columns")), given.get("target")
        if number is None:
            return False
        if target in emulated:
            # In fours, since some tests take four kinds of weights in turn.
            return number // 4 % 2 != emulated.index(target)
        return target in FOREIGN and number % len(FOREIGN) != FOREIGN.index(target)

    if not config.getoption("--every-case"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = filterfalse(is_left_out, items)

import shutil

import pytest

from tests.fpga.simulation import build, run


@pytest.fixture(scope="session")
def simulate():
    """Builds and runs the test bench in a folder."""
    if not (shutil.which("verilator") and shutil.which("make") and shutil.which("g++")):
        pytest.skip("simulating hardware needs Verilator, make and g++")
    built = []

    def simulate(folder):
        build(folder, runtime=built[0] if built else None)
        built.append(folder)
        return run(folder)

    return simulate

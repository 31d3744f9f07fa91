"""The out-of-distribution check on every target, against its definition."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.compiler.targets import LIBRARY_TARGETS
from edgesift.model.familiarity import HASH_GRID, Familiarity, bits_to_nearest, describe
from tests.compiler.emulation import engine_for
from tests.graphs import Graph

SHAPES = [((4, 5, 1), 2), ((7, 9, 3), 3), ((32, 32, 3), 4), ((33, 47, 1), 16), ((150, 200, 3), 16)]


@pytest.mark.parametrize("target", LIBRARY_TARGETS)
@pytest.mark.parametrize(("shape", "grid"), SHAPES)
def test_each_bound_holds_to_the_last_unit(target, shape, grid, monkeypatch):
    """Each range ends exactly at one image's value, which an error of one would put outside."""
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(60, *shape), dtype=np.uint8)
    pixels[-1] = 255
    statistics, hashes = describe(pixels, grid)
    ordered = np.sort(statistics, axis=0).astype(np.int32)
    familiar = Familiarity(grid, ordered[3], ordered[-4])
    if grid == HASH_GRID:
        most_bits = int(np.sort(bits_to_nearest(hashes, hashes[:3]))[-12])
        familiar = replace(familiar, hashes=hashes[:3], most_bits=most_bits)
    graph = Graph(shape, 0)
    graph.dense(graph.global_average(graph.normalised()), 2)
    got, expected = np.empty(len(pixels), bool), familiar.is_unfamiliar(pixels)
    engine_for(replace(graph.model(), familiar=familiar), target, monkeypatch).check(pixels, got)
    assert 10 < expected.sum() < 50
    np.testing.assert_array_equal(got, expected)

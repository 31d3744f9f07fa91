import numpy as np
import pytest

from edgesift.compiler.targets import LIBRARY_TARGETS
from edgesift.model import SPEEDS
from edgesift.model.class_maps import NO_CELL, class_maps
from edgesift.runtime.reference import Reference
from tests.cell_graphs import every_kind_of_head
from tests.compiler.cross import Emulated
from tests.compiler.emulation import engine_for
from tests.graphs import random_pixels

MODEL = every_kind_of_head()
PIXELS = random_pixels(MODEL, 8)
EXITS = tuple(range(len(MODEL.stages)))


def answer(engine, image, speed):
    exits, cells = np.empty((), np.int32), np.empty(4, np.int32)
    engine.run(image, np.empty(4, np.float32), exits, speed, cells)
    return int(exits), cells.tolist()


def at_every_exit(engine, image):
    cells = np.empty((len(EXITS), 4), np.int32)
    list(engine.stages(image, EXITS, cells))
    return cells.tolist()


def test_the_model_has_the_cases_that_it_is_meant_to():
    maps = class_maps(MODEL)
    assert [each and MODEL.tensors[each.tensor].encoding.dtype for each in maps] == [
        *("float32", None, "float32", "float32", "uint8")
    ]
    assert maps[2].tensor == maps[0].tensor
    assert {answer(Reference(MODEL), image, "auto")[0] for image in PIXELS} == {0, 4}


@pytest.mark.parametrize("target", LIBRARY_TARGETS)
def test_every_target_finds_the_interpreters_cells(target, monkeypatch):
    engine, reference, maps = engine_for(MODEL, target, monkeypatch), Reference(MODEL), class_maps(MODEL)
    for speed in ("auto", "medium"):
        expected = [answer(reference, image, speed) for image in PIXELS]
        if isinstance(engine, Emulated):
            boxes = [
                [(0, 0, 0, 0) if cell == NO_CELL else maps[index].box(cell) for cell in cells]
                for index, cells in expected
            ]
            got = engine.replies(PIXELS, SPEEDS.index(speed))["where"]
            np.testing.assert_array_equal(got, np.float32(boxes))
        else:
            assert [answer(engine, image, speed) for image in PIXELS] == expected
    if not isinstance(engine, Emulated):
        for image in PIXELS:
            assert at_every_exit(engine, image) == at_every_exit(reference, image)

import base64
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from edgesift.model import Round, costs
from edgesift.report.pruning import reads_by_pixel
from tests.graphs import Graph
from tests.report.support import MARKUP, Page, mirror_model, report

ROUNDS = (Round(1, 1000, 0.8, True), Round(2, 4000, 0.9, True), Round(4, 2000, 0.9, False, chosen=True))


def test_the_page_plots_the_rounds_and_shows_the_pixels_that_are_read():
    model = mirror_model(["a", "b"], shape=(2, 3, 1), rounds=ROUNDS, notes={"target": MARKUP})
    page = Page(report(model, np.arange(12), [0, 1]))
    sizes = [line.get("points").split() for line in page.all("pruning", "polyline")[:2]]
    assert sizes == [["25.0,80.00", "50.0,20.00"], ["50.0,20.00", "100.0,60.00"]]
    assert [mark.get("cx") for mark in page.all("pruning", "circle")] == ["100.0%"] * 2
    assert MARKUP in page.text("pruning")
    assert "It reads 2 of 6 pixels" in page.text("pruning")
    content = base64.b64decode(page.all("pruning", "img")[0].get("src").split(",")[1])
    assert np.array(Image.open(io.BytesIO(content))).tolist() == [[255, 255, 0], [0, 0, 0]]


def test_a_convolution_reads_only_the_pixels_under_its_live_weights_and_areas():
    graph = Graph((4, 4, 1))
    graph.conv(graph.normalised(), 1, (2, 2))
    areas = np.zeros((1, 3, 3, 1), bool)
    areas[0, 1, :2] = True
    layer = graph.ops[-1] = replace(graph.ops[-1], areas=areas)
    layer.weights[0, 0] = 0
    graph.dense(layer.name, 2)
    model = graph.model()
    reads = reads_by_pixel(model, layer)
    assert reads.tolist() == [[0] * 4, [0] * 4, [1, 2, 1, 0], [0] * 4]
    assert reads.sum() == costs.macs(model, [layer])

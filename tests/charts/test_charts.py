from xml.etree import ElementTree

import numpy as np
import pytest

from edgesift.charts import linear_axis, log_axis
from edgesift.learn.model_search import frontier_svg
from edgesift.learn.model_search.metrics import Measured
from edgesift.learn.model_search.objective import Objective
from tests.report.support import MARKUP, mirror_model


def measured(name, percent, microseconds):
    return Measured(name, mirror_model("ab"), np.arange(100) < percent, np.ones(100), microseconds)


def test_axes_end_on_round_ticks():
    assert linear_axis(71, 94).ticks == [70, 75, 80, 85, 90, 95]
    axis = log_axis(0.3, 18)
    assert axis.ticks == pytest.approx([0.2, 0.5, 1, 2, 5, 10, 20])
    assert axis.place(2) == 50


@pytest.mark.parametrize("goal", [{}, {"accuracy": 0.9}, {"latency_us": 500}])
def test_a_search_plot_joins_the_pareto_front_and_rings_the_winner(goal):
    networks = [measured(MARKUP, 70, 12), measured("dominated", 65, 40), measured("large", 100, 300)]
    winner = measured("cascade", 91, 60)
    svg = ElementTree.fromstring(frontier_svg(networks, [winner], winner, Objective(**goal)))
    _, middle, _ = svg.find(".//{*}polyline").get("points").split()
    ring = svg.find(".//{*}g[@class='saved']/{*}circle")
    assert [float(ring.get(key)[:-1]) for key in ("cx", "cy")] == [float(at) for at in middle.split(",")]
    assert len(svg.findall(".//{*}line[@class='goal']")) == len(goal)
    assert f"0. {MARKUP}: 70.0% in 12.0 µs" in svg.itertext()

"""Accuracy against latency for every model of a search, with their Pareto front, as an SVG file."""

from collections.abc import Sequence

from edgesift.charts import linear_axis, log_axis, templates_of
from edgesift.learn.model_search.metrics import Measured
from edgesift.learn.model_search.objective import Objective


def frontier_svg(
    networks: Sequence[Measured], joined: Sequence[Measured], winner: Measured, aim: Objective
) -> str:
    everything = sorted([*networks, *joined], key=lambda each: (each.microseconds, -each.accuracy))
    times = [each.microseconds for each in everything] + ([aim.latency_us] if aim.latency_us else [])
    percents = [100 * each.accuracy for each in everything] + ([100 * aim.accuracy] if aim.accuracy else [])
    front: list[Measured] = []
    for each in everything:
        if not front or each.accuracy > front[-1].accuracy:
            front.append(each)
    template = templates_of(__package__).get_template("frontier.svg")
    return template.render(
        across=log_axis(min(times) / 1.1, max(times) * 1.1),
        up=linear_axis(max(0, min(percents) - 0.5), min(100, max(percents) + 0.5)),
        networks=networks,
        joined=joined,
        front=front,
        winner=winner,
        objective=aim,
    )

"""Accuracy against time for all that a search made, as an SVG file."""

import math
from collections.abc import Sequence

import jinja2

from edgesift.learn.model_search.metrics import Measured
from edgesift.learn.model_search.objective import Aim

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 700, 50, 350


def frontier_svg(networks: Sequence[Measured], joined: Sequence[Measured], winner: Measured, aim: Aim) -> str:
    everything = sorted([*networks, *joined], key=lambda each: (each.microseconds, -each.accuracy))
    times = [each.microseconds for each in everything] + ([aim.latency_us] if aim.latency_us else [])
    percents = [100 * each.accuracy for each in everything] + ([100 * aim.accuracy] if aim.accuracy else [])
    first, last = math.log10(min(times) / 1.3), math.log10(max(times) * 1.3)
    step = next((step for step in (1, 2, 5, 10) if max(percents) - min(percents) <= 7 * step), 20)
    low = step * math.ceil(min(percents) / step - 1.2)
    high = step * math.ceil(max(percents) / step + 0.01)

    def x(microseconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log10(microseconds) - first) / (last - first), 1)

    def y(share: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * (100 * share - low) / (high - low), 1)

    frontier: list[Measured] = []
    for each in everything:
        if not frontier or each.accuracy > frontier[-1].accuracy:
            frontier.append(each)
    ticks = [
        digit * 10.0**power for power in range(math.floor(first), math.ceil(last)) for digit in (1, 2, 3, 5)
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("frontier.svg").render(
        x=x,
        y=y,
        box={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        times=[tick for tick in ticks if first <= math.log10(tick) <= last],
        percents=[each for each in range(low, high + 1, step) if 0 <= each <= 100],
        networks=networks,
        joined=joined,
        frontier=frontier,
        winner=winner,
        aim=aim,
    )

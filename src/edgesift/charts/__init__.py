"""SVG charts for the report and for a search's plot: their axes, and Jinja with the macros that draw them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jinja2

_INTERVALS = 5


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    """The first and last are its ends."""
    scale: Callable[[float], float] = float

    def place(self, value: float) -> float:
        """In per cent of the axis's length."""
        low, at, high = map(self.scale, (self.ticks[0], value, self.ticks[-1]))
        return round(100 * (at - low) / (high - low), 2)


def linear_axis(low: float, high: float) -> Axis:
    step = round_up((high - low) / _INTERVALS)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return Axis([step * count for count in range(first, last + 1)])


def log_axis(low: float, high: float) -> Axis:
    ticks = [1 / round_up(1 / low)]
    while ticks[-1] < high:
        ticks.append(round_up(1.5 * ticks[-1]))
    return Axis(ticks, math.log)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= value)


def templates_of(package: str) -> jinja2.Environment:
    """A package's templates, which may import "chart.svg"."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(Axis=Axis, linear_axis=linear_axis, round_up=round_up, zip=zip)
    return templates

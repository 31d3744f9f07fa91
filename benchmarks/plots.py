"""The manual's plots, which need the `plots` extra."""

from contextlib import contextmanager

from matplotlib import rc_context
from matplotlib.figure import Figure


@contextmanager
def plot(path, across, up, legend="best"):
    with rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 9}
    ):
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=across, ylabel=up)
        axes.grid(color="0.9", which="both")
        axes.set_axisbelow(True)
        yield axes
        axes.legend(loc=legend)
        figure.savefig(path, metadata={"Date": None})

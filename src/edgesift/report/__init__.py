"""One self-contained HTML page on how well a model does, and how fast."""

from edgesift.report.page import Origin, render_report

__all__ = ["Origin", "render_report"]

"""One self-contained HTML page on how well a model does, and how fast."""

from edgesift.report.page import Origin as Origin
from edgesift.report.page import render_report as render_report

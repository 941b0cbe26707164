"""Charts drawn straight to SVG. Each lays itself out for a given width, so its text never shrinks."""

from halengine.report.charts.bars import Balance, Histograms, Strip
from halengine.report.charts.canvas import Chart
from halengine.report.charts.forest import Forest, Interval
from halengine.report.charts.funnel import Funnel
from halengine.report.charts.lines import Lines, Series

__all__ = ["Balance", "Chart", "Forest", "Funnel", "Histograms", "Interval", "Lines", "Series", "Strip"]

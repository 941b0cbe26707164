"""Stored results, shown to people: the HTML report, the same plots singly, plain text and CSV.

Nothing here computes a statistic. If a page needs a number, the step that owns it stores it.
"""

from halengine.report.files import csv_text, write_csv, write_whole
from halengine.report.page import write_report
from halengine.report.text import summary

__all__ = ["csv_text", "summary", "write_csv", "write_report", "write_whole"]

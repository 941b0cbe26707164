"""Stored results, shown to people: the report as HTML or Word, its plots singly, plain text and CSV.

Nothing here computes a statistic. If a page needs a number, the step that owns it stores it.
"""

from halengine.report.files import csv_text, write_csv, write_whole
from halengine.report.text import summary
from halengine.report.writing import write_report, write_report_tables, write_reports

__all__ = [
    "csv_text",
    "summary",
    "write_csv",
    "write_report",
    "write_report_tables",
    "write_reports",
    "write_whole",
]

"""The results as plain text, for a terminal."""

import re
import textwrap
from typing import Any

from halengine.arrays import Tables
from halengine.report import words
from halengine.report.numbers import p_value
from halengine.report.opening import opening, stated_test
from halengine.report.record import Record, grouped

WIDTH = 100
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def summary(tables: Tables, manifest: dict[str, Any]) -> str:
    """The answer, every estimate, and every warning."""
    record = Record(tables, manifest)
    start = opening(record)
    warnings = grouped(record.rows("findings", severity="warning"), "message")
    remarks = [doubt for doubt in start.doubts if doubt not in warnings]
    for message, found in warnings.items():
        names = words.listing([name for name in grouped(found, "analysis") if name], 3)
        remarks.append(f"{words.with_units('Warning', names)}: {message}")
    remarks += [f"{row['analysis']}: {stated_test(record, row)}" for row in record.rows("subgroup_tests")]
    notes = record.rows("findings", severity="note")
    remarks += dict.fromkeys(row["message"] for row in notes if row["code"].startswith("negative_control"))
    parts = [
        "\n".join(_filled(sentence) for sentence in start.answers),
        _estimates(record),
        "\n".join(_filled(f"- {remark}", "  ") for remark in remarks),
    ]
    return "\n\n".join(part for part in parts if part)


def _filled(text: str, indent: str = "") -> str:
    # A flag is never split across lines, so that a search of a log finds it.
    glued = re.sub(r"not (supported|valid)", "not\0\\1", CONTROL_CHARACTER.sub(" ", text))
    return textwrap.fill(glued, WIDTH, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")


def _estimates(record: Record) -> str:
    usual = words.interval(record.analyses[record.primary[0]])
    lines = [["analysis", "contrast", f"estimate ({usual})", "p-value"]]
    for measure, rows in grouped(
        record.rows("estimates"), lambda row: words.measure(record, row["analysis"])
    ).items():
        lines.append([measure])
        for row in rows:
            cell, kind = (
                words.estimate(record, row, rows[0]),
                words.interval(record.analyses[row["analysis"]]),
            )
            shown = ", ".join(filter(None, [cell.text, cell.detail or kind * (kind != usual), cell.flag]))
            lines.append(
                [f"  {row['analysis']}", words.contrast(record, row), shown, p_value(row["p_value"])]
            )
    widths = [
        max(map(len, column)) for column in zip(*(line for line in lines if len(line) > 1), strict=True)
    ]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join(CONTROL_CHARACTER.sub(" ", line) for line in padded)

"""The results as plain text, for a terminal."""

from typing import Any

from halengine.arrays import Tables
from halengine.report.numbers import estimate_text
from halengine.report.record import Record


def summary(tables: Tables, manifest: dict[str, Any]) -> str:
    """The answer, every estimate and every warning."""
    record = Record(tables, manifest)
    lines = [
        f"{row['analysis']}  {row['contrast']}  {estimate_text(row['estimate'], row['lower'], row['upper'])}"
        + ("" if row["supported"] else "  not supported")
        for row in record.rows("estimates")
    ]
    return "\n".join(
        [*lines, *(f"Warning: {row['message']}" for row in record.rows("findings", severity="warning"))]
    )

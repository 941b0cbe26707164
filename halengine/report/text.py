"""The results as plain text, for a terminal. This is the analyst's view: it has stored names and remedies."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from halengine.arrays import Tables
from halengine.errors import did_you_mean
from halengine.report import measures, words
from halengine.report.numbers import p_value
from halengine.report.opening import Opening, non_inferiority, opening, stated_test
from halengine.report.record import Record, grouped
from halengine.report.sections.estimates import listed_estimates

WIDTH = 100
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def summary(tables: Tables, manifest: dict[str, Any]) -> str:
    """The answer, every estimate, and every warning."""
    record = Record(tables, manifest)
    start = opening(record)
    parts = [
        "\n".join(_filled(sentence) for sentence in start.answers),
        _estimates(record),
        "\n".join(_filled(f"- {remark}", "  ") for remark in for_analyst(record, start)),
    ]
    return "\n\n".join(part for part in parts if part)


def for_analyst(record: Record, start: Opening) -> Iterator[str]:
    """All that the analyst should read before quoting the answer."""
    for remark in [*start.warnings, *start.other_warnings]:
        lead = words.with_units(remark.severity.title(), words.listing(remark.analyses, 3))
        yield f"{lead}: {remark.for_analyst}"
    yield from start.cautions
    for row in record.rows("estimates"):
        if row["analysis"] not in record.primary and (verdict := non_inferiority(record, row)):
            yield f"{row['analysis']}, {words.contrast(record, row)}: {verdict}"
    for row in record.rows("subgroup_tests"):
        yield f"{row['analysis']}: {stated_test(record, row)}"
    for remark in start.others:
        if remark.severity == "note" and remark.code.startswith("negative_control"):
            yield remark.for_analyst
    yield from _stray_labels(record)


def _stray_labels(record: Record) -> Iterator[str]:
    """A list of labels may serve many studies, so only a likely slip is pointed out."""
    labelled, study = record.study.get("labels", {}), record.study
    columns = [own[key] for own in record.layout["outcomes"] for key in ("name", "column", "time", "status")]
    used = [name for name in (record.layout["treatment"], *columns, *record.covariates) if name]
    known = {*used, *record.analyses, *study.get("sources", ()), *study["covariates"], study["cluster"]}
    for name in labelled:
        if name not in known and (hint := did_you_mean(name, (own for own in used if own not in labelled))):
            yield f"`labels` names {name!r}, which the study does not use.{hint}"


def _filled(text: str, indent: str = "") -> str:
    # A flag is never split across lines, so that a search of a log finds it.
    glued = re.sub(r"not (supported|valid)", "not\0\\1", CONTROL_CHARACTER.sub(" ", text))
    return textwrap.fill(glued, WIDTH, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")


def _estimates(record: Record) -> str:
    usual, listed = words.interval(record.analyses[record.primary[0]]), listed_estimates(record)
    tests = {"p_value": "p-value"} | (
        {"p_adjusted": "adjusted"} if any(r.get("p_adjusted") is not None for r in listed) else {}
    )
    lines = [["analysis", "contrast", f"estimate ({usual})", *tests.values()]]
    for measure, rows in grouped(listed, lambda row: measures.measure(record, row["analysis"])).items():
        lines.append([measure])
        for row in rows:
            cell, kind = measures.estimate(record, row), words.interval(record.analyses[row["analysis"]])
            shown = ", ".join(filter(None, [cell.text, cell.detail or kind * (kind != usual), cell.flag]))
            contrast = ", ".join(filter(None, [words.contrast(record, row), words.whom(record, row)]))
            lines.append([f"  {row['analysis']}", contrast, shown, *(p_value(row[key]) for key in tests)])
    widths = [
        max(map(len, column)) for column in zip(*(line for line in lines if len(line) > 1), strict=True)
    ]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join(CONTROL_CHARACTER.sub(" ", line) for line in padded)

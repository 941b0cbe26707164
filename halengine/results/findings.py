"""Notes and warnings about data and analyses, kept as data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pandas as pd


@dataclass(frozen=True)
class Finding:
    """Something the reader should know. The message may hold aggregates, never a patient's values."""

    severity: Literal["note", "warning"]
    code: str
    message: str
    disqualifies: bool = False
    """The data cannot carry the estimate, so `supported` is false."""


def note(code: str, message: str) -> Finding:
    return Finding("note", code, message)


def warning(code: str, message: str) -> Finding:
    return Finding("warning", code, message)


def unsupported(code: str, message: str) -> Finding:
    return Finding("warning", code, message, disqualifies=True)


def findings_table(findings: Iterable[Finding]) -> pd.DataFrame:
    rows = dict.fromkeys((item.severity, item.code, item.message) for item in findings)
    return pd.DataFrame(list(rows), columns=["severity", "code", "message"], dtype="str")

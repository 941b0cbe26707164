"""The report as one HTML file."""

import os
from html import escape
from typing import Any

from halengine.arrays import Tables
from halengine.report.files import write_whole
from halengine.report.text import summary


def write_report(tables: Tables, manifest: dict[str, Any], path: str | os.PathLike[str]) -> None:
    title, body = escape(manifest["study"]["name"]), escape(summary(tables, manifest))
    write_whole(path, f'<!doctype html><meta charset="utf-8"><title>{title}</title><pre>{body}</pre>')

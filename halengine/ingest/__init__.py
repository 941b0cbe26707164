"""The ingest stage: from a study file's sources to typed tables of the columns it uses."""

from halengine.ingest.limits import SourceUnavailable
from halengine.ingest.source import OpenSource, fuse, open_source, read_cohort, read_source
from halengine.ingest.study import load_study

__all__ = [
    "OpenSource",
    "SourceUnavailable",
    "fuse",
    "load_study",
    "open_source",
    "read_cohort",
    "read_source",
]

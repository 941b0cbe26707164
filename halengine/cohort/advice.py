"""Remedies in the terms of the interface in use: `analyze` has none of a source's keys."""

from dataclasses import dataclass

from halengine.spec.sources import StudyFile
from halengine.spec.study import Study


@dataclass(frozen=True)
class Advice:
    """Phrases that end a sentence such as "Leave the row out ..." or "Map it ..."."""

    by_filter: str
    by_recoding: str
    by_scaling: str
    by_renaming: str
    as_missing: str
    for_commas: str
    for_dates: str
    for_elapsed: str


FOR_FILES = Advice(
    by_filter="with `where`",
    by_recoding="with `recode`",
    by_scaling="with `scale` or `recode`",
    by_renaming="with `columns`",
    as_missing="declare it under `missing`",
    for_commas="Correct it, or set the source's `decimal`",
    for_dates="Write dates as YYYY-MM-DD, or set the source's `date_format`",
    for_elapsed="query = 'SELECT *, ended - began AS days FROM data'",
)
FOR_FRAMES = Advice(
    by_filter="of the DataFrame",
    by_recoding="in the DataFrame",
    by_scaling="in the DataFrame",
    by_renaming="in the DataFrame",
    as_missing="replace it with NaN",
    for_commas="Convert the column to numbers",
    for_dates="Convert the column with pandas.to_datetime and a `format`",
    for_elapsed='data["days"] = data["ended"] - data["began"]',
)


def advice_for(study: Study) -> Advice:
    return FOR_FILES if isinstance(study, StudyFile) else FOR_FRAMES

"""A CDM as a study's source."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cells import fold
from halengine.cohort.codes import CODES
from halengine.cohort.linkage import check_takes_codes
from halengine.cohort.source import EXCLUDED, ROW
from halengine.errors import InputError, did_you_mean, refuse
from halengine.ingest.assemble import assemble
from halengine.ingest.databases import from_result
from halengine.ingest.files import SUFFIXES, Hashed
from halengine.ingest.request import Request
from halengine.ingest.source import VOLATILE, OpenSource
from halengine.omop.checks import concept_problems, record_findings
from halengine.omop.cohort import NewUsers
from halengine.omop.databases import Cdm, open_files, open_postgres, table_files
from halengine.omop.periods import long_table
from halengine.pipeline.keys import content_key
from halengine.results.findings import Finding, note, warning
from halengine.spec.omop import PERSON_COLUMNS, Omop
from halengine.spec.study import Outcome


@dataclass(frozen=True)
class OpenCdm(OpenSource):
    stored: dict[str, list[Path]] | Path | None = None
    """Each table's files, or a DuckDB file. None for PostgreSQL."""

    @property
    def omop(self) -> Omop:
        assert self.request.source.omop is not None
        return self.request.source.omop

    @property
    def key(self) -> str | None:
        key = super().key
        return (
            None
            if key is None or self._has_volatile_view()
            else content_key(key, self._prior(), self._periods())
        )

    def _has_volatile_view(self) -> bool:
        if not isinstance(self.stored, Path):
            return False
        with self._open() as cdm:
            views = cdm.select("SELECT sql AS name FROM duckdb_views() WHERE NOT internal")
        return any(map(VOLATILE.search, views["name"].to_pylist()))

    def _tables(self, findings: list[Finding]) -> Tables:
        request, omop = self.request, self.omop
        with self._open() as cdm:
            refuse(list(concept_problems(cdm, omop)))
            users = NewUsers(cdm, omop, self._prior())
            reasons, origin = users.exclusions, f"the cohort of source {request.name!r}"
            table, person = (
                long_table(users, *periods)
                if (periods := self._periods())
                else (users.table(), np.arange(len(reasons)))
            )
            tables = assemble(request, [from_result(origin, table, request.wanted())])
            frame = tables["row_source"]
            places = person[frame[ROW].to_numpy() - 1]
            frame[EXCLUDED] = _first_reason(reasons[places], frame.get(EXCLUDED))
            if omop.windows:
                cells, tables["code_names"] = users.codes(np.bincount(places, frame[EXCLUDED].isna()) > 0)
                frame[CODES] = cells.array.take(places)
            findings += [*record_findings(cdm), *_outcome_findings(users)]
        return tables

    def _open(self) -> AbstractContextManager[Cdm]:
        source = self.request.source
        if self.stored is None:
            return open_postgres(str(source.url_env), source.in_schema)
        return open_files(
            f"the CDM of source {self.request.name!r}", self.stored, source.in_schema, source.date_format
        )

    def _prior(self) -> list[str]:
        request, omop = self.request, self.omop
        if omop.exclude_prior is not None:
            return list(omop.exclude_prior)
        if not request.study.outcome:
            raise InputError("A simulation cannot see which outcomes exclude. List them in `exclude_prior`.")
        return self._behind(request.study.outcome)

    def _behind(self, outcomes: Sequence[Outcome]) -> list[str]:
        """The design's outcomes whose columns these read."""
        used = {fold(self.request.header(name)) for outcome in outcomes for name in outcome.columns}
        return [name for name in self.omop.outcomes if used & {fold(name), fold(f"{name}_days")}]

    def _periods(self) -> tuple[str, list[str], int] | None:
        """For a long table: its column of periods, the outcomes in use, and the last period."""
        study = self.request.study
        if not isinstance(study.period, str):
            return None
        horizon = max(ceil(outcome.horizon or 1) for outcome in study.outcomes)
        return self.request.header(study.period), self._behind(study.outcomes), horizon


def open_cdm(request: Request, folder: Path) -> OpenCdm:
    """Find and hash the files that are read. A CDM may be of any size."""
    source = request.source
    if source.omop and source.omop.windows:
        check_takes_codes(request.study, len(request.study.sources), "Set `windows = []`", by_id=False)
    refuse(list(_period_problems(request)))
    if not source.path:
        return OpenCdm(request, {}, [])
    path = folder / Path(source.path[0]).expanduser()
    stored = find_cdm(path, source.path[0])
    if isinstance(stored, Path):
        paths = [own for own in (path, path.with_name(f"{path.name}.wal")) if own.exists()]
    elif source.in_schema:
        raise InputError(f"`schema` is for a database, and {source.path[0]} is a folder. Remove it.")
    else:
        paths = [part for parts in stored.values() for part in parts]
    home = path if path.is_dir() else path.parent
    hashed = [Hashed.of(own.relative_to(home).as_posix(), own, is_database=True) for own in paths]
    return OpenCdm(request, {}, hashed, stored)


def _period_problems(request: Request) -> Iterator[str]:
    study, omop = request.study, request.source.omop
    if study.period is None or omop is None:
        return
    if not isinstance(study.period, str) or fold(study.period) in map(fold, [*PERSON_COLUMNS, *omop.sought]):
        yield 'With `omop`, give `period` a new name, such as "month", and its length in `period_days`.'
    if omop.follow_up == "treatment":
        yield "With `period`, the analysis allows for those who stop treatment. Remove `follow_up`."
    if any(outcome.type != "time_to_event" for outcome in study.outcomes):
        yield 'With `omop` and `period`, give each outcome type = "time_to_event".'


def find_cdm(path: Path, written: str) -> dict[str, list[Path]] | Path:
    if path.is_dir():
        return table_files(path)
    if path.is_file() and path.suffix.lower() in SUFFIXES["duckdb"].split():
        return path
    if path.exists():
        raise InputError(f"{written} is no CDM. Name the folder of its tables, or a DuckDB file.")
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = did_you_mean(path.name, neighbours) or " Paths are relative to the study file."
    raise InputError(f"There is no CDM at {written}.{hint}")


def _first_reason(design: pd.Categorical, where: pd.Series | None) -> pd.Categorical:
    """The design's criteria come before those of `where`."""
    if where is None:
        return design
    later = where.cat.codes.to_numpy()
    codes = np.where((design.codes < 0) & (later >= 0), later + len(design.categories), design.codes)
    return pd.Categorical.from_codes(codes, [*design.categories, *where.cat.categories])


def _outcome_findings(users: NewUsers) -> Iterator[Finding]:
    if unrecorded := [name for name in users.omop.sought if np.isnan(users.first_record(name)).all()]:
        yield warning(
            "never_recorded",
            f"Nobody who had the drugs has any record of {', '.join(map(repr, unrecorded))}. "
            "Check that the concepts are standard ones.",
        )
    if len(users.prior) > 1:
        yield note(
            "shared_exclusions",
            f"A history of any of {', '.join(map(repr, users.prior))} excludes a person from every analysis. "
            "Use a study for each outcome to give each its own cohort.",
        )

"""One source of a study, from its files' hashes to its typed table."""

import hashlib
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Tables
from halengine.cohort.build import build_cohort, source_order
from halengine.cohort.cohort import Cohort
from halengine.cohort.source import EXCLUDED, FILE, ROW, locate
from halengine.errors import InputError, refuse
from halengine.findings import Finding, findings_table, note
from halengine.keys import content_key
from halengine.spec.sources import StudyFile
from tasks import sql
from tasks.ingest.databases import read_duckdb, read_postgres
from tasks.ingest.eligibility import Criterion, exclusions
from tasks.ingest.files import Found, Hashed, find_files
from tasks.ingest.join import run_query
from tasks.ingest.limits import check_size
from tasks.ingest.raw import Raw
from tasks.ingest.request import Request
from tasks.ingest.values import Coding, Typist, stack

READER_PACKAGES = ("beautifulsoup4", "duckdb", "pyarrow", "pyreadstat", "python-calamine")
VOLATILE = re.compile(
    r"\b(current_\w+|local(time|timestamp)|(now|today|random|age|\w*uuid\w*)\s*\(|sample\s)", re.I
)


@dataclass(frozen=True)
class OpenSource:
    """A source whose files have been found and hashed, but not parsed."""

    request: Request
    files: Mapping[str, list[Found]]
    hashed: list[Hashed]

    @property
    def key(self) -> str | None:
        """A hash of all that decides `read`; None if only reading can tell, as for a server's tables."""
        request, source = self.request, self.request.source
        statements = [source.query or "", *(rule.text for rule in (*request.rules, *request.trial_rules))]
        if source.url_env or any(map(VOLATILE.search, statements)):
            return None
        codings = [(name, repr(request.coding(name))) for name in request.names]
        files = [(file.name, file.sha256) for file in self.hashed]
        asked = [
            request.name,
            repr(request.wanted()),
            codings,
            request.study.id,
            statements,
            len(request.rules),
        ]
        return content_key(_reader_fingerprint(), files, source.model_dump(mode="json"), asked)

    @property
    def inputs(self) -> pd.DataFrame:
        rows = [(self.request.name, file.name, file.size, file.sha256) for file in self.hashed]
        types = {"source": "str", "file": "str", "bytes": "int64", "sha256": "str"}
        return pd.DataFrame(rows, columns=list(types)).astype(types)

    def read(self) -> Tables:
        """`row_source` has the columns in use, under the study's names, with ineligible rows flagged."""
        findings = _settings_findings(self.request)
        try:
            frame = _assemble(self.request, self._read_raw(findings))
        finally:
            for file in self.hashed:
                file.check_unchanged()
        return {"row_source": frame, "inputs": self.inputs, "findings": findings_table(findings)}

    def _read_raw(self, findings: list[Finding]) -> list[Raw]:
        source, wanted = self.request.source, self.request.wanted()
        if source.url_env:
            return [read_postgres(f"the query of source {self.request.name!r}", source, wanted)]
        found = self.files.get("data", []) if source.path else []
        if [file.format for file in found] == ["duckdb"]:
            with found[0].reading():
                return [read_duckdb(found[0].path, found[0].name, source, wanted)]
        if source.table:
            raise InputError("`table` is for a database. To choose an Excel sheet, use `sheet`.")
        if source.query:
            return [run_query(self.request, self.files, findings)]
        return [file.read(source, wanted) for file in found]


def open_source(study: StudyFile, name: str, folder: Path) -> OpenSource:
    """Find and hash a source's files. Relative paths start at `folder`, which holds the study file."""
    source_order(study, list(study.sources))
    request = Request(study, name)
    if study.outcome:  # A blinded study has none, and leaves their settings unused.
        refuse(list(request.misspelt_settings()))
    files = {alias: find_files(options, folder) for alias, options in study.sources[name].files().items()}
    hashed = {
        path: Hashed.of(part, path, is_database=found.format == "duckdb")
        for group in files.values()
        for found in group
        for part, path in found.parts().items()
    }
    return OpenSource(request, files, list(hashed.values()))


def read_source(study: StudyFile, name: str, folder: Path) -> Tables:
    return open_source(study, name, folder).read()


def fuse(study: StudyFile, snapshots: Mapping[str, Tables]) -> Cohort:
    """The cohort, from what was read of each source."""
    earlier = [Finding(*row) for name in sorted(snapshots) for row in snapshots[name]["findings"].to_numpy()]
    return build_cohort(study, {name: tables["row_source"] for name, tables in snapshots.items()}, earlier)


def read_cohort(study: StudyFile, folder: Path) -> Cohort:
    """Read every source and fuse them, with no store. One error lists the problems of all the sources."""
    snapshots, problems = {}, []
    for name in source_order(study, list(study.sources)):
        try:
            snapshots[name] = read_source(study, name, folder)
        except InputError as error:
            problems.append(str(error))
    refuse(list(dict.fromkeys(problems)))
    return fuse(study, snapshots)


@cache
def _reader_fingerprint() -> str:
    digest = hashlib.sha256(" ".join(map(version, READER_PACKAGES)).encode())
    for path in [Path(sql.__file__), *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _settings_findings(request: Request) -> list[Finding]:
    findings = []
    if unapplied := [rule.text for rule in request.trial_rules if rule not in request.rules]:
        message = (
            f"Source {request.name!r} is not held to the trial's criteria on columns other than covariates: "
            f"{'; '.join(unapplied)}. Add any that apply to its own `where`."
        )
        findings.append(note("trial_criteria", message))
    return findings


def _assemble(request: Request, raws: list[Raw]) -> pd.DataFrame:
    sizes = [len(raw.rows) for raw in raws]
    check_size(f"Source {request.name!r}", rows=sum(sizes))
    typists = [Typist(raw, request.source) for raw in raws]

    def typed(name: str, coding: Coding) -> pa.ChunkedArray:
        return stack([typist.column(request.header(name), coding) for typist in typists])

    def for_rule(mention: str, rule: Criterion) -> pa.ChunkedArray:
        name = request.known_as(mention)
        if any(raw.value_labels.get(request.header(name)) for raw in raws):
            return typed(
                name, replace(request.coding(name), named_values=rule.constants, prefers_labels=False)
            )
        return columns[name]

    present = [name for name in request.names if all(request.header(name) in raw.columns for raw in raws)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        pending = {name: pool.submit(typed, name, request.coding(name)) for name in present}
    refuse([str(error) for work in pending.values() if isinstance(error := work.exception(), InputError)])
    columns = {name: work.result() for name, work in pending.items()}

    origins, files = pd.factorize(np.array([raw.origin for raw in raws], dtype=object))
    frame = pd.DataFrame(
        {
            **{
                name: _series(columns[name], request.header(name), raws)
                for name in request.used
                if name in columns
            },
            FILE: pd.Categorical.from_codes(
                np.repeat(origins.astype(np.int32), sizes), files.astype(str), validate=False
            ),
            ROW: np.concatenate([raw.rows for raw in raws]),
        },
        copy=False,
    )
    if request.rules:
        frame[EXCLUDED] = exclusions(
            request.rules, for_rule, lambda name, rows: locate(frame, "", name, rows), len(frame)
        )
    if request.source.query or request.source.url_env:
        keys = [
            name
            for name in dict.fromkeys([request.study.id, *request.study.covariates, *request.used])
            if name in columns
        ]
        frame = _in_order(frame, pa.table({name: columns[name] for name in keys}))
    return frame


def _series(column: pa.ChunkedArray, header: str, raws: list[Raw]) -> pd.Series:
    if pa.types.is_integer(column.type) and column.null_count:
        return column.to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    series = column.to_pandas(date_as_object=False)
    return (
        series.astype("category")
        if all(pa.types.is_dictionary(raw.columns[header].type) for raw in raws)
        else series
    )


def _in_order(frame: pd.DataFrame, keys: pa.Table) -> pd.DataFrame:
    """A query promises no order, and the folds follow the rows: so put them in an order of their own."""
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    return frame.take(order).reset_index(drop=True)

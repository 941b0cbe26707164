"""One source of a study, from its files' hashes to its typed table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.build import build_cohort, source_order
from halengine.cohort.codes import CODES
from halengine.cohort.cohort import Cohort
from halengine.cohort.linkage import check_takes_codes, with_codes
from halengine.errors import InputError, refuse
from halengine.ingest.assemble import assemble
from halengine.ingest.databases import read_duckdb, read_postgres
from halengine.ingest.files import Found, Hashed, find_files
from halengine.ingest.join import run_query
from halengine.ingest.labels import swapped_between
from halengine.ingest.raw import Raw
from halengine.ingest.request import Request
from halengine.pipeline.keys import code_digest, content_key
from halengine.results.findings import Finding, findings_table, note
from halengine.spec.sources import StudyFile

READER_PACKAGES = ("beautifulsoup4", "duckdb", "pyarrow", "pyreadstat", "python-calamine")
VOLATILE = re.compile(
    r"current_\w|local(time|timestamp)|sample\s|'\s*(now|today|tomorrow|yesterday)\s*'"
    r'|\b(now|today|random|age|ago|\w*uuid\w*|\w+_timestamp|pg_\w+)"?\s*\(',
    re.IGNORECASE,
)
"""SQL whose result may change when its tables do not."""


@dataclass(frozen=True)
class OpenSource:
    """A source whose files have been found and hashed, but not parsed."""

    request: Request
    files: Mapping[str, list[Found]]
    hashed: list[Hashed]

    @property
    def key(self) -> str | None:
        """A hash of all that decides `read`; None if only reading can tell, as for a database's views."""
        request, source = self.request, self.request.source
        statements = [source.query or "", *(rule.text for rule in (*request.rules, *request.trial_rules))]
        is_database = source.url_env or any(file.format == "duckdb" for file in self.files.get("data", ()))
        if is_database or any(map(VOLATILE.search, statements)):
            return None
        codings = [(name, repr(request.coding(name))) for name in request.names]
        files = [(file.name, file.sha256) for file in self.hashed]
        asked = [
            request.name,
            repr(request.wanted()),
            codings,
            request.study.id,
            request.study.categorical,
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
        findings = _unapplied_criteria(self.request)
        try:
            tables = self._tables(findings)
        finally:
            for file in self.hashed:
                file.check_unchanged()
        return {**tables, "inputs": self.inputs, "findings": findings_table(findings)}

    def _tables(self, findings: list[Finding]) -> Tables:
        return assemble(self.request, self._read_raw(findings))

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
    if request.source.omop:
        from halengine.omop.source import open_cdm

        return open_cdm(request, folder)
    opened = _open(request, folder)
    if request.source.codes is None:
        return opened
    from halengine.ingest.codes import CodesRequest, WithCodes

    check_takes_codes(study, len(study.sources), "Remove `codes`")
    alone = study.model_copy(update={"sources": {name: request.source.of_codes()}})
    codes = _open(CodesRequest(alone, name), folder)
    return WithCodes(request, opened.files, list(dict.fromkeys([*opened.hashed, *codes.hashed])), codes)


def _open(request: Request, folder: Path) -> OpenSource:
    files = {alias: find_files(options, folder) for alias, options in request.source.files().items()}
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
    refuse(list(swapped_between({name: own["labels"] for name, own in snapshots.items() if "labels" in own})))
    earlier = [Finding(*row) for name in sorted(snapshots) for row in snapshots[name]["findings"].to_numpy()]
    frames = {name: tables["row_source"] for name, tables in snapshots.items()}
    cohort = build_cohort(
        study, {name: own.drop(columns=CODES, errors="ignore") for name, own in frames.items()}, earlier
    )
    for name in (name for name in frames if CODES in frames[name]):
        cohort = with_codes(cohort, frames[name][CODES], snapshots[name].get("code_names"))
    return cohort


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
    return " ".join([*map(version, READER_PACKAGES), code_digest(__name__)])


def _unapplied_criteria(request: Request) -> list[Finding]:
    unapplied = [rule.text for rule in request.trial_rules if rule not in request.rules]
    message = (
        f"Source {request.name!r} is not held to the trial's criteria on columns other than covariates: "
        f"{'; '.join(unapplied)}. Add any that apply to its own `where`."
    )
    return [note("trial_criteria", message)] if unapplied else []

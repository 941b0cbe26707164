"""A source with a second table, of codes. It is read as any source is."""

from dataclasses import dataclass
from functools import cached_property

from halengine.arrays import Tables
from halengine.cohort.codes import CODE, CODES
from halengine.cohort.linkage import link_codes
from halengine.ingest.coding import Coding
from halengine.ingest.eligibility import Criterion
from halengine.ingest.request import Request
from halengine.ingest.source import OpenSource
from halengine.pipeline.keys import content_key
from halengine.results.findings import Finding
from halengine.spec.sources import Files


class CodesRequest(Request):
    """Both columns are read as ids are, so that 250.0 and 250.00 stay two codes."""

    @cached_property
    def used(self) -> list[str]:
        return [str(self.study.id), CODE]

    @cached_property
    def patterns(self) -> list[str]:
        return []

    @cached_property
    def rules(self) -> tuple[Criterion, ...]:
        return ()

    def stored_coding(self, header: str, options: Files) -> Coding:
        if self.name_of(header) in self.used:
            return Coding(is_id=True)
        return super().stored_coding(header, options)


@dataclass(frozen=True)
class WithCodes(OpenSource):
    codes: OpenSource

    @property
    def key(self) -> str | None:
        keys = [super().key, self.codes.key]
        return content_key(keys) if all(keys) else None

    def _tables(self, findings: list[Finding]) -> Tables:
        tables = super()._tables(findings)
        frame, listed = tables["row_source"], self.codes._tables([])["row_source"]
        frame[CODES] = link_codes(self.request.study, frame, listed, findings).array
        return tables

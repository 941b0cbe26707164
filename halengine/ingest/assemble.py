"""From what the readers gave to one table under the study's names."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Ints
from halengine.cohort.source import EXCLUDED, FILE, ROW, locate
from halengine.errors import InputError, refuse
from halengine.ingest.eligibility import Criterion, exclusions
from halengine.ingest.limits import check_size
from halengine.ingest.raw import Raw
from halengine.ingest.request import Request
from halengine.ingest.values import Coding, Typist, stack


def assemble(request: Request, raws: list[Raw]) -> pd.DataFrame:
    """The columns in use, with where each row was found and why, if so, it is not eligible."""
    check_size(f"Source {request.name!r}", rows=sum(len(raw.rows) for raw in raws))
    table = _Stacked(request, [Typist(raw, request.source) for raw in raws])
    used = [name for name in request.used if name in table.columns]
    frame = pd.DataFrame({**{name: table.series(name) for name in used}, **table.origins()}, copy=False)
    if request.rules:
        frame[EXCLUDED] = exclusions(
            request.rules, table.for_rule, lambda name, rows: locate(frame, "", name, rows), len(frame)
        )
    if request.source.query or request.source.url_env:
        # A query promises no order, and folds follow the order of rows. Outcomes come late among the keys,
        # so that another outcome finds the same folds.
        keys = [
            name
            for name in dict.fromkeys([request.study.id, *request.study.covariates, *used])
            if name in used
        ]
        order = pc.sort_indices(pa.table(table.columns), [(name, "ascending") for name in keys])
        return frame.take(order.to_numpy()).reset_index(drop=True)
    return frame


@dataclass(frozen=True)
class _Stacked:
    """A source's files, one below the other."""

    request: Request
    typists: list[Typist]

    @property
    def raws(self) -> list[Raw]:
        return [typist.raw for typist in self.typists]

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        request = self.request
        names = [
            name for name in request.names if all(request.header(name) in raw.columns for raw in self.raws)
        ]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            pending = {name: pool.submit(self._typed, name, request.coding(name)) for name in names}
        refuse([str(error) for work in pending.values() if isinstance(error := work.exception(), InputError)])
        return {name: work.result() for name, work in pending.items()}

    def _typed(self, name: str, coding: Coding) -> pa.ChunkedArray:
        return stack([typist.column(self.request.header(name), coding) for typist in self.typists])

    def for_rule(self, mention: str, rule: Criterion) -> pa.ChunkedArray:
        """A column as a criterion means it, which may be by its codes or by their labels."""
        name = self.request.known_as(mention)
        if not any(raw.value_labels.get(self.request.header(name)) for raw in self.raws):
            return self.columns[name]
        return self._typed(
            name, replace(self.request.coding(name), named_values=rule.constants, prefers_labels=False)
        )

    def series(self, name: str) -> pd.Series:
        column = self.columns[name]
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        # As floats, long ids would lose digits.
        exact = pa.types.is_integer(column.type) and column.null_count
        series = column.to_pandas(date_as_object=False, types_mapper=_nullable if exact else None)
        stored = [raw.columns[self.request.header(name)].type for raw in self.raws]
        return series.astype("category") if all(map(pa.types.is_dictionary, stored)) else series

    def origins(self) -> dict[str, pd.Categorical | Ints]:
        files = pd.Categorical([raw.origin for raw in self.raws])
        sizes = [len(raw.rows) for raw in self.raws]
        return {FILE: files.repeat(sizes), ROW: np.concatenate([raw.rows for raw in self.raws])}


def _nullable(kind: pa.DataType) -> pd.api.extensions.ExtensionDtype:
    return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()

"""From what the readers gave to one table under the study's names."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Bools, Ints, Tables
from halengine.cohort.cells import Cells, as_text
from halengine.cohort.covariates import FEW_LEVELS
from halengine.cohort.source import EXCLUDED, FILE, ROW, locate
from halengine.errors import InputError, refuse
from halengine.ingest.blanks import holds_flag
from halengine.ingest.coding import Coding
from halengine.ingest.eligibility import Criterion, exclusions
from halengine.ingest.limits import check_size
from halengine.ingest.raw import Raw
from halengine.ingest.request import Request
from halengine.ingest.stacking import Typed, typed_column
from halengine.ingest.values import Typist, is_text


def assemble(request: Request, raws: list[Raw]) -> Tables:
    """`row_source`, and `labels` if the files have any."""
    check_size(f"Source {request.name!r}", rows=sum(len(raw.rows) for raw in raws))
    if request.patterns:
        request = request.given(header for raw in raws for header in raw.columns)
        raws = [raw.narrowed(request.wanted()) for raw in raws]
    table = _Stacked(request, [Typist(raw, request.source) for raw in raws])
    used = [name for name in request.used if name in table.columns]
    labels = table.labels(used)
    return {"row_source": _rows(table, used)} | ({"labels": labels} if len(labels) else {})


def _rows(table: "_Stacked", used: list[str]) -> pd.DataFrame:
    """The columns in use, with where each row was found and why, if so, it is not eligible."""
    request, origins = table.request, pd.DataFrame(table.origins(), copy=False)

    def where(name: str, rows: Ints) -> str:
        return locate(origins, "", name, rows)

    eligible = np.ones(len(origins), dtype=bool)
    if request.rules:
        origins[EXCLUDED] = exclusions(request.rules, table.for_rule, where, len(origins))
        eligible = origins[EXCLUDED].isna().to_numpy()
    refuse(
        [
            f"{where(name, rows)}: the value's label shows that it is a missing-value code. Declare it with "
            f'missing = {{ "{name}" = [{", ".join(map(as_text, typed.non_answers))}] }}; or, if it is a '
            "measurement, give it its number with `recode`."
            for name in used
            if (typed := table.typed[name]).unanswered is not None
            and len(rows := np.flatnonzero(typed.unanswered & eligible))
        ]
    )
    frame = pd.DataFrame({**{name: table.series(name, eligible) for name in used}, **origins}, copy=False)
    if request.source.query or request.source.url_env:
        # A query promises no order, and folds follow the order of rows. Outcomes come late among the keys,
        # so that another outcome finds the same folds.
        first = [request.study.id, *request.study.covariates]
        keys = dict.fromkeys([*(name for name in first if name in table.columns), *used])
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
    def typed(self) -> dict[str, Typed]:
        request = self.request
        names = [
            name for name in request.names if all(request.header(name) in raw.columns for raw in self.raws)
        ]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            pending = {name: pool.submit(self._typed, name, request.coding(name)) for name in names}
        refuse([str(error) for work in pending.values() if isinstance(error := work.exception(), InputError)])
        return {name: work.result() for name, work in pending.items()}

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        return {name: typed.values for name, typed in self.typed.items()}

    def _typed(self, name: str, coding: Coding) -> Typed:
        return typed_column(self.typists, [self.request.header(name)] * len(self.typists), coding)

    def for_rule(self, mention: str, rule: Criterion) -> pa.ChunkedArray:
        """A column as a criterion means it, which may be by its codes or by their labels."""
        name = self.request.known_as(mention)
        if not any(raw.value_labels.get(self.request.header(name)) for raw in self.raws):
            return self.columns[name]
        coding = replace(self.request.coding(name), named_values=rule.constants, prefers_labels=False)
        return self._typed(name, coding).values

    def series(self, name: str, eligible: Bools) -> pd.Series:
        column = self.columns[name]
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        elif is_text(column.type) and column.null_count and not eligible.all():
            column = _keeping_gaps(column, eligible)
        # As floats, long ids would lose digits.
        exact = pa.types.is_integer(column.type) and column.null_count
        series = column.to_pandas(date_as_object=False, types_mapper=_nullable if exact else None)
        stored = [raw.columns[self.request.header(name)].type for raw in self.raws]
        worded = self.typed[name].by_label and Cells.of(series).text.any()
        return series.astype("category") if worded or all(map(pa.types.is_dictionary, stored)) else series

    def labels(self, used: list[str]) -> pd.DataFrame:
        """Variable labels, which have no `code`, and the labels of codes that are read as they stand."""
        study, rows = self.request.study, list[tuple[str, str | None, str]]()
        for name in used:
            described = (raw.variable_labels.get(self.request.header(name)) for raw in self.raws)
            rows += [(name, None, text) for text in filter(None, described)][:1]
            codes = self.typed[name].code_labels
            if name not in (study.id, study.cluster) and len(codes) <= FEW_LEVELS:
                rows += [(name, as_text(code), text) for code, text in codes.items()]
        return pd.DataFrame(rows, columns=["column", "code", "label"], dtype="str")

    def origins(self) -> dict[str, pd.Categorical | Ints]:
        files = pd.Categorical([raw.origin for raw in self.raws])
        sizes = [len(raw.rows) for raw in self.raws]
        return {FILE: files.repeat(sizes), ROW: np.concatenate([raw.rows for raw in self.raws])}


def _keeping_gaps(text: pa.ChunkedArray, eligible: Bools) -> pa.ChunkedArray:
    """The cohort would read Y and blank as a flag. An N in a row left out shows that the blanks are gaps."""
    if (
        holds_flag(text.filter(eligible))
        and pc.any(pc.is_in(pc.utf8_lower(text), pa.array(["n", "no"]))).as_py()
    ):
        return text.fill_null("NA")
    return text


def _nullable(kind: pa.DataType) -> pd.api.extensions.ExtensionDtype:
    return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()

"""What a run returns: its tables, and ways to show them."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from halengine.arrays import Tables
from halengine.errors import InputError, did_you_mean
from halengine.results.tables import holds_patients

if TYPE_CHECKING:
    from halengine.pipeline.plan import Plan
    from halengine.report.notebook import Plots
    from halengine.store.base import Store


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    tables: Tables
    """Every summary by name. None holds patient rows."""
    manifest: dict[str, Any]
    _plan: "Plan | None" = None
    _store: "Store | None" = None

    @property
    def estimates(self) -> pd.DataFrame:
        return self.tables["estimates"]

    @property
    def curves(self) -> pd.DataFrame:
        return self.tables["curves"]

    @property
    def findings(self) -> pd.DataFrame:
        return self.tables["findings"]

    def rows(self, table: str, analysis: str | None = None) -> pd.DataFrame:
        """A patient-level table, such as "used" or "influence", of an analysis; by default, the first."""
        tables = self._stored(analysis)
        names = {name.removeprefix("row_"): name for name in tables if holds_patients(name)}
        if table not in names:
            hint = did_you_mean(table, names) or f" It has: {', '.join(names) or 'none'}."
            raise InputError(f"This analysis has no patient-level table {table!r}.{hint}")
        return tables[names[table]].copy()

    def predict(self, rows: pd.DataFrame, analysis: str | None = None) -> pd.DataFrame:
        """The conditional effect, with its interval, at each row's modifiers."""
        from halengine.estimation.curves.prediction import predict_effects

        names = [keys["name"] for keys in self.manifest["analyses"] if keys["estimand"] == "cate"]
        if not names:
            raise InputError('Predicted effects need an analysis with `estimand = "cate"`. Add one.')
        if analysis not in names and (analysis is not None or len(names) > 1):
            raise InputError(f"Name a conditional effect in `analysis`. Choose from {', '.join(names)}.")
        return predict_effects(self.rows("effects", analysis or names[0]), rows)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report: as a Word file if the name ends in .docx, and otherwise as one HTML file."""
        from halengine.report import write_report

        write_report(self.tables, self.manifest, path)

    def report_tables(self, folder: str | os.PathLike[str]) -> None:
        """Write the report's tables of results as CSV files, in its words and units."""
        from halengine.report import write_report_tables

        write_report_tables(self.tables, self.manifest, folder)

    def plot(self, kind: str | None = None) -> "Plots":
        """The report's figures of one kind, such as "forest", "overlap" or "balance"; by default, all."""
        from halengine.report.notebook import plots

        return plots(self.tables, self.manifest, kind)

    def _stored(self, name: str | None) -> Tables:
        """All that an analysis stored, patient-level tables included."""
        if self._plan is None or self._store is None:
            raise InputError(
                "These results hold summaries only. For patient-level tables, use `halengine query`."
            )
        analyses = {analysis.name: analysis for analysis in self._plan.analyses}
        if name is not None and name not in analyses:
            hint = did_you_mean(name, analyses) or f" The analyses: {', '.join(analyses)}."
            raise InputError(f"There is no analysis named {name!r}.{hint}")
        analysis = self._plan.analyses[0] if name is None else analyses[name]
        return self._store.read(next(job.key for job in self._plan.jobs if job.step is analysis))

    def __repr__(self) -> str:
        from halengine.report import summary

        return summary(self.tables, self.manifest)

    def _repr_html_(self) -> str:
        from halengine.report.notebook import display

        return display(self.tables, self.manifest)

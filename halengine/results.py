"""What a run returns: its tables, and ways to show them."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from halengine.arrays import Tables

if TYPE_CHECKING:
    from halengine.plan import Plan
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

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the self-contained HTML report."""
        from halengine.report import write_report

        write_report(self.tables, self.manifest, path)

    def plot(self, kind: str | None = None) -> "Plots":
        """The report's figures of one kind, such as "forest", "overlap" or "balance"; by default, all."""
        from halengine.report.notebook import plots

        return plots(self.tables, self.manifest, kind)

    def __repr__(self) -> str:
        from halengine.report import summary

        return summary(self.tables, self.manifest)

    def _repr_html_(self) -> str:
        from halengine.report.notebook import display

        return display(self.tables, self.manifest)

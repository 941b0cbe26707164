"""The report's table and figures, singly, for a notebook or a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halengine.arrays import Tables
from halengine.errors import InputError, did_you_mean
from halengine.report.blocks import Figure
from halengine.report.document import document
from halengine.report.files import write_whole
from halengine.report.opening import opening
from halengine.report.page import templates
from halengine.report.record import Record
from halengine.report.sections.estimates import estimates_table
from halengine.report.text import for_analyst


@dataclass(frozen=True, repr=False)
class Plots(Sequence["Plots"]):
    """One or more of the report's figures. A notebook shows them; an index picks one."""

    figures: tuple[Figure, ...]

    def __len__(self) -> int:
        return len(self.figures)

    def __getitem__(self, index: int | slice) -> "Plots":
        return Plots(self.figures[index] if isinstance(index, slice) else (self.figures[index],))

    @property
    def svg(self) -> str:
        """The figure as a whole SVG document."""
        if len(self) != 1:
            raise InputError(
                f"There are {len(self)} figures. Pick one by its index, as in `plots[0]`:\n{self!r}"
            )
        return self.figures[0].chart.svg(self.figures[0].caption)

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise InputError(
                f"Figures are saved as SVG. Give a name that ends in .svg, in place of {Path(path).name}."
            )
        write_whole(path, self.svg)

    def __repr__(self) -> str:
        return "\n".join(
            f"[{index}] {figure.kind}: {figure.caption}" for index, figure in enumerate(self.figures)
        )

    def _repr_html_(self) -> str:
        return templates().get_template("notebook.html").render(figures=self.figures, opening=None)


def plots(tables: Tables, manifest: dict[str, Any], kind: str | None) -> Plots:
    figures = list(document(Record(tables, manifest)).blocks(Figure))
    kinds = list(dict.fromkeys(figure.kind for figure in figures))
    if kind is not None and kind not in kinds:
        hint = did_you_mean(str(kind), kinds)
        raise InputError(f"These results have no {kind!r} plot.{hint} They have: {', '.join(kinds)}.")
    return Plots(tuple(figure for figure in figures if kind in (None, figure.kind)))


def display(tables: Tables, manifest: dict[str, Any]) -> str:
    """The answer, the estimates and the doubts, as a fragment of HTML."""
    record = Record(tables, manifest)
    template, start = templates().get_template("notebook.html"), opening(record)
    remarks = list(for_analyst(record, start))
    return template.render(figures=(), opening=start, table=estimates_table(record), remarks=remarks)

"""What a section is made of. Blocks hold plain text; only the template turns it into HTML."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeVar

if TYPE_CHECKING:
    from halengine.report.charts import Chart

Item = TypeVar("Item")


@dataclass(frozen=True)
class Block:
    macro: ClassVar[str]
    """The macro in `blocks.html` that shows it."""


@dataclass(frozen=True)
class Heading(Block):
    macro = "heading"
    text: str


@dataclass(frozen=True)
class Paragraph(Block):
    macro = "paragraph"
    text: str


@dataclass(frozen=True)
class Aside(Paragraph):
    macro = "aside"


@dataclass(frozen=True)
class Verbatim(Paragraph):
    macro = "verbatim"


@dataclass(frozen=True)
class Bullets(Block):
    macro = "bullets"
    points: Sequence[tuple[str, str]]
    """A few words in bold, and the rest."""


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    flag: str = ""
    code: bool = False
    indented: bool = False
    figures: tuple[float | None, float | None, float | None] | None = None
    """For an estimate: it and its limits in full, which a CSV file has in columns of their own."""

    @classmethod
    def of(cls, given: "str | Cell | None") -> "Cell":
        return given if isinstance(given, Cell) else cls(given or "")


Rows = list[list[str | Cell]]


@dataclass(frozen=True)
class Facts(Block):
    macro = "facts"
    pairs: Sequence[tuple[str, str | Cell | None]]
    """A value with no text is shown as "not stated"."""


@dataclass(frozen=True)
class Table(Block):
    macro = "table"
    caption: str
    header: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Cell]]
    """A row of one cell heads the rows after it."""
    note: str = ""
    words: int = 1
    """How many columns, from the left, hold words. The rest hold numbers."""
    grid: bool = False
    """Its columns are read against each other, so even on a phone it stays a grid."""
    name: str = ""
    """Given to a table of results, which is also written as a CSV file."""

    @property
    def parts(self) -> list[list[Sequence[str | Cell]]]:
        """The rows in runs that a page break should not part: each with the rows that it heads."""
        parts: list[list[Sequence[str | Cell]]] = []
        for row in self.rows:
            headed = parts and len(parts[-1][0]) == 1 and len(row) > 1
            if headed or (parts and Cell.of(row[0]).indented):
                parts[-1].append(row)
            else:
                parts.append([row])
        return parts


@dataclass(frozen=True)
class Figure(Block):
    macro = "figure"
    kind: str
    """The name under which `Results.plot` gives it."""
    caption: str
    chart: "Chart"
    note: str = ""


@dataclass(frozen=True)
class Stage:
    """A box in an attrition diagram, and the exclusions on the way to it."""

    label: str
    count: str
    detail: str = ""
    excluded: Sequence[tuple[str, str, str]] = ()
    """Each a count, a reason and a breakdown."""


@dataclass(frozen=True)
class Flow(Block):
    macro = "flow"
    caption: str
    columns: Sequence[tuple[str, Sequence[Stage]]]
    note: str = ""


def capped(items: Iterable[Item], most: int, what: str, table: str) -> tuple[list[Item], str]:
    """The first items, and a sentence on where the rest are; empty if nothing was left out."""
    listed = list(items)
    if len(listed) <= most:
        return listed, ""
    return listed[
        :most
    ], f"Showing {most} of {len(listed):,} {what}; the stored table \u201c{table}\u201d has all."


def prose(*sentences: str | None) -> str:
    """The sentences that apply, joined. One that does not is empty: `"A sentence." * condition`."""
    return " ".join(sentence for sentence in sentences if sentence)

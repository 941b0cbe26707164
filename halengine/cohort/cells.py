"""What a column's cells mean, whatever its dtype: numbers, truth values, dates, labels or gaps."""

import re
import unicodedata
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.spec.study import Label

BLANKS = frozenset({"", ".", "null", "nan", "<na>", "#n/a", "\\n"})
"""Missing wherever they stand."""
NOT_AVAILABLE = frozenset({"na", "n/a"})
"""Missing among numbers, but a level among words: NA may be North America."""
TRUTHS = {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([t ][\d:.+z-]+)?", re.ASCII)
INVISIBLE = dict.fromkeys(map(ord, "\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))
EPOCH = pd.Timestamp(0, unit="s", tz=UTC)
SECONDS_IN_DAY = 86_400


def tidy(text: str) -> str:
    """The text without stray spaces, in one Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).translate(INVISIBLE).split())


def fold(text: str) -> str:
    """What is left of a name or label when letter case and stray spaces do not count."""
    return tidy(text).casefold()


def as_text(value: Any) -> str:
    """A cell as a label, with whole numbers written the same way whatever their type."""
    if (
        isinstance(value, float | np.floating | Decimal)
        and float(value).is_integer()
        and abs(float(value)) < 1e18
    ):
        return str(int(value))
    return tidy(str(value))


def level_name(level: Any) -> str:
    """A covariate's level as text. True, 1 and 1.0 are one level, and a gap is a level of its own."""
    if pd.isna(level):
        return "(missing)"
    if isinstance(level, float) and not level.is_integer():
        return f"{level:.12g}"
    return as_text(int(level) if isinstance(level, bool | np.bool_) else level)


def as_number(word: str) -> float:
    """The number that a folded label spells, or for a date the days since 1970; NaN if neither."""
    if NUMBER.fullmatch(signed := word.replace("\N{MINUS SIGN}", "-")):
        return float(signed)
    if ISO_DATE.fullmatch(word):
        try:
            moment = datetime.fromisoformat(word.upper())
        except ValueError:
            return np.nan
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_IN_DAY
    return np.nan


@dataclass(frozen=True)
class Cells:
    numbers: Floats
    """NaN where a cell is missing or is text."""
    text: Bools
    """Where a cell is neither a number nor a way to write a gap."""
    coded: tuple[Ints, list[str]] | None = None
    """Each cell's place (-1 for none) among the distinct labels, unless the dtype is numeric."""
    categorical: bool = False
    """The dtype says that these are categories."""
    dates: bool = False

    @classmethod
    def of(cls, column: pd.Series, rows: Ints | slice = slice(None)) -> Self:
        if column.dtype.kind in "biuf":
            return cls.numeric(column.to_numpy(dtype=float, na_value=np.nan)[rows])
        if column.dtype.kind in "mM":
            dates = column.dtype.kind == "M"
            elapsed = pd.to_datetime(column, utc=True) - EPOCH if dates else column
            seconds = elapsed.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
            return replace(cls.numeric(seconds[rows] / SECONDS_IN_DAY), dates=dates)
        codes, values = _factorize(column.array[rows])
        labels = [as_text(value) for value in values.tolist()]
        words = [label.casefold() for label in labels]
        gaps = np.array([word in BLANKS or word in NOT_AVAILABLE for word in words] + [True])
        numbers = np.array([*_read_numbers(words), np.nan])
        return cls(
            numbers[codes],
            (np.isnan(numbers) & ~gaps)[codes],
            (codes, labels),
            isinstance(column.dtype, pd.CategoricalDtype),
            any(ISO_DATE.fullmatch(word) for word in words),
        )

    @classmethod
    def numeric(cls, numbers: Floats) -> Self:
        return cls(numbers + 0.0, np.zeros(len(numbers), dtype=bool))  # Adding zero turns -0.0 into 0.0.

    @property
    def missing(self) -> Bools:
        return np.isnan(self.numbers) & ~self.text

    def labelled(self) -> tuple[Ints, list[str]]:
        """Each cell's place (-1 for none) among the distinct labels."""
        if self.coded is not None:
            return self.coded
        codes, values = pd.factorize(self.numbers)
        return codes, [as_text(value) for value in values.tolist()]

    def equal(self, label: Label) -> Bools:
        """Where the cells say `label`: 1, 1.0, TRUE and yes are one value, as are Drug and DRUG."""
        word = fold(as_text(label))
        same = self.numbers == TRUTHS.get(word, as_number(word))
        if self.coded is None:
            return same
        codes, labels = self.coded
        return same | np.array([other.casefold() == word for other in labels] + [False])[codes]


def _factorize(values: Any) -> tuple[Ints, Any]:
    try:
        return pd.factorize(values)
    except (TypeError, NotImplementedError):  # Lists and records, which are then read as their text.
        return pd.factorize(np.array([str(value) for value in values], dtype=object))


def _read_numbers(words: list[str]) -> list[float]:
    spoken = set(words) - BLANKS - NOT_AVAILABLE - {"0", "1"}
    # F alone is more likely a sex than a falsehood.
    if spoken <= TRUTHS.keys() and spoken != {"f"}:
        return [TRUTHS.get(word, as_number(word)) for word in words]
    return [as_number(word) for word in words]

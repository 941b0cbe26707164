"""What a column's cells mean, whatever its dtype: numbers, truth values, dates, labels or gaps."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.precision import widened
from halengine.spec.study import Label

BLANKS = frozenset({"", ".", "null", "nan", "<na>", "#n/a", "\\n"})
"""Missing wherever they stand."""
NOT_AVAILABLE = frozenset({"na", "n/a"})
"""Missing among numbers, but a level among words: NA may be North America."""
TRUTHS = {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}
FLAGS = frozenset({"y", "yes"})
"""In a column with nothing else, as in CDISC data, a blank means no."""
SHEET_ERRORS = frozenset(
    {"#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#getting_data"}
)

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([t ][\d:.+z-]+)?", re.ASCII)
DURATION = re.compile(r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
INVISIBLE = dict.fromkeys(map(ord, "\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))
EPOCH = pd.Timestamp(0, unit="s", tz=UTC)
SECONDS_IN_DAY = 86_400

Kind = Literal["number", "date", "duration"]


def tidy(text: str) -> str:
    """The text without stray spaces, in one Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).translate(INVISIBLE).split())


@lru_cache(2**16)
def fold(text: str) -> str:
    """What is left of a name or label when letter case and stray spaces do not count."""
    return tidy(text).casefold()


def as_text(value: Any) -> str:
    """A cell as a label, with whole numbers written the same way whatever their type."""
    if isinstance(value, np.float32):
        value = float(str(value))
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
    """The number that a folded label spells, or the days in a duration or since 1970; NaN if none."""
    if NUMBER.fullmatch(signed := word.replace("\N{MINUS SIGN}", "-")):
        return float(signed)
    if ISO_DATE.fullmatch(word):
        try:
            moment = datetime.fromisoformat(word.upper())
        except ValueError:
            return np.nan
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_IN_DAY
    if parts := DURATION.fullmatch(word):
        days, sign, hours, minutes, seconds = parts.groups("0")
        clock = (3600 * float(hours) + 60 * float(minutes) + float(seconds)) * (-1 if sign == "-" else 1)
        return (float(days) * SECONDS_IN_DAY + clock) / SECONDS_IN_DAY
    return np.nan


def kind_of(word: str) -> Kind:
    return "date" if ISO_DATE.fullmatch(word) else "duration" if DURATION.fullmatch(word) else "number"


@dataclass(frozen=True)
class Cells:
    numbers: Floats
    """NaN where a cell is missing or is text."""
    text: Bools
    """Where a cell is neither of the column's kind nor a way to write a gap."""
    coded: tuple[Ints, list[str]] | None = None
    """Each cell's place (-1 for none) among the distinct labels, unless the dtype is numeric."""
    categorical: bool = False
    """The dtype says that these are categories."""
    kind: Kind = "number"
    """Dates and durations are counted in days."""
    flag: bool = False
    """Blanks were read as no."""

    @classmethod
    def of(cls, column: pd.Series, rows: Ints | slice = slice(None)) -> Self:
        if column.dtype.kind in "biuf":
            return cls.numeric(_floats(column)[rows])
        if column.dtype.kind in "mM":
            dates = column.dtype.kind == "M"
            elapsed = pd.to_datetime(column, utc=True) - EPOCH if dates else column
            seconds = elapsed.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
            return replace(cls.numeric(seconds[rows] / SECONDS_IN_DAY), kind="date" if dates else "duration")
        codes, labels = _labels(column.array[rows])
        if flag := is_flag(labels):
            yes = np.array([label.casefold() in FLAGS for label in labels] + [False])[codes]
            codes, labels, flag = yes.astype(np.intp), ["N", "Y"], not yes.all()
        words = [label.casefold() for label in labels]
        counts = np.bincount(codes + 1, minlength=len(words) + 1)[1:]
        numbers, kind = _of_one_kind(np.array(_read_numbers(words)), words, counts)
        numbers = np.append(numbers, np.nan)
        gaps = np.array([word in BLANKS or word in NOT_AVAILABLE for word in words] + [True])
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        return cls(
            numbers[codes], (np.isnan(numbers) & ~gaps)[codes], (codes, labels), categorical, kind, flag
        )

    @classmethod
    def numeric(cls, numbers: Floats) -> Self:
        return cls(numbers + 0.0, np.zeros(len(numbers), dtype=bool))  # Adding zero turns -0.0 into 0.0.

    @property
    def dates(self) -> bool:
        return self.kind == "date"

    @property
    def missing(self) -> Bools:
        return np.isnan(self.numbers) & ~self.text

    def labelled(self) -> tuple[Ints, list[str]]:
        """Each cell's place (-1 for none) among the distinct labels."""
        if self.coded is not None:
            return self.coded
        codes, values = pd.factorize(self.numbers)
        return codes, [as_text(value) for value in values.tolist()]

    def where(self, test: Callable[[str], object]) -> Bools:
        """The cells whose folded label passes a test."""
        codes, labels = self.labelled()
        return np.array([bool(test(label.casefold())) for label in labels] + [False])[codes]

    def equal(self, label: Label) -> Bools:
        """Where the cells say `label`: 1, 1.0, TRUE and yes are one value, as are Drug and DRUG."""
        word = fold(as_text(label)) or ("n" if self.flag else "")
        same = self.numbers == TRUTHS.get(word, as_number(word))
        if self.coded is None:
            return same
        return same | self.where(word.__eq__)


def is_flag(labels: Iterable[str]) -> bool:
    """Whether the only thing that a column says is Y."""
    words = {label.casefold() for label in labels} - BLANKS
    return bool(words) and words <= FLAGS


def _floats(column: pd.Series) -> Floats:
    if column.dtype.kind == "f" and column.dtype.itemsize == 4:
        return widened(pa.array(column.to_numpy(np.float32, na_value=np.nan))).to_numpy()
    return column.to_numpy(dtype=float, na_value=np.nan)


def _labels(values: Any) -> tuple[Ints, list[str]]:
    codes, distinct = _factorize(values)
    distinct = np.asarray(distinct) if isinstance(distinct, pd.Categorical) else distinct
    singles = distinct.dtype == np.float32
    return codes, [as_text(value) for value in (distinct if singles else distinct.tolist())]


def _of_one_kind(numbers: Floats, words: list[str], counts: Ints) -> tuple[Floats, Kind]:
    """A column has one kind, that of most of its cells. A date among numbers is text, not a count of days."""
    kinds = np.array([kind_of(word) for word in words], dtype="U8")
    choices: list[Kind] = ["number", "date", "duration"]
    kind = max(choices, key=lambda kind: counts[(kinds == kind) & ~np.isnan(numbers)].sum())
    return np.where(kinds == kind, numbers, np.nan), kind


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

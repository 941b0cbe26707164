"""Value labels of Stata and SPSS files. A label may name a code, and never merges it with another."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.cohort.cells import BLANKS, as_text, fold
from halengine.cohort.screen import MISSING_CODES
from halengine.errors import InputError
from halengine.ingest.coding import Coding

Labels = Mapping[Any, str]

NO_ANSWER = re.compile(
    r"\W*((refus(ed|al)|missing|unknown|inapplicable|dk|n/?a)\W*$|(don\W?t|do not|doesn\W?t) know|no answer"
    r"|(refused|declined|prefer not) to|not (answered|applicable|asked|ascertained|assessed|available|done"
    r"|known|recorded|reported|stated))"
)


def disputed(files: Sequence[Labels]) -> set[Any]:
    """The codes that two files label differently."""
    meanings = Counter(
        code for code, _ in {(code, fold(text)) for own in files for code, text in own.items()}
    )
    return {code for code, count in meanings.items() if count > 1}


def pooled(files: Sequence[Labels]) -> list[Labels]:
    """Each file's labels, filled out from the other files' wherever they all agree."""
    contested = disputed(files)
    shared = {code: text for own in files for code, text in own.items() if code not in contested}
    return [shared | dict(own) for own in files]


def check_agreed(name: str, files: Mapping[str, Labels], held: set[Any]) -> None:
    """Refuse codes that are read as they stand, if their meaning changes from file to file."""
    if contested := disputed(list(files.values())) & held:
        origins = [origin for origin, own in files.items() if contested & own.keys()]
        raise InputError(_dispute(name, origins))


def _dispute(name: str, origins: Sequence[str]) -> str:
    return (
        f"{' and '.join(origins)} give the codes of {name!r} different labels. Name its values by their "
        "labels: in `treated` and `control`, in `event`, or with `recode`."
    )


def labels_are_meant(files: Sequence[Labels], present: Sequence[Sequence[Any]], coding: Coding) -> bool:
    """Whether the study speaks of a column by its labels. `present` has the codes that each file holds."""
    if coding.named:
        codes = {as_text(code) for held in present for code in held}
        return bool((coding.named - codes) & {fold(text) for own in files for text in own.values()})
    return coding.prefers_labels and all(
        len({fold(own.get(code, "")) for code in held} - BLANKS) == len(held)
        for own, held in zip(files, present, strict=True)
    )


def as_labels(column: pa.ChunkedArray, labels: Labels, coding: Coding) -> pa.ChunkedArray:
    """Codes that share a label stay apart, unless the study names that label."""
    present = column.drop_null().unique()
    texts = {code: labels.get(code, as_text(code)) for code in present.to_pylist()}
    uses, named = Counter(map(fold, texts.values())), coding.named
    spelt = [
        text
        if fold(text) in named or (uses[fold(text)] == 1 and fold(text) not in BLANKS)
        else f"{text} ({as_text(code)})"
        for code, text in texts.items()
    ]
    return pc.take(pa.array(spelt, pa.string()), pc.index_in(column, present))


def non_answers(labels: Labels, present: Sequence[float]) -> list[float]:
    """The codes among measurements whose labels show them to be no measurement.

    In any language, that is a code such as 99 which has words for a label and stands clear of the numbers.
    """
    numbers = [code for code in present if code not in labels]

    def stands_clear(code: float) -> bool:
        return len(numbers) > 2 and not min(numbers) - 2 < code < max(numbers) + 2

    return sorted(
        code
        for code, text in labels.items()
        if not isinstance(code, str)
        and (
            NO_ANSWER.match(fold(text))
            or (
                code in MISSING_CODES and abs(code) > 10 and stands_clear(code) and not re.search(r"\d", text)
            )
        )
    )


def swapped_between(sources: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    """Columns that are read by their codes, although one source gives a code's label to another code."""
    coded = {name: table.dropna(subset="code") for name, table in sources.items()}
    for (one, ours), (other, theirs) in combinations(coded.items(), 2):
        both = ours.merge(theirs, on=["column", "code"])
        both = both[both["label_x"].map(fold) != both["label_y"].map(fold)]
        elsewhere = set(zip(theirs["column"], theirs["label"].map(fold), strict=True))
        pairs = zip(both["column"], both["label_x"], strict=True)
        for name in dict.fromkeys(name for name, text in pairs if (name, fold(text)) in elsewhere):
            yield _dispute(name, [f"Source {one!r}", f"source {other!r}"])

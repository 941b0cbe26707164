"""Covariates as numbers or categories, coded the same way in every source."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cells import BLANKS, NOT_AVAILABLE, NUMBER, Cells
from halengine.cohort.source import DETECTION_LIMIT, NUMBER_WITH_COMMA, Source
from halengine.cohort.spelling import likely_slips
from halengine.learners.encoding import MAX_LEVELS
from halengine.results.findings import note, warning

PADDED_CODE = re.compile(r"0\d+")
LOCAL_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}( .*)?|\d{1,2}[- ]?[a-z]{3}[- ]?\d{2,4}", re.IGNORECASE
)
NUMBER_WITH_UNIT = re.compile(r"[$€£]? ?[-+]?[\d.,]+ ?(%|[^\W\d_][^\d\s]*\d?)?")
BAND = re.compile(r"\d+ ?(\+|(-|\N{EN DASH}|to) ?\d+|(or|and) (more|over|above|older|less|fewer|under))")
CLOCK = re.compile(r"\d+:\d\d")
FEW_LEVELS = 20
SLIPS_SHOWN = 5
IF_CODES = "; if the values are categories, list the column under `categorical`"

Level = tuple[int, float, str]
"""Tells levels apart and orders them: numbers, then words, then NA, which stands where a gap would."""


def read_covariate(sources: list[Source], name: str, declared: bool) -> Floats | pd.Categorical:
    """One covariate for all sources, stacked. The first source decides its kind and its levels."""
    columns = [source.cells(name) for source in sources]
    leading = next((cells for cells in columns if not cells.missing.all()), columns[0])
    if declared or leading.categorical:
        return _categories(sources, name, columns)
    if _holds_codes(leading):
        sources[0].findings.append(
            note("padded_codes", f"{name!r} has leading zeros, so it is read as a category.")
        )
        return _categories(sources, name, columns)
    if leading.text.any() and not meant_as_numbers(leading):
        return _categories(sources, name, columns)
    for source, cells in zip(sources, columns, strict=True):
        if cells.text.any() and not cells.dates and _share(cells, LOCAL_DATE) > 0.5:
            remedy = source.advice.for_dates + IF_CODES
            source.complain(name, cells.text, "the order of day, month and year is not stated", remedy)
        elif cells.kind != leading.kind and not cells.text.any():
            problem = f"these are {cells.kind}s, and the trial has {leading.kind}s"
            source.complain(name, ~cells.missing, problem, f"Write them as {leading.kind}s here too")
        else:
            source.check_numbers(name, cells, IF_CODES)
    return np.concatenate([cells.numbers for cells in columns])


def _holds_codes(cells: Cells) -> bool:
    if cells.coded is None or cells.text.any():
        return False
    labels = cells.coded[1]
    return any(map(PADDED_CODE.fullmatch, labels)) and not any("." in label[1:] for label in labels)


def _share(cells: Cells, *patterns: re.Pattern[str]) -> float:
    """The share of the filled cells that match any of the patterns."""
    codes, labels = cells.labelled()
    matches = np.array([any(pattern.fullmatch(label) for pattern in patterns) for label in labels])
    return float(matches[codes[~cells.missing]].mean())


def meant_as_numbers(cells: Cells) -> bool:
    """Whether a column with text is a spoilt measurement, which as categories would mislead."""
    labels = cells.labelled()[1]
    numbers = sum(bool(NUMBER.fullmatch(label)) for label in labels)
    if len(labels) <= FEW_LEVELS and _are_bands(cells):
        return False
    return (
        (~np.isnan(cells.numbers)).sum() > cells.text.sum()
        or numbers > FEW_LEVELS
        or (numbers > 2 and any(map(DETECTION_LIMIT.fullmatch, labels)))
        or _share(cells, NUMBER, NUMBER_WITH_COMMA, LOCAL_DATE) > 0.5
        or (len(labels) > FEW_LEVELS and _share(cells, NUMBER_WITH_UNIT, CLOCK) > 0.9)
    )


def _are_bands(cells: Cells) -> bool:
    """As in 0, 1, 2 and "3 or more". A range that overlaps the numbers is one patient's vague answer."""
    codes, labels = cells.labelled()
    words = [labels[code].casefold() for code in np.unique(codes[cells.text])]
    if not all(map(BAND.fullmatch, words)):
        return False
    ends = [[float(end) for end in re.findall(r"\d+", word)] for word in words]
    return not any(((cells.numbers >= min(band)) & (cells.numbers <= max(band))).any() for band in ends)


def _categories(sources: list[Source], name: str, columns: list[Cells]) -> pd.Categorical:
    stacked, place, names = [], dict[Level, int](), list[str]()
    for source, cells in zip(sources, columns, strict=True):
        codes, labels = cells.labelled()
        levels = _levels(cells, codes, labels)
        if not place and _few_enough(source, name, cells, levels):
            spellings = _spellings(codes, labels, levels)
            place = {level: code for code, level in enumerate(spellings)}
            names = [written[0] for written in spellings.values()]
            _report_spellings(source, name, cells, list(spellings.values()))
        recoded = np.array([-1 if level is None else place.get(level, -2) for level in levels] + [-1])[codes]
        if place and (recoded == -2).any():
            problem = (
                f"source {sources[0].name!r} has no level for {source.name_values(cells, recoded == -2)}"
            )
            remedy = (
                f"Map it to a level of the trial {source.advice.by_recoding}, "
                f"or leave its rows out {source.advice.by_filter}"
            )
            source.complain(name, recoded == -2, problem, remedy)
        stacked.append(np.maximum(recoded, -1))
    return pd.Categorical.from_codes(np.concatenate(stacked), pd.Index(names, dtype="str"), validate=False)


def _levels(cells: Cells, codes: Ints, labels: list[str]) -> list[Level | None]:
    """Each label's level, or None for a gap."""
    numbers = np.full(len(labels) + 1, np.nan)
    numbers[codes] = cells.numbers
    uses = Counter(numbers.tolist())
    has_words = bool(cells.text.any())
    # In a genotype such as Aa, letter case is the whole point.
    keep_case = any(len(label) == 2 and label[0] == label[1].swapcase() != label[1] for label in labels)

    def level(label: str, number: float) -> Level | None:
        word = label.casefold()
        if word in NOT_AVAILABLE:
            return (2, 0.0, word) if has_words else None
        if word in BLANKS:
            return None
        if np.isnan(number):
            return (1, 0.0, label if keep_case else word)
        # Codes such as 250.0 and 250.00, or 7 and 007, are two levels where a source uses both.
        spelling = word.removesuffix(".0")
        return (
            0,
            number,
            spelling if uses[number] > 1 and word[0].isdigit() and spelling != f"{number:g}" else "",
        )

    return [level(label, number) for label, number in zip(labels, numbers.tolist(), strict=False)]


def _few_enough(source: Source, name: str, cells: Cells, levels: list[Level | None]) -> bool:
    count, filled = len(set(levels) - {None}), ~cells.missing
    if count > FEW_LEVELS and count > 0.8 * filled.sum():
        problem = f"the covariate has {count:,} levels in {int(filled.sum()):,} rows, like an id or free text"
        source.complain(name, filled, problem, "Leave it out of `covariates`, or group its levels")
        return False
    if count > MAX_LEVELS:
        problem = f"the covariate has {count:,} levels and the limit is {MAX_LEVELS:,}"
        source.complain(name, filled, problem, "Group its levels, or leave it out of `covariates`")
        return False
    return True


def _spellings(codes: Ints, labels: list[str], levels: list[Level | None]) -> dict[Level, list[str]]:
    """The ways in which each level is written, commonest first, with the levels in order."""
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    written = defaultdict(list)
    for code in sorted(range(len(labels)), key=lambda code: (-counts[code], labels[code])):
        if (level := levels[code]) is not None:
            written[level].append(labels[code])
    return {level: list(dict.fromkeys(written[level])) for level in sorted(written)}


def _report_spellings(source: Source, name: str, cells: Cells, spellings: list[list[str]]) -> None:
    """Say which levels were written in several ways, and which look like a slip of another."""
    codes, labels = cells.labelled()

    def rows_of(written: list[str]) -> Bools:
        return np.array([label in written for label in labels] + [False])[codes]

    def quoted(label: str) -> str:
        return repr(label) if source.is_shared(rows_of([label])) else "a rare spelling"

    merged = [" and ".join(dict.fromkeys(map(quoted, ways))) for ways in spellings if len(ways) > 1]
    if merged:
        message = f"In {name!r}, these are read as one level: {'; '.join(merged)}."
        source.findings.append(note("merged_labels", message))
    counts = Counter[str]()
    for label, count in zip(labels, np.bincount(codes + 1, minlength=len(labels) + 1)[1:], strict=True):
        counts[label] += int(count)
    sizes = {ways[0]: sum(counts[label] for label in ways) for ways in spellings}
    ways_of = {ways[0]: ways for ways in spellings}
    for slip, meant in list(likely_slips(sizes))[:SLIPS_SHOWN]:
        source.findings.append(
            warning(
                "similar_levels",
                f"{source.locate(name, rows_of(ways_of[slip]))}: {quoted(slip)} is nearly {quoted(meant)}, "
                f"and is read as its own level. If they are one, correct it {source.advice.by_recoding}.",
            )
        )

"""What every reader is asked for, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from halengine.arrays import Ints
from halengine.cohort.cells import fold, tidy
from halengine.cohort.patterns import matches
from halengine.cohort.source import no_such_column
from halengine.errors import InputError, refuse
from halengine.ingest.limits import check_size

HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Raw:
    """Columns as the format holds them, under the names they were asked for."""

    origin: str
    """The file or query, as messages call it."""
    columns: Mapping[str, pa.ChunkedArray]
    rows: Ints
    """Each row's number, as the program that wrote the file would show it."""
    value_labels: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    delimiter: str | None = None
    variable_labels: Mapping[str, str] = field(default_factory=dict)

    def narrowed(self, wanted: "Wanted") -> "Raw":
        """The wanted columns, of those that were read."""
        read = list(self.columns)
        picked = {name: read[place] for name, place in wanted.pick(self.origin, read).items()}
        fields: dict[str, Any] = {
            key: {name: by_name[old] for name, old in picked.items() if old in by_name}
            for key in ("columns", "value_labels", "variable_labels")
            for by_name in [getattr(self, key)]
        }
        return replace(self, **fields)


@dataclass(frozen=True)
class Wanted:
    """The columns to read."""

    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    exact: Sequence[str] = ()
    """Names given under `columns`, which settle headers that differ only in letter case."""
    everything: bool = False
    hints: Mapping[str, str] = field(default_factory=dict)
    """What else to say of a column that is absent."""
    patterns: Sequence[str] = ()
    """Any other column that matches one is read too, unless its folded name is among `not_matched`."""
    not_matched: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.optional]))

    def found_in(self, headers: Sequence[str]) -> int:
        return len({fold(name) for name in self.names} & {fold(header) for header in headers})

    def pick(self, origin: str, headers: Sequence[str]) -> dict[str, int]:
        """Each column's position among the headers."""
        check_size(origin, columns=len(headers))
        places: dict[str, list[int]] = {}
        for place, header in enumerate(headers):
            places.setdefault(fold(header), []).append(place)
        picked, problems, required = {}, [], set(self.required)
        for name in self.names:
            found = places.get(fold(name), [])
            if name in self.exact:
                found = [place for place in found if headers[place] == name] or found
            if len(found) == 1:
                picked[name] = found[0]
            elif found:
                problems.append(_repeated(origin, name, [headers[place] for place in found]))
            elif name in required:
                problems.append(no_such_column(origin, name, headers) + self.hints.get(name, ""))
        if len(self.required) > 2 and not self.found_in(headers):
            raise InputError(
                f"{origin} has none of the study's columns ({', '.join(self.required)}). Check that it is "
                "the right table and has a header, or set `header_row`, `delimiter` or `columns`."
            )
        refuse(problems)
        if self.everything or self.patterns:
            others = places.keys() - {"", *map(fold, picked)}
            if not self.everything:
                others = {word for word in others - set(self.not_matched) if matches(word, self.patterns)}
                twice = [found for word, found in places.items() if word in others and len(found) > 1]
                refuse(
                    [_repeated(origin, headers[found[0]], [headers[at] for at in found]) for found in twice]
                )
            picked |= {tidy(headers[found[0]]): found[0] for word, found in places.items() if word in others}
        return dict(sorted(picked.items(), key=lambda item: item[1]))

    def rank_header(self, rows: Sequence[Sequence[str]], stated: int | None) -> tuple[tuple[int, int], int]:
        """A score for the likeliest header among a table's first rows, and its position.

        It is the first row with the most wanted names or, failing those, with the most cells filled.
        """
        scores = [(self.found_in(row), sum(bool(cell.strip()) for cell in row)) for row in rows]
        if stated:
            return (scores[stated - 1] if stated <= len(rows) else (0, 0)), stated - 1
        most_found, widest = max(scores, default=(0, 0))
        # A column of row names has no header, so the header may be one cell short of the data.
        enough = (most_found, 0 if most_found else max(widest - 1, min(widest, 2)))
        place = next((place for place, score in enumerate(scores) if score >= enough), 0)
        return (scores[place] if scores else (0, 0)), place


def _repeated(origin: str, name: str, headers: list[str]) -> str:
    if len(set(headers)) == 1:
        return f"{origin} has {len(headers)} columns named {name!r}. Keep or rename one."
    return (
        f"{origin} has the columns {' and '.join(map(repr, headers))}, which differ only in case or spaces. "
        f'Say which is meant, as in columns = {{ "{name}" = "{headers[0]}" }}.'
    )

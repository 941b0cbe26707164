"""From a table with a row for each patient and code to each patient's cell of codes, and its checks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Tables, as_pandas, is_table
from halengine.cohort.cells import BLANKS, NOT_AVAILABLE, as_text, fold
from halengine.cohort.codes import CODE, FEWEST_WITH_CODE, Codes, packed
from halengine.cohort.cohort import Cohort
from halengine.cohort.people import id_hashes
from halengine.errors import InputError, did_you_mean
from halengine.results.findings import Finding, findings_table, note, warning
from halengine.spec.study import Study

GIVES_AWAY = 0.9
"""A correlation with an arm or an event at which a code is that thing by another name."""
RAREST_CONCEPT = 0.001
"""The least share of people with a concept from a CDM, as in OHDSI's CohortMethod."""
MOST_NAMED = 5


def check_takes_codes(study: Study, sources: int, remedy: str, *, by_id: bool = True) -> None:
    if by_id and not study.id:
        raise InputError("`codes` are matched to patients by their id. Name its column with `id`.")
    settings = {
        "of several sources": sources > 1,
        "that is simulated": not study.outcome,
    }
    for setting in filter(settings.get, settings):
        raise InputError(f"Codes are not available in a study {setting}. {remedy}, and use 0/1 columns.")


def link_codes(study: Study, data: Any, codes: Any, findings: list[Finding]) -> pd.Series:
    """A cell of codes for each row of `data`."""
    if not is_table(codes):
        raise InputError(f"`codes` must be a table with the columns {study.id!r} and {CODE!r}.")
    frame, codes = as_pandas(data), as_pandas(codes)
    own, known = id_hashes(_column(frame, str(study.id), "The data"))
    ids, named = id_hashes(_column(codes, str(study.id), "The table of codes"))
    places, values = pd.factorize(_column(codes, CODE, "The table of codes"))
    names = [as_text(value) for value in values]
    blank = np.array([*(fold(name) in BLANKS | NOT_AVAILABLE for name in names), True])
    person, people = pd.factorize(own)
    rows = pd.Index(people).get_indexer(ids)
    whole = named & ~blank[places]
    matched = whole & (rows >= 0)
    if known.any() and not matched.any():
        raise InputError(
            f"No row of the table of codes has both a code and the {study.id!r} of a patient. "
            "Check that the two tables write their ids alike, leading zeros included."
        )
    findings += [
        kind(code, f"The table of codes has {count:,} row{'s' * (count > 1)} {which}, not used.")
        for kind, code, count, which in (
            (note, "blank_codes", int((~whole).sum()), "lacking an id or a code"),
            (note, "orphan_codes", int((whole & ~matched).sum()), "of no patient in the data"),
        )
        if count
    ]
    cells = packed(rows[matched], places[matched], names, len(people))
    return cells.take(person)


def _column(table: pd.DataFrame, name: str, title: str) -> pd.Series:
    alike = [header for header in table.columns if fold(str(header)) == fold(name)]
    found = [header for header in alike if header == name] or alike
    if len(found) != 1:
        hint = "" if found else did_you_mean(name, map(str, table.columns))
        raise InputError(f"{title} must have one column named {name!r}.{hint or ' Rename it.'}")
    return table[found[0]]


def with_codes(
    cohort: Cohort, cells: pd.Series, names: pd.DataFrame | None = None, earlier: Sequence[Finding] = ()
) -> Cohort:
    """`cells` has the codes of each row of the one source. `names` comes with codes from a vocabulary."""
    frame = cohort.frame.assign(codes=cells.array.take(cohort.frame["source_row"].to_numpy()))
    named = {} if names is None else {"code_names": names}
    layout = cohort.layout.model_copy(update={"rarest_code": RAREST_CONCEPT if named else 0.0})
    coded = Cohort(frame, layout, cohort.summaries | named)
    remedy = "add its concept to `leave_out`" if named else "leave it out of `codes`"
    known = cohort.summaries["findings"]
    findings = pd.concat([known, findings_table([*earlier, *_judge(coded, remedy)])], ignore_index=True)
    return replace(coded, summaries=coded.summaries | {"findings": findings})


def _judge(cohort: Cohort, remedy: str) -> list[Finding]:
    """How many codes are used. One that all but gives the arm, or an event, is refused."""
    codes = cohort.codes
    if codes is None:
        message = f"No code tells {FEWEST_WITH_CODE} or more patients from the rest, so none is adjusted for."
        return [warning("no_codes", message)]
    frame, arms = cohort.frame, range(1, len(cohort.layout.arms))
    targets = [("The arm", "the treatment", cohort.arm == arm) for arm in arms] + [
        (f"The event of {own.name!r}", "the outcome", frame.get(f"event.{own.name}", cohort.y(own.name)) == 1)
        for own in cohort.layout.outcomes
        if own.type in ("binary", "time_to_event")
    ]
    for subject, role, members in targets:
        if found := _giveaways(codes, np.asarray(members)):
            listed = "; ".join(in_words(cohort.summaries, pd.Series(found[:MOST_NAMED])))
            more = f" and {len(found) - MOST_NAMED} more" * (len(found) > MOST_NAMED)
            raise InputError(
                f"{subject} can be told from a single code: {listed}{more}. If it records {role} itself, "
                f"{remedy}."
            )
    share = f" or {cohort.layout.rarest_code:.1%}" * bool(cohort.layout.rarest_code)
    message = (
        f"{len(codes.names):,} of {codes.recorded:,} codes are covariates. The others are too rare (under "
        f"{FEWEST_WITH_CODE}{share} of the cohort), all but universal, or the copy of another."
    )
    return [note("codes", message)] * (len(codes.names) < codes.recorded)


def _giveaways(codes: Codes, members: Bools) -> list[str]:
    if members.all() or not members.any():
        return []
    overall, among = codes.means(np.column_stack([np.ones(len(members)), members]))
    odds = members.mean() / (1 - members.mean())
    correlations = (among - overall) * np.sqrt(odds / (overall * (1 - overall)))
    return [codes.names[place] for place in np.flatnonzero(np.abs(correlations) >= GIVES_AWAY)]


def in_words(summaries: Tables, texts: pd.Series) -> pd.Series:
    """With each code from a CDM replaced by its name."""
    if "code_names" not in summaries:
        return texts
    names = dict(summaries["code_names"][["code", "name"]].to_numpy())
    return texts.str.replace(r"\d+@\d+", lambda word: names.get(word[0], word[0]), regex=True)

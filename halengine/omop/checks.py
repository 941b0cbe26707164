"""What is wrong with a design's concepts, and what is odd about a CDM's records."""

from collections.abc import Iterator

from halengine.omop import queries
from halengine.omop.databases import Cdm
from halengine.omop.model import TABLES
from halengine.results.findings import Finding, note, warning
from halengine.spec.omop import Omop

STRAYS = {
    "orphan": "of nobody in the person table, not used",
    "incomplete": "without a usable date or concept, not used",
    "outside": "outside every observation period",
}
SEARCHED = {table.domain: name for name, table in TABLES.items() if table.domain}


def concept_problems(cdm: Cdm, omop: Omop) -> Iterator[str]:
    sets = {f"arms.{name}": own for name, own in omop.arms.items()}
    sets |= {f"outcomes.{name}": own for name, own in omop.outcomes.items()}
    sets |= {f"covariates.{name}": own for name, own in omop.covariates.items()}
    sets |= {"leave_out": omop.leave_out} if omop.leave_out else {}
    named = {concept for own in sets.values() for concept in (*own.concepts, *own.exclude)}
    found = {row["concept"]: row for row in cdm.select(queries.concepts(cdm.tables, named)).to_pylist()}
    for key, own in sets.items():
        for concept in (*own.concepts, *own.exclude):
            if concept not in found:
                yield f"omop.{key}: there is no concept {concept} in the table 'concept'. Check its id."
                continue
            domain, subject = found[concept]["domain"], f"omop.{key}: {concept} ({found[concept]['name']})"
            if key.startswith("arms.") and domain != "Drug":
                yield f"{subject} is of the domain {domain}. Choose drugs for an arm."
            elif key != "leave_out" and domain not in SEARCHED:
                yield f"{subject} is of the domain {domain}. Choose from {', '.join(SEARCHED)}."
            elif key != "leave_out" and SEARCHED[domain] not in cdm.tables:
                yield f"{subject} would be in the table {SEARCHED[domain]!r}, which is absent. Add it."


def record_findings(cdm: Cdm) -> Iterator[Finding]:
    tables = cdm.tables
    if "death" not in tables:
        message = (
            "The CDM has no table 'death', so a death counts as censoring, and not as a competing event."
        )
        yield warning("no_death_table", message)
    if absent := [name for name in SEARCHED.values() if name not in tables]:
        yield note("absent_tables", f"The CDM lacks these tables, which give no codes: {', '.join(absent)}.")
    for name in (name for name in tables if "day" in TABLES[name].columns):
        counts = cdm.select(queries.stray_records(tables, name)).to_pylist()[0]
        strays = [
            f"{counts[kind]:,} row{'s' * (counts[kind] > 1)} {words}"
            for kind, words in STRAYS.items()
            if counts[kind]
        ]
        effect = ", which may count as history but never as follow-up" * bool(counts["outside"])
        if strays:
            yield note("stray_records", f"The table {name!r} has {'; '.join(strays)}{effect}.")

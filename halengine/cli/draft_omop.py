"""`halengine init` for an OMOP CDM: a study file, with its commonest drugs and conditions to choose from."""

from pathlib import Path

from halengine.ingest.files import SUFFIXES, reading
from halengine.ingest.study import UNDECIDED
from halengine.omop import queries
from halengine.omop.databases import open_files, table_files
from halengine.omop.source import find_cdm
from halengine.query import sql

MOST_LISTED = 15
TEMPLATE = """\
# A draft for an OMOP CDM of {people:,} people: a cohort of new users of two drugs.
# Replace each {undecided} with concept ids, then run `halengine check` on this file.
name = "study"
id = "person_id"
treatment = {{ column = "arm", treated = "target", control = "comparator" }}
outcome = {{ time = "event_days", status = "event", event = 1, competing = 2, horizon = 365 }}
# Codes from the year before the index date are adjusted for as well.
covariates = ["age", "sex", "index_year"]

[sources.cdm]
{place}

[sources.cdm.omop]
# Each concept stands for its descendants too. The drugs that most people have:
{drugs}
arms = {{ target = ["{undecided}"], comparator = ["{undecided}"] }}
# The conditions that most people have:
{conditions}
outcomes = {{ event = ["{undecided}"] }}
washout = 365  # days of observation needed before the first dose
# follow_up = "treatment"  # stop when the drug is stopped or switched, not only when observation ends
"""


def cdm_schema(path: Path) -> str | None:
    """The schema that has the CDM, `main` for a folder; None if this is no CDM."""
    marks = {"person", "observation_period"}
    if path.is_dir():
        return "main" if marks <= table_files(path).keys() else None
    if not path.is_file() or path.suffix.lower() not in SUFFIXES["duckdb"].split():
        return None
    with reading(path.name, "a whole duckdb file"), sql.connect({}, path) as connection:
        rows = sql.run(connection, "SELECT table_schema, lower(table_name) FROM information_schema.tables")
    found = {tuple(row.values()) for row in rows.to_pylist()}
    return next((own for own, _ in sorted(found) if all((own, name) in found for name in marks)), None)


def draft_cdm(path: Path, schema: str, place: str) -> str:
    """`place` is the source's lines that say where the CDM is."""
    with open_files(path.resolve().name, find_cdm(path, str(path)), schema, None) as cdm:
        people = cdm.select(f"SELECT count(*) AS n FROM {cdm.tables['person']} AS p")["n"][0].as_py()
        drugs, conditions = (
            "\n".join(
                f"#   {row['concept']}  {_printable(row['name'])} ({row['people']:,} people)"
                for row in cdm.select(queries.commonest(cdm.tables, table, MOST_LISTED)).to_pylist()
            )
            for table in ("drug_exposure", "condition_occurrence")
        )
    return TEMPLATE.format(
        people=people, undecided=UNDECIDED, place=place, drugs=drugs, conditions=conditions
    )


def _printable(name: str | None) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name or "")

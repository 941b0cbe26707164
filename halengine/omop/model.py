"""The part of the CDM that is read. Versions 5.3 and 5.4 agree on all of it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]
    """The CDM's name for each column, by its name in our SQL."""
    required: bool = True
    domain: str | None = None
    """For dated records of a concept, the domain of their concepts."""
    optional: dict[str, str] = field(default_factory=dict)


def _records(
    domain: str, date: str, *, required: bool = True, optional: dict[str, str] | None = None
) -> Table:
    columns = {"person": "person_id", "concept": f"{domain.lower()}_concept_id", "day": date}
    return Table(columns, required, domain, optional or {})


TABLES = {
    "person": Table({"person": "person_id", "gender": "gender_concept_id", "born": "year_of_birth"}),
    "observation_period": Table(
        {
            "person": "person_id",
            "day": "observation_period_start_date",
            "last_day": "observation_period_end_date",
        }
    ),
    "drug_exposure": _records(
        "Drug",
        "drug_exposure_start_date",
        optional={"last_day": "drug_exposure_end_date", "supply": "days_supply"},
    ),
    "condition_occurrence": _records("Condition", "condition_start_date"),
    "procedure_occurrence": _records("Procedure", "procedure_date", required=False),
    "measurement": _records("Measurement", "measurement_date", required=False),
    "observation": _records("Observation", "observation_date", required=False),
    "death": Table({"person": "person_id", "day": "death_date"}, required=False),
    "concept": Table({"concept": "concept_id", "name": "concept_name", "domain": "domain_id"}),
    "concept_ancestor": Table({"ancestor": "ancestor_concept_id", "concept": "descendant_concept_id"}),
}
DATES = ("day", "last_day")
"""Our SQL sees a date as a number of days since 1970."""
TEXTS = ("name", "domain")
SEXES = {8507: "male", 8532: "female"}

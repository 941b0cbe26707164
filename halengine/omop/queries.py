"""The design's SQL, written once, in the standard SQL that DuckDB and PostgreSQL share.

Only whole numbers are ever put into it: arms and outcomes go by their place in the study file.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from halengine.cohort.codes import FEWEST_WITH_CODE
from halengine.omop.model import TABLES
from halengine.spec.omop import ConceptSet, Omop

Subqueries = Mapping[str, str]


def concepts(tables: Subqueries, ids: Iterable[int]) -> str:
    listed = ", ".join(str(int(concept)) for concept in ids)
    return f"SELECT concept, name, domain FROM {tables['concept']} AS c WHERE concept IN ({listed})"


def commonest(tables: Subqueries, table: str, most: int) -> str:
    """The concepts that most people have, counting their descendants."""
    return f"""
        WITH had AS (SELECT DISTINCT person, concept FROM {tables[table]} AS r WHERE concept <> 0),
        counted AS (
            SELECT ancestor AS concept, count(DISTINCT person) AS people
            FROM ({_rolled_up(tables, "had", "")}) AS rolled
            GROUP BY ancestor HAVING count(DISTINCT person) >= {FEWEST_WITH_CODE}
        )
        SELECT concept, name, people FROM counted JOIN {tables["concept"]} AS c USING (concept)
        WHERE domain = '{TABLES[table].domain}' ORDER BY people DESC, concept LIMIT {most}"""


def stray_records(tables: Subqueries, table: str) -> str:
    """How many records have no person, are incomplete, or lie outside every observation period."""
    incomplete = "r.day IS NULL"
    if table == "observation_period":
        incomplete += " OR r.last_day IS NULL OR r.last_day < r.day"
    elif "concept" in TABLES[table].columns:
        incomplete += " OR coalesce(r.concept, 0) = 0"
    return f"""
        WITH {_observed(tables)}
        SELECT count(*) AS records,
            count(*) FILTER (WHERE p.person IS NULL) AS orphan,
            count(*) FILTER (WHERE p.person IS NOT NULL AND ({incomplete})) AS incomplete,
            count(*) FILTER (WHERE p.person IS NOT NULL AND NOT ({incomplete}) AND o.person IS NULL)
                AS outside
        FROM {tables[table]} AS r
        LEFT JOIN (SELECT DISTINCT person FROM {tables["person"]} AS p) AS p ON p.person = r.person
        LEFT JOIN observed AS o ON o.person = r.person AND r.day BETWEEN o.first_day AND o.last_day"""


@dataclass(frozen=True)
class Design:
    tables: Subqueries
    omop: Omop

    def starters(self) -> str:
        """Everyone who ever had one of the drugs, eligible or not."""
        deaths = self.tables.get("death", "(SELECT 0 AS person, 0 AS day WHERE false)")
        return f"""
            WITH {self._entries()}
            SELECT e.person, e.index_day, e.arm, e.arms, e.first_day, e.last_day, p.person AS known,
                p.gender, p.born, d.died
            FROM entries AS e
            LEFT JOIN (SELECT DISTINCT * FROM {self.tables["person"]} AS p) AS p ON p.person = e.person
            LEFT JOIN (SELECT person, min(day) AS died FROM {deaths} AS d GROUP BY person) AS d
                ON d.person = e.person
            ORDER BY e.person"""

    def eras(self) -> str:
        """Each unbroken stretch on an arm's drugs. A supply lasts through its last day."""
        spans = """
            SELECT person, member_of AS kind, day,
                greatest(day, coalesce(last_day, day + supply - 1, day)) AS last_day
            FROM exposures"""
        return f"""
            WITH {self._entries()}
            SELECT person, kind AS arm, first_day, last_day FROM ({_merged(spans, self.omop.gap)}) AS eras"""

    def outcomes(self) -> str:
        """For each person and outcome or covariate: the first record, and the first after the index date."""
        return f"""
            WITH {self._entries()}, outcomes AS MATERIALIZED ({self._members(self.omop.sought.values())})
            SELECT person, member_of AS outcome, min(day) AS earliest,
                min(day) FILTER (WHERE day > index_day) AS next_day
            FROM ({self._records()}) AS r JOIN outcomes USING (concept) JOIN entries USING (person)
            GROUP BY person, member_of"""

    def history(self) -> str:
        """Each person's concepts before the index date, and their ancestors, with the days since the last."""
        omop = self.omop
        banned = [ConceptSet(concepts=arm.concepts) for arm in omop.arms.values()]
        banned += filter(None, [omop.leave_out])
        return f"""
            WITH {self._entries()}, banned AS MATERIALIZED ({self._members(banned)}),
            recent AS MATERIALIZED (
                SELECT person, concept, min(index_day - day) AS days_before
                FROM ({self._records()}) AS r JOIN entries USING (person)
                WHERE day < index_day AND day >= index_day - {max(omop.windows)} AND concept <> 0
                    AND index_day - first_day >= {omop.washout}
                    AND NOT EXISTS (SELECT 1 FROM banned WHERE banned.concept = r.concept)
                GROUP BY person, concept
            )
            SELECT person, ancestor AS concept, CAST(min(days_before) AS INTEGER) AS days_before
            FROM ({_rolled_up(self.tables, "recent", ", days_before")}) AS rolled
            WHERE NOT EXISTS (SELECT 1 FROM banned WHERE banned.concept = rolled.ancestor)
            GROUP BY person, ancestor"""

    def _entries(self) -> str:
        """`exposures` to the arms' drugs, and `entries`: each person's first, with its observation period."""
        return f"""
            {_observed(self.tables)}, drugs AS MATERIALIZED ({self._members(self.omop.arms.values())}),
            exposures AS MATERIALIZED (
                SELECT person, member_of, day, last_day, supply
                FROM {self.tables["drug_exposure"]} AS x JOIN drugs USING (concept)
                WHERE person IS NOT NULL AND day IS NOT NULL
            ),
            firsts AS (
                SELECT person, day AS index_day, min(member_of) AS arm, count(DISTINCT member_of) AS arms
                FROM (SELECT *, min(day) OVER (PARTITION BY person) AS earliest FROM exposures) AS x
                WHERE day = earliest GROUP BY person, day
            ),
            entries AS MATERIALIZED (
                SELECT f.*, o.first_day, o.last_day FROM firsts AS f
                LEFT JOIN observed AS o
                    ON o.person = f.person AND index_day BETWEEN o.first_day AND o.last_day
            )"""

    def _members(self, sets: Iterable[ConceptSet]) -> str:
        """Each concept with the place of each set that holds it."""
        named = ", ".join(
            f"({place}, CAST({concept} AS BIGINT), {own.descendants}, {included})"
            for place, own in enumerate(sets)
            for included, ids in ((True, own.concepts), (False, own.exclude))
            for concept in ids
        )
        return f"""
            WITH named (member_of, ancestor, descendants, included) AS (VALUES {named})
            SELECT member_of, concept FROM (
                SELECT member_of, ancestor AS concept, included FROM named
                UNION ALL
                SELECT member_of, concept, included
                FROM named JOIN {self.tables["concept_ancestor"]} AS a USING (ancestor) WHERE descendants
            ) AS reached
            GROUP BY member_of, concept HAVING bool_and(included)"""

    def _records(self) -> str:
        return " UNION ALL ".join(
            f"SELECT person, concept, day FROM {subquery} AS r"
            for name, subquery in self.tables.items()
            if TABLES[name].domain
        )


def _rolled_up(tables: Subqueries, records: str, carried: str) -> str:
    """A vocabulary need not list a concept as its own ancestor."""
    return f"""
        SELECT person, concept AS ancestor{carried} FROM {records}
        UNION ALL
        SELECT person, ancestor{carried} FROM {records} JOIN {tables["concept_ancestor"]} AS a USING (concept)
        WHERE ancestor <> concept"""


def _observed(tables: Subqueries) -> str:
    """Observation periods, with any that overlap or touch made one."""
    spans = f"SELECT *, 0 AS kind FROM {tables['observation_period']} AS o WHERE last_day >= day"
    return f"observed AS ({_merged(spans, 0)})"


def _merged(spans: str, gap: int) -> str:
    """Join a person's spans of one kind wherever at most `gap` days lie between them."""
    ordered = "PARTITION BY person, kind ORDER BY day, last_day"
    return f"""
        SELECT person, kind, min(day) AS first_day, max(last_day) AS last_day FROM (
            SELECT *, count(*) FILTER (WHERE day > reached + {gap} + 1) OVER ({ordered}) AS stretch FROM (
                SELECT *, max(last_day) OVER ({ordered} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                    AS reached
                FROM ({spans}) AS spans
            ) AS compared
        ) AS numbered
        GROUP BY person, kind, stretch"""

"""The estimand, the design and the plan. What only the investigator knows may be "not stated"."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Cell, Facts, Heading, Table, capped
from halengine.report.record import Record, Row

MOST_ANALYSES = 60
MOST_COVARIATES = 80


def question(record: Record) -> Iterator[Block]:
    protocol, name = record.study["protocol"], record.primary[0]
    yield Heading("Estimand")
    yield Facts(
        [
            ("Treatments", _stated(protocol["treatments"], _treatments(record))),
            ("Population", _stated(protocol["population"], record.population)),
            ("Variable", _stated(protocol["variable"], _variable(record.outcome(name)))),
            ("Intercurrent events", protocol["intercurrent_events"]),
            ("Summary measure", words.question(record, name)),
        ]
    )
    yield Heading("Design")
    yield Facts(
        [
            ("Data sources", protocol["data_sources"]),
            ("Eligibility", _eligibility(record)),
            ("Assignment", _assignment(record)),
            ("Time zero", protocol["time_zero"]),
            ("Follow-up", protocol["follow_up"]),
            ("Covariates", words.listing(record.covariates, MOST_COVARIATES) or "No covariates"),
            ("Plan fixed before outcomes were seen", _prespecified(record)),
        ]
    )
    shown, note = capped(record.analyses.values(), MOST_ANALYSES, "analyses", "estimates")
    rows = [[a["name"], words.role(a), words.question(record, a["name"]), words.estimator(a)] for a in shown]
    yield Table(
        "The analyses that were run.", ["Analysis", "Role", "Question", "Estimator"], rows, note, words=4
    )


def _stated(statement: str | None, coded: str) -> Cell:
    """The investigator's words above what the settings say."""
    return Cell(statement or "", f"As analysed: {coded}")


def _treatments(record: Record) -> str:
    if not record.layout["arms"]:
        return words.with_units(f"doses of {record.layout['treatment']}", record.study["treatment"]["units"])
    control, *treated = (record.arm(arm) for arm in record.layout["arms"])
    return f"{words.listing(treated)}{', each' * (len(treated) > 1)} against {control}"


def _variable(outcome: Row) -> str:
    if outcome["type"] == "time_to_event":
        event = f"{outcome['status']} = {outcome['event']}"
        return f"time ({outcome['time']}) to the event {event}, up to {words.horizon(outcome)}"
    if outcome["type"] == "binary":
        return f"whether {outcome['column']} = {1 if outcome['event'] is None else outcome['event']}"
    return words.with_units(outcome["column"], outcome["units"])


def _eligibility(record: Record) -> Cell | str:
    sources = record.study.get("sources", {})
    rules = [
        f"{name}: " * (len(sources) > 1) + source["where"]
        for name, source in sources.items()
        if source["where"]
    ]
    return Cell("; ".join(rules), code=True) if rules else "No criterion was applied to the rows supplied"


def _assignment(record: Record) -> str:
    chances = [
        f"{p:g}" if isinstance(p, float) else f"in {p}" for p in record.study["treatment"]["probability"]
    ]
    known = f", with known probability {words.listing(chances)}" if chances else ""
    if record.layout["trial"]:
        return f"Randomised in “{record.layout['trial']}”{known}. Every other source is external data."
    return f"Randomised{known}" if chances else "Not declared to be randomised"


def _prespecified(record: Record) -> str | Cell | None:
    said = {True: "Yes, as declared by the investigator", False: "No", None: None}
    declared = said[record.study["protocol"]["prespecified"]]
    if record.study["plan_hash"]:
        return Cell(declared or "", "The plan is pinned by its hash, which this run matched")
    return declared

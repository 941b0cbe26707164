"""The estimand, the design and the plan. What only the investigator knows may be "not stated"."""

from collections.abc import Iterator

from halengine.report import measures, regimes, words
from halengine.report.blocks import Block, Cell, Facts, Heading, Rows, Table, capped
from halengine.report.labels import capital
from halengine.report.record import Record, Row
from halengine.report.remarks import margin

MOST_ANALYSES = 60
MOST_COVARIATES = 80
NOT_STATED = "Not stated"


def question(record: Record) -> Iterator[Block]:
    protocol, name = record.study["protocol"], record.primary[0]
    treatments = _stated(protocol["treatments"], _treatments(record))
    variable = _stated(protocol["variable"], _variable(record, record.outcome(name)))
    yield Heading("Estimand")
    yield Facts(
        [
            ("Treatments", treatments),
            ("Population", _stated(protocol["population"], record.population)),
            ("Variable", variable),
            ("Intercurrent events", protocol["intercurrent_events"] or _competing(record, name)),
            ("Summary measure", measures.question(record, name)),
        ]
    )
    emulation: dict[str, tuple[str, str | Cell | None]] = {
        "eligibility": ("Eligibility", _eligibility(record)),
        "treatments": ("Treatments", treatments),
        "assignment": ("Assignment", _assignment(record)),
        "time_zero": ("Time zero", protocol["time_zero"]),
        "follow_up": ("Follow-up", protocol["follow_up"]),
        "outcome": ("Outcome", variable),
        "contrast": ("Causal contrast", measures.question(record, name)),
        "analysis": ("Analysis", _analysis(record, record.analyses[name])),
    }
    trial = protocol.get("target_trial")
    covariates = words.listing([record.labels.name(own) for own in record.covariates], MOST_COVARIATES)
    varying = words.listing([*map(record.labels.name, record.study.get("time_varying", ()))], MOST_COVARIATES)
    codes = words.counted(record.codes, "code") * bool(record.codes)
    yield Heading("Design")
    yield Facts(
        [
            ("Data sources", protocol["data_sources"]),
            *(emulation[key] for key in ("eligibility", "assignment", "time_zero", "follow_up") if not trial),
            ("Covariates", "; ".join(filter(None, [covariates, codes])) or "No covariates"),
            *[("Measured in each period", varying)] * bool(varying),
            ("Plan fixed before outcomes were seen", _prespecified(record)),
        ]
    )
    if trial:
        rows: Rows = [
            [term, trial[key] or NOT_STATED, done or NOT_STATED] for key, (term, done) in emulation.items()
        ]
        header = ["Component", "Target trial", "Emulation"]
        yield Table("The target trial and its emulation.", header, rows, words=3, name="target-trial")
    yield _analyses(record)


def _analyses(record: Record) -> Table:
    shown, note = capped(record.analyses.values(), MOST_ANALYSES, "analyses", "estimates")
    rows = dict.fromkeys((own["title"], capital(words.role(own)), _asked(record, own)) for own in shown)
    return Table("The analyses that were run.", ["Analysis", "Role", "Question"], list(rows), note, words=3)


def _asked(record: Record, analysis: Row) -> Cell:
    asked = measures.question(record, analysis["name"])
    if analysis["margin"] is None:
        return Cell(asked)
    return Cell(asked, f"Non-inferiority margin: {margin(record, analysis)}; {analysis['better']} is better")


def _stated(statement: str | None, coded: str) -> str | Cell:
    """The investigator's words above what the settings say."""
    return (
        Cell(statement, f"As analysed: {coded}") if statement else coded if " = " in coded else capital(coded)
    )


def _treatments(record: Record) -> str:
    if not record.layout["arms"]:
        dose = record.labels.name(record.layout["treatment"])
        return words.with_units(f"each value of {dose}", record.study["treatment"]["units"])
    analysis = record.analyses[record.primary[0]]
    rules = list(analysis.get("rules") or ())
    control, *treated = map(record.arm, [*rules[-1:], *rules[:-1]] or record.layout["arms"])
    compared = f"{words.listing(treated)}{', each' * (len(treated) > 1)} against " * bool(treated) + control
    return compared + f" ({regimes.title(analysis)})" * (bool(regimes.title(analysis)) and not rules)


def _variable(record: Record, outcome: Row) -> str:
    if outcome["type"] == "time_to_event":
        event = measures.event(record, outcome)
        if event == "the event":
            event += f" ({outcome['status']} = {' or '.join(measures.codes_of(outcome['event']))})"
        return f"time to {event}, up to {measures.horizon(record, outcome)}"
    if outcome["type"] == "binary":
        return f"{measures.event(record, outcome)}, yes or no"
    counted = "the number of " * (outcome["type"] == "count")
    return counted + words.with_units(
        measures.outcome_name(record, outcome), None if counted else outcome["units"]
    )


def _competing(record: Record, name: str) -> str | None:
    outcome = record.outcome(name)
    if outcome.get("competing") is None:
        return None
    other, event = measures.competing_event(record, outcome), measures.event(record, outcome)
    return f"{capital(other)} rules out {event}, and is reported beside it"


def _eligibility(record: Record) -> str | Cell:
    sources = record.study.get("sources", {})
    rules = [
        f"{record.labels.heading(name)}: " * (len(sources) > 1) + record.labels.criterion(source["where"])
        for name, source in sources.items()
        if source["where"]
    ]
    stated, applied = record.study["protocol"].get("eligibility"), "; ".join(rules)
    if stated:
        return Cell(stated, f"As analysed: {applied or 'everyone in the data supplied'}")
    return applied or "Everyone in the data supplied"


def _assignment(record: Record) -> str:
    treatment, trial = record.study["treatment"], record.layout["trial"]
    if record.single_arm:
        return (
            f"Not randomised. Everyone in {words.source(record, trial)} was treated; "
            "the controls are external."
        )
    if not record.randomised:
        adjusted = "; it is taken to be as good as random, given the covariates" * record.adjusts
        return f"Not declared to be randomised{adjusted}"
    chances = [
        f"{p:g}" if isinstance(p, float) else f"given by {record.labels.name(p)}"
        for p in treatment["probability"]
    ]
    strata = words.listing([record.labels.name(column) for column in treatment.get("strata") or ()])
    how = f", with known probability {words.listing(chances)}" * bool(
        chances
    ) + f", stratified by {strata}" * bool(strata)
    sources = {row["source"] for row in record.rows("attrition")} - {trial, record.study.get("target")}
    if trial and sources:
        return f"Randomised in {words.source(record, trial)}{how}. The external data were not."
    return f"Randomised{how}"


def _analysis(record: Record, analysis: Row) -> str:
    if analysis["estimator"] == "unadjusted" or not record.adjusts:
        return "The arms are compared without adjustment"
    return f"The arms are compared after adjustment for {words.adjusted_for(record, 'covariate')}"


def _prespecified(record: Record) -> str | Cell | None:
    said = {True: "Yes, as declared by the investigator", False: "No", None: None}
    declared = said[record.study["protocol"]["prespecified"]]
    if record.study["plan_hash"]:
        return Cell(declared or "", "The plan is pinned, and this run matched it")
    return declared

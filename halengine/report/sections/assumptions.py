"""What the result rests on, which of it the data cannot test, and to whom it applies."""

from collections.abc import Iterator

from halengine.report import regimes, words
from halengine.report.blocks import Aside, Block, Bullets
from halengine.report.record import Record
from halengine.report.sections.methods import with_gaps

UNTESTABLE = "The data cannot test this."
SCOPE = (
    "This report holds summaries only, and no row of the data. It describes an analysis, and does not vouch "
    "for the study's design or conduct."
)


def assumptions(record: Record) -> Iterator[Block]:
    yield Bullets([*_assignment(record), *_observation(record), *_borrowing(record), *_scope(record)])
    yield Aside(SCOPE)


def _assignment(record: Record) -> Iterator[tuple[str, str]]:
    if record.randomised:
        yield "Randomisation.", "Arms were assigned at random, as declared. The analysis takes this on trust."
    else:
        yield (
            "No unmeasured confounding.",
            f"The covariates include every common cause of treatment and outcome. {UNTESTABLE} If those "
            "treated would have had higher outcomes in any case, the estimate is too high; if lower, too "
            "low.",
        )
        yield (
            "Positivity.",
            "People of every kind in the population had some chance of each treatment. The data can show "
            "this only for the covariates recorded.",
        )
    if record.adjusts:
        yield (
            "Covariates precede treatment.",
            f"Adjusting for something that treatment changed can remove or create an effect. {UNTESTABLE}",
        )


def _observation(record: Record) -> Iterator[tuple[str, str]]:
    if record.study.get("period"):
        yield from _over_time(record)
        return
    outcomes, covariates = with_gaps(record)
    if outcomes:
        yield (
            "Outcomes missing at random.",
            f"Given arm and covariates, those with no outcome resemble those with one. {UNTESTABLE}",
        )
    if covariates and not record.randomised:
        yield "Gaps in covariates.", "Where one is missing, the confounding it carried is not fully removed."
    if timed := [outcome for outcome in record.layout["outcomes"] if outcome["type"] == "time_to_event"]:
        unopposed = ", and no competing event prevents it" * any(
            own.get("competing") is None for own in timed
        )
        yield (
            "Independent censoring.",
            f"Given arm and covariates, leaving follow-up says nothing about the event{unopposed}. "
            f"{UNTESTABLE}",
        )


def _over_time(record: Record) -> Iterator[tuple[str, str]]:
    yield (
        "The order within a period.",
        f"Its covariates were measured before its treatment, and its outcome after. {UNTESTABLE}",
    )
    if any(map(regimes.enforces, record.analyses.values())):
        yield (
            "No unmeasured reason for changing treatment.",
            "In each period, the recorded history holds every reason for stopping, starting or switching "
            f"that also bears on the outcome, and people of every history could have kept on. {UNTESTABLE}",
        )
    yield (
        "Dropout at random.",
        "Given the recorded history, those who leave or miss a visit resemble those who do not. A death "
        f"that is not declared as an event counts as leaving. {UNTESTABLE}",
    )


def _borrowing(record: Record) -> Iterator[tuple[str, str]]:
    ways = {analysis.get("borrowing") for analysis in record.analyses.values()}
    if target := record.study.get("target"):
        yield (
            "Transport.",
            "The covariates include all that changes the effect and differs between those studied and "
            f"{words.source(record, target)}. {UNTESTABLE}",
        )
    if record.single_arm or ways - {None, "protected"}:
        yield (
            "Comparable sources.",
            "The outcome, the covariates and time zero mean the same in every source.",
        )
    if "bounded" in ways:
        yield (
            "Bounded bias.",
            f"A bias-aware interval covers only if the declared bound is true. {UNTESTABLE}",
        )


def _scope(record: Record) -> Iterator[tuple[str, str]]:
    units = (
        f"Clusters ({record.labels.name(record.study['cluster'])})" if record.study["cluster"] else "People"
    )
    yield (
        "Independence.",
        f"{units} are independent, each treatment is one well-defined thing, and nobody's treatment "
        "changes another's outcome.",
    )
    yield (
        "Large samples.",
        "Intervals are approximate. They allow for chance, and not for a failed assumption.",
    )
    yield (
        "To whom it applies.",
        f"The result is an average over {record.population}. It need not hold for one person, or in a "
        "population with a different mix of people.",
    )

"""The methods, written from what ran."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Paragraph, prose
from halengine.report.numbers import number
from halengine.report.record import Record, Row, grouped

VARIANCE_PARTS = {
    "floor": "They are at least as large as the fitted models imply.",
    "splits": "The variance between the random splits' estimates is added.",
    "few_events": "Where events are few, the variance of one more is added.",
}


def methods(record: Record) -> Iterator[Block]:
    told = {row["analysis"]: row["text"] for row in record.rows("methods")}
    for text, analyses in grouped(
        record.analyses.values(), lambda analysis: told.get(analysis["name"])
    ).items():
        yield Paragraph(
            f"{_named(analyses)}. {text or words.listing([*grouped(analyses, words.estimator)]) + '.'}"
        )
    yield Paragraph(_intervals(record))
    if text := prose(_regressions(record), _truncation(record), _gaps(record)):
        yield Paragraph(text)


def _named(analyses: list[Row]) -> str:
    names = words.listing([f"“{analysis['name']}”" for analysis in analyses], 4)
    return f"The {'analysis' if len(analyses) == 1 else 'analyses'} {names}"


def _intervals(record: Record) -> str:
    study, parts = record.study, {row["part"] for row in record.rows("variance") if row["variance"]}
    return prose(
        "Standard errors come from the influence curve"
        + (f", summed within each {study['cluster']}." if study["cluster"] else "."),
        *(text for part, text in VARIANCE_PARTS.items() if part in parts),
        f"Rows are weighted by {study['weights']}." * bool(study["weights"]),
        "Ratios and their intervals are formed on the log scale."
        * any(map(words.is_ratio, record.analyses.values())),
    )


def _regressions(record: Record) -> str:
    fits = record.rows("fits")
    if not fits:
        return ""
    is_hal = [fit.get("basis_size") is not None for fit in fits]
    others = list(dict.fromkeys(fit["learner"] for fit, hal in zip(fits, is_hal, strict=True) if not hal))
    learners = words.listing([*["the highly adaptive lasso (HAL)"] * any(is_hal), *others], 6)
    folds, repeats = record.manifest.get("folds"), record.manifest.get("repeats", 1)
    return prose(
        f"Regressions on {words.counted(len(record.covariates), 'baseline covariate')} were fitted by "
        f"{learners}.",
        folds
        and f"They were cross-fitted in {folds} folds"
        + f", and averaged over {repeats} random splits" * (repeats > 1)
        + ".",
        "The known chance of each arm was used in place of a fitted one."
        * bool(record.study["treatment"]["probability"]),
    )


def _truncation(record: Record) -> str:
    rows = record.rows("weights", analysis=record.primary[0])
    if not rows:
        return ""
    bound = number(rows[0]["bound"], 2)
    if not any(row["truncated_rows"] for row in rows):
        return f"No chance that was inverted into a weight fell below the truncation bound, {bound}."
    return f"Chances below {bound} were raised to it before they were inverted into weights."


def with_gaps(record: Record) -> tuple[list[str], list[str]]:
    """The outcomes, and the covariates, that have missing values."""
    names = dict.fromkeys(row["variable"] for row in record.rows("missingness") if row["missing"])
    outcomes = [outcome["name"] for outcome in record.layout["outcomes"] if outcome["name"] in names]
    return outcomes, [name for name in names if name not in outcomes]


def _gaps(record: Record) -> str:
    outcomes, covariates = with_gaps(record)
    return prose(
        f"Rows without {words.listing(outcomes)} were kept, and adjusted analyses allow for the chance of "
        "its being observed; unadjusted ones use the observed outcomes only." * bool(outcomes),
        "A missing number among the covariates was replaced by the median and marked by an indicator; a "
        "missing category became a level of its own." * bool(covariates),
    )

"""The methods, written from what ran."""

from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.analyses import estimator
from halengine.report.blocks import Block, Cell, Paragraph, Rows, Table, capped, prose
from halengine.report.numbers import count, decimals_for, fixed, percent
from halengine.report.record import Record, Row, grouped
from halengine.report.scales import is_ratio

MOST_ROWS = 60
VARIANCE_PARTS = {
    "floor": "They are at least as large as the fitted models imply.",
    "splits": "The variance that comes from the random splits is added.",
    "few_events": "Where events are few, the variance of one more is added.",
}


def methods(record: Record) -> Iterator[Block]:
    yield _analyses(record)
    told = {row["analysis"]: row["text"] for row in record.rows("methods")}
    for text, analyses in grouped(
        record.analyses.values(), lambda analysis: told.get(analysis["name"])
    ).items():
        yield Paragraph(f"{_named(analyses)}. {text or words.listing([*grouped(analyses, estimator)]) + '.'}")
    yield Paragraph(_intervals(record))
    if text := prose(_regressions(record), _truncation(record), _gaps(record)):
        yield Paragraph(text)
    if rows := [row for row in record.rows("estimates") if row["std_error"] is not None]:
        yield _errors(record, rows)


def _analyses(record: Record) -> Table:
    shown, note = capped(record.analyses.values(), MOST_ROWS, "analyses", "estimates")
    rows: Rows = [
        [
            Cell(own["name"], code=True),
            Cell(own["title"], measures.question(record, own["name"])),
            estimator(own),
        ]
        for own in shown
    ]
    header = ["In the result files", "In this report", "Estimator"]
    return Table("Each analysis and its estimator.", header, rows, note, words=3)


def _errors(record: Record, found: list[Row]) -> Table:
    shown, left_out = capped(found, MOST_ROWS, "estimates", "estimates")
    columns = {
        "std_error": "Standard error",
        "plain_std_error": "Influence curve alone",
        "mc_error": "Monte Carlo error",
    }
    columns = {key: name for key, name in columns.items() if any(row.get(key) for row in shown)}

    def cells(row: Row) -> list[str | Cell]:
        place = {key: row.get(key) for key in ("analysis", "contrast", "subgroup")}
        parts = {own["part"]: own["variance"] or 0 for own in record.rows("variance", **place)}
        whole = sum(parts.values())
        added = [
            f"{part.replace('_', ' ')} {percent(size / whole, 0)}"
            for part, size in parts.items()
            if part != "influence_curve" and size > 0.005 * whole
        ]
        decimals = decimals_for(row["std_error"], 3)
        return [
            Cell(row["analysis"], words.contrast(record, row)),
            ", ".join(added),
            *(fixed(row.get(key), decimals) for key in columns),
        ]

    note = prose(
        "Additions are shares of the variance, beyond the influence curve's.",
        "The Monte Carlo error is how far another seed would typically move the estimate."
        * ("mc_error" in columns),
        "A ratio's errors are on the log scale." * any(map(is_ratio, shown)),
        left_out,
    )
    rows = measures.under_measures(record, shown, cells)
    return Table("Standard errors.", ["Analysis", "Additions", *columns.values()], rows, note, words=2)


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
        * any(map(is_ratio, record.analyses.values())),
    )


def _regressions(record: Record) -> str:
    fits = record.rows("fits")
    if not fits:
        return ""
    is_hal = [fit.get("basis_size") is not None for fit in fits]
    others = list(dict.fromkeys(fit["learner"] for fit, hal in zip(fits, is_hal, strict=True) if not hal))
    learners = words.listing([*["the highly adaptive lasso (HAL)"] * any(is_hal), *others], 6)
    folds = record.manifest.get("folds")
    splits = [fit["splits"] for fit in fits if fit.get("splits")] or [record.manifest.get("repeats", 1)]
    repeats = " to ".join(map(count, dict.fromkeys([min(splits), max(splits)])))
    return prose(
        f"Regressions on {words.adjusted_for(record, 'baseline covariate')} were fitted by {learners}.",
        folds
        and f"They were cross-fitted in {folds} folds"
        + f", and averaged over {repeats} random splits" * (max(splits) > 1)
        + ".",
        "The known chance of each arm was used in place of a fitted one."
        * bool(record.study["treatment"]["probability"]),
    )


def _truncation(record: Record) -> str:
    rows = record.rows("weights", analysis=record.primary[0])
    if not rows:
        return ""
    if record.study.get("period"):
        return (
            f"The truncation bound was {percent(rows[0]['bound'])} in the first period, "
            "and fell with the share who still followed each regime."
        )
    bound = percent(rows[0]["bound"])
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
        f"Those without {words.listing([*map(record.labels.name, outcomes)])} were kept, "
        "and adjusted analyses allow for the chance of "
        "its being observed; unadjusted ones use the observed outcomes only." * bool(outcomes),
        "A missing number among the covariates was replaced by the median and marked by an indicator; a "
        "missing category became a level of its own." * bool(covariates),
    )

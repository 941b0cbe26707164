"""The methods, written from what ran."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Paragraph, prose
from halengine.report.numbers import number
from halengine.report.record import Record, Row, grouped

ESTIMATORS = {
    "cv_tmle": "cross-validated targeted maximum likelihood estimation (CV-TMLE), which updates held-out "
    "predictions of the outcome so that they solve the estimand's efficient score equation",
    "tmle": "targeted maximum likelihood estimation (TMLE) on regressions fitted to all rows",
    "split_tmle": "targeted maximum likelihood estimation, with regressions fitted on one half of the "
    "rows and targeted on the other",
    "aipw": "augmented inverse-probability weighting (AIPW) on held-out predictions",
    "iptw": "normalised inverse-probability weighting (IPTW)",
    "gcomp": "g-computation, the mean of the outcome regression's predictions under each arm",
    "undersmoothed_plugin": "the predictions of an undersmoothed HAL outcome regression, averaged over "
    "people",
    "undersmoothed_iptw": "inverse-probability weighting with an undersmoothed HAL propensity score",
    "atmle": "adaptive TMLE, which learns a working model of the effect in place of inverting propensities",
    "trial_only": "CV-TMLE on the trial's rows alone",
    "unadjusted": "the observed outcomes of each arm, with no adjustment",
    "protected": "CV-TMLE on the trial's rows, with the external data used only to improve the outcome "
    "regression, so that bias in them cannot bias the estimate",
    "bounded": "a weighted average of the trial's estimate and the external data's, with the weight that "
    "gives the shortest interval that covers under any bias up to the declared bound",
}
ADAPTIVE_FUSION = (
    "adaptive TMLE on all sources, less the bias that a HAL model attributes to being outside the trial"
)
CURVES = {
    "cate": "an undersmoothed HAL working model for the effect, fitted to doubly robust scores",
    "dose_response": "an undersmoothed HAL working model in the dose, fitted to doubly robust scores that "
    "combine an outcome regression with the density of the dose",
}


def methods(record: Record) -> Iterator[Block]:
    by_method = grouped(record.analyses.values(), lambda analysis: _method(record, analysis))
    yield Paragraph(
        prose(
            *(f"{_named(analyses)} used {method}." for method, analyses in by_method.items()),
            _intervals(record),
        )
    )
    if text := prose(_regressions(record), _truncation(record), _gaps(record)):
        yield Paragraph(text)


def _named(analyses: list[Row]) -> str:
    names = words.listing([f"“{analysis['name']}”" for analysis in analyses], 4)
    return f"The {'analysis' if len(analyses) == 1 else 'analyses'} {names}"


def _method(record: Record, analysis: Row) -> str:
    name = analysis.get("borrowing") or analysis["estimator"]
    if analysis["estimand"] in CURVES:
        return CURVES[analysis["estimand"]]
    if name.startswith("atmle") and analysis.get("borrowing"):
        return ADAPTIVE_FUSION + ", in the form whose interval is not valid" * (name == "atmle_select")
    method = ESTIMATORS.get(name, f"the estimator “{name}”")
    if record.outcome(analysis["name"])["type"] != "time_to_event":
        return method
    if name == "unadjusted":
        return "each arm's Kaplan-Meier curve"
    return f"{method}, with the hazards of the event and of censoring fitted on a grid of times"


def _intervals(record: Record) -> str:
    kinds = grouped(record.analyses.values(), "interval")
    study = record.study
    return prose(
        "Standard errors come from the influence curve"
        + (f", summed within each {study['cluster']}." if study["cluster"] else "."),
        "Doubly robust comparisons of a measured outcome add the variance between the splits' estimates."
        * _adds_splits(record),
        f"Rows are weighted by {study['weights']}." * bool(study["weights"]),
        "Ratios and their intervals are formed on the log scale."
        * any(map(words.is_ratio, record.analyses.values())),
        *(
            f"{_named(own)} also refitted HAL on {resamples:,} bootstrap resamples, and took the larger "
            "standard error."
            for resamples, own in grouped(kinds.get("bootstrap", []), "resamples").items()
        ),
        f"{_named(kinds['sequential'])} gave a confidence sequence, which allows for repeated looks."
        if "sequential" in kinds
        else "",
    )


def _adds_splits(record: Record) -> bool:
    measured = any(outcome["type"] != "time_to_event" for outcome in record.layout["outcomes"])
    return bool(
        measured and record.layout["arms"] and record.rows("fits") and record.manifest.get("repeats", 1) > 1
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

"""The fitted regressions in readable terms."""

from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import (
    Aside,
    Block,
    Cell,
    Figure,
    Heading,
    Paragraph,
    Rows,
    Table,
    capped,
    prose,
)
from halengine.report.charts import Lines, Series
from halengine.report.numbers import count, number, percent
from halengine.report.record import Record, Row, grouped

MOST_FITS, MOST_DESCRIBED, MOST_TERMS = 40, 4, 8
SHAPES = {0: "steps", 1: "linear splines", 2: "quadratic splines"}


def fits(record: Record) -> Iterator[Block]:
    if fitted := record.rows("fits"):
        yield _overview(fitted)
    if scores := [
        row["score_in_se"] for row in record.rows("arm_means") if row.get("score_in_se") is not None
    ]:
        largest = "under 0.001" if max(scores) < 0.001 else number(max(scores), 2)
        yield Paragraph(
            "Targeting should bring each arm's weighted residuals to a mean of zero. "
            f"The largest mean left, in standard errors of the estimate, is {largest}."
        )
    if members := record.rows("ensemble"):
        yield _ensembles(members)
    if models := record.rows("curve_models"):
        yield _working_models(record, models)
    biases, note = capped(
        grouped(record.rows("bias_model"), "analysis").items(), MOST_DESCRIBED, "models", "bias_model"
    )
    for name, terms in biases:
        yield _bias_model(record, name, terms, note)
    # A fit that kept no penalised term has the least to show, so it is the first to be left out.
    bare = {row["fit"] for row in fitted if not row.get("terms")}
    by_fit = sorted(grouped(record.rows("terms"), "fit").items(), key=lambda item: item[0] in bare)
    described, note = capped(by_fit, MOST_DESCRIBED, "HAL fits", "terms")
    if described:
        yield Paragraph(
            "A HAL fit is a sum of simple terms. The largest are shown, so that the fit can be checked "
            "against what is known. They describe associations, and none is an estimate of a treatment "
            "effect."
        )
    for fit, terms in described:
        yield from _described(record, fit, terms)
    if note:
        yield Aside(note)
    widths = grouped(
        record.rows("plateau"), lambda row: (row["analysis"], row["contrast"], row.get("subgroup"))
    )
    curves, note = capped(widths.values(), MOST_DESCRIBED, "such figures", "plateau")
    if curves:
        yield Heading("The bootstrap")
    for rows in curves:
        yield _plateau(record, rows, note)


def _plateau(record: Record, rows: list[Row], left_out: str) -> Figure:
    rows = sorted(rows, key=lambda row: row["penalty"])
    line = Series("", [row["penalty"] for row in rows], [row["width"] for row in rows])
    marks = [(row["penalty"], "chosen") for row in rows if row["chosen"]]
    chart = Lines([line], "Penalty, log scale", "Width of the interval", marks=marks, log_x=True, height=130)
    caption = f"The bootstrap's width for {words.contrast(record, rows[0])} ({rows[0]['analysis']})."
    note = (
        "The penalty is lowered, from right to left, until the width levels off. "
        "The interval reported is never narrower than Wald's."
    )
    return Figure("plateau", caption, chart, prose(note, left_out))


def _overview(fitted: list[Row]) -> Table:
    shown, note = capped(fitted, MOST_FITS, "fits", "fits")
    rows: Rows = [
        [
            Cell(row["fit"], flag="" if row["converged"] else "did not converge"),
            Cell(_learner(row), _shape(row)),
            *(count(row.get(column)) for column in ("basis_size", "terms")),
            number(row.get("alpha"), 2),
            number(row["cv_risk"], 4),
        ]
        for row in shown
    ]
    note = prose(
        "Held-out loss is the mean squared error or, for a yes-or-no response, the mean deviance.",
        "Every fit converged." * all(row["converged"] for row in fitted),
        note,
    )
    header = ["Regression", "Learner", "Basis functions", "Penalised terms", "Penalty", "Held-out loss"]
    return Table("The regressions behind the estimates.", header, rows, note, words=2)


def _learner(fit: Row) -> str:
    return "HAL" if fit["learner"] == "hal" else fit["learner"]


def _shape(fit: Row) -> str:
    if fit.get("order") is None:
        return ""
    degree = int(fit["max_degree"])
    return f"{SHAPES[int(fit['order'])]}, {'no interactions' if degree == 1 else f'up to {degree}-way'}"


def _ensembles(members: list[Row]) -> Table:
    shown, note = capped(members, MOST_FITS, "members", "ensemble")
    rows: Rows = []
    for fit, own in grouped(shown, "fit").items():
        rows.append([fit])
        for row in own:
            member = Cell(_learner(row), row["member"].removeprefix(f"{fit}, "))
            rows.append([member, number(row["cv_risk"], 4), percent(row["weight"], 0)])
    return Table("The members of each super learner.", ["Member", "Held-out loss", "Weight"], rows, note)


def _working_models(record: Record, models: list[Row]) -> Table:
    shown, note = capped(models, MOST_FITS, "models", "curve_models")
    rows: Rows = [
        [
            Cell(row["analysis"], words.contrast(record, row) * (len(record.layout["arms"]) > 2)),
            row["group"] or row.get("subgroup") or "everyone",
            SHAPES.get(row["order"], "a constant"),
            count(row["terms"]),
            number(row["penalty"], 2),
        ]
        for row in shown
    ]
    header = ["Analysis", "Group", "Shape", "Terms", "Penalty"]
    return Table("The HAL fit that draws each curve from the targeted scores.", header, rows, note, words=3)


def _described(record: Record, fit: str, terms: list[Row]) -> Iterator[Block]:
    yield Heading(f"Fit: {fit}")
    leading = [row for row in record.rows("importance", fit=fit)[:5] if row["importance"] >= 0.005]
    shares = [
        f"{record.labels.name(row['covariate']).replace('(period)', 'the stage')} "
        f"({percent(row['importance'], 0)})"
        for row in leading
    ]
    yield Paragraph(f"It leans most on {words.listing(shares)}." if shares else "It uses no covariate.")
    varying = [row for row in terms if row["degree"]]
    if varying:
        rows: Rows = [
            [_term(r), number(r["coefficient"]), number(r["size"], 2)] for r in varying[:MOST_TERMS]
        ]
        note = (
            "Size is the standard deviation of what a term adds to the fit. For a yes-or-no response both "
            "columns are in log odds."
        )
        yield Table(
            f"The largest terms in “{fit}”.",
            ["Term", "Coefficient", "Size"],
            rows,
            prose(note, _unnamed(varying[:MOST_TERMS])),
        )
    points = sorted(record.rows("cv_curve", fit=fit), key=lambda row: row["alpha"])
    points = [row for row in points if row["alpha"] > 0]
    if len(points) > 1:
        line = Series("", [row["alpha"] for row in points], [row["cv_risk"] for row in points])
        marks = [(row["alpha"], "chosen") for row in record.rows("fits", fit=fit)[:1]]
        chart = Lines([line], "Penalty, log scale", "Held-out loss", marks=marks, log_x=True, height=110)
        yield Figure("cv", f"Cross-validation of the penalty in “{fit}”.", chart)


def _bias_model(record: Record, name: str, terms: list[Row], left_out: str) -> Table:
    """The model is of the trial less the source. It is turned round, to be of the report's gap."""
    shown, note = capped(terms, MOST_TERMS, "terms", "bias_model")
    rows: Rows = [[_term(row), number(-row["coefficient"]), number(row["size"], 2)] for row in shown]
    explained = (
        f"The terms add up to the gap in {measures.quantity(record, name)}: the external data's less the "
        "trial's, at the same arm and covariates. Size is the standard deviation of what a term adds."
    )
    caption = words.with_units(f"The learned model of the gap in “{name}”", record.flag(terms[0]))
    return Table(
        f"{caption}.",
        ["Term", "Coefficient", "Size"],
        rows,
        prose(explained, _unnamed(shown), note, left_out),
    )


def _term(row: Row) -> Cell:
    term = row["term"].replace("(period)", "stage")
    return Cell(term.replace("[a low value]", "low").replace("[a high value]", "high"), code=True)


def _unnamed(terms: list[Row]) -> str:
    text = " ".join(row["term"] for row in terms)
    return prose(
        "“Stage” counts the steps into which time, or the dose, is cut." * ("(period)" in text),
        "“Low” and “high” stand for cut-points that so few people lie beyond that they are not shown."
        * (" value]" in text),
    )

"""Risks are stored as proportions and shown as percentages. They are converted here, and nowhere else."""

from typing import Any

Row = dict[str, Any]

COLUMNS = frozenset(
    {
        *("estimate", "lower", "upper", "band_lower", "band_upper", "sequence_lower", "sequence_upper"),
        *("std_error", "plain_std_error", "mc_error", "width", "smoothed"),
        *("trial_estimate", "trial_lower", "trial_upper", "bias", "bias_lower", "bias_upper"),
        *("bias_std_error", "bias_bound", "tipping_bound", "tipping_point", "shift_to_tip"),
        *("gap_lower", "gap_upper", "causal_gap", "margin", "least_detectable"),
    }
)
"""In any table, these are in the units of the estimate or of an arm's mean."""
OF_ARMS = ("arm_means", "external_arms", "bias_model")
"""Tables that are on the outcome's scale even where the estimate is a ratio."""
CURVES_OF_RISK = ("survival", "incidence")


def is_ratio(analysis: Row) -> bool:
    return analysis["estimand"].endswith("_ratio")


def shown(table: str, row: Row, analysis: Row) -> Row:
    """The row in the report's units."""
    if not _is_risk(table, row, analysis):
        return row
    scaled = COLUMNS | {"coefficient", "size"} if table == "bias_model" else COLUMNS
    return row | {key: _percent(row[key]) for key in scaled & row.keys()}


def _is_risk(table: str, row: Row, analysis: Row) -> bool:
    if table == "causes":
        return row["measure"] == "risk"
    if table == "curves" and row["estimand"] in (*CURVES_OF_RISK, "rmst"):
        return row["estimand"] != "rmst"
    if table == "curves" and analysis.get("adherence"):
        return analysis["summarises"] != "mean" and row["estimand"] in ("mean", "ate")
    return analysis["summarises"] == "risk" and (table in OF_ARMS or not is_ratio(analysis))


def _percent(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_percent(inner) for inner in value]
    return None if value is None else 100 * value

"""Every table that a step may write: its columns, their types, and who may see it.

A column is written `name:type`, and is a float if it names no type. The types are `text`, `flag`, `integer`
and `people`, an integer that counts people and so is subject to `min_cell`. A float or text may always be
missing; the other types only if they end in `?`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype, pandas_dtype

from halengine.arrays import Tables

DTYPES = {
    "": "float64",
    "text": "str",
    "flag": "bool",
    "flag?": "boolean",
    "integer": "int64",
    "integer?": "Int64",
    "people": "int64",
    "people?": "Int64",
}


@dataclass(frozen=True)
class Table:
    audience: Literal["readers", "steps", "patients"]
    """Only a table for `readers` reaches the results. One of `patients` has values of single people."""
    columns: Mapping[str, str] | None = None
    """Each column's type. None if the columns are named after the data, as arms or covariates are."""
    describes: bool = False
    """It sums over the people, so two versions of it would give away the few in whom they differ."""

    @property
    def counts(self) -> list[str]:
        return [name for name, kind in (self.columns or {}).items() if kind.startswith("people")]


def _columns(written: str) -> dict[str, str]:
    return {name: kind for name, _, kind in (word.partition(":") for word in written.split())}


def result(columns: str, *, describes: bool = False) -> Table:
    return Table("readers", _columns(columns), describes)


def working(columns: str | None = None) -> Table:
    return Table("steps", _columns(columns) if columns else None)


def patients(columns: str | None = None) -> Table:
    return Table("patients", _columns(columns) if columns else None)


_ASKED = "outcome:text population:text role:text interval:text level"
_CONTRAST = "analysis:text contrast:text subgroup:text"
_ARM = "analysis:text arm:text subgroup:text"
_TEST = f"{_CONTRAST} hypothesis:text statistic degrees_of_freedom:integer p_value"
_BIAS = "estimate lower upper bias bias_lower bias_upper bias_std_error bias_p_value"

TABLES = {
    # The results proper
    "estimates": result(
        "analysis:text estimand:text estimator:text contrast:text estimate std_error lower upper p_value "
        f"n:people supported:flag independent_units:people {_ASKED} band_lower band_upper subgroup:text "
        "borrowing:text caveat:text mc_error plain_std_error p_adjusted non_inferior:flag?"
    ),
    "curves": result(
        "analysis:text estimand:text x estimate lower upper band_lower band_upper estimator:text n:people "
        f"independent_units:people {_ASKED} supported:flag contrast:text subgroup:text std_error "
        "variable:text group:text smoothed at_risk:people? poor_support_share mc_error plain_std_error"
    ),
    "findings": result("analysis:text severity:text code:text message:text"),
    "simulation": result(
        "analysis:text estimand:text contrast:text effect external_bias truth bias bias_mcse sd "
        "mean_std_error rmse coverage coverage_mcse width type_1_error power rejection_mcse "
        "replicates:integer failures:integer level caveat:text"
    ),
    # The people
    "layout": result("layout:text"),
    "attrition": result("source:text arm:text step:text reason:text rows:people", describes=True),
    "missingness": result("source:text variable:text missing:people rows:people", describes=True),
    "baseline": result(
        "source:text arm:text n:people covariate:text level:text missing:people mean sd count:people? share",
        describes=True,
    ),
    "follow_up": result(
        f"{_ARM} n:people events:people competing:people? censored:people event_free_at_horizon:people"
    ),
    # Beside an estimate
    "arm_means": result(
        f"{_ARM} estimate std_error lower upper band_lower band_upper observed:people? events:people? "
        "score_in_se mc_error plain_std_error"
    ),
    "variance": result(f"{_CONTRAST} part:text variance"),
    "methods": result("analysis:text text:text"),
    "causes": result(f"{_CONTRAST} arm:text cause:text measure:text estimate std_error lower upper p_value"),
    "negative_controls": result(
        "analysis:text outcome:text estimand:text contrast:text source:text estimate lower upper p_value "
        "p_adjusted margin verdict:text"
    ),
    "systematic_error": result("analysis:text contrast:text controls:integer mean sd mean_absolute"),
    "calibration": result(
        "analysis:text outcome:text role:text contrast:text level estimate std_error lower upper p_value "
        "calibrated_estimate calibrated_lower calibrated_upper calibrated_p_value"
    ),
    "diagnostics": result(
        f"{_CONTRAST} equipoise codes:integer compared:integer worst_balance least_detectable", describes=True
    ),
    "subgroup_tests": result(_TEST),
    "curve_tests": result(_TEST),
    "source_tests": result(_TEST),
    "control_sources": result(
        f"{_CONTRAST} source:text estimate std_error lower upper supported:flag controls:people "
        "effective_controls"
    ),
    "target_balance": result(f"{_CONTRAST} covariate:text level:text smd_before smd_after", describes=True),
    "curve_models": result(f"{_CONTRAST} group:text order:integer? terms:integer penalty"),
    "weights": result(
        f"{_ARM} rows:people effective_size smallest largest bound truncated_rows:people truncated_share",
        describes=True,
    ),
    "balance": result(
        f"{_CONTRAST} covariate:text level:text smd_before smd_after fewest:people?", describes=True
    ),
    "overlap": result("analysis:text propensity_of:text arm:text low high share", describes=True),
    "truncation": result(f"{_CONTRAST} estimate lower upper bound used:flag"),
    "plateau": result(f"{_CONTRAST} penalty terms:integer std_error width chosen:flag"),
    "undersmoothing": result("analysis:text subgroup:text penalty_factor score_in_se"),
    "sensitivity": result(
        f"{_CONTRAST} e_value e_value_limit e_value_approximate:flag tipping_point tipping_point_in_se "
        "tipping_point_in_adjustments gap_lower gap_upper"
    ),
    "missing_outcomes": result(f"{_CONTRAST} arm:text missing_share shift_to_tip"),
    # Treatment over time
    "periods": result(
        f"{_ARM} period following:people effective_size largest_weight extrapolated_share supported:flag",
        describes=True,
    ),
    "period_balance": result(
        f"{_ARM} period leaving:text covariate:text level:text smd_before smd_after", describes=True
    ),
    # External data
    "fusion": result(
        f"{_CONTRAST} estimate lower upper trial_estimate trial_lower trial_upper n_trial:people width_ratio "
        "patients_gained external_weight bias_bound tipping_bound borrowing:text n_external:people"
    ),
    "external_bias": result(f"{_CONTRAST} source:text arms:text n:people effective_n {_BIAS}"),
    "external_arms": result(f"{_ARM} source:text trial_estimate {_BIAS}"),
    "bias_bounds": result(f"{_CONTRAST} bias_bound external_weight estimate lower upper declared:flag"),
    "bias_model": result("analysis:text term:text coefficient size"),
    # The fits
    "fits": result(
        "fit:text learner:text order:integer? max_degree:integer? basis_size:integer? terms:integer? alpha "
        "variation_norm cv_risk converged:flag splits:integer?"
    ),
    "terms": result("fit:text term:text coefficient degree:integer size"),
    "cv_curve": result("fit:text alpha cv_risk"),
    "importance": result("fit:text covariate:text importance"),
    "ensemble": result("fit:text member:text learner:text cv_risk weight"),
    # Passed from step to step
    "labels": working("column:text code:text label:text"),
    "code_names": working("code:text name:text"),
    "inputs": working("source:text file:text bytes:integer sha256:text"),
    "arms": working(
        "source:text arm:integer mean rows:people effective_size extrapolated whom:text degrees_of_freedom"
    ),
    "covariance": working(),
    "summary": working("pooled bias unlike_trial"),
    "path": working("penalty terms:integer"),
    "deviations": working(
        "resample:integer attempts:integer target:text penalty:integer contrast:integer deviation"
    ),
    "replicates": working(
        "replicate:integer scenario:integer analysis:text row:integer estimate std_error lower upper"
    ),
    # Patients
    "row_source": patients(),
    "row_cohort": patients(),
    "row_knots": patients(),
    "row_periods": patients("end"),
    "row_training": patients("person:integer y loss:text held_out"),
    "row_predictions": patients(),
    "row_lanes": patients(),
    "row_link_*": patients("link"),
    "row_design_*": patients(),
    "row_scenario_*": patients(),
    "row_used": patients(),
    "row_influence": patients(),
    "row_effects": patients(),
    "row_chances": patients(),
}
ALWAYS_PRESENT = ("estimates", "curves", "findings")


class UndeclaredError(TypeError):
    """A step's table is not as declared. The message names tables and columns, and no value."""


def declaration(name: str) -> Table | None:
    return TABLES.get(name) or next((TABLES[key] for key in TABLES if fnmatchcase(name, key)), None)


def holds_patients(name: str) -> bool:
    """A table that is not declared is taken to."""
    declared = declaration(name)
    return declared is None or declared.audience == "patients"


def is_for_readers(name: str) -> bool:
    declared = declaration(name)
    return declared is not None and declared.audience == "readers"


def check_tables(tables: Tables) -> None:
    """Refuse a table, column or type that is not declared. A step may leave columns out."""
    for name, table in tables.items():
        declared = declaration(name)
        if declared is None:
            raise UndeclaredError(f"The table {name!r} is not declared. Add it to {__name__}.")
        for column, dtype in table.dtypes.items() if declared.columns and len(table) else ():
            kind = (declared.columns or {}).get(column)
            if kind is None:
                raise UndeclaredError(f"{name}.{column} is not declared. Add it to {__name__}.")
            if not _is_of(kind, dtype) and table[column].notna().any():
                raise UndeclaredError(f"{name}.{column} is declared as {kind or 'a float'}, and is {dtype}.")


def completed(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """The table with all its declared columns, in their order and types. Those it lacks are missing."""
    check_tables({name: table})
    columns = TABLES[name].columns or {}
    whole, missing = {}, np.full(len(table), np.nan)
    # Arrays, because `DataFrame.astype` would take a tenth of a small study's time.
    for column, kind in columns.items():
        values: Any = table[column].array if column in table else missing
        if kind in ("flag", "integer", "people") and pd.isna(values).any():
            raise UndeclaredError(f"{name}.{column} has gaps. Fill them, or declare it as {kind}?.")
        whole[column] = _typed(values, DTYPES[kind])
    return pd.DataFrame(whole, index=table.index)


def _typed(values: Any, dtype: str) -> Any:
    wanted = pandas_dtype(dtype)
    return np.asarray(values, wanted) if isinstance(wanted, np.dtype) else pd.array(values, wanted)


def _is_of(kind: str, dtype: object) -> bool:
    if kind == "text":
        return not is_numeric_dtype(dtype)
    if kind.startswith("flag"):
        return is_bool_dtype(dtype) or dtype == "object"  # as stacking leaves one with gaps
    return is_numeric_dtype(dtype) and not is_bool_dtype(dtype)

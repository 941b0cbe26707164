"""Each analysis's settings as the report uses them, whichever release stored them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from halengine.report import regimes
from halengine.report.labels import Labels, capital

Row = dict[str, Any]

ABSENT_IN_FORMAT_1 = dict.fromkeys(["borrowing", "bias_bound", "causal_gap", "margin", "better", "summary"])
ESTIMATORS = {
    "cv_tmle": "CV-TMLE",
    "tmle": "TMLE",
    "split_tmle": "Two-split TMLE",
    "aipw": "AIPW",
    "iptw": "IPTW",
    "gcomp": "G-computation",
    "undersmoothed_plugin": "Undersmoothed HAL",
    "undersmoothed_iptw": "Undersmoothed IPTW",
    "atmle": "Adaptive TMLE",
    "fusion": "Trial with external data",
    "trial_only": "Trial alone",
    "unadjusted": "Unadjusted",
}
BORROWING = {
    "protected": "protected from their bias",
    "bounded": "with a bound on their bias",
    "atmle": "with a model of their bias",
    "atmle_select": "with a selected model of their bias",
}
POPULATIONS = {
    "treated": "among the treated",
    "overlap": "where the arms overlap",
    "target": "in the target population",
}


def settled(keys: Row, outcome: Row) -> Row:
    """With every key present, and with `summarises`: what is taken of each arm's outcomes."""
    by = keys.get("by") or []
    defaults = ABSENT_IN_FORMAT_1 | {"population": "treated" if keys["estimand"] == "att" else "all"}
    analysis = defaults | keys | {"by": [by] if isinstance(by, str) else list(by)}
    return analysis | {"summarises": _summarises(analysis, outcome)}


def _summarises(analysis: Row, outcome: Row) -> str:
    if analysis["estimand"] == "median":
        return "median"
    if "rmst" in (analysis["estimand"], analysis["summary"]):
        return "time_lost" if outcome.get("competing") is not None else "time_free"
    return {"continuous": "mean", "count": "rate"}.get(outcome["type"], "risk")


def estimator(analysis: Row) -> str:
    name = ESTIMATORS.get(analysis["estimator"]) or analysis["estimator"]
    name += f" ({analysis['borrowing']})" if analysis["borrowing"] else ""
    return name + ", with a HAL curve" * (analysis["estimand"] in ("cate", "dose_response"))


def titles(analyses: Sequence[Row], study: Row, labels: Labels) -> dict[str, str]:
    """What the page calls each. One that the study did not name is called by what it does."""
    given = {str(keys["name"]) for keys in study["analyses"] if "name" in keys}
    plain = [
        _own_title(analysis, given, labels) or _description(analysis, study, labels) for analysis in analyses
    ]
    named = _told_apart(analyses, plain, [estimator(analysis) for analysis in analyses])
    named = _told_apart(analyses, named, [str(place) for place in range(1, len(analyses) + 1)])
    return {analysis["name"]: title for analysis, title in zip(analyses, named, strict=True)}


def _own_title(analysis: Row, given: set[str], labels: Labels) -> str | None:
    for name in (analysis["name"], analysis["name"].removesuffix(f"_{analysis['outcome']}")):
        if labels.name(name) != name and (name in given or name == analysis["name"]):
            return labels.heading(name)
        if name in given:
            return capital(name.replace("_", " ")) if re.fullmatch(r"\w+( \w+)*", name) else name
    return None


def _description(analysis: Row, study: Row, labels: Labels) -> str:
    if analysis["role"] == "negative_control":
        return "Negative control"
    by = f"by {' and '.join(map(labels.name, analysis['by']))}" * bool(analysis["by"])
    if analysis["estimator"] == "unadjusted":
        parts = ["Unadjusted", by]
    elif borrowing := analysis["borrowing"]:
        parts = ["With external data", BORROWING.get(borrowing) or borrowing, by]
    else:
        parts = ["Trial alone" if analysis["estimator"] == "trial_only" else "Adjusted", by]
    parts.insert(1, regimes.title(analysis))
    whom = POPULATIONS.get(analysis["population"], "in those studied" * bool(study.get("target")))
    is_implied = analysis["estimator"] == "unadjusted" or (
        study.get("design") and analysis["population"] == "treated"
    )
    return ", ".join(filter(None, [*parts, "" if is_implied else whom]))


def _told_apart(analyses: Sequence[Row], names: list[str], marks: list[str]) -> list[str]:
    """Only adjusted analyses of one quantity could be confused: tables head each quantity."""
    keys = [
        (name, analysis["outcome"], analysis["estimand"], analysis["role"] == "companion")
        for name, analysis in zip(names, analyses, strict=True)
    ]
    uses, marked = Counter(keys), Counter(zip(keys, marks, strict=True))
    return [
        f"{name} ({mark})" if uses[key] > marked[key, mark] and not key[-1] else name
        for name, key, mark in zip(names, keys, marks, strict=True)
    ]

"""Small fused studies, with learners cheap enough to run often."""

from dataclasses import replace

import halengine
from validation.fusion_designs import DESIGNS

ADDITIVE = {"order": 1, "max_degree": 1, "knots": 4}
QUICK = {
    "folds": 3,
    "repeats": 1,
    "learners": dict.fromkeys(["outcome", "propensity", "missingness"], ADDITIVE),
}
SELECT = {"borrowing": "atmle_select", "assume": "bias_absent_or_large"}


def bounded(bound, **keys):
    return {"borrowing": "bounded", "bias_bound": bound, **keys}


def study(design="standard", scenario="none", seed=0, **changes):
    """The data and the keys of a validation design, with 600 external rows unless told otherwise."""
    data, keys = replace(DESIGNS[design], **{"external_rows": 600, **changes}).draw(seed, scenario)
    return data, keys | QUICK


def run(data, keys, *analyses, **more):
    return halengine.analyze(data, **keys | more, analyses=list(analyses) or [{}])


def codes(results, analysis=0):
    findings = results.findings
    return set(findings.code[findings.analysis == results.estimates.analysis.unique()[analysis]])

"""Coverage and bias of treatment over time, with the default learners, beside the naive analysis.

python -m validation.periods --runs 500
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from validation.harness import answers, options, publish, replicate
from validation.period_designs import DESIGNS

PATIENTS = {"feedback": 2000, "randomised null": 2000, "missed visits": 600}


def run(name: str, seed: int, **settings: Any) -> dict[str, Any]:
    design = DESIGNS[name]
    data, oracle = design.draw(PATIENTS[name], seed)
    at = [design.periods]
    analyses = [{"name": "adjusted", "at": at}, {"name": "naive", "estimator": "unadjusted", "at": at}]
    found = answers(data, **design.settings(), **settings, analyses=analyses, seed=seed)
    adjusted, naive = (found[own["name"]]["estimates"].iloc[0] for own in analyses)
    return {
        "design": name,
        "error": adjusted["estimate"] - design.truth,
        "beyond_oracle": adjusted["estimate"] - oracle,
        "std_error": adjusted["std_error"],
        "covers": adjusted["lower"] <= design.truth <= adjusted["upper"],
        "oracle_error": oracle - design.truth,
        "naive_covers": naive["lower"] <= design.truth <= naive["upper"],
    }


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Bias is the estimate less the oracle's on the same sample, in mean standard errors."""
    return pd.DataFrame(
        {
            "design": name,
            "patients": PATIENTS[str(name)],
            "runs": len(own),
            "coverage": own["covers"].mean(),
            "coverage_mcse": np.sqrt(own["covers"].var(ddof=0) / len(own)),
            "bias_in_se": own["beyond_oracle"].mean() / own["std_error"].mean(),
            "bias_in_se_mcse": own["beyond_oracle"].sem() / own["std_error"].mean(),
            "mean_se": own["std_error"].mean(),
            "sd": own["error"].std(),
            "oracle_sd": own["oracle_error"].std(),
            "naive_coverage": own["naive_covers"].mean(),
        }
        for name, own in rows.groupby("design", sort=False)
    )


def main() -> None:
    given = options(__doc__, runs=500)
    rows = [row for name in PATIENTS for row in replicate(partial(run, name), range(given.runs), given.jobs)]
    publish("validation/periods.md", "coverage", summary(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()

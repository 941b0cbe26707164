"""How often the confidence sequence ever misses, as a cohort grows and as follow-up matures."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binomtest, norm

from halengine.cohort.build import build_cohort
from halengine.pipeline.plan import make_plan, schedule
from halengine.pipeline.run import run_jobs
from halengine.refresh.describe import describe_look
from halengine.refresh.history import look_rows
from halengine.refresh.look import next_look
from halengine.results.manifest import StepRecord, make_manifest
from halengine.spec.study import Study
from halengine.store.base import MemoryStore
from validation.designs import DESIGNS
from validation.harness import options, publish, replicate

INTERVALS = {
    "confidence sequence": ("sequence_lower", "sequence_upper"),
    "Wald at each look": ("lower", "upper"),
}
GROWING_ROWS = range(200, 1200, 50)
PATIENTS, ENROLMENT, HORIZON = 1000, 24, 6
LOOK_MONTHS = range(9, 31, 3)
SURVIVAL = {
    "treatment": "arm",
    "outcome": {"time": "months", "status": "died", "event": 1, "horizon": HORIZON},
    "covariates": ["risk", "frail"],
    "id": "patient",
    "learners": dict.fromkeys(("outcome", "propensity", "missingness"), "linear"),
    "folds": 5,
    "repeats": 1,
}


def history(extracts: Iterable[pd.DataFrame], keys: dict[str, Any]) -> pd.DataFrame:
    """The primary estimate at each look, through the code that places a refresh in its sequence."""
    study, store, previous, rows = Study.parse(keys), MemoryStore(), None, []
    for frame in extracts:
        cohort = build_cohort(study, {"data": frame})
        plan = make_plan(study, cohort)
        look = next_look(plan, cohort, previous, store)
        store.write(cohort.key, "fuse", cohort.to_tables())
        jobs = schedule([plan.analyses[0]], cohort)
        run_jobs(jobs, cohort, store)
        previous = make_manifest(plan, cohort, [StepRecord("fuse", "fuse", cohort.key, False)])
        previous |= {"run_id": "", "refresh": describe_look(look, store.read(jobs[-1].key), "")}
        rows.append(look_rows(previous)[0] | {"held": bool(look.doubts)})
    return pd.DataFrame(rows)


def growing(seed: int) -> pd.DataFrame:
    frame, keys = DESIGNS["continuous"].draw(seed, GROWING_ROWS[-1])
    return history((frame[:rows] for rows in GROWING_ROWS), keys)


def monthly_hazard(arm: Any, risk: Any, frail: Any) -> Any:
    return expit(-2.6 - 0.5 * arm + 0.5 * risk + 0.6 * frail)


def staggered(seed: int) -> pd.DataFrame:
    """Deaths, dropout and entry are by month. Each extract censors the living at its date."""
    generator = np.random.default_rng(seed)
    risk, frail = generator.normal(size=PATIENTS), generator.binomial(1, 0.4, PATIENTS)
    arm = generator.binomial(1, expit(0.5 * risk + 0.5 * frail - 0.2))
    death = generator.geometric(monthly_hazard(arm, risk, frail))
    dropout = generator.geometric(expit(-4 + 0.4 * risk))
    entry = generator.integers(ENROLMENT, size=PATIENTS)
    frame = pd.DataFrame({"patient": range(PATIENTS), "arm": arm, "risk": risk, "frail": frail})

    def extract(month: int) -> pd.DataFrame:
        followed = np.minimum(dropout, month - entry)
        return frame.assign(months=np.minimum(death, followed), died=(death <= followed) * 1)[entry < month]

    return history(map(extract, LOOK_MONTHS), SURVIVAL)


def survival_truth() -> float:
    risk, frail = np.meshgrid(norm.ppf((np.arange(20_000) + 0.5) / 20_000), [0, 1])
    control, treated = ((1 - monthly_hazard(arm, risk, frail)) ** HORIZON for arm in (0, 1))
    return float((control - treated).mean(axis=1) @ [0.6, 0.4])


def misses(histories: list[pd.DataFrame], truth: float) -> pd.DataFrame:
    rows = []
    for name, (lower, upper) in INTERVALS.items():
        # A look with no interval counts as a miss.
        missed = sum(not ((looks[lower] <= truth) & (truth <= looks[upper])).all() for looks in histories)
        rows.append(
            {
                "interval": name,
                "histories": len(histories),
                "ever_missed": missed,
                "share": missed / len(histories),
                "upper_95%_limit": binomtest(missed, len(histories), alternative="less").proportion_ci().high,
                "last_width": np.mean([(looks[upper] - looks[lower]).iloc[-1] for looks in histories]),
            }
        )
    return pd.DataFrame(rows)


def continuity(histories: list[pd.DataFrame]) -> pd.DataFrame:
    """Whether each history was one sequence, and whether its score had independent increments."""
    truth = survival_truth()
    information = np.array([looks["std_error"] ** -2 for looks in histories])
    scores = information * (np.array([looks["estimate"] for looks in histories]) - truth)
    steps = np.diff(scores, axis=1)
    row = {
        "refreshes": steps.size,
        "restarted": sum(looks["sequence"].max() - 1 for looks in histories),
        "held": sum(looks["held"].sum() for looks in histories),
        "variance_over_information": np.mean(scores.var(axis=0) / information.mean(axis=0)),
        "correlation_with_next_step": np.corrcoef(scores[:, :-1].ravel(), steps.ravel())[0, 1],
    }
    return pd.DataFrame([row])


def main() -> None:
    chosen, page = options(__doc__, runs=400), "validation/sequence.md"
    if "survival" in (chosen.only or ["survival"]):
        histories = replicate(staggered, range(chosen.runs), chosen.jobs)
        publish(page, "survival", misses(histories, survival_truth()))
        publish(page, "continuity", continuity(histories))
    if "growing" in (chosen.only or ["growing"]):
        histories = replicate(growing, range(chosen.runs // 4), chosen.jobs)
        publish(page, "growing", misses(histories, DESIGNS["continuous"].truth["ate"]))


if __name__ == "__main__":
    main()

"""Coverage of single arms, transport, competing risks, hazard ratios, medians and rates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from halengine.arrays import Floats
from halengine.estimation.outcomes.hazard_ratio import log_hazard_ratio
from validation import designs
from validation.combinations import Judged, judge, run_analyses, summary
from validation.harness import options, publish, replicate

TRUTH_ROWS = 200_000
HORIZON = 12


@dataclass(frozen=True)
class World:
    """Covariates, what selects people into an arm or a source, and a prognostic score near zero."""

    covariates: Callable[[Generator, int], pd.DataFrame]
    logit: Callable[[pd.DataFrame], Any]
    score: Callable[[pd.DataFrame], Any]
    rows: int = 500

    def draw(self, seed: int, rows: int | None = None) -> tuple[Generator, pd.DataFrame, Floats, Floats]:
        rng = np.random.default_rng([seed, 16])
        W = self.covariates(rng, rows or self.rows)
        return (
            rng,
            W,
            np.asarray(self.score(W)),
            (rng.random(len(W)) < expit(np.asarray(self.logit(W)))) * 1.0,
        )


def _patients(rng: Generator, rows: int) -> pd.DataFrame:
    return designs.clinic_covariates(rng, rows)[["age", "marker", "diabetes"]]


def _selected(W: pd.DataFrame) -> Any:
    return -0.7 + 1.2 * (W.age >= 65) + 0.7 * np.log(W.marker) + 0.6 * W.diabetes * (W.age >= 65)


def _sickness(W: pd.DataFrame) -> Any:
    return -0.7 + 1.5 * (W.age >= 65) + np.log(W.marker) + 0.8 * W.diabetes * (W.age >= 65)


WORLDS = {
    "mild": World(
        designs.uniform_covariates, designs.treatment_logit, lambda W: designs.baseline_mean(W) - 2
    ),
    "hard": World(_patients, _selected, _sickness),
}


def _hazards(score: Floats, a: Any) -> Floats:
    """Monthly, of the event and of the competing one."""
    return np.array(
        [0.09 * np.exp(0.5 * score - a * (0.4 + 0.1 * score)), 0.03 * np.exp(0.3 * score + 0.3 * a)]
    )


def followed(
    rng: Generator, W: pd.DataFrame, score: Floats, a: Floats
) -> tuple[pd.DataFrame, dict[str, Any]]:
    rates = np.vstack([0.02 * np.exp(0.3 * score), _hazards(score, a)])
    times = rng.exponential(1 / rates)
    # Events are recorded at the month's end, and those who leave were last seen at its start.
    last_seen, event = np.floor(times[0]), np.ceil(times[1:].min(axis=0))
    time, status = np.minimum(last_seen, event), (1 + times[1:].argmin(axis=0)) * (event <= last_seen)
    outcome = {"time": "time", "status": "status", "event": 1, "horizon": HORIZON, "competing": 2}
    return W.assign(A=a, time=time, status=status), {
        "treatment": "A",
        "outcome": outcome,
        "covariates": list(W.columns),
    }


@cache
def true_risks(world: str, treated_only: bool = True) -> Floats:
    """The difference in the event's risk, month by month."""
    _, _, score, a = WORLDS[world].draw(0, TRUTH_ROWS)
    hazards = np.array([_hazards(score[a >= treated_only], arm) for arm in (0, 1)])[..., None]
    total = hazards.sum(axis=1)
    return np.diff(
        (hazards[:, 0] / total * -np.expm1(-total * np.arange(1, HORIZON + 1))).mean(axis=1), axis=0
    )[0]


def single_arm(world: str, seed: int) -> Iterator[Judged]:
    frame, keys = followed(*WORLDS[world].draw(seed))
    data = {"trial": frame[frame.A == 1], "registry": frame[frame.A == 0]}
    asked = {"risk": {"at": HORIZON}, "lost": {"estimand": "rmst", "at": HORIZON}}
    found = run_analyses(data, keys | {"trial": "trial", "design": "single_arm"}, asked, seed)
    risks = true_risks(world)
    yield "risk, with a competing event", found["risk"]["estimates"], risks[-1]
    yield "time lost to the event", found["lost"]["estimates"], risks[:-1].sum()


def ratio_and_median(world: str, seed: int) -> Iterator[Judged]:
    rng, W, score, a = WORLDS[world].draw(seed)
    event, leaves = (
        rng.exponential(1 / _hazards(score, a)[0] / 1.5),
        rng.exponential(50 * np.exp(-0.3 * score)),
    )
    frame = W.assign(A=a, time=np.minimum(event, leaves).round(1), status=(event < leaves) * 1)
    outcome = {"time": "time", "status": "status", "event": 1, "horizon": HORIZON}
    asked = {name: {"estimand": name, "at": HORIZON} for name in ("hazard_ratio", "median")}
    found = run_analyses(
        frame, {"treatment": "A", "outcome": outcome, "covariates": list(W.columns)}, asked, seed
    )
    ratio, medians = _ratio_and_medians(world)
    yield "hazard ratio", found["hazard_ratio"]["estimates"], ratio
    yield "median", found["median"]["estimates"], medians[1] - medians[0]


@cache
def _ratio_and_medians(world: str) -> tuple[float, Floats]:
    score, times = WORLDS[world].draw(0, TRUTH_ROWS // 4)[2], np.linspace(0, HORIZON, 121)[1:]
    alive = np.array([np.exp(-1.5 * np.outer(times, _hazards(score, arm)[0])).mean(axis=1) for arm in (0, 1)])
    return log_hazard_ratio(alive, 1 - alive)[0], np.array([np.interp(-0.5, -own, times) for own in alive])


def _rate(score: Floats, a: Any) -> Floats:
    return np.exp(0.4 * score - a * (0.4 + 0.1 * score))


def rates(world: str, seed: int) -> Iterator[Judged]:
    rng, W, score, a = WORLDS[world].draw(seed)
    years = rng.uniform(0.3, 1.7, len(W)) + 0.3 * a
    frame = W.assign(
        A=a, years=years, Y=rng.poisson(years * _rate(score, a) * rng.gamma(1.5, 1 / 1.5, len(W)))
    )
    keys = {"treatment": "A", "outcome": {"column": "Y", "exposure": "years"}, "covariates": list(W.columns)}
    for name, tables in run_analyses(
        frame, keys, {name: {"estimand": name} for name in ("ate", "rate_ratio")}, seed
    ).items():
        yield (
            name,
            tables["estimates"],
            designs.contrasted(np.array([_rate(scores_in(world), arm).mean() for arm in (0, 1)]), name),
        )


@cache
def scores_in(world: str, selected: bool = False) -> Floats:
    _, _, score, chosen = WORLDS[world].draw(0, 2 * TRUTH_ROWS)
    return score[chosen == 0] if selected else score


def transport(world: str, seed: int) -> Iterator[Judged]:
    """Those whom the world selects join a trial, and the rest are the target."""
    rng, W, score, joins = WORLDS[world].draw(seed, 900)
    a = rng.integers(2, size=len(W))
    trial = W.assign(A=a, Y=score + a * (1 + 0.5 * score) + rng.normal(size=len(W)))[joins == 1]
    keys = {"treatment": {"column": "A", "probability": 0.5}, "outcome": "Y", "covariates": list(W.columns)}
    found = run_analyses(
        {"trial": trial, "target": W[joins == 0]}, keys | {"target": "target"}, {"ate": {}}, seed
    )
    yield "ate", found["ate"]["estimates"], 1 + 0.5 * scores_in(world, True).mean()


EXPERIMENTS = {
    "single arm": single_arm,
    "transport": transport,
    "counts": rates,
    "time to event": ratio_and_median,
}


def one_run(name: str, world: str, seed: int) -> list[dict[str, Any]]:
    return judge(EXPERIMENTS[name](world, seed))


def table(name: str, world: str, runs: int, jobs: int = 1) -> pd.DataFrame:
    return summary(f"{name}, {world}", replicate(partial(one_run, name, world), range(runs), jobs))


def main() -> None:
    given = options(__doc__, runs=500)
    tables = [table(name, world, given.runs, given.jobs) for name in EXPERIMENTS for world in WORLDS]
    publish("validation/questions.md", "questions", pd.concat(tables))


if __name__ == "__main__":
    main()

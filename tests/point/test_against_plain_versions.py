"""Each estimator beside a textbook version, computed from the exported nuisance values."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import t as student

from halengine.store.base import MemoryStore
from tests.point.studies import first, linear_world, run


class Recording(MemoryStore):
    def __init__(self):
        super().__init__()
        self.predictions = []

    def write(self, key, stage, tables):
        super().write(key, stage, tables)
        if stage == "nuisance":
            self.predictions.append(tables["row_predictions"])


def exported(results):
    used = results.rows("used")
    return [
        used[[f"{name}.0", f"{name}.1"]].to_numpy()
        for name in ("outcome", "propensity_raw", "chance_truncated")
    ]


def plain_tmle(y, a, q, weights, s):
    low, high = np.nanmin(y), np.nanmax(y)
    scaled, offset = (y - low) / (high - low), logit(np.clip((q - low) / (high - low), 1e-5, 1 - 1e-5))
    updated = np.empty_like(q)
    for arm in (0, 1):
        rows = (a == arm) & ~np.isnan(y)
        pull, y_arm, offset_arm = (s * weights[:, arm])[rows], scaled[rows], offset[rows, arm]
        shift = brentq(lambda e, w=pull, v=y_arm, o=offset_arm: w @ (v - expit(o + e)), -20, 20, xtol=1e-14)
        updated[:, arm] = low + (high - low) * expit(offset[:, arm] + shift)
    return updated


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_weighted_clustered_cv_tmle_with_missing_outcomes(binary, seed):
    frame, rng = linear_world(300, seed, binary, confounding=3), np.random.default_rng(1)
    frame["y"] = frame.y.where(rng.random(300) < expit(1.5 + frame.x))
    frame["s"], frame["site"] = rng.uniform(0.5, 2, 300), np.arange(300) // 5
    results = run(frame, weights="s", cluster="site")
    q, _, p = exported(results)
    y, a, s = frame.y.to_numpy(), frame.a.to_numpy(), frame.s.to_numpy() / frame.s.mean()
    seen = [(a == arm) & ~np.isnan(y) for arm in (0, 1)]
    noise = [np.average((s * (y - q[:, arm]) ** 2)[rows], weights=s[rows]) for arm, rows in enumerate(seen)]
    spread = s * (np.diff(q)[:, 0] - np.mean(s * np.diff(q)[:, 0]))
    implied = (np.sum(s @ (noise / p)) + spread @ spread) / 300**2
    q = plain_tmle(y, a, q, 1 / p, s)
    effect = np.mean(s * (q[:, 1] - q[:, 0]))
    residual = np.nan_to_num(np.where(a == 1, (y - q[:, 1]) / p[:, 1], -(y - q[:, 0]) / p[:, 0]))
    influence = s * (residual + q[:, 1] - q[:, 0] - effect)
    clustered = 60 / 59 * np.sum(influence.reshape(60, 5).sum(axis=1) ** 2) / 300**2
    error = np.sqrt(clustered + max(implied - influence.var(ddof=1) / 300, 0))
    row = results.estimates.iloc[0]
    assert (row.estimate, row.std_error) == pytest.approx((effect, error), rel=1e-8)
    assert row.upper == pytest.approx(effect + student.ppf(0.975, 59) * error)
    assert results.rows("influence").to_numpy()[:, 0] == pytest.approx(influence, abs=1e-8)
    assert abs(influence.mean()) < 1e-9


def test_effect_on_the_treated():
    frame = linear_world(300, confounding=3)
    results = run(frame, {"estimand": "att"})
    (q, g, p), y, a = exported(results), frame.y.to_numpy(), frame.a.to_numpy()
    odds = g[:, 1] / p[:, 0]
    noise = [np.mean((y - q[:, arm])[a == arm] ** 2) for arm in (0, 1)]
    from_residuals = np.mean(odds**2 * p[:, 0] * noise[0] + g[:, 1] * noise[1])
    floor = (from_residuals + a.mean() * np.var(np.diff(q)[a == 1])) / a.mean() ** 2
    q = plain_tmle(y, a, q, np.column_stack([odds, np.ones(300)]), 1)
    effect = np.mean((q[:, 1] - q[:, 0])[a == 1])
    influence = (a * (y - q[:, 0] - effect) - (1 - a) * odds * (y - q[:, 0])) / a.mean()
    row = results.estimates.iloc[0]
    assert (row.estimate, row.std_error) == pytest.approx(
        (effect, np.sqrt(max(influence.var(ddof=1), floor) / 300))
    )


def test_aipw_and_its_variance_floor():
    frame = linear_world(300, confounding=4)
    results = run(frame, {"estimator": "aipw"})
    (q, _, p), y, had = exported(results), frame.y.to_numpy()[:, None], frame.a.to_numpy()[:, None] == [0, 1]
    scores = np.diff(q + had * (y - q) / p)[:, 0]
    noise = np.sum(had * (y - q) ** 2, axis=0) / had.sum(axis=0)
    floor = np.mean(noise / p, axis=0).sum() + np.var(np.diff(q))
    row = results.estimates.iloc[0]
    assert row.estimate == pytest.approx(scores.mean())
    assert row.std_error == pytest.approx(np.sqrt(max(scores.var(ddof=1), floor) / 300))


def test_the_floor_allows_for_quiet_rows_having_the_large_weights():
    frame = linear_world(8000, confounding=3)
    noise = np.random.default_rng(2).normal(size=8000) * np.where(frame.x.abs() < 0.3, 5, 0.2)
    results = run(frame.assign(y=frame.x + frame.a + noise))
    from_influence = results.rows("influence").std().item() / np.sqrt(8000)
    assert results.estimates.std_error[0] < 1.2 * from_influence


def test_the_floor_allows_for_weights_that_follow_the_outcome():
    frame = linear_world(20_000, binary=True)
    sampled = frame[(frame.y == 1) | (frame.index % 10 == 0)]
    results = run(sampled.assign(s=10 - 9 * sampled.y), weights="s")
    from_influence = results.rows("influence").std().item() / np.sqrt(len(sampled))
    assert from_influence <= results.estimates.std_error[0] < 1.1 * from_influence


@pytest.mark.parametrize("seed", range(4))
def test_clusters_of_one_keep_the_floor(seed):
    frame = linear_world(300, seed, confounding=5).assign(site=range(300))
    errors = [
        run(frame, {"estimand": "att"}, **keys).estimates.std_error[0] for keys in ({}, {"cluster": "site"})
    ]
    assert errors[0] == pytest.approx(errors[1])


def test_linear_clever_covariate_form():
    frame = linear_world()
    results = run(frame, {"fluctuation": "linear", "form": "covariate"})
    (q, _, p), y, had = exported(results), frame.y.to_numpy()[:, None], frame.a.to_numpy()[:, None] == [0, 1]
    step = np.sum(had / p * (y - q), axis=0) / np.sum(had / p**2, axis=0)
    assert results.estimates.estimate[0] == pytest.approx(np.diff(q + step / p).mean())


def test_iptw_and_g_computation():
    frame = linear_world()
    weighted, plugged = run(frame, {"estimator": "iptw"}), run(frame, {"estimator": "gcomp"})
    weights = (frame.a.to_numpy()[:, None] == [0, 1]) / exported(weighted)[2]
    assert weighted.estimates.estimate[0] == pytest.approx(
        np.diff(frame.y @ weights / weights.sum(axis=0))[0]
    )
    design = np.column_stack([np.ones(600), frame[["a", "x", "z"]]])
    assert plugged.estimates.estimate[0] == pytest.approx(np.linalg.lstsq(design, frame.y)[0][1], abs=1e-3)
    assert plugged.estimates[["std_error", "lower", "upper"]].iloc[0].isna().all()


def test_unadjusted_ratios_match_the_two_by_two_table():
    frame = linear_world(binary=True)
    (b, a), (d, c) = [np.bincount(frame.y[frame.a == arm].astype(int)) for arm in (1, 0)]
    odds = first(frame, {"estimator": "unadjusted", "estimand": "odds_ratio"})
    risk = first(frame, {"estimator": "unadjusted", "estimand": "risk_ratio"})
    assert odds.estimate == pytest.approx(a * d / (b * c))
    assert odds.std_error == pytest.approx(np.sqrt(1 / a + 1 / b + 1 / c + 1 / d), rel=2e-3)
    assert risk.estimate == pytest.approx(a / (a + b) / (c / (c + d)))
    assert risk.std_error == pytest.approx(np.sqrt(1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)), rel=2e-3)
    assert risk.lower == pytest.approx(risk.estimate * np.exp(-1.959964 * risk.std_error))


@pytest.mark.parametrize("estimator", ["cv_tmle", "tmle", "split_tmle", "aipw"])
@pytest.mark.parametrize("spoiled", ["outcome", "propensity"])
def test_one_right_nuisance_is_enough(estimator, spoiled):
    learners = {"outcome": "linear", "propensity": "linear", spoiled: "mean"}
    assert first(
        linear_world(40_000), {"estimator": estimator}, learners=learners, folds=4
    ).estimate == pytest.approx(1, abs=0.06)


def test_two_spoiled_nuisances_leave_the_confounding():
    assert first(linear_world(40_000), learners={"outcome": "mean", "propensity": "mean"}).estimate > 1.5


def test_repeated_splits_add_the_variance_between_their_estimates():
    frame, store = linear_world(150, confounding=3), Recording()
    results = run(frame, repeats=3, store=store)
    y, a = frame.y.to_numpy(), frame.a.to_numpy()
    fitted, chances = sorted(store.predictions, key=lambda table: -table.shape[1])
    bound, effects = results.tables["weights"]["bound"][0], []
    for split in range(3):
        g, q = chances[f"split.{split}.1"], fitted[[f"split.{split}.0", f"split.{split}.1"]].to_numpy()
        weights = 1 / np.maximum(np.column_stack([1 - g, g]), bound)
        effects.append(np.diff(plain_tmle(y, a, q, weights, 1)).mean())
    q, _, p = exported(results)
    noise = [np.mean((y - q[:, arm])[a == arm] ** 2) for arm in (0, 1)]
    floor = np.mean(noise / p, axis=0).sum() + np.var(np.diff(q))
    within = max(results.rows("influence").var().item(), floor) / 150
    assert results.estimates.std_error[0] ** 2 - within == pytest.approx(np.var(effects, ddof=1), rel=1e-4)

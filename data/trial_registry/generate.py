"""Write trial.csv and registry.csv beside this file. Every patient in them is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

SEED = 2027
POUNDS_PER_KG = 2.20462


def patients(rng: Generator, n: int, older_by: float) -> pd.DataFrame:
    age = np.clip(rng.normal(58 + older_by, 9, n), 30, 90).round()
    female = rng.random(n) < 0.45
    columns = {
        "age": age.astype(int),
        "sex": np.where(female, "F", "M"),
        "weight_kg": rng.normal(94 - 10 * female, 14).round(1),
        "hba1c": (6.8 + rng.gamma(4, 0.38, n)).round(1),
        "years_diagnosed": (rng.gamma(2, 3, n) * age / 58).round(1),
        "insulin": (rng.random(n) < expit(-1.2 + 0.04 * (age - 58))).astype(int),
    }
    return pd.DataFrame(columns)


def outcomes(rng: Generator, W: pd.DataFrame, treated: np.ndarray, diligence: np.ndarray) -> pd.DataFrame:
    """Diligence, which no file records, lowers HbA1c and leads to dental visits. The drug causes none."""
    untreated = (
        -0.45 * (W.hba1c - 8.3)
        - 0.25 * np.maximum(W.hba1c - 9, 0)
        + 0.3 * np.log1p(W.years_diagnosed)
        + 0.35 * W.insulin * (W.age >= 60)
        + 0.008 * (W.weight_kg - 90)
        - 0.8
    )
    effect = -0.3 - 0.1 * (W.hba1c - 8.3)
    change = untreated + treated * effect - 0.15 * diligence + rng.normal(0, 0.7, len(W))
    seen = rng.random(len(W)) < expit(3.2 - 0.8 * W.insulin)
    visits = rng.poisson(np.exp(0.2 * (W.sex == "F") + 0.15 * diligence))
    return W.assign(hba1c_change=change.round(1).where(seen) + 0.0, dental_visits=visits)


def trial(rng: Generator, n: int = 300) -> pd.DataFrame:
    W = patients(rng, 2 * n, older_by=0).query("age <= 78 and hba1c <= 11").head(n).reset_index(drop=True)
    treated = rng.permutation(n) % 2 == 1
    table = outcomes(rng, W, treated, rng.normal(size=n))
    table.insert(0, "arm", np.where(treated, "Drug", "Placebo"))
    table.insert(0, "patient", [f"SIM-T{number:04}" for number in range(1, n + 1)])
    return table


def registry(rng: Generator, n: int = 1700) -> pd.DataFrame:
    """Older patients, treated at their doctors' choice, and recorded under other names, codes and units."""
    W, diligence = patients(rng, n, older_by=5), rng.normal(size=n)
    treated = rng.random(n) < expit(-0.4 + 0.6 * (W.hba1c - 8.3) - 0.03 * (W.age - 63) + 0.3 * diligence)
    table = outcomes(rng, W, treated.to_numpy(), diligence)
    columns = {
        "PAT_ID": [f"SIM-R{number:04}" for number in range(1, n + 1)],
        "THERAPY": np.where(treated, "new", "usual"),
        "AGE": table.age,
        "GENDER": np.where(table.sex == "F", 2, 1),
        "WEIGHT_LB": (table.weight_kg * POUNDS_PER_KG).round().astype(int),
        "A1C_0": table.hba1c,
        "DM_YEARS": table.years_diagnosed,
        "INSULIN": np.where(table.insulin == 1, "Y", "N"),
        # Routine care does a little worse than a trial's, in both arms alike.
        "A1C_DELTA": (table.hba1c_change + 0.2).round(1) + 0.0,
        "DENTIST": table.dental_visits,
    }
    return pd.DataFrame(columns)


def write(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    trial(rng).to_csv(folder / "trial.csv", index=False, lineterminator="\n")
    registry(rng).to_csv(folder / "registry.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    write(Path(__file__).parent)

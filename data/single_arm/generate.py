"""Write the three files of patients beside this one. Every patient in them is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

SEED = 2027
HORIZON = 12
SOURCES = {"trial": (160, 0.0), "registry": (900, 0.6), "hospital": (400, 0.3)}
"""Each source's size, and how much frailer its patients are than the trial's."""


def patients(rng: Generator, n: int, frailer: float) -> pd.DataFrame:
    frailty = rng.normal(frailer, 1, n)
    columns = {
        "age": np.clip(62 + 5 * frailty + rng.normal(0, 7, n), 30, 90).round().astype(int),
        "sex": np.where(rng.random(n) < 0.44, "Female", "Male"),
        "ecog": np.digitize(frailty + rng.normal(size=n), [0, 1.6]),
        "prior_lines": 1 + rng.poisson(1.1, n).clip(max=4),
        "ldh": np.exp(5.5 + 0.15 * frailty + rng.normal(0, 0.35, n)).round().astype(int),
    }
    return pd.DataFrame(columns)


def hazards(W: pd.DataFrame, treated: bool) -> tuple[pd.Series, pd.Series]:
    """Monthly, of progression and of death before it. The drug slows progression alone."""
    progression = 0.07 * np.exp(0.25 * W.ecog + 0.15 * (W.prior_lines - 2)) * (W.ldh / 250) ** 0.7
    return progression * 0.55**treated, 0.012 * np.exp(0.05 * (W.age - 62) + 0.4 * W.ecog)


def risk(W: pd.DataFrame, treated: bool) -> float:
    progression, death = hazards(W, treated)
    return float(np.mean(progression / (progression + death) * -np.expm1(-HORIZON * (progression + death))))


def followed(rng: Generator, W: pd.DataFrame, treated: bool) -> pd.DataFrame:
    times = np.array(
        [rng.uniform(6, 36, len(W)), *(rng.exponential(1 / rate) for rate in hazards(W, treated))]
    )
    status = np.array(["Censored", "Progressed", "Died"])[times.argmin(axis=0)]
    return W.assign(
        therapy="New drug" if treated else "Usual care",
        months=times.min(axis=0).round(1) + 0.1,
        status=status,
    )


def write(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    for name, (size, frailer) in SOURCES.items():
        rows = followed(rng, patients(rng, size, frailer), treated=name == "trial")
        rows.insert(0, "patient", [f"{name[0].upper()}{number:04}" for number in range(1, size + 1)])
        rows.to_csv(folder / f"{name}.csv", index=False, float_format="%.1f")
    many = patients(rng, 1_000_000, 0.0)
    print(
        f"True risks of progression: {risk(many, True):.3f} with the drug, {risk(many, False):.3f} without."
    )


if __name__ == "__main__":
    write(Path(__file__).parent)

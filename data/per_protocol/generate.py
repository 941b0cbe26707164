"""Write visits.csv beside this file, and print the true risks. Every patient is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SEED = 2027
QUARTERS = 6


def visits(n: int, always: int | None = None) -> pd.DataFrame:
    """A row for each patient and quarter. With `always`, everyone has that treatment and no one drops out."""
    rng = np.random.default_rng(SEED)
    age, diabetes = np.clip(rng.normal(66, 9, n), 40, 90).round(), (rng.random(n) < 0.35).astype(int)
    egfr = rng.normal(62 - 0.4 * (age - 66) - 6 * diabetes, 13)
    drug, followed, rows = np.zeros(n, dtype=int), np.ones(n, dtype=bool), []
    for quarter in range(1, QUARTERS + 1):
        egfr = np.clip(egfr, 8, 120).round()
        low = np.clip(60 - egfr, 0, 30) / 15
        later = np.where(drug, 3.0 - 1.6 * low, -3.0)
        drug = (rng.random(n) < expit(later if quarter > 1 else 0.3 * diabetes - 0.4 * low)).astype(int)
        drug = drug if always is None else np.full(n, always)
        admitted = rng.random(n) < expit(-4.2 + 1.2 * low + 0.5 * diabetes + 0.02 * (age - 66))
        columns = {"quarter": quarter, "age": age, "diabetes": diabetes, "egfr": egfr, "drug": drug}
        frame = pd.DataFrame({"patient": np.arange(1, n + 1), **columns, "admitted": admitted})
        rows.append(frame.astype(int)[followed])
        followed = followed & ~admitted & ((rng.random(n) > expit(-3.6 + 0.6 * low)) | (always is not None))
        egfr = egfr + rng.normal(-1.5, 7, n)
    return pd.concat(rows).sort_values(["patient", "quarter"])


if __name__ == "__main__":
    visits(2000).to_csv(Path(__file__).parent / "visits.csv", index=False, lineterminator="\n")
    print({arm: visits(500_000, arm)["admitted"].sum() / 500_000 for arm in (0, 1)})

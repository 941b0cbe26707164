"""Treatment over time beside R's lmtp, with main-terms learners on both sides. It needs Rscript and lmtp."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

from validation.harness import answers, publish
from validation.period_designs import Design

PATIENTS = 20_000
# lmtp has no place for dropping out between one period's outcome and the next one's covariates.
LINEAR = Design(
    drift=lambda state, w, a: 0.7 * state + 0.2 * w - 0.4 * a,
    hazard=lambda state, w, a: expit(-2.5 + 0.6 * state + 0.3 * w - 0.3 * a),
    keep=lambda state, w, a: expit(2 + (0.4 - a) * state),
    dropout=lambda state, w, a: np.zeros(len(w)),
    periods=3,
)


def lmtp(data: pd.DataFrame, learner: str = "SL.glm", folds: int = 10) -> pd.DataFrame:
    """For control and then treatment: the risk in the last period, its standard error and the CPU seconds."""
    wide = data.pivot(index="id", columns="period", values=["a", "state", "y"])
    periods = data["period"].max()
    columns = {"w": data.groupby("id")["w"].first()}
    for period in range(1, periods + 1):
        columns |= {f"{name}{period}": wide[name][period] for name in ("state", "a")}
        columns |= {f"seen{period}": 1, f"y{period}": wide["y"][period].fillna(1)}
    with TemporaryDirectory() as folder:
        pd.DataFrame(columns).to_csv(path := Path(folder) / "wide.csv", index=False)
        command = ["Rscript", Path(__file__).with_name("peer_lmtp.R"), path, periods, learner, folds]
        printed = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    rows = [line.split()[1:] for line in printed.splitlines() if line.startswith("result")]
    return pd.DataFrame(rows, columns=["estimate", "std_error", "cpu_seconds"]).astype(float)


def main() -> None:
    if not shutil.which("Rscript"):
        print("Rscript is not installed, so the comparison with lmtp is left as it is.")
        return
    data, _ = LINEAR.draw(PATIENTS, 0)
    learners = dict.fromkeys(["outcome", "propensity", "missingness"], "linear")
    found = answers(data, **LINEAR.settings(), learners=learners, analyses=[{"at": [LINEAR.periods]}])
    ours, theirs = found["ate_cv_tmle"]["arm_means"], lmtp(data, folds=5)
    table = {
        "arm": ours["arm"],
        "halengine": ours["estimate"],
        "lmtp": theirs["estimate"],
        "halengine_se": ours["std_error"],
        "lmtp_se": theirs["std_error"],
        "gap_in_se": (ours["estimate"] - theirs["estimate"]) / ours["std_error"],
    }
    publish("validation/periods.md", "lmtp", pd.DataFrame(table))


if __name__ == "__main__":
    main()

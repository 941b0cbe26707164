"""The default analysis of the 2016 Atlantic Causal Inference Conference's data, beside three entrants."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from validation.harness import options, publish, replicate
from validation.reference import primary_result, reference_folder

ENTRANTS = {
    "bart_on_pscore": "BART with the propensity",
    "bart_tmle": "BART with TMLE",
    "sl_tmle": "Super learner with TMLE",
}


def run(folder: Path, setting: int) -> dict[str, float]:
    covariates = pd.read_parquet(folder / "acic2016/covariates.parquet")
    drawn = pd.read_parquet(folder / "acic2016/instances.parquet", filters=[("setting", "==", setting)])
    data = covariates.assign(z=drawn["z"].to_numpy(), y=drawn["y"].to_numpy())
    keys = {"treatment": "z", "outcome": "y", "covariates": list(covariates), "analyses": {"estimand": "att"}}
    return primary_result(data, **keys)


def errors(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's errors, in standard deviations of the outcome."""
    own, rows = (runs["estimate"] - runs["satt"]) / runs["sd_y"], []
    for column, name in {"estimate": "halengine", **ENTRANTS}.items():
        error = (runs[column] - runs["satt"]) / runs["sd_y"]
        rmse = np.sqrt((error**2).mean())
        rows.append(
            {
                "method": name,
                "settings": int(error.count()),
                "bias": error.mean(),
                "bias_mcse": error.sem(),
                "rmse": rmse,
                "rmse_mcse": (error**2).sem() / (2 * rmse),
                "rmse_without_worst": np.sqrt((error**2).drop(error.abs().idxmax()).mean()),
                "largest_error": error.abs().max(),
                "halengine_closer_in": "" if column == "estimate" else int((own.abs() < error.abs()).sum()),
            }
        )
    return pd.DataFrame(rows)


def intervals_and_time(runs: pd.DataFrame) -> pd.DataFrame:
    row = {
        "intervals_that_cover": int(runs["satt"].between(runs["lower"], runs["upper"]).sum()),
        "mean_width": ((runs["upper"] - runs["lower"]) / runs["sd_y"]).mean(),
        "mean_CPU_seconds": runs["cpu_seconds"].mean(),
        "most_CPU_seconds": runs["cpu_seconds"].max(),
    }
    return pd.DataFrame([row])


def main() -> None:
    chosen = options(__doc__, runs=77)
    if folder := reference_folder():
        truth = pd.read_csv(folder / "acic2016/truth.csv").head(chosen.runs)
        runs = truth.join(pd.DataFrame(replicate(partial(run, folder), truth["setting"], chosen.jobs)))
        publish("validation/acic.md", "errors", errors(runs))
        publish("validation/acic.md", "intervals", intervals_and_time(runs))


if __name__ == "__main__":
    main()

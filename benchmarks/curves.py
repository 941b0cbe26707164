"""Time and memory of whole analyses that give curves, with the default learners."""

import numpy as np
import pandas as pd

import halengine
from benchmarks.measure import Cost, cost, in_new_process
from validation.curves import DOSES, EFFECTS
from validation.harness import publish
from validation.survival import DESIGNS

COVARIATES = 10
QUESTIONS = {
    "effect along one modifier": EFFECTS["sine"],
    "effect along two modifiers": EFFECTS["two modifiers"],
    "dose-response": DOSES["wavy"],
    "dose-response, binary outcome": DOSES["binary response"],
    "risk and survival curves": DESIGNS["crossing hazards"],
}
LARGE = ("effect along one modifier", "dose-response", "risk and survival curves")


def analyse(question: str, rows: int, **more: int) -> None:
    """The question's design, padded with noise to `COVARIATES` covariates, on the default grid."""
    frame, keys = QUESTIONS[question].draw(0, rows)
    noise = [f"noise{j}" for j in range(COVARIATES - len(keys["covariates"]))]
    frame[noise] = np.random.default_rng(0).normal(size=(rows, len(noise)))
    analyses = [
        {key: value for key, value in item.items() if key != "at"} for item in keys.get("analyses", [])
    ]
    halengine.analyze(
        frame, **keys | {"covariates": keys["covariates"] + noise, "analyses": analyses}, **more
    )


def measure(question: str, rows: int) -> Cost:
    analyse(question, 300)  # Loads the compiled kernels.
    return cost(lambda: analyse(question, rows))


def main() -> None:
    cases = [(question, 2000) for question in QUESTIONS] + [(question, 100_000) for question in LARGE]
    costs = [in_new_process(measure, *case) for case in cases]
    table = pd.DataFrame(cases, columns=["analysis", "rows"]).join(pd.DataFrame(costs))
    publish("benchmarks/curves.md", "curves", table.drop(columns="wall_seconds"))


if __name__ == "__main__":
    main()

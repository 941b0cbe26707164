"""How often the confidence sequence ever misses, over twenty looks at a growing cohort."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from halengine.inference.sequence import PLANNED_GROWTH
from halengine.refresh.describe import with_sequence
from validation.designs import DESIGNS
from validation.harness import answers, options, publish, replicate

LOOKS = range(200, 1200, 50)
INTERVALS = {
    "confidence sequence": ("sequence_lower", "sequence_upper"),
    "Wald at each look": ("lower", "upper"),
}


def history(design: str, seed: int) -> pd.DataFrame:
    """The default analysis, refitted on all the rows so far at each look, as a refresh does."""
    frame, keys = DESIGNS[design].draw(seed, LOOKS[-1])
    looks = [answers(frame[:rows], **keys, analyses={"name": "ate"})["ate"]["estimates"] for rows in LOOKS]
    return with_sequence(pd.concat(looks), {"ate": PLANNED_GROWTH * LOOKS[0]})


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


def main() -> None:
    chosen = options(__doc__, runs=200)
    histories = replicate(partial(history, "continuous"), range(chosen.runs), chosen.jobs)
    publish("validation/sequence.md", "misses", misses(histories, DESIGNS["continuous"].truth["ate"]))


if __name__ == "__main__":
    main()

"""Real data sets that cannot ship with the project, and the timing of a default analysis."""

import os
import time
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import halengine
from validation.designs import DESIGNS

VARIABLE = "HALENGINE_REFERENCE_DATA"


def reference_folder() -> Path | None:
    """Where the data sets are. Without it, a module says so and leaves its tables as they are."""
    if folder := os.environ.get(VARIABLE):
        return Path(folder)
    print(f"Skipped: {VARIABLE} does not name the folder of reference data.")
    return None


def primary_result(data: pd.DataFrame, **keys: Any) -> dict[str, float]:
    """The first estimate of a study, with the CPU seconds that the whole analysis took."""
    _load_kernels()
    start = time.process_time()
    first = halengine.analyze(data, **keys).estimates.iloc[0]
    seconds = time.process_time() - start
    wanted = ("estimate", "std_error", "lower", "upper", "p_value")
    return {name: float(first[name]) for name in wanted} | {"cpu_seconds": seconds}


@cache
def _load_kernels() -> None:
    frame, keys = DESIGNS["binary"].draw(0)
    halengine.analyze(frame, **keys, repeats=1)

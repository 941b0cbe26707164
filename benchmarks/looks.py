"""What each look adds to a store."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.flow import HALENGINE, python
from benchmarks.studies import COMMON, STUDIES, patients, write_study
from halengine.cli.runtime import private_server
from validation.harness import publish

EXTRA = [f"lab{number}" for number in range(40)]
LINEAR = {"outcome": "linear", "propensity": "linear"}
CASES = [
    ("continuous", 300, {}),
    ("continuous", 3000, {}),
    ("continuous", 30_000, {}),
    ("time to event", 3000, STUDIES["time to event"]),
    ("45 covariates", 3000, {"covariates": [*COMMON["covariates"], *EXTRA], "learners": LINEAR}),
]


def kilobytes(store: Path) -> float:
    files = (file for file in store.rglob("*") if file.is_file() and file.parent.name != "engines")
    return sum(file.stat().st_size for file in files) / 1000


def costs(name: str, rows: int, keys: dict[str, object], env: dict[str, str]) -> dict[str, object]:
    frame = patients(rows + rows // 10, 1)
    frame[EXTRA] = np.random.default_rng(0).normal(size=(len(frame), len(EXTRA)))
    sizes = [0.0]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for size in (rows, rows + 1, len(frame)):
            study = write_study(folder, COMMON | {"id": "id"} | keys, {"cohort": frame.head(size)})
            python(HALENGINE, "run", study, "--out", folder / "out", "--store", folder / "store", env=env)
            sizes.append(kilobytes(folder / "store"))
    added = (f"{cost:,.0f}" for cost in np.diff(sizes))
    looks = dict(zip(("first look", "one more row", "a tenth more rows"), added, strict=True))
    return {"study": name, "rows": f"{rows:,}", **looks}


def main() -> None:
    with tempfile.TemporaryDirectory() as home, private_server(Path(home)) as variables:
        env = os.environ | variables | {"PREFECT_HOME": home}
        publish("store.md", "looks", pd.DataFrame([costs(*case, env) for case in CASES]))


if __name__ == "__main__":
    main()

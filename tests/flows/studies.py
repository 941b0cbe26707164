"""A small made-up study on disk, whose rows can be added to and edited."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

LINEAR = {"outcome": "linear", "propensity": "linear", "missingness": "linear"}
SETTINGS = {
    "name": "clinic",
    "treatment": "arm",
    "outcome": "y",
    "covariates": ["age", "site"],
    "id": "patient",
    "folds": 3,
    "repeats": 1,
}


def patients(rows, start=0):
    """Rows `start` onwards of one endless registry, in which the true effect is 1."""
    streams = [np.random.default_rng(seed) for seed in range(5)]
    total = start + rows
    age, site = (
        streams[0].normal(60, 10, total).round(2),
        streams[1].choice(["north", "south", "west"], total),
    )
    arm = (streams[2].random(total) < 1 / (1 + np.exp((60 - age) / 20))).astype(int)
    y, other = ((arm + np.sin(age / 8) + stream.normal(size=total)).round(4) for stream in streams[3:])
    ids = [f"P{number:05d}" for number in range(total)]
    frame = pd.DataFrame({"patient": ids, "age": age, "site": site, "arm": arm, "y": y, "other": other})
    return frame[start:].reset_index(drop=True)


def followed(rows, month):
    """Those who entered by this month, of 16, with their follow-up so far."""
    generator = np.random.default_rng(7)
    entry, death = generator.uniform(0, 16, rows), generator.exponential(12, rows)
    frame = patients(rows).assign(months=np.minimum(death, month - entry), died=(death <= month - entry) * 1)
    return frame[entry < month]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


@dataclass
class Project:
    """A folder with a study, its data, a store and an output folder."""

    folder: Path

    def __post_init__(self):
        self.folder.mkdir(exist_ok=True)
        self.study, self.data, self.out, self.store = (
            self.folder / name for name in ("study.toml", "data.csv", "out", "store")
        )

    def write(self, frame=None, **settings):
        """Linear learners unless others are given, since most of these tests are not about the fits."""
        (patients(300) if frame is None else frame).to_csv(self.data, index=False)
        keys = SETTINGS | {"learners": LINEAR, "sources": {"registry": {"path": "data.csv"}}} | settings
        self.study.write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)
        )
        return self

    @property
    def run(self):
        return ("run", self.study, "--out", self.out, "--store", self.store)

    @property
    def manifest(self):
        return json.loads((self.out / "manifest.json").read_text())

    @property
    def estimates(self):
        return pd.read_csv(self.out / "estimates.csv")

    @property
    def outputs(self):
        """The results, which only a run that is published may change."""
        files = (file for file in self.out.iterdir() if file.is_file() and file.name != "status.json")
        return {file.name: file.read_bytes() for file in files}

    @property
    def status(self):
        return json.loads((self.out / "status.json").read_text())

    def computed(self):
        return [step["label"] for step in self.manifest["steps"] if not step["cached"]]
